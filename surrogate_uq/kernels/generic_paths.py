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
_MARGIN = 0.1  # of the box's width: the points fill this far beyond each face
_EXCESS = 1 + 1e-13  # on the diagonal; it also keeps rounding from the square root's steep start
_FREQUENCIES = 128


def interpolated_paths(
    covariance: Covariance, count: int, data: Tensor, rng: np.random.Generator
) -> Callable[[Tensor], Tensor]:
    """Functions whose variance is right everywhere: points -> (S, n, count).

    They are exact draws at the `data` points and at points that fill their box, and follow the
    conditional mean between those. The variance which that leaves out multiplies a unit-variance
    process that decorrelates over the spacing of the points.
    """
    d = data.shape[1]
    low, high = data.aminmax(dim=0)
    fill = data.new_tensor(sobol_points(rng, _FILL_POINTS, d))
    nodes = torch.cat([data, low + (high - low) * ((1 + 2 * _MARGIN) * fill - _MARGIN)])
    matrix = covariance.matrix(nodes)
    diagonal(matrix).mul_(_EXCESS)
    factor, _ = cholesky(matrix)
    weights = normal(rng, (len(factor), len(nodes), count), nodes)
    rest = fourier_features(FAMILIES["rbf"], (len(factor), _FREQUENCIES), d, rng, nodes)
    coefficients = rest.coefficients(count, rng)
    spacing = (high - low).clamp_min(1) * len(nodes) ** (-1 / d)

    def paths(x: Tensor) -> Tensor:
        basis = solve_lower(factor, covariance(x, nodes).mT).mT
        left_out = (covariance.diagonal(x) * _EXCESS - basis.square().sum(-1)).clamp_min(1e-30)
        return basis @ weights + left_out.sqrt()[..., None] * rest.series(x / spacing, coefficients)

    return paths
