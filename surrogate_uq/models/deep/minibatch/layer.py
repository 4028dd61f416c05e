"""One trained layer of a doubly stochastic deep GP."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
from torch import Tensor

from surrogate_uq.kernels.families import FAMILIES
from surrogate_uq.kernels.fourier import fourier_features
from surrogate_uq.models.sparse.conditional import (
    InducingConditional,
    conditional_variance,
    diagonal_conditional_variance,
)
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

    def tensors(self) -> list[Tensor]:
        """Every field after the family."""
        return [getattr(self, field.name) for field in fields(self)[1:]]

    def _cross(self, h: Tensor) -> Tensor:
        return FAMILIES[self.family](h / self.lengthscales, self.z / self.lengthscales)

    @cached_property
    def _conditional(self) -> InducingConditional:
        return InducingConditional.of(self._cross(self.z), JITTER)

    def features(self, h: Tensor) -> Tensor:
        """L⁻¹ k(z, h) for (n, inputs) points, as (n, M)."""
        return self._conditional.features(self._cross(h))

    def moments(self, h: Tensor, features: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The mean and variance at (..., inputs) points, each (..., width)."""
        flat = h.reshape(-1, h.shape[-1])
        features = self.features(flat) if features is None else features
        if self.whitened_root.ndim == 2:
            variance = diagonal_conditional_variance(features * features, self.whitened_root.T**2)
        else:
            variance = conditional_variance(features, (features @ r for r in self.whitened_root))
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
        own = self._conditional.whitened(prior(self.z), rng)
        update = self._conditional.coefficients(v.permute(2, 1, 0) - own)
        return lambda h: (
            h @ self.projection + self.signal_std * (prior(h) + self._cross(h) @ update)
        )
