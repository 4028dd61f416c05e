"""One trained layer of a doubly stochastic deep GP."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.kernels.families import FAMILIES
from surrogate_uq.kernels.fourier import fourier_features
from surrogate_uq.numerics.linalg import identity_like, solve_lower, solve_upper
from surrogate_uq.numerics.random import normal
from surrogate_uq.records import record

JITTER = 1e-4  # noise on the inducing outputs; it is part of the trained model
FREQUENCIES = 64  # of each path


@record("variational_layer")
@dataclass(frozen=True, eq=False)
class VariationalLayer:
    """h -> h P + σ S(h/ℓ), where S(z) = L v at the M inducing points and v ~ N(m, R Rᵀ)."""

    family: str
    projection: Tensor  # P: (inputs, width)
    lengthscales: Tensor  # ℓ: (inputs,)
    signal_std: Tensor  # σ: ()
    z: Tensor  # (M, inputs)
    whitened_mean: Tensor  # m: (width, M)
    whitened_root: Tensor  # R: (width, M, M), or (width, M) if it is diagonal

    def _cross(self, h: Tensor) -> Tensor:
        return FAMILIES[self.family](h / self.lengthscales, self.z / self.lengthscales)

    @cached_property
    def _factor(self) -> Tensor:
        matrix = self._cross(self.z)
        return torch.linalg.cholesky_ex(matrix.add(identity_like(matrix), alpha=JITTER)).L

    def features(self, h: Tensor) -> Tensor:
        """L⁻¹ k(z, h) for (n, inputs) points, as (n, M)."""
        return solve_lower(self._factor, self._cross(h).T).T

    def moments(self, h: Tensor, features: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The mean and variance at (..., inputs) points, each (..., width)."""
        flat = h.reshape(-1, h.shape[-1])
        features = self.features(flat) if features is None else features
        squares = features * features
        if self.whitened_root.ndim == 2:
            spread = squares @ self.whitened_root.square().T
        else:
            spread = torch.stack(
                [(features @ root).square().sum(1) for root in self.whitened_root], 1
            )
        variance = (1 - squares.sum(1, keepdim=True)).clamp_min(0) + spread
        mean = flat @ self.projection + self.signal_std * (features @ self.whitened_mean.T)
        return mean.view(*h.shape[:-1], -1), self.signal_std**2 * variance.view(*h.shape[:-1], -1)

    def paths(self, count: int, rng: np.random.Generator) -> Callable[[Tensor], Tensor]:
        """Functions from (count, n, inputs), or (n, inputs), to (count, n, width)."""
        width, inducing = self.whitened_mean.shape
        waves = fourier_features(
            FAMILIES[self.family], (count, FREQUENCIES), self.z.shape[1], rng, self.z
        )
        coefficients = waves.coefficients(width, rng)

        def prior(h: Tensor) -> Tensor:
            return waves.series(h / self.lengthscales, coefficients)

        shocks, root = normal(rng, (width, inducing, count), self.z), self.whitened_root
        v = self.whitened_mean[..., None] + (
            root[..., None] * shocks if root.ndim == 2 else root @ shocks
        )
        at_z = prior(self.z) + math.sqrt(JITTER) * normal(rng, (count, inducing, width), self.z)
        update = solve_upper(self._factor, v.permute(2, 1, 0) - solve_lower(self._factor, at_z))
        return lambda h: (
            h @ self.projection + self.signal_std * (prior(h) + self._cross(h) @ update)
        )
