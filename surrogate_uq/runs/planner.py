"""What a campaign's runs say about its simulator, and which runs should come next."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sklearn.base import clone

from surrogate_uq.analysis.design.goals import Goal
from surrogate_uq.analysis.design.suggest import next_runs
from surrogate_uq.analysis.inputs import Inputs
from surrogate_uq.analysis.space_filling import farthest, space_filling
from surrogate_uq.core.surrogate import Surrogate
from surrogate_uq.numerics.tensors import Array
from surrogate_uq.runs.book import Book

_FEWEST_TO_FIT = 3


class KnownRuns(NamedTuple):
    X: Array  # of the completed runs
    y: Array
    failed: Array  # the inputs of the others


@dataclass(frozen=True, eq=False)
class Planner:
    """Its choices depend only on the book, so a resumed campaign chooses what it would have."""

    inputs: Inputs
    goal: Goal
    model: Surrogate  # copies of it are fitted
    design: str
    seed: int

    def known(self, book: Book) -> KnownRuns:
        """The earlier runs, and then the book's."""
        (X, y), runs = book.earlier, book.completed
        good = book.earlier_completed
        return KnownRuns(
            np.vstack([X[good], book.X(runs)]),
            np.vstack([y[good], book.y(runs)]),
            np.vstack([X[~good], book.X(book.failed)]),
        )

    def fit(self, book: Book) -> Surrogate | None:
        """The model on all completed runs; None if they are too few."""
        import pandas as pd

        X, y, _ = self.known(book)
        if len(X) < _FEWEST_TO_FIT:
            return None
        if np.array_equal(X, getattr(self.model, "X_train_", ())) and np.array_equal(
            y, self.model.y_train_.reshape(len(X), -1)
        ):
            return self.model
        outputs = pd.DataFrame(y, columns=book.outputs).squeeze("columns")
        return clone(self.model).fit(pd.DataFrame(X, columns=book.inputs), outputs)

    def choose(self, book: Book, model: Surrogate | None, n: int) -> Array:
        """The inputs of `n` more runs. Without a model, they fill the space that is left."""
        rng = np.random.default_rng([self.seed, len(book)])
        if model is not None:
            pending, failed = book.X(book.pending), self.known(book).failed
            return next_runs(model, self.inputs, n, self.goal, pending, failed, rng)
        tails = self.goal.needs_tails
        taken = np.vstack([book.earlier[0], book.X(book.planned)])
        if not len(taken):
            return space_filling(self.inputs, n, self.design, tails=tails, random_state=self.seed)
        pool = space_filling(self.inputs, 8 * n + 64, "sobol", tails=tails, random_state=rng)
        return farthest(pool, taken, n)
