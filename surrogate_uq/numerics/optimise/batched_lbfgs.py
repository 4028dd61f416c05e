"""Preconditioned L-BFGS on a batch of independent problems that are evaluated together.

Small problems cost per operation rather than per element, so restarts of a fit, or the rows of a
projection, take little longer together than one takes alone. No problem affects another's steps.

The coordinates may be spread over ranks. Each then keeps the history of its own, and every
decision rests on inner products that are summed over all of them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, get_args

import torch
from torch import Tensor
from torch.linalg import vecdot

from surrogate_uq.numerics.optimise.lbfgs import Stop
from surrogate_uq.numerics.runtime.checkpoint import NO_CHECKPOINT, Checkpoint, Stage
from surrogate_uq.numerics.runtime.ranks import ALONE, Ranks

STOPS: tuple[Stop, ...] = get_args(Stop)
_LONGEST_STEP = 3.0  # in any coordinate; for a logarithm, that is a factor of 20
_ARMIJO, _WOLFE = 1e-4, 0.9  # the usual constants of the sufficient decrease and curvature tests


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


Objective = Callable[[Tensor, Tensor], Evaluation]  # of points, and their problems' indices


class Partition(NamedTuple):
    """Which coordinates all ranks share. The first rank alone moves those."""

    ranks: Ranks = ALONE
    shared: Tensor | slice = slice(None)

    def agreed(self, points: Tensor) -> Tensor:
        """The points, with the first rank's shared coordinates."""
        if self.ranks.alone:
            return points
        points = points.clone()
        points[:, self.shared] = self.ranks.first(points[:, self.shared])
        return points

    def evaluate(self, objective: Objective, points: Tensor, index: Tensor) -> Evaluation:
        """This rank's part of the evaluation of the mean of the ranks' objectives."""
        if self.ranks.alone:
            return objective(points, index)
        value, gradient, scale = objective(self.agreed(points), index)
        value, pull, size = self.ranks.averaged(
            value, gradient[:, self.shared], scale[:, self.shared]
        )
        gradient, scale = gradient / self.ranks.count, scale.clone()
        gradient[:, self.shared] = pull if self.ranks.index == 0 else 0
        scale[:, self.shared] = size
        return Evaluation(value, gradient, scale)


_UNDIVIDED = Partition()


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
    slopes: Tensor  # (B, 1, m): of the objective along each of S

    def direction(self, ranks: Ranks) -> Tensor:
        """The two loops of L-BFGS as matrix products (Byrd, Nocedal and Schnabel, 1994)."""
        gradient = self.gradient.unsqueeze(1)
        alpha = self.slopes @ self.inverse.mT
        middle = (gradient - alpha @ self.changes) * (self.gamma[:, None] * self.scale)[:, None]
        beta = (self.curvatures.mT * alpha - ranks.sum(middle @ self.changes.mT)) @ self.inverse
        return -(middle + beta @ self.steps).squeeze(1)

    def remember(self, slot: int, products: Tensor, size: Tensor) -> None:
        """Take in the pair at `slot`. One without positive curvature is left out.

        `products` are those of its change with each step, and `size` is the change's scaled square.
        """
        curvature = products[:, 0, slot]
        usable = curvature > 1e-10 * size
        reciprocal = torch.where(usable, 1 / curvature, 0)
        self.gamma = torch.where(usable, curvature / size, self.gamma)
        self.curvatures[:, slot, 0] = curvature
        self.inverse[:, slot] = self.inverse[:, :, slot] = 0
        column = products @ self.inverse.mT
        self.inverse[:, :, slot] = column.squeeze(1) * -reciprocal[:, None]
        self.inverse[:, slot, slot] = reciprocal

    def advance(self, objective: Objective, slot: int, rounding: float, ranks: Ranks) -> Tensor:
        """Try one step for each problem, and keep those that gain. Returns their sizes."""
        direction = self.direction(ranks)
        reach = ranks.max(direction.abs().amax(1))
        length = torch.minimum(self.length, _LONGEST_STEP / reach)
        self.steps[:, slot] = step = length[:, None] * direction  # in place of the oldest
        trial = objective(self.point + step, self.index)
        turn = trial.gradient - self.gradient
        slope, slopes, products, size = ranks.sums(  # in one message, even if the step is not kept
            vecdot(self.gradient, step),
            trial.gradient.unsqueeze(1) @ self.steps.mT,
            turn.unsqueeze(1) @ self.steps.mT,
            vecdot(turn, trial.scale * turn),
        )
        new_slope = slopes[:, 0, slot]
        change = trial.value - self.value
        change = torch.where(change.abs() < rounding, (slope + new_slope) / 2, change)
        accepted = (change <= _ARMIJO * slope) & (change + new_slope).isfinite()

        parabola = (0.5 * slope / (slope - change)).nan_to_num(0).clamp(0.1, 0.5)
        onward = torch.where(new_slope < _WOLFE * slope, 2 * length, 1).clamp_min(1)
        self.length = torch.where(accepted, onward, length * parabola)
        moved = accepted[:, None]
        self.steps[:, slot], self.changes[:, slot] = step.where(moved, 0), turn.where(moved, 0)
        self.remember(slot, products.where(moved[..., None], 0), size.where(accepted, 0))
        self.slopes[:, 0, slot] = 0
        self.slopes = slopes.where(moved[..., None], self.slopes)
        self.point = self.point + self.steps[:, slot]
        self.gradient = trial.gradient.where(moved, self.gradient)
        self.scale = trial.scale.where(moved, self.scale)
        self.value = trial.value.where(accepted, self.value)
        self.progress -= change.where(accepted, 0)
        return length * reach

    def only(self, keep: Tensor) -> "_Searches":
        return _Searches(*(part[keep] for part in vars(self).values()))


def _begin(objective: Objective, start: Tensor, memory: int, ranks: Ranks) -> list[Tensor]:
    """The fields of a `Minima`, then those of the `_Searches` whose start is finite."""
    index = torch.arange(len(start), device=start.device)
    first = objective(start, index)
    finite = (first.value + ranks.sum(first.gradient.sum(1))).isfinite()
    values = first.value.where(finite, torch.inf)
    result = Minima(start.clone(), values, torch.ones_like(index), torch.zeros_like(index))
    index = index[finite]
    count, size = len(index), start.shape[1]
    searches = _Searches(
        index,
        start[index],
        *Evaluation(*(part[index] for part in first)),
        start.new_zeros(count),
        start.new_ones(count),
        start.new_ones(count),
        start.new_zeros(count, memory, size),
        start.new_zeros(count, memory, size),
        start.new_zeros(count, memory, 1),
        start.new_zeros(count, memory, memory),
        start.new_zeros(count, 1, memory),
    )
    return [*result, *vars(searches).values()]


def minimise_each(
    objective: Objective,
    start: Tensor,
    *,
    max_iterations: int,
    tolerance: float,
    patience: int = 10,
    step_tolerance: float = 1e-9,
    rounding: float = 0.0,
    memory: int = 20,
    partition: Partition = _UNDIVIDED,
    checkpoint: Checkpoint = NO_CHECKPOINT,
) -> Minima:
    """Minimise from each row of `start`. `objective` takes points and their problems' indices.

    An iteration is one evaluation. A problem stops when a run of `patience` iterations gains less
    than `tolerance`, when its step moves no coordinate by `step_tolerance`, or at
    `max_iterations`. A point where the objective is not finite is stepped back from. A change in
    value below `rounding` is not trusted, and is worked out from the gradients instead.
    """
    objective, ranks = partial(partition.evaluate, objective), partition.ranks
    stage = checkpoint.resume() or Stage(_begin(objective, start, memory, ranks))
    result, searches = Minima(*stage.tensors[:4]), _Searches(*stage.tensors[4:])
    for iteration in range(stage.steps + 1, max_iterations + 1):
        if not len(searches.index):
            break
        moved = searches.advance(objective, iteration % memory, rounding, ranks)
        if iteration % patience == 0 or iteration == max_iterations:
            index = searches.index
            still, stalled = ~(moved >= step_tolerance), searches.progress < tolerance
            searches.progress.zero_()
            result.point[index], result.value[index] = searches.point, searches.value
            result.stop[index] = torch.where(still, 1, torch.where(stalled, 0, 2))
            result.iterations[index] = iteration
            if (still | stalled).any():
                searches = searches.only(~(still | stalled))
        stage = Stage([*result, *vars(searches).values()], iteration)
        checkpoint.keep(stage)
    return result._replace(point=partition.agreed(result.point))
