"""The collapsed bound of a sparse GP layer, and its optimal q(U), from sufficient statistics.

The layer is Y = σ S + ε. S is a GP of unit variance with M inducing outputs U, and ε has
precision β. With L Lᵀ = Kuu, everything is written for the whitened outputs V = L⁻¹ U, whose
prior is N(0, I). The only other matrix that is factorised, B = I + E[β] E[σ²] L⁻¹ Ψ2 L⁻ᵀ, has no
eigenvalue below one however small the noise is.

Axes: n rows, M inducing points, D outputs. Any leading axes are a batch.
"""

from __future__ import annotations

import math
from functools import partial
from operator import add, mul
from typing import NamedTuple

import torch
from torch import Tensor

from surrogate_uq.numerics.linalg import (
    diagonal,
    identity_like,
    log_determinant,
    solve_lower,
    solve_upper,
)
from surrogate_uq.numerics.runtime.ranks import Ranks


class Statistics(NamedTuple):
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
        return cls.of_features(solve_lower(factor, cross), y)

    @classmethod
    def of_features(cls, features: Tensor, y: Tensor) -> Statistics:
        """From L⁻¹ Kuf and y."""
        return cls(y.shape[-2], y.square().sum((-2, -1)), features @ y, features @ features.mT)

    @classmethod
    def of_expectations(
        cls, factor: Tensor, rows: float | Tensor, squares: Tensor, phi: Tensor, psi2: Tensor
    ) -> Statistics:
        """From L (`factor`) and the unwhitened Φ and Ψ2 of uncertain inputs."""
        return cls(
            rows,
            squares,
            solve_lower(factor, phi),
            solve_lower(factor, solve_lower(factor, psi2).mT),
        )

    def __add__(self, other: Statistics) -> Statistics:  # type: ignore[override]
        return Statistics(*map(add, self, other))

    def weighted(self, weight: float) -> Statistics:
        """As if each row counted `weight` times."""
        return Statistics(*map(partial(mul, weight), self))

    def summed(self, ranks: Ranks, rows: float) -> Statistics:
        """Those of all ranks, which have `rows` rows between them."""
        return Statistics(rows, *ranks.sums(self.squares, self.phi, self.psi2))


class Moments(NamedTuple):
    """What the bound needs of the scale σ and the noise precision β: expectations, each (...)."""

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
        return solve_upper(self.factor, self.projection)


def _bound(
    outputs: int,
    rows: float | Tensor,
    squares: Tensor,
    trace: Tensor,
    complexity: Tensor,
    fit: Tensor,
    moments: Moments,
) -> Tensor:
    normaliser = rows * (moments.log_precision - math.log(2 * math.pi))
    unexplained = moments.precision * moments.scale_squared * (rows - trace)
    misfit = moments.precision * squares - fit
    return 0.5 * (outputs * (normaliser - complexity - unexplained) - misfit)


def collapse(statistics: Statistics, moments: Moments) -> Collapsed:
    """Maximise the layer's bound over q(U).

    bound = nD/2 (E[log β] - log 2π) - D/2 log|B|
            - E[β]/2 (ΣE[y²] - E[β] E[σ]² tr(Φᵀ L⁻ᵀ B⁻¹ L⁻¹ Φ))
            - D/2 E[β] E[σ²] (ψ0 - tr(Kuu⁻¹ Ψ2))

    The results are NaN for any entry of the batch whose B rounding has left indefinite.
    """
    outputs = statistics.phi.shape[-1]
    signal_to_noise = moments.precision * moments.scale_squared
    identity = identity_like(statistics.psi2)
    b = torch.addcmul(identity, signal_to_noise[..., None, None], statistics.psi2)
    factor, failed = torch.linalg.cholesky_ex(b)
    factor = factor.masked_fill(failed[..., None, None] > 0, torch.nan)
    gain = moments.precision * moments.scale
    projection = gain[..., None, None] * solve_lower(factor, statistics.phi)

    bound = _bound(
        outputs,
        statistics.rows,
        statistics.squares,
        diagonal(statistics.psi2).sum(-1),
        log_determinant(factor),
        projection.square().sum((-2, -1)),
        moments,
    )
    return Collapsed(bound, factor, projection)


class Spectral(NamedTuple):
    """Each output's bound, and its q(V) = N(mean[:, d], basis diag(spread[:, d]) basisᵀ)."""

    bound: Tensor
    """(..., D)"""
    mean: Tensor
    """(..., M, D)"""
    basis: Tensor
    """(..., M, M): the eigenvectors of L⁻¹ Ψ2 L⁻ᵀ."""
    spread: Tensor
    """(..., M, D)"""


def collapse_each(statistics: Statistics, moments: Moments) -> Spectral:
    """`collapse` where every output has its own σ and β, at the price of one eigendecomposition.

    `moments` and `statistics.squares` have a last axis of outputs, against which `rows` broadcasts.
    Only the bound has a gradient, and only a first one: q(V) is held at its optimum, where the
    bound is stationary, so that nothing is differentiated through the eigenvectors.
    """
    psi2, phi = statistics.psi2, statistics.phi
    signal_to_noise = (moments.precision * moments.scale_squared).unsqueeze(-2)
    pull = (moments.precision * moments.scale).unsqueeze(-2) * phi
    basis = torch.linalg.eigh(psi2.detach().nan_to_num(0, 0, 0)).eigenvectors
    b = 1 + signal_to_noise * (basis * (psi2 @ basis)).sum(-2).unsqueeze(-1)
    with torch.no_grad():
        spread = 1 / b
        mean = basis @ (spread * (basis.mT @ pull))
    fit = (mean * (2 * pull - mean - signal_to_noise * (psi2 @ mean))).sum(-2)
    trace = diagonal(psi2).sum(-1, keepdim=True)
    bound = _bound(1, statistics.rows, statistics.squares, trace, b.log().sum(-2), fit, moments)
    return Spectral(bound, mean, basis, spread)
