"""A number, or an array of numbers, with its own uncertainty."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from surrogate_uq.numerics.tensors import Array, to_numpy
from surrogate_uq.records import record

Values = Any  # a float for a scalar statistic, an array otherwise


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
class Estimate:
    """A statistic and its error.

    `draws` has one more, leading axis than `value`. `std` is the whole error, of which
    `monte_carlo_std` comes from finite sampling and `surrogate_std` from the model; they add in
    quadrature. With `dof`, intervals are Student's t; otherwise they are quantiles of `draws`.
    `labels` name the first axis of `value`.
    """

    value: Values
    std: Values
    draws: Array
    monte_carlo_std: Values
    dof: float | None = None
    labels: tuple[str, ...] | None = None

    @classmethod
    def from_draws(cls, draws: ArrayLike, labels: Sequence[str] | None = None) -> Self:
        """The mean and spread of posterior draws."""
        sample = _floats(draws)
        std = sample.std(0, ddof=min(1, len(sample) - 1))
        names = None if labels is None else tuple(labels)
        return cls(sample.mean(0), std, sample, 0 * std, labels=names)

    @classmethod
    def from_standard_error(
        cls, value: ArrayLike, std: ArrayLike, dof: float = np.inf, draws: ArrayLike | None = None
    ) -> Self:
        """value + std · t(dof). Give `draws` where their correlation matters."""
        centre, scale = _floats(value), _floats(std)
        if draws is None:
            nodes = np.random.default_rng(0).permutation(student_nodes(256, dof))
            draws = centre + np.multiply.outer(nodes, scale)
        return cls(centre, scale, _floats(draws), _floats(np.zeros_like(scale)), float(dof))

    @classmethod
    def of_mean(cls, values: Array) -> Self:
        """The mean of independent values, with Student's interval."""
        dof = max(len(values) - 1, 1)
        return cls.from_standard_error(values.mean(), values.std() / np.sqrt(dof), dof)

    @property
    def surrogate_std(self) -> Values:
        return np.sqrt(np.maximum(self.std**2 - self.monte_carlo_std**2, 0))

    def quantile(self, q: float) -> Values:
        if self.dof is None:
            # Weibull positions: k of n draws leave a probability of k / (n + 1) below them.
            return np.quantile(self.draws, q, axis=0, method="weibull")
        return self.value + self.std * special.stdtrit(self.dof, q)

    def interval(self, level: float = 0.95) -> tuple[Values, Values]:
        """The lower and upper end of the central interval."""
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
