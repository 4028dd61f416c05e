"""How the values of one run are arranged: along a grid, or side by side as channels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from surrogate_uq.core.scaling import Scaling
from surrogate_uq.records import record

SHORTEST_GRID = 5  # a shorter axis holds channels, such as the components of a velocity
_LONGEST_VECTOR = 12  # a single axis up to this length lists separate quantities
_ALIKE_CORRELATION = 0.5  # neighbours on a grid have a median correlation above this,
_ALIKE_LOG_SPREAD = 0.35  # and standard deviations within a factor of about 1.4
_LIVELY = 0.01  # of the largest standard deviation along an axis


def along(values: Tensor, matrices: Sequence[Tensor], first: int) -> Tensor:
    """Multiply successive axes of `values`, from `first` on, by (new, old) matrices."""
    for axis in reversed(range(first, first + len(matrices))):
        matrix = matrices[axis - first]
        before, after = values.shape[:axis], values.shape[axis + 1 :]
        if math.prod(after) == 1:
            values = values.reshape(-1, matrix.shape[1]) @ matrix.T
        else:
            blocks = values.reshape(math.prod(before), matrix.shape[1], -1)
            values = torch.bmm(matrix.expand(len(blocks), -1, -1), blocks)
        values = values.view(*before, len(matrix), *after)
    return values


def _is_grid(standard: Tensor, spread: Tensor, axis: int) -> bool:
    """Whether neighbours along `axis` look like one quantity at nearby places.

    They must vary by like amounts, and also vary together unless the field has other axes.
    """
    length, alone = spread.shape[axis], spread.ndim == 1
    if length < SHORTEST_GRID or (alone and length <= _LONGEST_VECTOR):
        return False
    here, beside = (spread.narrow(axis, start, length - 1) for start in (0, 1))
    both = (here > 0) & (beside > 0)
    if not both.any():
        return True
    # The tails of a pulse fall by decades from point to point, and say nothing against a grid.
    lively = here.minimum(beside) > _LIVELY * spread.amax(axis, True)
    both = lively if lively.sum() > _LONGEST_VECTOR * spread.numel() / length else both
    if (here[both] / beside[both]).log().abs().median() > _ALIKE_LOG_SPREAD:
        return False
    products = standard.narrow(axis + 1, 0, length - 1) * standard.narrow(axis + 1, 1, length - 1)
    together = bool(products.mean(0)[both].median() > _ALIKE_CORRELATION)
    return together or (not alone and length > _LONGEST_VECTOR)


def _pooled(each: Scaling, shape: tuple[int, ...], axes: tuple[int, ...]) -> Scaling:
    if not axes:
        return each
    scale = each.scale.view(shape).square().mean(axes, keepdim=True).sqrt()
    return Scaling(each.offset, scale.expand(shape).flatten() * each.varies)


@record("field_layout")
@dataclass(frozen=True, eq=False)
class FieldLayout:
    """Each value has its own offset. The values of a channel share one scale, unless constant."""

    shape: tuple[int, ...]
    grid_axes: tuple[int, ...]
    scaling: Scaling

    @classmethod
    def of(
        cls, values: Tensor, shape: tuple[int, ...], grid_axes: tuple[int, ...] | None = None
    ) -> Self:
        each = Scaling.of(values)
        if grid_axes is None:
            spread, standard = each.scale.view(shape), each.standardise(values).view(-1, *shape)
            grid_axes = tuple(k for k in range(len(shape)) if _is_grid(standard, spread, k))
        return cls(shape, grid_axes, _pooled(each, shape, grid_axes))

    def rescaled(self, values: Tensor) -> Self:
        """The same arrangement, with the offsets and scales of other runs."""
        return replace(self, scaling=_pooled(Scaling.of(values), self.shape, self.grid_axes))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def grid(self) -> tuple[int, ...]:
        return tuple(self.shape[axis] for axis in self.grid_axes)

    @property
    def channels(self) -> int:
        return self.size // math.prod(self.grid)

    @cached_property
    def _order(self) -> list[int]:
        """The axes of the channels, then those of the grid."""
        return sorted(range(len(self.shape)), key=lambda axis: axis in self.grid_axes)

    def arranged(self, flat: Tensor) -> Tensor:
        """(n, size) -> (n, channels, *grid)."""
        moved = flat.reshape(-1, *self.shape).permute(0, *(axis + 1 for axis in self._order))
        return moved.reshape(len(flat), self.channels, *self.grid)

    def flat(self, arranged: Tensor) -> Tensor:
        """(n, channels, *grid) -> (n, size)."""
        split = arranged.reshape(len(arranged), *(self.shape[axis] for axis in self._order))
        back = (self._order.index(axis) + 1 for axis in range(len(self.shape)))
        return split.permute(0, *back).reshape(len(arranged), self.size)

    @cached_property
    def mean_pattern(self) -> Tensor:
        """(1, channels, *grid): what the offsets take away, apart from each channel's level."""
        offset = self.arranged(self.scaling.offset[None]).flatten(2)
        scale = self.arranged(self.scaling.scale[None]).flatten(2).amax(2, keepdim=True)
        pattern = torch.where(scale > 0, (offset - offset.mean(2, keepdim=True)) / scale, 0)
        return pattern.view(1, self.channels, *self.grid)
