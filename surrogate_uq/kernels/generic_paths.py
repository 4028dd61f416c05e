"""Prior paths for a covariance with no known spectral density."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.kernels.covariance import Covariance
from surrogate_uq.kernels.families import FAMILIES
from surrogate_uq.kernels.fourier import fourier_features
from surrogate_uq.numerics.linalg import cholesky, diagonal, solve_lower
from surrogate_uq.numerics.random import normal, sobol_points

_FILL_POINTS = 256
_FREQUENCIES = 128


def anchored_paths(
    covariance: Covariance, count: int, anchors: Tensor, rng: np.random.Generator
) -> Callable[[Tensor], Tensor]:
    """Functions whose variance is right everywhere: points -> (S, n, count).

    They are exact draws at the anchors and at points that fill the anchors' box, and follow the
    conditional mean between those. The variance which that leaves out multiplies a unit-variance
    process that decorrelates over the spacing of the points.
    """
    d = anchors.shape[1]
    low, high = anchors.aminmax(dim=0)
    fill = anchors.new_tensor(sobol_points(rng, _FILL_POINTS, d))
    nodes = torch.cat([anchors, low + (high - low) * (1.2 * fill - 0.1)])
    matrix = covariance.matrix(nodes)
    diagonal(matrix).mul_(1 + 1e-13)
    factor, _ = cholesky(matrix)
    weights = normal(rng, (len(factor), len(nodes), count), nodes)
    rest = fourier_features(FAMILIES["rbf"], (len(factor), _FREQUENCIES), d, rng, nodes)
    coefficients = rest.coefficients(count, rng)
    spacing = (high - low).clamp_min(1) * len(nodes) ** (-1 / d)

    def paths(x: Tensor) -> Tensor:
        basis = solve_lower(factor, covariance(x, nodes).mT).mT
        prior = covariance.diagonal(x)
        # The small excess keeps rounding away from the square root's steep start.
        left_out = (prior * (1 + 1e-13) - basis.square().sum(-1)).clamp_min(1e-30)
        return basis @ weights + left_out.sqrt()[..., None] * rest.series(x / spacing, coefficients)

    return paths
