"""Weighted nonlinear least squares for a batch of problems, with exact Jacobians.

Axes: b problems, n observations, p parameters, g groups of observations that share a noise.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace

import torch
from torch import Tensor

Model = Callable[[Tensor], Tensor]
"""Parameters (b, p) to predictions (b, n); no problem may depend on another's parameters."""

EPS = torch.finfo(torch.float64).eps
RANK_TOLERANCE = 1e-11
"""Directions whose singular value, with unit columns, is below this share are unidentified."""


def linearise(
    model: Model, parameters: Tensor, differentiable: bool = False
) -> tuple[Tensor, Tensor]:
    """Return the predictions (b, n) and their Jacobian (b, n, p).

    Jᵀv is linear in v, so differentiating it once more gives a column of J per pass. That
    costs O(np), where a reverse pass per observation would cost O(n²).
    """
    with torch.enable_grad():
        parameters = parameters.detach().requires_grad_()
        values = model(parameters)
        columns = [torch.zeros_like(values)] * parameters.shape[-1]
        if values.requires_grad:
            probe = torch.zeros_like(values, requires_grad=True)
            (pulled,) = torch.autograd.grad(values, parameters, probe, create_graph=True)
            if pulled.requires_grad:
                columns = [
                    torch.autograd.grad(
                        total, probe, None, True, differentiable, materialize_grads=True
                    )[0]
                    for total in pulled.sum(0)
                ]
    return values if differentiable else values.detach(), torch.stack(columns, -1)


def where_rows(keep: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """`first` for the problems marked in `keep`, and `second` for the rest."""
    return first.where(keep.reshape(-1, *[1] * (first.ndim - 1)), second)


@dataclass(frozen=True)
class Solution:
    """Where each problem ended. Residuals and Jacobians are weighted."""

    parameters: Tensor  # (b, p)
    residuals: Tensor  # (b, n): weight · (y − prediction)
    jacobian: Tensor  # (b, n, p)
    converged: Tensor  # (b,)

    def where(self, keep: Tensor, other: "Solution") -> "Solution":
        """Take this solution for the problems marked in `keep`, and `other` for the rest."""
        pairs = [(getattr(self, f.name), getattr(other, f.name)) for f in fields(self)]
        return Solution(*(where_rows(keep, a, b) for a, b in pairs))

    @property
    def cost(self) -> Tensor:
        """Each problem's sum of squares; infinite where the model is not finite."""
        finite = self.residuals.isfinite().all(-1) & self.jacobian.isfinite().all(-1).all(-1)
        return self.residuals.square().sum(-1).where(finite, torch.inf)


@dataclass(frozen=True)
class Curvature:
    """What a weighted Jacobian says about the parameters."""

    factor: Tensor  # (b, p, p): factor · factorᵀ = (JᵀJ)⁺
    leverage: Tensor  # (b, n): the hat matrix's diagonal, which sums to the rank
    null: Tensor  # (b, p, p): each column is zero, or a move that changes no prediction

    @property
    def unidentified(self) -> Tensor:
        """The parameters that take part in such a move, (b, p)."""
        return (self.null != 0).any(-1)

    @classmethod
    def of(cls, jacobian: Tensor) -> "Curvature":
        """Decompose J itself, since forming JᵀJ would square its condition number."""
        jacobian = _finite(jacobian)
        missing = max(jacobian.shape[-1] - jacobian.shape[-2], 0)
        scale = _column_norms(jacobian)
        padded = torch.nn.functional.pad(jacobian / scale[:, None], (0, 0, 0, missing))
        left, singular, right = torch.linalg.svd(padded, full_matrices=False)
        seen = singular > RANK_TOLERANCE * singular[:, :1]
        null = right.mT * ~seen[:, None]
        return cls(
            factor=right.mT * singular.reciprocal().where(seen, 0.0)[:, None] / scale[..., None],
            leverage=(left.square() * seen[:, None]).sum(-1)[:, : jacobian.shape[-2]],
            null=null.where(null.abs() > 1e-7, 0.0) / scale[..., None],
        )


def solve(
    model: Model, start: Tensor, y: Tensor, weight: Tensor, skip: Tensor, iterations: int
) -> Solution:
    """Minimise Σ (weight · (y − model(θ)))² by Levenberg-Marquardt.

    Steps are first measured by their effect on the predictions. From a poor start that can
    send a weak parameter to infinity, so problems that fail or end with an unidentified
    parameter are tried again with steps measured against the starting values.
    """
    first = _descend(model, start, y, weight, skip, iterations, relative=False)
    usable = first.cost.isfinite() & ~skip
    doubtful = usable & (~first.converged | Curvature.of(first.jacobian).unidentified.any(-1))
    if not doubtful.any():
        return first
    second = _descend(model, start, y, weight, ~doubtful, iterations, relative=True)
    return second.where(doubtful & (second.cost < first.cost), first)


def _descend(
    model: Model,
    start: Tensor,
    y: Tensor,
    weight: Tensor,
    skip: Tensor,
    iterations: int,
    *,
    relative: bool,
) -> Solution:
    done = start.new_zeros(len(start), dtype=torch.bool)

    def evaluate(parameters: Tensor) -> Solution:
        values, jacobian = linearise(model, parameters)
        return Solution(parameters, weight * (y - values), weight[..., None] * jacobian, done)

    now = evaluate(start)
    cost = now.cost
    stopped = skip | ~cost.isfinite()
    scale = _column_norms(_finite(now.jacobian))
    if relative:
        typical = (weight * y).norm(dim=-1, keepdim=True).clamp_min(EPS)
        scale = (typical / start.abs()).where(start != 0, scale)
    radius = (scale * start).norm(dim=-1)
    radius = (0.3 * radius if relative else radius).where(radius > 0, cost.sqrt())

    for _ in range(iterations):
        jacobian, residuals = _finite(now.jacobian), _finite(now.residuals)
        if not relative:
            scale = scale.maximum(jacobian.norm(dim=-2))
        left, singular, right = torch.linalg.svd(jacobian / scale[:, None], full_matrices=False)
        seen = singular > 10 * EPS * singular[:, :1]
        projected = (left.mT @ residuals[..., None])[..., 0] * seen
        singular = singular.where(seen, 1.0)

        # What a full Gauss-Newton step would gain, against what rounding lets us resolve.
        gain = projected.square().sum(-1)
        size = (weight * y).abs() + (jacobian * now.parameters[:, None]).abs().sum(-1)
        rounding = (2 * EPS * size).square().sum(-1)
        slack = 2 * (cost * rounding).sqrt() + rounding
        stalled = radius <= EPS * (scale * now.parameters).norm(dim=-1)
        near = gain <= 1e-8 * cost + 100 * slack
        done = done | (~stopped & ((gain <= 1e-18 * cost + rounding) | (stalled & near)))
        stopped = stopped | done | stalled
        if stopped.all():
            break

        step = _bounded_step(singular, projected, radius)
        trial = evaluate(now.parameters + (right.mT @ step[..., None])[..., 0] / scale)
        trial_cost = trial.cost
        promised = gain - (projected - singular * step).square().sum(-1)
        ratio = ((cost - trial_cost) / promised).nan_to_num(-1.0)
        length = step.norm(dim=-1)
        # The usual trust-region rule, by the share of the promised gain that the step achieved.
        radius = torch.where(ratio > 0.75, radius.maximum(2 * length), radius)
        radius = torch.where(ratio < 0.25, length / 2, radius)
        radius = torch.where(trial_cost > 100 * cost, length / 5, radius)
        accept = ~stopped & (trial_cost <= cost + slack)
        now, cost = trial.where(accept, now), trial_cost.where(accept, cost)
    return replace(now, converged=done)


def _bounded_step(singular: Tensor, projected: Tensor, radius: Tensor) -> Tensor:
    """Damp the Gauss-Newton step to the trust radius, by Newton's method on 1/‖step‖."""
    damping = torch.zeros_like(radius)
    for _ in range(20):
        inverse = (singular.square() + damping[:, None]).reciprocal()
        step = singular * projected * inverse
        length = step.norm(dim=-1)
        long = (length > 1.1 * radius) & (radius > 0)
        if not long.any():
            break
        change = (length / radius - 1) * length.square() / (step.square() * inverse).sum(-1)
        damping = damping + change.where(long, 0.0)
    return step


def _finite(values: Tensor) -> Tensor:
    return values.nan_to_num(0.0, 0.0, 0.0)


def _column_norms(jacobian: Tensor) -> Tensor:
    norms = jacobian.norm(dim=-2)
    return norms.where(norms > 0, 1.0)


@dataclass(frozen=True)
class Regression:
    """A least-squares fit together with the noise that its residuals imply."""

    solution: Solution  # weighted by 1 / noise
    curvature: Curvature  # so factor · factorᵀ is the parameters' covariance
    noise: Tensor  # (b, g): standard deviation of each group whose noise was learned
    freedom: Tensor  # (b, g): residual degrees of freedom of those groups


def _noise_factors(
    solution: Solution, weighted_y: Tensor, groups: Tensor, rounds: int
) -> tuple[Tensor, Tensor]:
    """The factor on each observation's noise, (b, n), and each group's degrees of freedom.

    New noises move the fit, which changes the noises again. Those rounds take the model as linear.
    """
    jacobian, residuals = _finite(solution.jacobian), _finite(solution.residuals)
    total = torch.ones_like(residuals)
    for done in range(rounds):
        curvature = Curvature.of(jacobian)
        if done:
            basis = jacobian @ curvature.factor
            residuals = residuals - (basis @ (basis.mT @ residuals[..., None]))[..., 0]
        freedom = (groups.sum(0) - curvature.leverage @ groups).clamp_min(0.0)
        rounding = (EPS * weighted_y / total).square().clamp_min(1e-200)
        squares = (residuals.square() @ groups).maximum(rounding @ groups)
        change = (squares / freedom).sqrt().where(freedom > 1e-6, 1.0)
        per_row = change @ groups.mT + (1 - groups.sum(-1))
        total = total * per_row
        if _settled(change, solution):
            break
        jacobian, residuals = jacobian / per_row[..., None], residuals / per_row
    return total, freedom


def _settled(factors: Tensor, solution: Solution) -> bool:
    return bool(((factors.log().abs() < 1e-3).all(-1) | ~solution.converged).all())


def regress(
    model: Model, start: Tensor, y: Tensor, weight: Tensor, groups: Tensor, iterations: int = 500
) -> Regression:
    """Fit the parameters, and a noise for each group of observations.

    `groups` (n, g) is 1 where an observation belongs to a group; there `weight` is a first
    guess at 1 / noise, the same throughout the group. Observations in no group keep their
    weight. Each variance is the group's sum of squares over its count less its leverage
    (restricted maximum likelihood), which for one group is the textbook SSE / (n − p).
    """
    count = groups.sum(0)
    one_noise = bool((groups == 1).all()) and groups.shape[1] == 1
    failed = start.new_zeros(len(start), dtype=torch.bool)
    for _ in range(10):
        solution = solve(model, start, y, weight, failed, iterations)
        per_row, freedom = _noise_factors(solution, weight * y, groups, 1 if one_noise else 20)
        start, weight, failed = solution.parameters, weight / per_row, ~solution.converged
        if one_noise or _settled(per_row, solution):
            break
    jacobian = solution.jacobian / per_row[..., None]
    solution = replace(solution, residuals=solution.residuals / per_row, jacobian=jacobian)
    return Regression(solution, Curvature.of(jacobian), count / (weight @ groups), freedom)
