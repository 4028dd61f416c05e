"""Stationary kernel families with unit variance and unit lengthscale, as functions of s = r²."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

_LOG2_E = 1 / math.log(2)  # exp2 is several times faster than exp


def squared_distance(a: Tensor, b: Tensor) -> Tensor:
    """|aᵢ − bⱼ|² for (..., n, d) and (..., m, d) points, as one matrix product."""
    a_norm, b_norm = a.square().sum(-1, keepdim=True), b.square().sum(-1, keepdim=True)
    left = torch.cat([-2 * a, a_norm, torch.ones_like(a_norm)], -1)
    right = torch.cat([b, torch.ones_like(b_norm), b_norm], -1)
    return left @ right.mT


@dataclass(frozen=True)
class Family:
    """The Matérn kernel of smoothness ν = 3/2 or 5/2, or its limit ν = ∞, the RBF kernel."""

    smoothness: float

    def __call__(self, a: Tensor, b: Tensor) -> Tensor:
        """The kernel matrix between two sets of points; differentiable."""
        return self._evaluate(squared_distance(a, b), with_slope=False)[0]

    def with_slope(self, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        """The kernel matrix and −2 ∂k/∂s, so that ∂k/∂aᵢ = slope · (bⱼ − aᵢ). They may alias."""
        return self._evaluate(squared_distance(a, b), with_slope=True)

    def _evaluate(self, s: Tensor, with_slope: bool) -> tuple[Tensor, Tensor]:
        if self.smoothness == math.inf:
            k = s.mul_(-0.5 * _LOG2_E).exp2_()
            return k, k
        t = s.mul_(2 * self.smoothness).clamp_min_(1e-30).sqrt_()  # √(2ν) r
        decay = (t * -_LOG2_E).exp2_()
        first_order = torch.addcmul(decay, t, decay)  # (1 + t) e⁻ᵗ
        if self.smoothness == 1.5:
            return first_order, decay.mul_(3) if with_slope else decay
        k = torch.addcmul(first_order, t.square(), decay, value=1 / 3)
        return k, first_order.mul_(5 / 3) if with_slope else k


FAMILIES = {"rbf": Family(math.inf), "matern52": Family(2.5), "matern32": Family(1.5)}


def point_gradient(weighted_slope: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """∂/∂a of Σᵢⱼ Wᵢⱼ k(aᵢ, bⱼ), given W times the slope."""
    sums = weighted_slope @ torch.cat([b, torch.ones_like(b[..., :1])], -1)
    return sums[..., :-1] - a * sums[..., -1:]
