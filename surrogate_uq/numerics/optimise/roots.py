"""Roots and minima of a batch of functions, differentiable in whatever the functions depend on.

Each function takes its own row of the argument: (b,) to (b,) for roots, (b, d) to (b,) for minima.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from surrogate_uq.numerics.optimise.least_squares import where_rows

Functions = Callable[[Tensor], Tensor]


def slope(values: Tensor, point: Tensor) -> Tensor:
    """Each value's gradient at its own row of `point`, itself differentiable."""
    if not values.requires_grad:
        return torch.zeros_like(point)
    return torch.autograd.grad(values.sum(), point, create_graph=True, materialize_grads=True)[0]


def find_roots(functions: Functions, low: Tensor, high: Tensor) -> Tensor:
    """A root of each function by bisection; NaN where the ends have the same sign."""
    with torch.no_grad():
        sign = functions(low).sign()
        bracketed = sign * functions(high).sign() <= 0
        for _ in range(64):  # more halvings than a float has bits of precision
            middle = (low + high) / 2
            above = functions(middle).sign() == sign
            low, high = middle.where(above, low), high.where(above, middle)
    with torch.enable_grad():  # a Newton step of length zero carries the implicit derivative
        point = middle.requires_grad_()
        values = functions(point)
        root = point.detach() - (values - values.detach()) / slope(values, point).detach()
    return root.where(bracketed, torch.nan)


class Taylor(NamedTuple):
    """Each function to second order at its own point."""

    point: Tensor  # (b, d)
    value: Tensor  # (b,)
    gradient: Tensor  # (b, d)
    hessian: Tensor  # (b, d, d)

    def summary(self) -> tuple[Tensor, Tensor, Tensor]:
        """The point, the value and the Hessian; with one input, all are (b,)."""
        return self.point.squeeze(-1), self.value, self.hessian.squeeze((-2, -1))


def expand(functions: Functions, point: Tensor) -> Taylor:
    """The second-order expansion by autograd, itself differentiable."""
    with torch.enable_grad():
        point = point if point.requires_grad else point.detach().requires_grad_()
        value = functions(point)
        gradient = slope(value, point)
        hessian = torch.stack([slope(column, point) for column in gradient.unbind(-1)], -1)
    return Taylor(point, value, gradient, hessian)


def find_minima(
    expansion: Callable[[Tensor], Taylor], start: Tensor, low: Tensor, high: Tensor
) -> tuple[Taylor, Tensor]:
    """Descend by projected Newton steps inside a box. Also says which ends are interior minima."""
    width = high - low
    now = Taylor(*(part.detach() for part in expansion(start)))
    reach = start.new_full((len(start), 1), 0.1)
    for _ in range(100):
        gradient = now.gradient * width
        held = ((now.point <= low) & (gradient > 0)) | ((now.point >= high) & (gradient < 0))
        free = ~held * width
        curvatures, axes = torch.linalg.eigh(
            (now.hessian * free[:, None] * free[..., None]).nan_to_num(0.0, 0.0, 0.0)
        )
        along = (axes.mT @ (gradient * ~held)[..., None])[..., 0]
        step = -(axes @ (along / curvatures.abs().clamp_min(1e-100))[..., None])[..., 0] * ~held
        length = step.norm(dim=-1, keepdim=True)
        taken = length.minimum(reach)
        if not (taken > 1e-8).any():
            break
        target = now.point + width * step * (reach / length).clamp_max(1)
        trial = expansion(target.clamp(low, high))
        # Close to a minimum, values differ by less than their rounding; gradients still do not.
        closing = (length[:, 0] < 1e-4) & (trial.gradient * free).norm(dim=-1).lt(
            along.norm(dim=-1)
        )
        better = (trial.value < now.value) | closing
        reach = torch.where(better[:, None], (2 * taken).clamp_max(0.25), taken / 4)
        now = Taylor(*(where_rows(better, a.detach(), b) for a, b in zip(trial, now, strict=True)))
    inside = ((now.point > low) & (now.point < high)).all(-1)
    return now, inside & (curvatures[:, 0] > 0)
