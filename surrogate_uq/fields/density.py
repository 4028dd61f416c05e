"""The density of the inputs, learned from the runs: one Gaussian, or a small one at each run."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.fields.basis import cosines, patterns, single_precision
from surrogate_uq.fields.layout import FieldLayout, along
from surrogate_uq.numerics.distances import squared_distance
from surrogate_uq.numerics.pca import principal_axes
from surrogate_uq.numerics.random import normal
from surrogate_uq.records import record

_COSINES = 576  # 24 × 24 on a square; their covariance is decomposed whole
_MOST_SCORES = 128  # each is an unknown of an inversion
_LEFT_OUT = 1e-4  # the share of the variance that the scores may omit
_REST_PATTERNS = 64  # random fields that represent what they omit
_MOST_KERNELS = 256  # an inversion linearises the model at each
_NEIGHBOURS = 8  # of a run, which give the shape of its kernel
_KERNEL_WIDTH = 0.6  # of the distance to the neighbours
_LEAST_SHRINKAGE = 0.1  # fields that ask for less are taken not to be stationary


def _shrunk_covariance(rows: Tensor) -> Tensor:
    """The covariance of cosine coefficients, with its sampling noise damped.

    A stationary field has nearly uncorrelated coefficients. Entries off the diagonal shrink by
    the share of their sum of squares that is sampling noise (Schäfer and Strimmer, 2005). Fields
    that span few dimensions are far from stationary, and are left as they are.
    """
    n = len(rows)
    covariance = rows.T @ rows / n
    own = torch.diag(covariance.diagonal())
    squares = rows.square()
    noise = (squares.sum(1).square() - squares.square().sum(1)).mean()
    signal = (covariance - own).square().sum()
    share = float(((noise - signal) / max(n - 1, 1) / signal.clamp_min(1e-300)).clamp(0, 1))
    return covariance if share < _LEAST_SHRINKAGE else torch.lerp(covariance, own, share)


def _axes(layout: FieldLayout, u: Tensor) -> tuple[Tensor, Tensor]:
    """Orthonormal axes (m, D), and the standard deviation along each."""
    if not layout.grid:
        axes = principal_axes(u, _MOST_SCORES, _LEFT_OUT)
        return axes, (u @ axes.T).square().mean(0).sqrt()
    waves = cosines(layout, _COSINES, u)
    coefficients = along(layout.arranged(u), waves, 2)
    values, vectors = torch.linalg.eigh(_shrunk_covariance(coefficients.flatten(1)))
    count = max(min(_MOST_SCORES, int((values.cumsum(0) > _LEFT_OUT * values.sum()).sum())), 1)
    leading = vectors.T.flip(0)[:count].reshape(count, *coefficients.shape[1:])
    axes = layout.flat(along(leading, [each.T for each in waves], 2))
    return axes, values.flip(0)[:count].clamp_min(0).sqrt()


def _neighbours(scores: Tensor) -> Tensor | None:
    """Each run's nearest others, if the runs are dense enough to trace out the inputs' shape.

    That takes about three runs along each intrinsic dimension, which is estimated from the ratios
    of the distances to the neighbours (Levina and Bickel, 2004).
    """
    if len(scores) <= _NEIGHBOURS:
        return None
    squares = squared_distance(scores, scores).fill_diagonal_(math.inf).clamp_min(1e-24)
    nearest = squares.topk(_NEIGHBOURS, largest=False)
    inverse_dimension = (nearest.values[:, -1:] / nearest.values[:, :-1]).log().mean() / 2
    return nearest.indices if inverse_dimension * math.log(len(scores)) > math.log(3) else None


def _kernels(scores: Tensor, neighbours: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """A Gaussian at each run that is stretched towards its (n, k, m) neighbours.

    All are drawn in towards the mean, to keep the total variance. The third result is each run as
    its neighbours' plane gives it, which shows how far a new input lies from the kernels.
    """
    factors = (neighbours - scores[:, None]).mT * (_KERNEL_WIDTH / math.sqrt(_NEIGHBOURS))
    level, variance = scores.mean(0), scores.var(0, correction=0).sum()
    shrink = (variance / (variance + factors.square().sum((1, 2)).mean())).sqrt()
    centre = neighbours.mean(1, keepdim=True)
    plane = neighbours - centre
    nearby = centre + (scores[:, None] - centre) @ torch.linalg.pinv(plane, rtol=1e-3) @ plane
    return shrink * (scores - level), shrink * factors, nearby[:, 0]


@record("input_density")
@dataclass(frozen=True, eq=False)
class InputDensity:
    """input = offset + (means[k] + factors[k] w) @ modes + ξ @ rest, in the user's units.

    The component k is drawn uniformly; w and ξ are standard normal.
    """

    offset: Tensor  # (D,)
    modes: Tensor  # (m, D)
    rest: Tensor  # (q, D)
    means: Tensor  # (K, m)
    factors: Tensor  # (K, m, dimensions of w)

    @classmethod
    def of(cls, layout: FieldLayout, x: Tensor, rng: np.random.Generator) -> Self:
        """From distinct inputs."""
        layout = layout.rescaled(x)
        u, scale = layout.scaling.standardise(x), layout.scaling.scale
        axes, std = _axes(layout, u)
        rows = np.sort(rng.permutation(len(u))[:_MOST_KERNELS]).tolist()
        scores = u[rows] @ axes.T
        if (neighbours := _neighbours(scores)) is None:
            means, factors, missed = 0 * scores[:1], torch.diag(std)[None], u - u @ axes.T @ axes
            lost = u.square().sum() - len(u) * std.square().sum()  # to shrinkage; put it back
            missed *= (lost / missed.square().sum().clamp_min(1e-300)).clamp(1, 16).sqrt()
        else:
            means, factors, nearby = _kernels(scores, scores[neighbours])
            missed = u[rows] - nearby @ axes
        rest = patterns(missed, _REST_PATTERNS)
        modes, rest = single_precision(axes * scale), single_precision(rest * scale)
        return cls(layout.scaling.offset, modes, rest, means, factors)

    def inputs(self, scores: Tensor, rest: Tensor | None = None) -> Tensor:
        fields = (scores @ self.modes).add_(self.offset)
        return fields if rest is None else fields.add_(rest @ self.rest)

    def sample(self, count: int, rng: np.random.Generator) -> Tensor:
        owner = self.modes.new_tensor(rng.integers(len(self.means), size=count), dtype=torch.int64)
        scores, shocks = self.means[owner], normal(rng, (count, self.factors.shape[2]), self.modes)
        for index in owner.unique():
            scores[owner == index] += shocks[owner == index] @ self.factors[index].T
        return self.inputs(scores, normal(rng, (count, len(self.rest)), scores))
