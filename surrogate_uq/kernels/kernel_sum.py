"""Σₜ wₜ kₜ(zₜ, zₜ′): a weighted sum of kernel families, each on its own coordinates.

Axes: S settings of the hyperparameters, T terms, n points, D coordinates.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.kernels.families import FAMILIES, point_gradient
from surrogate_uq.kernels.fourier import fourier_features
from surrogate_uq.numerics.distances import left_features, right_features

_FREQUENCIES = 1024  # shared out among the settings of a batch
_MIN_FREQUENCIES = 128


@dataclass(frozen=True, eq=False)
class KernelSum:
    """Coordinates are (S, T, n, D)."""

    families: tuple[str, ...]
    weights: Tensor  # (S, T)

    @cached_property
    def _factors(self) -> tuple[Tensor, ...]:
        return self.weights[:, :, None, None].unbind(1)

    def combine(self, terms: Sequence[Tensor]) -> Tensor:
        total = self._factors[0] * terms[0]
        for factor, term in zip(self._factors[1:], terms[1:], strict=True):
            total.addcmul_(factor, term)
        return total

    def against(self, b: Tensor) -> Callable[[Tensor], Tensor]:
        """a -> K(a, b), of shape (S, len(a), len(b))."""
        families = [FAMILIES[name] for name in self.families]
        columns = right_features(b).contiguous().unbind(1)
        rights = [f.rate * right for f, right in zip(families, columns, strict=True)]

        def cross(a: Tensor) -> Tensor:
            parts = zip(families, left_features(a).unbind(1), rights, strict=True)
            return self.combine([f.of_scaled(left.bmm(right))[0] for f, left, right in parts])

        return cross

    def gram(self, z: Tensor) -> tuple[Tensor, Callable[[Tensor], tuple[Tensor, Tensor]]]:
        """K(z, z), and the map from a symmetric ∂L/∂K to ∂L/∂z and ∂L/∂w, for use once."""
        terms = self.at(z)
        return terms.matrix(), terms.pullback

    def at(self, z: Tensor) -> "TermMatrices":
        parts = [FAMILIES[f].with_slope(z[:, t], z[:, t]) for t, f in enumerate(self.families)]
        return TermMatrices(self, z, *zip(*parts, strict=True))

    def prior_paths(
        self, count: int, dimensions: int, rng: np.random.Generator
    ) -> Callable[[Tensor], Tensor]:
        """`count` functions for each setting: coordinates -> (S, n, count)."""
        settings = len(self.weights)
        shape = (settings, max(_MIN_FREQUENCIES, 2 * (_FREQUENCIES // (2 * settings))))
        features = [
            fourier_features(FAMILIES[f], shape, dimensions, rng, self.weights)
            for f in self.families
        ]
        coefficients = [
            term.coefficients(count, rng) * self.weights[:, t, None, None].sqrt()
            for t, term in enumerate(features)
        ]

        def paths(z: Tensor) -> Tensor:
            parts = (term.series(z[:, t], coefficients[t]) for t, term in enumerate(features))
            return reduce(add, parts)

        return paths


@dataclass(frozen=True, eq=False)
class TermMatrices:
    """Each term's kernel matrix and slope, as `Family.with_slope` gives them, at coordinates z."""

    terms: KernelSum
    z: Tensor
    kernels: tuple[Tensor, ...]
    slopes: tuple[Tensor, ...]

    def matrix(self) -> Tensor:
        return self.terms.combine(self.kernels)

    def pullback(self, back: Tensor) -> tuple[Tensor, Tensor]:
        """From a symmetric ∂L/∂K to ∂L/∂z and ∂L/∂w. It overwrites the matrices."""
        z, weights = self.z, self.terms.weights
        by_w = torch.zeros_like(weights)  # a lone weight is fixed at one
        if len(self.kernels) > 1:
            by_w = torch.stack([(back * k).sum((1, 2)) for k in self.kernels], 1)
        by_z = [point_gradient(s.mul_(back), z[:, t], z[:, t]) for t, s in enumerate(self.slopes)]
        return torch.stack(by_z, 1).mul_(2 * weights[:, :, None, None]), by_w

    def moved(self, alpha: Tensor, velocities: Sequence[Tensor]) -> list[Tensor]:
        """dK α, (S, T, n, D), as one coordinate of one term at a time moves: first at the
        velocity v = z, which stretches it, and then at each of `velocities`.

        dKᵢⱼ = −w slopeᵢⱼ (zᵢ − zⱼ)(vᵢ − vⱼ), which expands into four products with the slope.
        """
        z, alpha = self.z, alpha[:, None].expand_as(self.z[..., :1])
        fields = [z, *velocities]
        right = torch.cat(
            [alpha, *(each for v in fields for each in (alpha * v, alpha * v * z))], -1
        )
        sums = torch.stack([slope @ right[:, t] for t, slope in enumerate(self.slopes)], 1)
        sums *= self.terms.weights[:, :, None, None]
        plain, *rest = sums.split([1, *[z.shape[-1]] * (2 * len(fields))], -1)
        products = zip(fields, rest[::2], rest[1::2], strict=True)
        return [z * (of_v - v * plain) + v * rest[0] - of_both for v, of_v, of_both in products]
