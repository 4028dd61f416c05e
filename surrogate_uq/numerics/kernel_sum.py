"""Σₜ wₜ kₜ(zₜ, zₜ′): a weighted sum of kernel families, each on its own coordinates.

Axes: S members of a batch, T terms, n points, D coordinates.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.numerics.fourier import fourier_features
from surrogate_uq.numerics.kernels import FAMILIES, point_gradient

_FREQUENCIES = 2048  # shared out among the members of a batch
_MIN_FREQUENCIES = 128


@dataclass(frozen=True, eq=False)
class KernelSum:
    """Coordinates are (S, T, n, D)."""

    families: tuple[str, ...]
    weights: Tensor  # (S, T)

    def _combine(self, terms: list[Tensor]) -> Tensor:
        total = self.weights[:, 0, None, None] * terms[0]
        for t in range(1, len(terms)):
            total.addcmul_(self.weights[:, t, None, None], terms[t])
        return total

    def __call__(self, a: Tensor, b: Tensor) -> Tensor:
        return self._combine([FAMILIES[f](a[:, t], b[:, t]) for t, f in enumerate(self.families)])

    def gram(self, z: Tensor) -> tuple[Tensor, Callable[[Tensor], tuple[Tensor, Tensor]]]:
        """K(z, z), and the map from a symmetric ∂L/∂K to ∂L/∂z and ∂L/∂w, for use once."""
        parts = [FAMILIES[f].with_slope(z[:, t], z[:, t]) for t, f in enumerate(self.families)]

        def pullback(back: Tensor) -> tuple[Tensor, Tensor]:
            by_w = torch.zeros_like(self.weights)  # a lone weight is fixed at one
            if len(parts) > 1:
                by_w = torch.stack([(back * k).sum((1, 2)) for k, _ in parts], 1)
            by_z = [
                point_gradient(s.mul_(back), z[:, t], z[:, t]) for t, (_, s) in enumerate(parts)
            ]
            return torch.stack(by_z, 1).mul_(2 * self.weights[:, :, None, None]), by_w

        return self._combine([k for k, _ in parts]), pullback

    def prior_paths(
        self, count: int, dimensions: int, rng: np.random.Generator
    ) -> Callable[[Tensor], Tensor]:
        """`count` functions for each member: coordinates -> (S, n, count)."""
        members = len(self.weights)
        shape = (members, max(_MIN_FREQUENCIES, 2 * (_FREQUENCIES // (2 * members))))
        features = [
            fourier_features(FAMILIES[f], shape, dimensions, rng, self.weights)
            for f in self.families
        ]
        coefficients = [
            term.coefficients(count, rng) * self.weights[:, t, None, None].sqrt()
            for t, term in enumerate(features)
        ]

        def paths(z: Tensor) -> Tensor:
            total = z.new_zeros(())
            for t, term in enumerate(features):
                total = torch.baddbmm(total, term.waves(z[:, t]), coefficients[t])
            return total

        return paths
