"""Continuing curves that stop early, or start late, from the runs that reach further.

The step from one point of the grid to the next is a Gaussian process in the inputs. With the runs
ordered by how far they reach, those that have a step come first, so one Cholesky factor serves
every step: whiten the steps, set the unknown ones to zero, and colour them again.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.numerics.linalg import cholesky, solve_lower

_COMPLETE_SHARE = 0.75  # of the runs, whose common range gives the kernel


def held(curves: np.ndarray) -> np.ndarray:
    """Curves along the last axis, with their first and last values in the place of NaN ends."""
    known, size = np.isfinite(curves), curves.shape[-1]
    first, last = known.argmax(-1), size - 1 - known[..., ::-1].argmax(-1)
    return np.take_along_axis(curves, np.arange(size).clip(first[..., None], last[..., None]), -1)


def _continued(curves: Tensor, reached: Tensor, covariance: Tensor) -> Tensor:
    """(runs, points), from a first point that is known, or taken as known, in every run."""
    known = reached.flip(1).cumsum(1).flip(1)[:, 1:] > 0
    order = known.sum(1).argsort(descending=True, stable=True)
    factor = cholesky(covariance[order][:, order])[0]
    steps = factor @ (solve_lower(factor, curves.diff(dim=1)[order]) * known[order])
    filled = torch.where(known, curves.diff(dim=1), steps[order.argsort()])
    return torch.cat([curves[:, :1], curves[:, :1] + filled.cumsum(1)], 1)


def completed(
    curves: Tensor, reached: Tensor, kernel: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    """Finite (runs, channels, points) curves, with predictions where they are not `reached`.

    `kernel(rows, values)` learns from some rows, and gives the covariance between all of them.
    """
    longest = reached.sum((1, 2)).argsort(descending=True, stable=True)
    rows = longest[: max(round(_COMPLETE_SHARE * len(longest)), min(len(longest), 3))]
    covariance, parts = kernel(rows, (curves[rows] * reached[rows].all(0)).flatten(1)), []
    for values, known in zip(curves.unbind(1), reached.unbind(1), strict=True):
        start = int(known.sum(0).argmax())
        after = _continued(values[:, start:], known[:, start:], covariance)
        before = _continued(
            values[:, : start + 1].flip(1), known[:, : start + 1].flip(1), covariance
        )
        parts.append(torch.cat([before.flip(1), after[:, 1:]], 1))
    return torch.where(reached, curves, torch.stack(parts, 1))
