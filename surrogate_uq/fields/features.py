"""Linear maps from standardised fields to the points that a regression sees."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from torch import Tensor

from surrogate_uq.fields.basis import cosines
from surrogate_uq.fields.layout import FieldLayout, along
from surrogate_uq.numerics.pca import principal_axes
from surrogate_uq.numerics.tensors import Array
from surrogate_uq.records import record

_COSINES = 256  # the features of a field, whatever the size of its grid
_KNOTS = 4  # free lengthscales along an axis of frequency; the others are interpolated
_UNTIED = 12  # up to this many features each get a lengthscale of their own


def _knot_weights(count: int, knots: int) -> Array:
    """(count, knots): linear interpolation in the logarithm of the rank."""
    if count <= knots:
        return np.eye(count)
    rank = np.log1p(np.arange(count))
    return np.stack([np.interp(rank, np.linspace(0, rank[-1], knots), e) for e in np.eye(knots)], 1)


def _unit_gain(features: Tensor) -> float:
    """The factor that gives centred features a mean variance of one."""
    return 1 / (math.sqrt(float(features.square().mean())) or 1.0)


class Features(ABC):
    """Features of the training runs have a mean of zero and, on average, a variance of one."""

    uncertain: ClassVar[bool] = False

    @abstractmethod
    def __call__(self, u: Tensor) -> tuple[Tensor, Tensor | None]:
        """The features (n, d), and their standard deviations if they are uncertain."""

    def ties(self, d: int) -> Array:
        """(d, k): each feature's log lengthscale as a weighted mean of k free ones."""
        return np.eye(d)


@record("column_features")
@dataclass(frozen=True, eq=False)
class RawValues(Features):
    """The values themselves."""

    def __call__(self, u: Tensor) -> tuple[Tensor, None]:
        return u, None


@record("principal_features")
@dataclass(frozen=True, eq=False)
class PrincipalScores(Features):
    """Scores on the principal axes, in their natural proportions."""

    axes: Tensor  # (d, D)

    @classmethod
    def of(cls, u: Tensor, most: int, left_out: float) -> Self:
        axes = principal_axes(u, most, left_out)
        return cls(axes * _unit_gain(u @ axes.T))

    def __call__(self, u: Tensor) -> tuple[Tensor, None]:
        return u @ self.axes.T, None

    def ties(self, d: int) -> Array:
        return _knot_weights(d, _UNTIED if d <= _UNTIED else 2 * _KNOTS)


@record("spectral_features")
@dataclass(frozen=True, eq=False)
class Spectrum(Features):
    """Cosine coefficients. Their lengthscales are a smooth function of the frequency."""

    layout: FieldLayout
    waves: tuple[Tensor, ...]
    gain: float

    @classmethod
    def of(cls, layout: FieldLayout, u: Tensor) -> Self:
        plain = cls(layout, tuple(cosines(layout, _COSINES, u)), 1.0)
        return replace(plain, gain=_unit_gain(plain(u)[0]))

    def __call__(self, u: Tensor) -> tuple[Tensor, None]:
        return self.gain * along(self.layout.arranged(u), self.waves, 2).flatten(1), None

    def ties(self, d: int) -> Array:
        knots = {1: 2 * _KNOTS, 2: _KNOTS}.get(len(self.waves), 2)
        ties: Any = np.eye(self.layout.channels)
        for waves in self.waves:
            ties = np.kron(ties, _knot_weights(len(waves), knots))
        return ties
