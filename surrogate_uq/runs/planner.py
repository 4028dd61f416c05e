"""What a campaign's runs say about its simulator, and which runs should come next."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import clone

from surrogate_uq.analysis.design.goals import Goal
from surrogate_uq.analysis.design.request import ROUNDING, Planned, Request
from surrogate_uq.analysis.design.suggest import first_runs, next_runs
from surrogate_uq.analysis.inputs import Categorical, Inputs
from surrogate_uq.analysis.space_filling import farthest
from surrogate_uq.core.columns import Column
from surrogate_uq.core.runs import FEWEST_RUNS, Runs
from surrogate_uq.core.surrogate import Surrogate
from surrogate_uq.numerics.tensors import Array
from surrogate_uq.runs.state import CampaignState


@dataclass(frozen=True, eq=False)
class Planner:
    """Its choices depend only on what is recorded, so a resumed campaign repeats them.

    With fidelities, a run's level is its last input, which is categorical.
    """

    inputs: Inputs  # without the level
    goal: Goal
    model: Surrogate  # copies of it are fitted
    design: str
    seed: int
    costs: Mapping[Any, float]  # by level, with the finest last; {None: 1} without fidelities

    @cached_property
    def prices(self) -> Array:
        return np.array(list(self.costs.values()))

    @property
    def has_levels(self) -> bool:
        return len(self.costs) > 1

    @cached_property
    def _codes(self) -> Array:
        return Column("", "categorical", Categorical(list(self.costs)).levels).encode(self.costs)

    @cached_property
    def _numbers(self) -> Array:
        """The levels as the model knows them: the user's own numbers, if those rise."""
        own = not isinstance(next(iter(self.costs)), str) and (np.diff(self._codes) > 0).all()
        return self._codes if own else np.arange(len(self.costs), dtype=np.float64)

    def split(self, X: Array) -> Planned:
        if not self.has_levels:
            return Planned(X, np.zeros(len(X), dtype=np.intp))
        return Planned(X[:, :-1], (X[:, -1:] == self._codes).argmax(1))

    def _joined(self, runs: Planned) -> Array:
        return np.column_stack([runs.X, self._codes[runs.levels]]) if self.has_levels else runs.X

    def run_costs(self, state: CampaignState, runs: Sequence[int]) -> Array:
        return self.prices[self.split(state.X(runs)).levels]

    def counts(self, X: Array) -> Array:
        """How many of these runs are at each level."""
        return np.bincount(self.split(X).levels, minlength=len(self.costs)).astype(np.float64)

    def affords_more(self, left: float) -> bool:
        """A campaign ends when it cannot pay for a run at the finest level."""
        return bool(self.prices[-1] <= left * ROUNDING)

    def fit(self, state: CampaignState) -> Surrogate | None:
        """The model on all completed runs; None if they are too few."""
        runs: Runs = state.known
        X, levels = self.split(runs.X)
        finest = levels == len(self.costs) - 1
        if finest.sum() < FEWEST_RUNS:
            return None
        if not self.has_levels:
            fitted = np.array_equal(X, getattr(self.model, "X_train_", ())) and np.array_equal(
                runs.y, self.model.y_train_.reshape(len(X), -1)
            )
            same = fitted and self.model.levels_ == runs.levels
            return self.model if same else clone(self.model).fit(*runs.training_data())
        frame, y = replace(runs, failed=runs.failed[:0]).training_data()
        return clone(self.model).fit(frame.iloc[:, :-1], y, fidelity=self._numbers[levels])

    def fill(self, state: CampaignState, counts: Array) -> Array:
        """Without a model: `counts` more runs at each level, in the space that is left."""
        taken = self.split(np.vstack([state.earlier.attempted, state.X(state.planned)]))
        if not len(taken.X):
            return self._joined(first_runs(self.inputs, self.goal, counts, self.design, self.seed))
        rng, runs = np.random.default_rng([self.seed, len(state)]), taken.take(slice(0))
        for level, n in enumerate(counts.astype(int).tolist()):
            pool = self.goal.start(self.inputs, 8 * n + 64, "sobol", rng)
            more = farthest(pool, taken.X[taken.levels == level], n)
            runs = runs.joined(Planned(more, np.full(n, level)))
        return self._joined(runs)

    def choose(
        self,
        state: CampaignState,
        model: Surrogate,
        n: int,
        left: float,
        allowance: float = math.inf,
    ) -> Array:
        """Up to `n` runs that cost at most `left`. The batch ends once it has cost `allowance`."""
        pending, failed = self.split(state.X(state.pending)), self.split(state.known.failed)
        places, costs = np.zeros(1, dtype=np.intp), self.costs
        if self.has_levels:  # one at which every run has failed is unknown to the model
            places = np.flatnonzero(np.isin(self._numbers, model.fidelities_))
            costs = dict(zip(self._numbers[places].tolist(), self.prices[places], strict=True))
            pending, failed = (each.among(places) for each in (pending, failed))
        request = Request(model, n, pending, failed, costs, left, allowance)
        rng = np.random.default_rng([self.seed, len(state)])
        X, levels = next_runs(request, self.inputs, self.goal, rng)
        return self._joined(Planned(X, places[levels]))
