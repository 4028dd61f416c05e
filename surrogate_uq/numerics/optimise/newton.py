"""Damped Newton steps from a batch of starts, of which only the best end is wanted."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

_FIRST_DAMPING = 1.0
_LONGEST_STEP = 2.5  # in any coordinate, as a multiple of its scale
_MOST_ITERATIONS = 50
_TRIAL_ITERATIONS = 6  # before which no start is given up
_HORIZON = 10  # a start is given up if this many steps at its present pace would not catch up


class Expansion(NamedTuple):
    """A function to second order, at B points in N dimensions."""

    value: Tensor  # (B,); infinite where the function fails
    gradient: Tensor  # (B, N)
    curvature: Tensor  # (B, N, N): a positive definite stand-in for the Hessian


def _step(here: Expansion, damping: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
    """The damped step, and the gain that the expansion predicts for it."""
    damped = here.curvature + torch.diag_embed(damping[:, None] / scale.square())
    step = -torch.linalg.solve_ex(damped, here.gradient)[0].nan_to_num(0, 0, 0)
    step /= ((step / scale).abs().amax(1, keepdim=True) / _LONGEST_STEP).clamp_min(1)
    bent = (here.curvature @ step[..., None])[..., 0]
    return step, -((here.gradient + 0.5 * bent) * step).sum(1)


def minimise_damped(
    expand: Callable[[Tensor], Expansion], starts: Tensor, scale: Tensor, tolerance: float
) -> tuple[Tensor, float]:
    """The lowest point that Levenberg-Marquardt steps reach from the (B, N) starts, and its value.

    `scale` is a fair step in each coordinate. A search ends when a step is expected to gain less
    than `tolerance`, or when it falls hopelessly behind another.
    """
    points, here = starts, expand(starts)
    damping = torch.full_like(here.value, _FIRST_DAMPING)
    best, lowest = starts[0], math.inf
    for iteration in range(_MOST_ITERATIONS + 1):
        value, place = here.value.nan_to_num(math.inf, math.inf).min(0)
        if float(value) < lowest:
            best, lowest = points[place], float(value)
        step, expected = _step(here, damping, scale)
        going = (expected > tolerance) & here.value.isfinite()
        if iteration >= _TRIAL_ITERATIONS:
            going &= here.value - _HORIZON * expected <= lowest
        if iteration == _MOST_ITERATIONS or not going.any():
            break
        if not going.all():
            points, step, expected, damping = (a[going] for a in (points, step, expected, damping))
            here = Expansion(*(part[going] for part in here))
        trial = expand(points + step)
        ratio = ((here.value - trial.value) / expected).nan_to_num(-1, -1, -1)
        moves = (ratio > 0) & trial.gradient.isfinite().all(1)
        # Nielsen's (1999) rule, from a floor, so that one failure already shortens the step.
        eased = damping * (1 - (2 * ratio - 1) ** 3).clamp_min(1 / 3)
        damping = torch.where(moves, eased, 4 * damping.clamp_min(_FIRST_DAMPING / 4))
        points = torch.where(moves[:, None], points + step, points)
        here = Expansion(
            torch.where(moves, trial.value, here.value),
            torch.where(moves[:, None], trial.gradient, here.gradient),
            torch.where(moves[:, None, None], trial.curvature, here.curvature),
        )
    return best, lowest
