"""What a campaign's runs say about its simulator, and which runs should come next."""

from dataclasses import dataclass

import numpy as np
from sklearn.base import clone

from surrogate_uq.analysis.design.goals import Goal
from surrogate_uq.analysis.design.suggest import next_runs
from surrogate_uq.analysis.inputs import Inputs
from surrogate_uq.analysis.space_filling import farthest, space_filling
from surrogate_uq.core.runs import FEWEST_RUNS
from surrogate_uq.core.surrogate import Surrogate
from surrogate_uq.numerics.tensors import Array
from surrogate_uq.runs.state import CampaignState


@dataclass(frozen=True, eq=False)
class Planner:
    """Its choices depend only on what is recorded, so a resumed campaign repeats them."""

    inputs: Inputs
    goal: Goal
    model: Surrogate  # copies of it are fitted
    design: str
    seed: int

    def fit(self, state: CampaignState) -> Surrogate | None:
        """The model on all completed runs; None if they are too few."""
        runs = state.known
        X, y = runs.X, runs.y
        if len(X) < FEWEST_RUNS:
            return None
        if np.array_equal(X, getattr(self.model, "X_train_", ())) and np.array_equal(
            y, self.model.y_train_.reshape(len(X), -1)
        ):
            return self.model
        return clone(self.model).fit(*runs.training_data())

    def choose(self, state: CampaignState, model: Surrogate | None, n: int) -> Array:
        """The inputs of `n` more runs. Without a model, they fill the space that is left."""
        rng = np.random.default_rng([self.seed, len(state)])
        if model is not None:
            pending, failed = state.X(state.pending), state.known.failed
            return next_runs(model, self.inputs, n, self.goal, pending, failed, rng)
        tails = self.goal.needs_tails
        taken = np.vstack([state.earlier.attempted, state.X(state.planned)])
        if not len(taken):
            return space_filling(self.inputs, n, self.design, tails=tails, random_state=self.seed)
        pool = space_filling(self.inputs, 8 * n + 64, "sobol", tails=tails, random_state=rng)
        return farthest(pool, taken, n)
