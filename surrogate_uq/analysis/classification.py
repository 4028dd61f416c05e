"""How well a classifier predicted runs that it had not seen."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone

from surrogate_uq.analysis.groups import find_groups
from surrogate_uq.analysis.validation import grouped_folds
from surrogate_uq.core.estimate import Estimate
from surrogate_uq.core.surrogate import Surrogate
from surrogate_uq.numerics.tensors import Array
from surrogate_uq.records import record

_RESAMPLES = 512
_FOLDS, _FOLDS_OF_FEW, _FEW_RUNS = 5, 10, 100  # more folds keep more of a few runs for each fit
_ENOUGH_HELD_OUT = 500
_LEAST_CHANCE = 1e-12  # keeps the log of a sure but wrong prediction finite


@record("classification_scores")
@dataclass(frozen=True, eq=False)
class ClassificationScores:
    """Held-out probabilities of an outcome. Errors come from the finite number of runs."""

    method: str
    rows: NDArray[np.intp]
    observed: NDArray[np.bool_]  # whether the outcome happened
    probability: Array

    def _bootstrap(self, score: Callable[[Array], Array]) -> Estimate:
        """`score` maps weights of the runs, (draws, runs) and summing to one, to (draws,)."""
        runs = len(self.rows)
        spread = Estimate.from_draws(
            score(np.random.default_rng(0).dirichlet([1] * runs, _RESAMPLES))
        )
        return replace(spread, value=score(np.full((1, runs), 1 / runs))[0])

    @cached_property
    def _of_observed(self) -> Array:
        chance = np.where(self.observed, self.probability, 1 - self.probability)
        return chance.clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE)

    @cached_property
    def accuracy(self) -> Estimate:
        """The share of runs whose likelier label was the right one."""
        return self._bootstrap(lambda w: w @ (self._of_observed > 0.5))

    @cached_property
    def log_loss(self) -> Estimate:
        """The mean negative log probability of what happened; lower is better."""
        return self._bootstrap(lambda w: -w @ np.log(self._of_observed))

    @cached_property
    def skill(self) -> Estimate:
        """One less the Brier score over that of quoting the overall rate: the R² of a label."""

        def explained(w: Array) -> Array:
            rate = w @ self.observed
            return 1 - w @ (1 - self._of_observed) ** 2 / (rate * (1 - rate)).clip(_LEAST_CHANCE)

        return self._bootstrap(explained)

    @cached_property
    def auc(self) -> Estimate:
        """The chance that a run with the outcome got a higher probability than one without."""
        with_it, without = self.observed, ~self.observed
        wins = (np.sign(self.probability[with_it, None] - self.probability[without]) + 1) / 2

        def area(w: Array) -> Array:
            pairs = (w[:, with_it].sum(1) * w[:, without].sum(1)).clip(_LEAST_CHANCE)
            return np.asarray((w[:, with_it] @ wins * w[:, without]).sum(1) / pairs)

        return self._bootstrap(area)

    @property
    def overconfidence(self) -> float:
        """Spiegelhalter's z (1986): standard normal if the probabilities are right, and large if
        they are too near 0 and 1."""
        p = self.probability
        variance = ((1 - 2 * p) ** 2 * p * (1 - p)).sum()
        return float((self.observed - p) @ (1 - 2 * p) / np.sqrt(max(variance, _LEAST_CHANCE)))


def validate_probability(model: Surrogate, groups: Any = None) -> ClassificationScores:
    """Cross-validate a classifier's fitted `probability_`. Groups of runs are held out together."""
    X, y, columns = model.X_train_, model.y_train_, model.columns_
    count = _FOLDS_OF_FEW if len(X) <= _FEW_RUNS else max(_FOLDS, len(X) // _ENOUGH_HELD_OUT)
    wanted = -(-_ENOUGH_HELD_OUT * count // len(X))
    folds = grouped_folds(find_groups(X, columns, groups), count, model.seed_, wanted)
    chances = [
        clone(model).fit(columns.decode(X[train]), y[train]).predict(X[test])
        for train, test in folds
    ]
    rows = np.concatenate([test for _, test in folds])
    method = f"{len(folds)}-fold cross-validation"
    if len(rows) < len(X):
        method = f"{len(folds)} of the folds of a {count}-fold cross-validation"
    return ClassificationScores(method, rows, y[rows] > 0, np.concatenate(chances))
