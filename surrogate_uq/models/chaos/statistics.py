"""Moments and Sobol indices of a chaos, which are sums of its squared coefficients."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.core.estimate import Estimate
from surrogate_uq.core.result import Result
from surrogate_uq.records import record


@record("chaos_statistics")
@dataclass(frozen=True, eq=False)
class ChaosStatistics(Result):
    """The result of `PolynomialChaos.statistics`.

    Attributes
    ----------
    mean, std : Estimate of the output's shape
        The moments of the output over the inputs' distribution, without noise.
    first : Estimate of shape (inputs, *output shape)
        The share of the variance that each input causes alone. It can be indexed by input name.
    total : Estimate of the same shape
        That share, with all the input's interactions.
    """

    mean: Estimate
    std: Estimate
    first: Estimate
    total: Estimate


def sums_of_squares(coefficients: Tensor, involved: Tensor) -> Tensor:
    """The mean, standard deviation, d first-order and d total indices, as (draws, 2 + 2d).

    `coefficients` is (draws, M), and `involved` (M, d) says which inputs each term holds.
    """
    order = involved.sum(1, keepdim=True)
    squares = coefficients.square()
    variance = squares @ (order > 0).to(squares.dtype)
    parts = squares @ torch.cat([involved & (order == 1), involved], 1).to(squares.dtype)
    shares = parts / variance.clamp_min(np.finfo(float).tiny)
    return torch.cat([coefficients[:, :1], variance.sqrt(), shares], 1)
