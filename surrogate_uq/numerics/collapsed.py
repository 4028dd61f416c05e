"""The collapsed bound of a sparse GP layer, and its optimal q(U), from sufficient statistics.

The layer is Y = σ S + ε. S is a GP of unit variance with M inducing outputs U, and ε has
precision β. With L Lᵀ = Kuu, everything is written for the whitened outputs V = L⁻¹ U, whose
prior is N(0, I). The only other matrix that is factorised, B = I + E[β] E[σ²] L⁻¹ Ψ2 L⁻ᵀ, has no
eigenvalue below one however small the noise is.

Axes: n rows, M inducing points, D outputs. Any leading axes are a batch.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor


def _solve(lower: Tensor, right: Tensor) -> Tensor:
    result: Tensor = torch.linalg.solve_triangular(lower, right, upper=False)
    return result


def _diagonal(matrix: Tensor) -> Tensor:
    return matrix.diagonal(dim1=-2, dim2=-1)


@dataclass(frozen=True)
class Statistics:
    """All that the bound needs of the rows. Statistics of separate blocks of rows add with `+`."""

    rows: float | Tensor
    """n, which is also ψ0, because the kernel has unit variance."""
    squares: Tensor
    """(...): the sum of E[y²] over rows and outputs."""
    phi: Tensor
    """(..., M, D): L⁻¹ Φ, where Φ = Ψ1ᵀ E[Y]."""
    psi2: Tensor
    """(..., M, M): L⁻¹ Ψ2 L⁻ᵀ."""

    @classmethod
    def of_known_inputs(cls, factor: Tensor, cross: Tensor, y: Tensor) -> Statistics:
        """From L (`factor`), Kuf (`cross`, M x n) and y (n x D).

        Kuf is whitened before it is squared, which keeps twice the digits that whitening Ψ2 does.
        """
        features = _solve(factor, cross)
        return cls(y.shape[-2], y.square().sum((-2, -1)), features @ y, features @ features.mT)

    @classmethod
    def of_expectations(
        cls, factor: Tensor, rows: float | Tensor, squares: Tensor, phi: Tensor, psi2: Tensor
    ) -> Statistics:
        """From L (`factor`) and the unwhitened Φ and Ψ2 of uncertain inputs."""
        return cls(rows, squares, _solve(factor, phi), _solve(factor, _solve(factor, psi2).mT))

    def __add__(self, other: Statistics) -> Statistics:
        return Statistics(
            self.rows + other.rows,
            self.squares + other.squares,
            self.phi + other.phi,
            self.psi2 + other.psi2,
        )


class Moments(NamedTuple):
    """The expectations of the scale σ and the noise precision β that the bound needs, each (...)."""

    scale: Tensor
    scale_squared: Tensor
    precision: Tensor
    log_precision: Tensor

    @classmethod
    def of_point(cls, scale: Tensor, precision: Tensor) -> Moments:
        """For σ and β known exactly, which gives the bound of Titsias (2009)."""
        return cls(scale, scale.square(), precision, precision.log())


class Collapsed(NamedTuple):
    """The bound, and the q(V) that attains it: each output's V is N(mean, B⁻¹)."""

    bound: Tensor
    """(...): the lower bound on E[log p(Y)], with the KL term of V included."""
    factor: Tensor
    """(..., M, M): the lower Cholesky factor of B."""
    projection: Tensor
    """(..., M, D): factorᵀ mean."""

    @property
    def mean(self) -> Tensor:
        """(..., M, D): E[V] = E[β] E[σ] B⁻¹ L⁻¹ Φ."""
        mean: Tensor = torch.linalg.solve_triangular(self.factor.mT, self.projection, upper=True)
        return mean


def collapse(statistics: Statistics, moments: Moments) -> Collapsed:
    """Maximise the layer's bound over q(U).

    bound = nD/2 (E[log β] - log 2π) - D/2 log|B|
            - E[β]/2 (ΣE[y²] - E[β] E[σ]² tr(Φᵀ L⁻ᵀ B⁻¹ L⁻¹ Φ))
            - D/2 E[β] E[σ²] (ψ0 - tr(Kuu⁻¹ Ψ2))

    Raises `torch.linalg.LinAlgError` if rounding in Ψ2 has left B indefinite.
    """
    inducing, outputs = statistics.phi.shape[-2:]
    signal_to_noise = moments.precision * moments.scale_squared
    identity = torch.eye(inducing, dtype=statistics.psi2.dtype, device=statistics.psi2.device)
    factor = torch.linalg.cholesky(identity + signal_to_noise[..., None, None] * statistics.psi2)
    gain = moments.precision * moments.scale
    projection = gain[..., None, None] * _solve(factor, statistics.phi)

    normaliser = statistics.rows * outputs * (moments.log_precision - math.log(2 * math.pi))
    complexity = 2 * outputs * _diagonal(factor).log().sum(-1)
    misfit = moments.precision * statistics.squares - projection.square().sum((-2, -1))
    unexplained = outputs * signal_to_noise * (statistics.rows - _diagonal(statistics.psi2).sum(-1))
    return Collapsed(0.5 * (normaliser - complexity - misfit - unexplained), factor, projection)


def conditional(features: Tensor, mean: Tensor, factor: Tensor) -> tuple[Tensor, Tensor]:
    """The mean (..., n, D) and variance (..., n) of S at new points; σ S is the function.

    `features` is L⁻¹ Ku* (M x n); `mean` and `factor` are those of `Collapsed`.
    """
    unexplained = (1 - features.square().sum(-2)).clamp_min(0)
    return features.mT @ mean, unexplained + _solve(factor, features).square().sum(-2)
