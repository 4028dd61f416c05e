"""A cheap, differentiable copy of a function, from its values at scattered points."""

from collections.abc import Callable

import torch
from torch import Tensor

from surrogate_uq.numerics.kernels import squared_distance
from surrogate_uq.numerics.linalg import diagonal


def cubic_interpolant(points: Tensor, values: Tensor) -> Callable[[Tensor], Tensor]:
    """Σ wᵢ |z − zᵢ|³ plus a plane, through (n, p) values at (n, d) points, which it whitens."""
    centre = points.mean(0)
    variances, axes = torch.linalg.eigh((points - centre).T @ (points - centre) / len(points))
    whiten = axes / variances.clamp_min(1e-14 * float(variances[-1]) + 1e-200).sqrt()
    nodes = (points - centre) @ whiten

    def basis(x: Tensor) -> Tensor:
        z = (x - centre) @ whiten
        squared = squared_distance(z, nodes).clamp_min(1e-30)
        return torch.cat([squared * squared.sqrt(), z, torch.ones_like(z[:, :1])], 1)

    top = basis(points)
    n, tail = len(points), top.shape[1] - len(points)
    system = torch.cat([top, torch.nn.functional.pad(top[:, n:].T, (0, tail))])
    diagonal(system)[:n] += 1e-8
    diagonal(system)[n:] -= 1e-8
    weights = torch.linalg.solve(system, torch.nn.functional.pad(values, (0, 0, 0, tail)))
    return lambda x: basis(x) @ weights
