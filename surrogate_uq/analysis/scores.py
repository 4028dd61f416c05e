"""How well a model predicted runs that it had not seen."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import special

from surrogate_uq.core.estimate import Estimate
from surrogate_uq.core.posterior import Posterior
from surrogate_uq.core.result import Result
from surrogate_uq.numerics.mixture import Mixture
from surrogate_uq.numerics.random import strata
from surrogate_uq.numerics.tensors import Array, to_numpy
from surrogate_uq.records import record

_RESAMPLES = 512
_MOST_GROUPS = 2000  # more runs than this are resampled in groups
_PER_OUTPUT = ("observed", "mean", "std", "pit", "pointwise_crps", "pointwise_nlpd")


@record("validation")
@dataclass(frozen=True, eq=False, repr=False)
class Validation(Result):
    """Held-out predictions and their scores.

    Arrays have one row for each held-out run. Scores are Estimates with one value for each
    output, whose error comes from the finite number of runs.

    Attributes
    ----------
    method : str
        How the runs were held out.
    rows : ndarray of int
        Each held-out run's place in the data.
    observed, mean, std : ndarray
        The outputs of those runs, and the mean and standard deviation predicted for them.
    pit : ndarray
        The probability integral transform: the predicted probability of a value at or below the
        observed one. It is uniform between 0 and 1 if the model's bands are right.
    pointwise_crps, pointwise_nlpd : ndarray
        The terms of `crps` and `nlpd` for each run.
    groups : ndarray of int or None
        Labels of the runs that were held out together, if any were. The errors of `rmse`, `r2`,
        `crps` and `nlpd` then count groups, not runs.
    inside : ndarray of bool
        Whether each observed value lies in its central 95% band.
    rmse, r2, crps, nlpd, coverage : Estimate
        The scores, which their own docstrings describe.

    Examples
    --------
    >>> import numpy as np
    >>> import surrogate_uq as suq
    >>> X = np.linspace(0, 3, 20)[:, None]
    >>> model = suq.ExactGP("rbf", hyperparameters="map")
    >>> scores = suq.cross_validate(model, X, np.sin(X[:, 0]))
    >>> print(scores.method, scores.mean.shape, round(float(scores.r2), 3))
    5-fold cross-validation (20,) 1.0
    """

    method: str
    rows: NDArray[np.intp]
    observed: Array
    mean: Array
    std: Array
    pit: Array
    pointwise_crps: Array
    pointwise_nlpd: Array
    groups: NDArray[np.intp] | None = None

    @classmethod
    def of(cls, posterior: Posterior, y: Array, rows: NDArray[np.intp], method: str) -> Self:
        """The scores of `posterior` at the outputs `y` of the held-out `rows`."""
        scores = posterior.cdf(y), posterior.crps(y), -posterior.log_prob(y)
        return cls(method, rows, y, posterior.mean, posterior.std, *scores)

    @classmethod
    def of_mixture(cls, mixture: Mixture, y: Array, rows: NDArray[np.intp], method: str) -> Self:
        """As `of`, for the marginals of a process."""
        at = mixture.means.new_tensor(y).view(len(y), -1)
        scores = mixture.cdf(at), mixture.crps(at), -mixture.log_prob(at)
        columns = (mixture.mean, mixture.variance.sqrt(), *scores)
        return cls(method, rows, y, *(to_numpy(column).reshape(y.shape) for column in columns))

    @classmethod
    def joined(cls, parts: list[Self], method: str, groups: NDArray[np.intp] | None = None) -> Self:
        """Several folds as one, in the order of the data. `groups` labels all the data's runs."""
        order = np.concatenate([part.rows for part in parts]).argsort(kind="stable")
        rows, *arrays = (
            np.concatenate([getattr(part, name) for part in parts])[order]
            for name in ("rows", *_PER_OUTPUT)
        )
        together = None if groups is None or np.bincount(groups).max() < 2 else groups[rows]
        return replace(cls(method, rows, *arrays), groups=together)

    def _bootstrap(self, score: Callable[..., Array], *terms: Array) -> Estimate:
        """`score` of the means of `terms` over the runs."""
        rng = np.random.default_rng(0)
        labels = np.arange(len(self.rows)) if self.groups is None else self.groups
        distinct, labels = np.unique(labels, return_inverse=True)
        labels = rng.permutation(len(distinct))[labels] % _MOST_GROUPS
        order, sizes = labels.argsort(), np.bincount(labels)
        starts = sizes.cumsum() - sizes
        weights = rng.dirichlet(np.ones(len(sizes)), _RESAMPLES)
        weights /= (weights @ sizes)[:, None]
        draws = score(
            *(np.tensordot(weights, np.add.reduceat(term[order], starts), 1) for term in terms)
        )
        return _sampling_estimate(score(*(term.mean(0) for term in terms)), draws)

    @cached_property
    def rmse(self) -> Estimate:
        """The root mean squared error of the predicted mean, in the output's units."""
        return self._bootstrap(np.sqrt, (self.observed - self.mean) ** 2)

    @cached_property
    def r2(self) -> Estimate:
        """The share of the variance of the held-out outputs that is explained."""
        spread = (self.observed - self.observed.mean(0)) ** 2

        def explained(error: Array, variance: Array) -> Array:
            exact = np.where(error > 0, 1.0, 0.0)
            return 1 - np.divide(error, variance, out=exact, where=variance > 0)

        return self._bootstrap(explained, (self.observed - self.mean) ** 2, spread)

    @cached_property
    def crps(self) -> Estimate:
        """The continuous ranked probability score, in the output's units; lower is better."""
        return self._bootstrap(np.positive, self.pointwise_crps)

    @cached_property
    def nlpd(self) -> Estimate:
        """The mean negative log predictive density; lower is better.

        It is the plain score, so one run far outside its band can outweigh all others. `crps`
        grows only in proportion to an error, and is the robust way to compare models.
        """
        return self._bootstrap(np.positive, self.pointwise_nlpd)

    @property
    def inside(self) -> NDArray[np.bool_]:
        """Whether each observed value lies in its central 95% band."""
        return np.abs(self.pit - 0.5) <= 0.475

    @cached_property
    def coverage(self) -> Estimate:
        """The share of runs inside their central 95% band, with Jeffreys' interval."""
        inside = self.inside.sum(0)
        levels = strata(np.random.default_rng(0), _RESAMPLES).reshape(-1, *[1] * np.ndim(inside))
        draws = special.betaincinv(inside + 0.5, len(self.rows) - inside + 0.5, levels)
        return _sampling_estimate(inside / len(self.rows), draws)

    def __repr__(self) -> str:
        scores = ", ".join(
            f"{s}={getattr(self, s)!r}" for s in ("rmse", "crps", "nlpd", "coverage")
        )
        return f"Validation({self.method}: {scores})"


def by_output(validation: Validation, names: Sequence[str]) -> dict[str, Validation]:
    """Split a validation into one for each output."""
    rows = len(validation.rows)
    arrays = {key: getattr(validation, key).reshape(rows, -1) for key in _PER_OUTPUT}
    return {
        name: replace(validation, **{key: values[:, k] for key, values in arrays.items()})
        for k, name in enumerate(names)
    }


def _sampling_estimate(value: Array, draws: Array) -> Estimate:
    spread = Estimate.from_draws(draws)
    return replace(spread, value=np.asarray(value)[()], monte_carlo_std=spread.std)
