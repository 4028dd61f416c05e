"""Preconditioned L-BFGS on a batch of independent problems that are evaluated together.

Small problems cost per operation rather than per element, so restarts of a fit, or the rows of a
projection, take little longer together than one takes alone. No problem affects another's steps.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import NamedTuple, get_args

import torch
from torch import Tensor
from torch.linalg import vecdot

from surrogate_uq.numerics.optimise import Stop

STOPS: tuple[Stop, ...] = get_args(Stop)
_LONGEST_STEP = 3.0  # in any coordinate


class Evaluation(NamedTuple):
    """For B points in N dimensions. `scale` guesses the diagonal of the inverse Hessian."""

    value: Tensor  # (B)
    gradient: Tensor  # (B, N)
    scale: Tensor  # (B, N)


class Minima(NamedTuple):
    """The best point of each problem. `stop` indexes `STOPS`; a failed start has value inf."""

    point: Tensor
    value: Tensor
    stop: Tensor
    iterations: Tensor


@dataclass
class _Searches:
    """The state of the unfinished problems. The m newest steps are kept in a ring."""

    index: Tensor
    point: Tensor
    value: Tensor
    gradient: Tensor
    scale: Tensor
    progress: Tensor  # the gain since the stopping rules were last checked
    length: Tensor  # of the next step, as a multiple of the quasi-Newton step
    gamma: Tensor  # the initial inverse Hessian is gamma * scale
    steps: Tensor  # (B, m, N): S
    changes: Tensor  # (B, m, N): Y, the changes in the gradient
    curvatures: Tensor  # (B, m, 1): the diagonal of S Yᵀ
    inverse: Tensor  # (B, m, m): the inverse of S Yᵀ's triangle, older steps by newer changes

    def direction(self) -> Tensor:
        """The two loops of L-BFGS as matrix products (Byrd, Nocedal and Schnabel, 1994)."""
        gradient = self.gradient.unsqueeze(1)
        alpha = gradient @ self.steps.mT @ self.inverse.mT
        middle = (gradient - alpha @ self.changes) * (self.gamma[:, None] * self.scale)[:, None]
        beta = (self.curvatures.mT * alpha - middle @ self.changes.mT) @ self.inverse
        return -(middle + beta @ self.steps).squeeze(1)

    def remember(self, slot: int, step: Tensor, change: Tensor) -> None:
        """Overwrite the oldest pair. One without positive curvature leaves its slot empty."""
        curvature = vecdot(step, change)
        size = vecdot(change, self.scale * change)
        usable = curvature > 1e-10 * size
        reciprocal = torch.where(usable, 1 / curvature, 0)
        self.gamma = torch.where(usable, curvature / size, self.gamma)
        self.steps[:, slot], self.changes[:, slot] = step, change
        self.curvatures[:, slot, 0] = curvature
        self.inverse[:, slot] = self.inverse[:, :, slot] = 0
        column = change.unsqueeze(1) @ self.steps.mT @ self.inverse.mT
        self.inverse[:, :, slot] = column.squeeze(1) * -reciprocal[:, None]
        self.inverse[:, slot, slot] = reciprocal

    def advance(
        self, objective: Callable[[Tensor, Tensor], Evaluation], slot: int, rounding: float
    ) -> Tensor:
        """Try one step for each problem, and keep those that gain. Returns their sizes."""
        direction = self.direction()
        reach = direction.abs().amax(1)
        length = torch.minimum(self.length, _LONGEST_STEP / reach)
        step = length[:, None] * direction
        trial = objective(self.point + step, self.index)
        slope, new_slope = vecdot(self.gradient, step), vecdot(trial.gradient, step)
        change = trial.value - self.value
        change = torch.where(change.abs() < rounding, (slope + new_slope) / 2, change)
        accepted = (change <= 1e-4 * slope) & (change + new_slope).isfinite()

        parabola = (0.5 * slope / (slope - change)).nan_to_num(0).clamp(0.1, 0.5)
        onward = torch.where(new_slope < 0.9 * slope, 2 * length, 1).clamp_min(1)
        self.length = torch.where(accepted, onward, length * parabola)
        moved = accepted[:, None]
        step, gradient = step.where(moved, 0), trial.gradient.where(moved, self.gradient)
        self.scale = trial.scale.where(moved, self.scale)
        self.remember(slot, step, gradient - self.gradient)
        self.point, self.gradient = self.point + step, gradient
        self.value = trial.value.where(accepted, self.value)
        self.progress -= change.where(accepted, 0)
        return length * reach

    def only(self, keep: Tensor) -> "_Searches":
        return _Searches(*(getattr(self, field.name)[keep] for field in fields(self)))


def minimise_each(
    objective: Callable[[Tensor, Tensor], Evaluation],
    start: Tensor,
    *,
    max_iterations: int,
    tolerance: float,
    patience: int = 10,
    step_tolerance: float = 1e-9,
    rounding: float = 0.0,
    memory: int = 20,
) -> Minima:
    """Minimise from each row of `start`. `objective` takes points and their problems' indices.

    An iteration is one evaluation. A problem stops when a run of `patience` iterations gains less
    than `tolerance`, when its step moves no coordinate by `step_tolerance`, or at
    `max_iterations`. A point where the objective is not finite is stepped back from. A change in
    value below `rounding` is not trusted, and is worked out from the gradients instead.
    """
    count, size = start.shape
    index = torch.arange(count, device=start.device)
    first = objective(start, index)
    failed = ~(first.value + first.gradient.sum(1)).isfinite()
    searches = _Searches(
        index,
        start,
        *first,
        start.new_zeros(count),
        start.new_ones(count),
        start.new_ones(count),
        start.new_zeros(count, memory, size),
        start.new_zeros(count, memory, size),
        start.new_zeros(count, memory, 1),
        start.new_zeros(count, memory, memory),
    ).only(~failed)
    values = first.value.masked_fill(failed, torch.inf)
    result = Minima(start.clone(), values, torch.ones_like(index), torch.zeros_like(index))

    for iteration in range(1, max_iterations + 1):
        if not len(searches.index):
            break
        moved = searches.advance(objective, iteration % memory, rounding)
        if iteration % patience and iteration < max_iterations:
            continue
        index = searches.index
        still, stalled = ~(moved >= step_tolerance), searches.progress < tolerance
        searches.progress.zero_()
        result.point[index], result.value[index] = searches.point, searches.value
        result.stop[index] = torch.where(still, 1, torch.where(stalled, 0, 2))
        result.iterations[index] = iteration
        if (still | stalled).any():
            searches = searches.only(~(still | stalled))
    return result
