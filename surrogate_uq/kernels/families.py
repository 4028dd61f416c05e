"""Stationary kernel families with unit variance and unit lengthscale, as functions of s = r²."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from surrogate_uq.numerics.distances import left_features, right_features

_LOG2_E = 1 / math.log(2)  # exp2 is several times faster than exp


@dataclass(frozen=True)
class Family:
    """The Matérn kernel of smoothness ν = 3/2 or 5/2, or its limit ν = ∞, the RBF kernel."""

    smoothness: float

    @property
    def rate(self) -> float:
        """The multiple of s that `of_scaled` takes: folding it into the product saves a pass."""
        return -0.5 * _LOG2_E if self.smoothness == math.inf else 2 * self.smoothness

    def __call__(self, a: Tensor, b: Tensor) -> Tensor:
        """The kernel matrix between two sets of points; differentiable."""
        return self.of_scaled(left_features(a) @ (self.rate * right_features(b)))[0]

    def with_slope(self, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        """The kernel matrix and −2 ∂k/∂s, so that ∂k/∂aᵢ = slope · (bⱼ − aᵢ). They may alias."""
        return self.of_scaled(left_features(a) @ (self.rate * right_features(b)), with_slope=True)

    def of_scaled(self, scaled: Tensor, with_slope: bool = False) -> tuple[Tensor, Tensor]:
        """k, and on request its slope, from `rate` times s, which is overwritten."""
        if self.smoothness == math.inf:
            k = scaled.exp2_()
            return k, k
        t = scaled.clamp_min_(1e-30) * scaled.rsqrt()  # √(2ν) r; sqrt takes twice as long
        decay = (t * -_LOG2_E).exp2_()
        first_order = torch.addcmul(decay, t, decay)  # (1 + t) e⁻ᵗ
        if self.smoothness == 1.5:
            return first_order, decay.mul_(3) if with_slope else decay
        k = torch.addcmul(first_order, scaled, decay, value=1 / 3)
        return k, first_order.mul_(5 / 3) if with_slope else k


FAMILIES = {"rbf": Family(math.inf), "matern52": Family(2.5), "matern32": Family(1.5)}


def point_gradient(weighted_slope: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """∂/∂a of Σᵢⱼ Wᵢⱼ k(aᵢ, bⱼ), given W times the slope."""
    sums = weighted_slope @ torch.cat([b, torch.ones_like(b[..., :1])], -1)
    return sums[..., :-1] - a * sums[..., -1:]
