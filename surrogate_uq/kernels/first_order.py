"""The Gram matrix of values and first derivatives under RBF kernels, with its exact gradient.

For one kernel k of weight w, let z = x / ℓ. Row i has vᵢ = 1 if it is a value, and uᵢ = eₐ / ℓₐ if
it is a derivative along axis a; the other is zero. With Aᵢⱼ = vᵢ − uᵢ · (zᵢ − zⱼ),

    K = w k ∘ (A ∘ Aᵀ + u uᵀ).

This and its gradient by ℓ and w take a few matrix products. Autograd through the general formula
takes several times longer.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from surrogate_uq.kernels.families import FAMILIES, point_gradient

ToLogs = Callable[[Tensor], tuple[Tensor, Tensor]]  # a symmetric ∂L/∂K -> ∂L/∂log ℓ, ∂L/∂log w


@dataclass(frozen=True, eq=False)
class FirstOrderRows:
    x: Tensor  # (n, d)
    direction: Tensor | None  # (n, d): zero, or a unit vector along an axis; None for values alone
    monomials: Tensor  # (n, m): of the trend, which adds their Gram matrix

    def _term(self, lengths: Tensor, weight: Tensor) -> tuple[Tensor, ToLogs]:
        z = self.x / lengths[:, None]
        matrix = plain = FAMILIES["rbf"](z, z).mul_(weight[:, None, None])
        if self.direction is not None:
            u = self.direction / lengths[:, None]
            own = 1 - self.direction.sum(1, keepdim=True) - (u * z).sum(2, keepdim=True)
            left, right = torch.cat([own, u], 2), torch.cat([torch.ones_like(own), z], 2)
            transposed = right @ left.mT  # Aᵀ
            matrix = (left @ right.mT).mul_(transposed).baddbmm_(u, u.mT).mul_(plain)

        def to_logs(back: Tensor) -> tuple[Tensor, Tensor]:
            rise = z * point_gradient(matrix.mul_(back), z, z)
            if self.direction is not None:
                through_u = plain.mul_(back) @ u
                rise += u * (2 * point_gradient(transposed.mul_(plain), z, z) + through_u)
            return -2 * rise.sum(1), matrix.sum((1, 2))

        return matrix, to_logs

    def gram(self, lengthscales: Tensor, weights: Tensor) -> tuple[Tensor, ToLogs]:
        """For ℓ (S, terms, d) and w (S, terms). The gradient function can be called once."""
        terms = list(map(self._term, lengthscales.unbind(1), weights.unbind(1)))
        total = terms[0][0] + self.monomials @ self.monomials.T
        for matrix, _ in terms[1:]:
            total += matrix

        def to_logs(back: Tensor) -> tuple[Tensor, Tensor]:
            by_length, by_weight = zip(*(part(back) for _, part in terms), strict=True)
            return torch.stack(by_length, 1), torch.stack(by_weight, 1)

        return total, to_logs
