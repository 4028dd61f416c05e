"""A cheap, differentiable copy of a function, from its values at scattered points."""

import math
from collections.abc import Callable
from functools import reduce
from itertools import combinations_with_replacement

import torch
from torch import Tensor

from surrogate_uq.numerics.distances import squared_distance
from surrogate_uq.numerics.linalg import diagonal

_MOST_DEGREE = 4


def cubic_interpolant(points: Tensor, values: Tensor) -> Callable[[Tensor], Tensor]:
    """Σ wᵢ |z − zᵢ|³ plus a polynomial, through (n, p) values at (n, d) points, which it whitens.

    The polynomial has the highest degree for which there are three points to a term.
    """
    n, d = points.shape
    degree = max(k for k in range(1, _MOST_DEGREE + 1) if k == 1 or 3 * math.comb(d + k, k) <= n)
    terms = torch.tensor(
        list(combinations_with_replacement(range(d + 1), degree)), device=points.device
    )
    centre = points.mean(0)
    variances, axes = torch.linalg.eigh((points - centre).T @ (points - centre) / len(points))
    whiten = axes / variances.clamp_min(1e-14 * float(variances[-1]) + 1e-200).sqrt()
    nodes = (points - centre) @ whiten

    def basis(x: Tensor) -> Tensor:
        z = (x - centre) @ whiten
        squared = squared_distance(z, nodes).clamp_min(1e-30)
        factors = torch.cat([torch.ones_like(z[:, :1]), z / 2], 1)
        monomials = reduce(torch.mul, (factors[:, column] for column in terms.T))
        return torch.cat([squared * squared.sqrt(), monomials], 1)

    top = basis(points)
    tail = len(terms)
    system = torch.cat([top, torch.nn.functional.pad(top[:, n:].T, (0, tail))])
    diagonal(system)[:n] += 1e-8
    diagonal(system)[n:] -= 1e-8
    weights = torch.linalg.solve(system, torch.nn.functional.pad(values, (0, 0, 0, tail)))
    return lambda x: basis(x) @ weights
