"""Squared distances between sets of points, as one matrix product."""

import torch
from torch import Tensor


def left_features(a: Tensor) -> Tensor:
    """(..., n, d + 2), whose product with `right_features(b)` is |aᵢ − bⱼ|²."""
    norm = (a * a).sum(-1, keepdim=True)
    return torch.cat([a, norm, torch.ones_like(norm)], -1)


def right_features(b: Tensor) -> Tensor:
    """(..., d + 2, m)."""
    norm = (b * b).sum(-1, keepdim=True)
    return torch.cat([-2 * b, torch.ones_like(norm), norm], -1).mT


def squared_distance(a: Tensor, b: Tensor) -> Tensor:
    """|aᵢ − bⱼ|² for (..., n, d) and (..., m, d) points, as one matrix product."""
    return left_features(a) @ right_features(b)
