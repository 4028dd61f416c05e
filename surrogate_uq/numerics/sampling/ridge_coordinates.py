"""Coordinates in which a thin, curved ridge of a posterior is round.

Parameters that trade off lie on a ridge whose width follows the noise. With residuals r(z), their
covariance Σ and their Jacobian J at a central point, the map

    w = L⁻¹ (Jᵀ Σ⁻¹ r(z) + z),    L Lᵀ = Jᵀ Σ⁻¹ J + I

is the whitened residual in the directions that the data fix, and z itself in the others. It is the
map of randomize-then-optimize (Bardsley, Solonen, Haario and Laine, SIAM J. Sci. Comput. 36, 2014).

Axes: c points, N residuals, d parameters. A point is the parameters and then the unknowns of Σ,
which the map leaves as they are.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from surrogate_uq.numerics.distances import squared_distance
from surrogate_uq.numerics.linalg import cholesky, identity_like, solve_lower, solve_upper
from surrogate_uq.numerics.tensors import map_rows

_NEWTON_STEPS = 10
_TOLERANCE = 1e-4  # in w
_MOST_STARTS = 1024  # points of the cloud from which Newton's method may start
_DIFFERENCE = 1e-4  # the step of the central differences for J; the prior's width is one


class Residuals(NamedTuple):
    parameters: int  # d
    values: Callable[[Tensor], Tensor]  # (c, d) -> (c, N), differentiable
    covariance: Callable[[Tensor], Tensor]  # the unknowns of Σ -> (c, N, N)

    def tempered(self, power: float) -> "Residuals":
        """Those of the likelihood raised to `power`."""
        return self._replace(covariance=lambda unknowns: self.covariance(unknowns) / power)


class Straightening:
    """The map for a cloud of posterior points, which also serve as starts for inverting it."""

    def __init__(self, residuals: Residuals, cloud: Tensor) -> None:
        self._residuals, self._d = residuals, residuals.parameters
        self._starts = cloud[:_MOST_STARTS]
        z = self._starts[:, : self._d]
        centre, steps = z[(z - z.mean(0)).norm(dim=1).argmin()], _DIFFERENCE * identity_like(z)
        ahead, behind = residuals.values(centre + steps), residuals.values(centre - steps)
        self._slope = (ahead - behind).T / (2 * _DIFFERENCE)
        self.cloud = self._forward(cloud, self._weights(cloud))[0]

    def _weights(self, points: Tensor) -> Tensor:
        """L⁻¹ [Jᵀ Σ⁻¹, I], of shape (c, d, N + d)."""

        def block(unknowns: Tensor) -> Tensor:
            factor, _ = cholesky(self._residuals.covariance(unknowns))
            white = solve_lower(factor, self._slope)
            identity = identity_like(white).expand(len(white), -1, -1)
            root, _ = cholesky(white.mT @ white + identity)
            return solve_lower(root, torch.cat([solve_upper(factor, white).mT, identity], 2))

        if points.shape[1] == self._d:
            return block(points[:1, :0]).expand(len(points), -1, -1)
        return map_rows(block, points[:, self._d :], len(self._slope) ** 2)

    def _forward(self, points: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """The straight points, and ∂w/∂z."""
        with torch.enable_grad():
            z = points[:, : self._d].detach().requires_grad_()
            w = (weights @ torch.cat([self._residuals.values(z), z], 1)[..., None])[..., 0]
            rows = [torch.autograd.grad(each, z, retain_graph=True)[0] for each in w.sum(0)]
        return torch.cat([w.detach(), points[:, self._d :]], 1), torch.stack(rows, 1)

    def _solve(self, straight: Tensor, weights: Tensor) -> Tensor:
        nearest = squared_distance(straight, self.cloud[:_MOST_STARTS]).argmin(1)
        points = torch.cat([self._starts[nearest, : self._d], straight[:, self._d :]], 1)
        left = torch.arange(len(points), device=points.device)
        for _ in range(_NEWTON_STEPS):
            reached, jacobian = self._forward(points[left], weights[left])
            gap = (straight[left] - reached)[:, : self._d]
            far = ~(gap.norm(dim=1) < _TOLERANCE)
            if not len(left := left[far]):
                break
            step = torch.linalg.solve_ex(jacobian[far], gap[far]).result.nan_to_num(0, 0, 0)
            points[left, : self._d] += step / step.norm(dim=1, keepdim=True).clamp_min(1)
        return points.index_fill(0, left, torch.nan)

    def inverse(self, straight: Tensor) -> Tensor:
        """The points that Newton's method finds from the nearest start; NaN where it fails."""
        return self._solve(straight, self._weights(straight))

    def __call__(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The straight points, and log |∂w/∂z|.

        That is −∞ at points that `inverse` never returns, so densities carry over exactly even
        where the map folds.
        """
        weights = self._weights(points)
        straight, jacobian = self._forward(points, weights)
        missed = (self._solve(straight, weights) - points)[:, : self._d, None]
        returns = (jacobian @ missed).norm(dim=(1, 2)) < 100 * _TOLERANCE
        return straight, torch.linalg.slogdet(jacobian).logabsdet.where(returns, -torch.inf)
