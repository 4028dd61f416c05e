"""A Gaussian process S given its values at inducing points: the algebra of every sparse layer.

With L Lᵀ = Kuu + jitter · I, the inducing outputs are L V. The prior of the whitened outputs V is
N(0, I), and their posterior is N(m, R Rᵀ). A point x has the features φ = L⁻¹ k(z, x), and

    E[S(x)] = φᵀ m,    Var[S(x)] = 1 − |φ|² + |Rᵀ φ|²,

for a kernel of unit variance. A posterior path is a prior path plus k(x, z) L⁻ᵀ (V − V₀), where V
is drawn from the posterior and V₀ is the prior path's own V (Wilson et al., 2020).

Each model keeps R in the form that its training gives.

Axes: n points, M inducing points, D outputs.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.numerics.linalg import identity_like, solve_lower, solve_upper
from surrogate_uq.numerics.random import normal


class InducingConditional(NamedTuple):
    factor: Tensor  # L: (..., M, M)
    jitter: float

    @classmethod
    def of(cls, gram: Tensor, jitter: float) -> Self:
        """From Kuu. Failure is not checked for, so that a CUDA graph can hold this."""
        return cls(torch.linalg.cholesky_ex(gram.add(identity_like(gram), alpha=jitter)).L, jitter)

    def features(self, cross: Tensor) -> Tensor:
        """φ, (n, M), from k(x, z)."""
        return solve_lower(self.factor, cross.mT).mT

    def coefficients(self, whitened: Tensor) -> Tensor:
        """L⁻ᵀ V, (M, D), for which k(x, z) @ coefficients is φ @ V."""
        return solve_upper(self.factor, whitened)

    def whitened(self, at_z: Tensor, rng: np.random.Generator) -> Tensor:
        """V₀ of prior paths with these values (M, D) at the inducing points."""
        return solve_lower(
            self.factor, at_z + math.sqrt(self.jitter) * normal(rng, at_z.shape, at_z)
        )


def conditional_variance(features: Tensor, rooted: Iterable[Tensor]) -> Tensor:
    """Var[S], (n, D), from φ and from φ @ R for each output."""
    unexplained = (1 - features.square().sum(-1, keepdim=True)).clamp_min(0)
    return unexplained + torch.stack([each.square().sum(-1) for each in rooted], -1)


def diagonal_conditional_variance(squared_features: Tensor, variances: Tensor) -> Tensor:
    """`conditional_variance` in one product, where V is independent with `variances` (M, D)."""
    return (1 - squared_features @ (1 - variances)).clamp_min(0)
