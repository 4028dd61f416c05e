"""The covariance of the output layer, given the hidden layers.

Each hidden unit is a low-rank GP s(x), which also sees the units of earlier layers. It hands on

    odd = s (s² + ε²)^(−p/2)    and    even = (s² + ε²)^(1/2).

With p = 0 the odd part is s itself, as in a plain deep GP. With p = 1 and a small ε it jumps where
s crosses zero, and in between it has a cusp; the even part has a kink there. The output layer is
an exact GP on (x, odd, even), times an amplitude a(x) that is one more low-rank GP.

Axes: S draws of the parameters, J hidden units, B basis functions, D = d + 2J coordinates.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.kernels.covariance import MEAN_VARIANCE, Covariance
from surrogate_uq.kernels.kernel_sum import KernelSum
from surrogate_uq.kernels.low_rank import SmoothBasis, soft_limit
from surrogate_uq.numerics.random import normal
from surrogate_uq.records import record

_AMPLITUDE_RANGE = 4.0  # of log a


@record("layered_covariance")
@dataclass(frozen=True, eq=False)
class LayeredCovariance(Covariance):
    """k(x, x′) = 1 + a(x) a(x′) Σₜ wₜ kₜ(z(x)/ℓₜ, z(x′)/ℓₜ), with z = (x, odd, even)."""

    basis: SmoothBasis
    families: tuple[str, ...]
    width: int  # units in each hidden layer
    unit_weights: Tensor  # (S, J, B)
    unit_offsets: Tensor  # (S, J, 1)
    unit_links: Tensor  # (S, J, J): from the odd parts of earlier layers
    softness: Tensor  # ε: (S, J, 1)
    power: Tensor  # p: (S, J, 1)
    amplitude_weights: Tensor  # (S, 1, B + J)
    lengthscales: Tensor  # ℓ: (S, T, 1, D)
    weights: Tensor  # w: (S, T)

    @property
    def terms(self) -> KernelSum:
        return KernelSum(self.families, self.weights)

    def embed(self, x: Tensor, features: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """z/ℓ as (S, T, n, D), and a as (S, n, 1). `features` is `basis(x)`, if it is at hand."""
        features = self.basis(x) if features is None else features
        own = self.unit_offsets + self.unit_weights @ features.T
        odd: list[Tensor] = []
        even, sides = [], []
        for first in range(0, own.shape[1], self.width):
            layer = slice(first, first + self.width)
            s = own[:, layer]
            if first:
                s = torch.baddbmm(s, self.unit_links[:, layer, :first], torch.cat(odd, 1))
            size = torch.addcmul(self.softness[:, layer].square(), s, s).sqrt()
            odd.append(s * (-self.power[:, layer] * size.log()).exp())
            even.append(size)
            sides.append(s / size)
        draws = len(own)
        z = torch.cat([x.T.expand(draws, -1, -1), *odd, *even], 1).mT
        drivers = torch.cat([features.T.expand(draws, -1, -1), *sides], 1)
        amplitude = soft_limit(self.amplitude_weights @ drivers, _AMPLITUDE_RANGE).exp()
        return z[:, None] / self.lengthscales, amplitude.mT

    def __call__(self, a: Tensor, b: Tensor) -> Tensor:
        return self.against(b)(a)

    def against(self, b: Tensor) -> Callable[[Tensor], Tensor]:
        z_b, amplitude_b = self.embed(b)
        terms = self.terms.against(z_b)

        def cross(a: Tensor) -> Tensor:
            z, amplitude = self.embed(a)
            return (terms(z) * (amplitude * amplitude_b.mT)).add_(MEAN_VARIANCE)

        return cross

    def diagonal(self, x: Tensor) -> Tensor:
        return self.embed(x)[1][..., 0].square() + MEAN_VARIANCE

    def prior_paths(
        self, count: int, data: Tensor, rng: np.random.Generator
    ) -> Callable[[Tensor], Tensor]:
        varying = self.terms.prior_paths(count, self.lengthscales.shape[-1], rng)
        level = math.sqrt(MEAN_VARIANCE) * normal(rng, (len(self.weights), 1, count), data)

        def paths(x: Tensor) -> Tensor:
            z, amplitude = self.embed(x)
            return torch.addcmul(level, amplitude, varying(z))

        return paths
