"""What a batch is asked for, beside its goal: its size, its cost, and the runs to allow for."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from surrogate_uq.analysis.columns import training_data
from surrogate_uq.core.surrogate import Surrogate
from surrogate_uq.models.classifier.estimator import GPClassifier
from surrogate_uq.numerics.tensors import Array

_MOST_CLASSIFIED = 400  # completed runs, and as many failed ones, to keep the classifier quick
# A run's worth is scaled by its chance of success to this power. The model knows least where runs
# fail, so the plain chance would still send many runs to the edge of that region.
_FAILURE_AVERSION = 4
_ALWAYS_ALLOWED = 0.95  # points above this quantile of the chance stay, even if most runs fail
ROUNDING = 1 + 1e-9  # by which a sum of costs may pass a limit


class Planned(NamedTuple):
    """Coded inputs, and each run's place among the fidelities from the coarsest to the finest."""

    X: Array
    levels: NDArray[np.intp]

    def joined(self, other: "Planned") -> "Planned":
        return Planned(np.vstack([self.X, other.X]), np.append(self.levels, other.levels))

    def take(self, rows: Any) -> "Planned":
        return Planned(self.X[rows], self.levels[rows])

    def among(self, levels: NDArray[np.intp]) -> "Planned":
        """The runs at these levels, with their places among them."""
        kept = self.take(np.isin(self.levels, levels))
        return Planned(kept.X, levels.searchsorted(kept.levels))


def checked_costs(costs: Any) -> dict[Any, float]:
    """The cost of a run at each level, from the cheapest to the most expensive."""
    valid = isinstance(costs, Mapping) and all(
        isinstance(cost, Real) and 0 < float(cost) < math.inf for cost in costs.values()
    )
    if not (valid and len(set(costs.values())) == len(costs) > 1):
        raise ValueError(
            "costs must give two or more levels a positive cost each, with finer levels costing "
            f"more, as in {{0: 1, 1: 20}}; got {costs!r:.100}"
        )
    return {level: float(costs[level]) for level in sorted(costs, key=costs.get)}


@dataclass(frozen=True, eq=False)
class Request:
    """At most `n` runs that cost at most `limit`. The batch ends once it has cost `allowance`.

    Without fidelities, the one level is None, and a run costs 1.
    """

    model: Surrogate
    n: int
    pending: Planned
    failed: Planned
    costs: Mapping[Any, float]  # by the model's own level, with the finest last
    limit: float = math.inf
    allowance: float = math.inf

    @property
    def finest(self) -> int:
        return len(self.costs) - 1

    @cached_property
    def prices(self) -> Array:
        return np.array(list(self.costs.values()))

    def affordable(self, levels: Any) -> NDArray[np.bool_]:
        """The levels at which one more run can be made, after runs at these."""
        spent = self.prices[np.asarray(levels, dtype=np.intp)].sum()
        room = len(levels) < self.n and spent * ROUNDING < self.allowance
        return (spent + self.prices <= self.limit * ROUNDING) & room

    def at_finest(self, X: Array) -> Planned:
        return Planned(X, np.full(len(X), self.finest))

    @cached_property
    def completed(self) -> Planned:
        if None in self.costs:
            return self.at_finest(training_data(self.model)[0])
        X, _, fidelity = self.model.runs_
        known = np.isin(fidelity, list(self.costs))
        return Planned(X[known], np.searchsorted(list(self.costs), fidelity[known]))

    @cached_property
    def _classifier(self) -> Callable[[Array], Array]:
        both = self.completed.X, self.failed.X
        kinds = [runs[:: -(-len(runs) // _MOST_CLASSIFIED)] for runs in both]
        passed = np.repeat([True, False], list(map(len, kinds)))
        classifier = GPClassifier("map", device=self.model.device)
        classifier.fit(self.model.columns_.decode(np.vstack(kinds)), passed)
        return lambda X: classifier.predict_proba(X)[:, 1]

    def success(self, X: Array, among: Array | None = None) -> Array:
        """The factor on a run's worth: zero where failure is more likely than success.

        Failures that strike at random rule out no region. If most points `among` fail, the best
        few stay.
        """
        if not len(self.failed.X):
            return np.ones(len(X))
        chance = self._classifier(X)
        usual = chance if among is None else self._classifier(among)
        allowed = chance >= min(0.5, np.quantile(usual, _ALWAYS_ALLOWED))
        return np.where(allowed, chance**_FAILURE_AVERSION, 0)
