"""A number, or an array of numbers, with its own uncertainty."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from surrogate_uq.core.result import Result
from surrogate_uq.numerics.tensors import Array, to_numpy
from surrogate_uq.records import record

Values = Any  # a float for a scalar statistic, an array otherwise
_DEFAULT_DRAWS = 256  # enough to leave six beyond each end of a 95% interval


def tail_probability(level: float) -> float:
    """The probability below a central interval."""
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level!r}")
    return (1 - level) / 2


def student_nodes(count: int, dof: float) -> Array:
    """`count` equally likely values of Student's t, in ascending order."""
    return special.stdtrit(dof, (np.arange(count) + 0.5) / count)


def _floats(values: Any) -> Values:
    return np.asarray(to_numpy(values), dtype=np.float64)[()]


@record("estimate")
@dataclass(frozen=True, eq=False, repr=False)
class Estimate(Result):
    """A statistic and its error. Every number that an analysis returns is one.

    `float(estimate)` is its value. An array of estimates is indexed by label or as in NumPy.

    Attributes
    ----------
    value
        The best estimate: a float, or an array.
    std
        Its whole standard error. `monte_carlo_std` and `surrogate_std` add in quadrature to it.
    draws
        Plausible values, along one more, leading axis than `value` has.
    monte_carlo_std
        The part of the error that comes from finite sampling.
    dof
        The degrees of freedom of a Student's t interval. With None, intervals come from `draws`.
    labels
        Names for the first axis of `value`, or None.

    Examples
    --------
    >>> import surrogate_uq as suq
    >>> estimate = suq.Estimate.from_standard_error(10.0, 0.5)
    >>> [round(float(end), 2) for end in estimate.interval(0.95)]
    [9.02, 10.98]
    >>> suq.Estimate.from_draws([[1, 10], [2, 20], [3, 30]], labels=["a", "b"])["b"]
    Estimate(20 ± 10)
    """

    value: Values
    std: Values
    draws: Array
    monte_carlo_std: Values
    dof: float | None = None
    labels: tuple[str, ...] | None = None

    @classmethod
    def from_draws(cls, draws: ArrayLike, labels: Sequence[str] | None = None) -> Self:
        """Summarise posterior draws.

        Parameters
        ----------
        draws
            Equally likely values, along the first axis.
        labels
            Names for the second axis.

        Returns
        -------
        Estimate
            Their mean and standard deviation, with intervals from their quantiles.
        """
        sample = _floats(draws)
        std = sample.std(0, ddof=min(1, len(sample) - 1))
        names = None if labels is None else tuple(labels)
        return cls(sample.mean(0), std, sample, 0 * std, labels=names)

    @classmethod
    def from_standard_error(
        cls, value: ArrayLike, std: ArrayLike, dof: float = np.inf, draws: ArrayLike | None = None
    ) -> Self:
        """Describe a number whose distribution is value + std · t(dof).

        Parameters
        ----------
        value, std
            The estimate and its standard error, of one shape.
        dof
            The degrees of freedom of Student's t. The default is a normal distribution.
        draws
            Joint draws, where the correlation between entries matters. By default, all entries
            move together.

        Returns
        -------
        Estimate
        """
        centre, scale = _floats(value), _floats(std)
        if draws is None:
            nodes = np.random.default_rng(0).permutation(student_nodes(_DEFAULT_DRAWS, dof))
            draws = centre + np.multiply.outer(nodes, scale)
        return cls(centre, scale, _floats(draws), _floats(np.zeros_like(scale)), float(dof))

    @classmethod
    def of_mean(cls, values: Array) -> Self:
        """Estimate a mean from a sample.

        Parameters
        ----------
        values
            Independent values, in one dimension.

        Returns
        -------
        Estimate
            Their mean, with Student's interval.
        """
        dof = max(len(values) - 1, 1)
        return cls.from_standard_error(values.mean(), values.std() / np.sqrt(dof), dof)

    @property
    def surrogate_std(self) -> Values:
        """The part of the error that comes from the model, which more runs would lessen."""
        return np.sqrt(np.maximum(self.std**2 - self.monte_carlo_std**2, 0))

    def quantile(self, q: float) -> Values:
        """The value that the statistic is below with probability `q`.

        Parameters
        ----------
        q
            A probability, between 0 and 1.

        Returns
        -------
        float or ndarray
            Of the same shape as `value`.
        """
        if self.dof is None:
            # Weibull positions: k of n draws leave a probability of k / (n + 1) below them.
            return np.quantile(self.draws, q, axis=0, method="weibull")
        return self.value + self.std * special.stdtrit(self.dof, q)

    def interval(self, level: float = 0.95) -> tuple[Values, Values]:
        """The central interval.

        Parameters
        ----------
        level
            The probability inside it, between 0 and 1.

        Returns
        -------
        lower, upper : float or ndarray
            Each of the same shape as `value`.
        """
        tail = tail_probability(level)
        return self.quantile(tail), self.quantile(1 - tail)

    def __getitem__(self, key: Any) -> Self:
        """Part of an array-valued estimate, by label or by NumPy index."""
        first, *rest = key if isinstance(key, tuple) else (key,)
        if isinstance(first, str):
            if first not in (self.labels or ()):
                raise KeyError(f"{first!r} is not one of {self.labels}")
            first = (self.labels or ()).index(first)
        index = (first, *rest)
        keeps_labels = first is Ellipsis and np.ndim(self.value) > len(rest)
        keeps_labels |= isinstance(first, slice) and first == slice(None)
        return replace(
            self,
            value=self.value[index],
            std=self.std[index],
            draws=np.moveaxis(np.moveaxis(self.draws, 0, -1)[(*index, slice(None))], -1, 0),
            monte_carlo_std=self.monte_carlo_std[index],
            labels=self.labels if keeps_labels else None,
        )

    def __float__(self) -> float:
        return float(self.value)

    def __repr__(self) -> str:
        if np.ndim(self.value) == 0:
            return f"Estimate({self.value:.6g} ± {self.std:.2g})"
        if self.labels:
            return "{" + ", ".join(f"{name!r}: {self[name]!r}" for name in self.labels) + "}"
        return f"Estimate(value={self.value}, std={self.std})"


def stack(estimates: Sequence[Estimate], labels: Sequence[str] | None = None) -> Estimate:
    """Estimates of one shape and kind, along a new first axis."""
    return Estimate(
        value=np.stack([each.value for each in estimates]),
        std=np.stack([each.std for each in estimates]),
        draws=np.stack([each.draws for each in estimates], 1),
        monte_carlo_std=np.stack([each.monte_carlo_std for each in estimates]),
        dof=estimates[0].dof,
        labels=None if labels is None else tuple(labels),
    )
