"""A polynomial whose coefficients are uncertain."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.core.process import Draws, Process
from surrogate_uq.models.chaos.basis import Basis
from surrogate_uq.numerics.mixture import Mixture
from surrogate_uq.numerics.random import normal, permutation
from surrogate_uq.numerics.tensors import map_rows
from surrogate_uq.records import record

_MIN_BLOCK = 256  # points per block: with fewer, the recurrence's small steps take the time


@record("chaos_process")
@dataclass(frozen=True, eq=False)
class ChaosProcess(Process):
    """One output: f(x) = ψ(x) · A z, where z is an equal mixture of S diagonal Gaussians."""

    basis: Basis  # ψ: M terms, the constant first
    chosen: int  # the first terms were chosen; the rest stand for the truncation
    axes: Tensor  # A: (M, M)
    centres: Tensor  # of z: (S, M)
    variances: Tensor  # of z: (S, M)
    noise_variance: Tensor  # (S,)

    @cached_property
    def mean_coefficients(self) -> Tensor:
        return self.axes @ self.centres.mean(0)

    def mean(self, x: Tensor) -> Tensor:
        weights = self.mean_coefficients[:, None]
        return map_rows(lambda b: self.basis(b) @ weights, x, len(weights), at_least=_MIN_BLOCK)

    def marginals(self, x: Tensor, noise: bool) -> Mixture:
        def block(points: Tensor) -> Tensor:
            along = (self.basis(points) @ self.axes).T
            return torch.stack([self.centres @ along, self.variances @ along.square()], -1)

        both = map_rows(block, x, len(self.axes), dim=1, at_least=_MIN_BLOCK)
        return Mixture(both[..., :1], both[..., 1:] + self.noise_variance[:, None, None] * noise)

    def coefficients(self, count: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """Draws of the coefficients, (count, M), and the noise variance that goes with each."""
        size = len(self.centres)
        turns = permutation(rng, size, self.axes).repeat(-(-count // size))[:count]
        scatter = self.variances[turns].sqrt() * normal(rng, (count, len(self.axes)), self.axes)
        return (self.centres[turns] + scatter) @ self.axes.T, self.noise_variance[turns]

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        weights, noise = self.coefficients(count, rng)

        def values(x: Tensor) -> Tensor:
            width = len(self.axes) + count
            return map_rows(lambda b: weights @ self.basis(b).T, x, width, 1, _MIN_BLOCK)[..., None]

        return Draws(values, lambda x: noise.sqrt()[:, None, None])
