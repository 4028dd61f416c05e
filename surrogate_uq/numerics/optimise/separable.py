"""Coordinates that follow a curved ridge of the likelihood.

Amplitudes, in which a model is linear, are what usually bend a posterior: in A exp(−E / T), A must
grow exponentially with E. Given the other parameters their posterior is Gaussian, so they are
measured from their conditional least-squares values, in units of their conditional errors.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from surrogate_uq.numerics.linalg import log_determinant, solve_lower, solve_upper
from surrogate_uq.numerics.optimise.least_squares import Model, linearise


def _linear_parameters(model: Model, centre: Tensor, errors: Tensor) -> list[int]:
    """A set of parameters that can all move without changing their columns of the Jacobian."""
    jacobian = linearise(model, centre[None])[1][0]
    linear: list[int] = []
    for k in range(len(centre)):
        trial, moved = [*linear, k], centre.clone()
        moved[trial] += (errors + centre.abs() / 2)[trial]
        change = linearise(model, moved[None])[1][0] - jacobian
        if (change.norm(dim=0) <= 1e-10 * jacobian.norm(dim=0))[trial].all():
            linear = trial
    return linear


@dataclass(frozen=True)
class Ridge:
    """A one-to-one map from whitened coordinates to steps away from the least-squares fit."""

    model: Model
    y: Tensor  # (n,)
    weight: Tensor  # (n,)
    centre: Tensor  # (p,)
    others: Tensor  # (p − a, p): whitened steps of the nonlinear parameters
    amplitudes: Tensor  # (a, p): those of the linear ones, with the others held at the fit

    @classmethod
    def of(
        cls, model: Model, y: Tensor, weight: Tensor, centre: Tensor, factor: Tensor
    ) -> Self | None:
        """`factor` is a square root of the covariance. None if there is no ridge of this kind."""
        linear = _linear_parameters(model, centre, factor.norm(dim=1))
        rest = [k for k in range(len(centre)) if k not in linear]
        if not (linear and rest):
            return None
        steps = torch.zeros_like(factor)
        steps[:, rest + linear] = torch.linalg.qr(factor[rest + linear].T).R
        others, amplitudes = steps.split([len(rest), len(linear)])
        others[:, linear] = 0
        return cls(model, y, weight, centre, others, amplitudes)

    def __call__(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """The steps (b, p), and the log determinant of the map up to a constant."""
        outer, inner = z.split([len(self.others), len(self.amplitudes)], 1)
        step = outer @ self.others
        probes = torch.cat([0 * self.amplitudes[:1], self.amplitudes])
        points = (self.centre + step)[:, None] + probes
        values = self.weight * self.model(points.flatten(0, 1)).unflatten(0, points.shape[:2])
        basis = values[:, 1:] - values[:, :1]
        factor, failed = torch.linalg.cholesky_ex(basis @ basis.mT)
        best = solve_lower(factor, basis @ (self.weight * self.y - values[:, 0])[..., None])
        step = step + solve_upper(factor, best + inner[..., None])[..., 0] @ self.amplitudes
        return step, (-0.5 * log_determinant(factor)).masked_fill(failed > 0, torch.nan)
