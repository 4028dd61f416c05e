"""The distribution of a function's minimum."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from surrogate_uq.core.estimate import Estimate
from surrogate_uq.core.result import Result
from surrogate_uq.numerics.optimise.roots import Taylor, find_minima
from surrogate_uq.numerics.random import sobol_points
from surrogate_uq.numerics.tensors import to_numpy
from surrogate_uq.records import record

_MOST_SCANNED = 4096  # points; the scan need only find the basin that Newton's method descends


class NoMinimumError(ValueError):
    """The function is lowest on the edge of the region searched."""


@record("minimum")
@dataclass(frozen=True, eq=False)
class Minimum(Result):
    """Where a function is lowest in a box, its value there and its second derivatives.

    Attributes
    ----------
    position : Estimate
        Where the minimum lies: a number with one input, and of shape (d,) with d inputs.
    value : Estimate
        The function's value there.
    curvature : Estimate
        Its second derivatives there: a number with one input, and otherwise (d, d).
    paths : int
        The number of sampled functions that were searched.
    without_minimum : int
        How many of them were lowest on the edge of the box. The estimates describe the others.
    """

    position: Estimate
    value: Estimate
    curvature: Estimate
    paths: int
    without_minimum: int

    @classmethod
    def of(cls, found: Taylor, interior: Tensor) -> Self:
        """Summarise the interior minima, and warn of the paths that have none."""
        missing = int((~interior).sum())
        if missing >= max(len(interior) - 1, 1):
            raise NoMinimumError(
                "the function has no minimum inside the bounds: it is lowest on their edge, near "
                f"{to_numpy(found.point.median(0).values)}; widen the bounds or add data there"
            )
        if missing:
            warnings.warn(
                f"{missing} of {len(interior)} paths have no minimum inside the bounds; "
                "the estimates describe the others",
                stacklevel=3,
            )
        parts = (Estimate.from_draws(to_numpy(part[interior])) for part in found.summary())
        position, value, curvature = parts
        return cls(position, value, curvature, len(interior), missing)


def search_box(bounds: ArrayLike | None, x: Tensor) -> tuple[Tensor, Tensor]:
    """The corners of `bounds`, a (low, high) for each input; by default, those of the data."""
    box = torch.stack(x.aminmax(dim=0), -1)
    if bounds is not None:
        box = x.new_tensor(np.atleast_2d(np.asarray(bounds, dtype=np.float64)))
    if box.shape != (x.shape[1], 2) or not (box.isfinite().all() and box.diff().gt(0).all()):
        raise ValueError(
            f"bounds must hold a finite (low, high) with low < high for each of the {x.shape[1]} "
            f"inputs, not {box.tolist()}"
        )
    return box[:, 0], box[:, 1]


def lowest_points(
    values: Callable[[Tensor], Tensor],
    expansion: Callable[[Tensor], Taylor],
    low: Tensor,
    high: Tensor,
) -> tuple[Taylor, Tensor]:
    """Scan the box with `values`, (m, d) to (paths, m), then descend from each path's best."""
    inputs = len(low)
    cube = sobol_points(np.random.default_rng(0), min(256 * inputs**2, _MOST_SCANNED), inputs)
    scan = low + (high - low) * low.new_tensor(1.1 * cube - 0.05).clamp(0, 1)  # some on the edge
    with torch.no_grad():
        start = scan[values(scan).nan_to_num(torch.inf).argmin(1)]
    return find_minima(expansion, start.clamp(low, high), low, high)
