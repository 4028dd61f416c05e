"""Kriging from a few neighbours, for many points at once.

Axes: B points, m neighbours, d inputs. Variances are relative to the signal's, which each
neighbourhood estimates for itself.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from surrogate_uq.kernels.covariance import MEAN_VARIANCE
from surrogate_uq.models.replicates import pooled
from surrogate_uq.numerics.linalg import diagonal, solve_lower
from surrogate_uq.records import record

_ROUNDING = 4e-15  # in one covariance, for each unit of squared distance from the centre


@record("vecchia_sites")
@dataclass(frozen=True, eq=False)
class Sites:
    """The runs, with those at one input merged: many repeats would crowd out other neighbours."""

    x: Tensor  # (n, d)
    y: Tensor  # (n,): the mean of the runs there
    counts: Tensor  # (n,)
    scatter: Tensor  # (n,): their sum of squares about that mean

    @classmethod
    def of(cls, x: Tensor, y: Tensor) -> Self:
        """From runs that are sorted by their inputs."""
        x, y, _, replicates = pooled(x, y)
        return cls(x, y, *(replicates or (torch.ones_like(y), torch.zeros_like(y))))

    def take(self, rows: Tensor | slice) -> Self:
        return type(self)(self.x[rows], self.y[rows], self.counts[rows], self.scatter[rows])


class Kriging(NamedTuple):
    factor: Tensor  # of the covariance of the neighbours, and then the point: (B, m + 1, m + 1)
    white: Tensor  # the neighbours' values, whitened: (B, m, 1)
    mean: Tensor  # (B,)
    variance: Tensor  # (B,), without noise
    signal: Tensor  # (B,): the signal variance that the neighbours suggest


def around(near: Sites, x: Tensor, lengthscales: Tensor) -> Tensor:
    """(B, m + 1, d): the neighbours and then the point, scaled, and centred on the nearest of them.

    Centring keeps the small distances between them accurate.
    """
    return (torch.cat([near.x, x[:, None]], 1) - near.x[:, :1]) / lengthscales


def nugget(count: int) -> float:
    """What keeps the covariance of `count` neighbours positive definite, however close they are."""
    return _ROUNDING * (count + 1)


def krige(kernel: Tensor, z: Tensor, near: Sites, noise: Tensor) -> Kriging:
    """Condition on the neighbours, given the points `z` of `around` and their `kernel` matrices."""
    matrix, own = kernel + MEAN_VARIANCE, torch.cat([1 / near.counts, 0 * near.y[:, :1]], 1)
    diagonal(matrix).add_(noise * own + nugget(near.y.shape[1]) * (1 + z.square().sum(2)))
    factor = torch.linalg.cholesky_ex(matrix).L
    white = solve_lower(factor[:, :-1, :-1], near.y[..., None])
    mean = (factor[:, -1:, :-1] @ white)[:, 0, 0]
    squares = white.square().sum((1, 2)) + near.scatter.sum(1) / noise
    return Kriging(factor, white, mean, factor[:, -1, -1].square(), squares / near.counts.sum(1))
