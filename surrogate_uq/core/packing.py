"""How a file's named arrays become the one array that a model sees, and back."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from surrogate_uq.records import record

Array = NDArray[np.float64]

_LONGEST_VECTOR = 32  # a longer array is a field


@record("array_packing")
@dataclass(frozen=True, eq=False)
class Packing:
    """How named arrays become the one array that a model sees.

    Fields of one shape become channels along a new last axis, and with `spread_numbers` so does a
    number beside them. Any other mixture is laid end to end.
    """

    blank: dict[str, NDArray[np.bool_]]  # of one run's shape: where no run has a value
    spread_numbers: bool = False
    as_channels: bool = False  # however short the arrays are

    @classmethod
    def of(cls, arrays: Mapping[str, Array], spread_numbers: bool = False) -> Self:
        for name, values in arrays.items():
            if not np.isfinite(values).any():
                raise ValueError(f"{name!r} has no finite value")
        blank = {name: np.asarray(~np.isfinite(each).any(0)) for name, each in arrays.items()}
        return cls(blank, spread_numbers)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.blank)

    @property
    def _field(self) -> tuple[int, ...] | None:
        """The shape that the arrays share as channels, if they do."""
        shapes = {mask.shape for mask in self.blank.values()} - (
            {()} if self.spread_numbers else set()
        )
        shape = shapes.pop() if len(shapes) == 1 else ()
        long = len(shape) > 1 or math.prod(shape) > _LONGEST_VECTOR
        return shape if long or self.as_channels else None

    def pack(self, arrays: Sequence[Array]) -> Array:
        for (name, mask), values in zip(self.blank.items(), arrays, strict=True):
            if values.shape[1:] != mask.shape or len(values) != len(arrays[0]):
                wanted = ", ".join(map(str, ("runs", *mask.shape)))
                raise ValueError(f"{name!r} must have shape ({wanted}), not {values.shape}")
        filled = [
            np.where(mask, 0, each) for mask, each in zip(self.blank.values(), arrays, strict=True)
        ]
        if len(filled) == 1:
            return filled[0]
        flat = [each.reshape(len(each), -1) for each in filled]
        if self._field is None:
            return np.hstack(flat)
        return np.stack(np.broadcast_arrays(*flat), -1).reshape(len(flat[0]), *self._field, -1)

    def unpack(self, packed: Array) -> dict[str, Array]:
        """The named arrays, with NaN where no run had a value."""
        if len(self.blank) > 1 and self._field is not None:
            parts = list(np.moveaxis(packed, -1, 0))
        else:
            ends = np.cumsum([mask.size for mask in self.blank.values()])
            parts = np.split(packed.reshape(len(packed), -1), ends[:-1], 1)
        return {
            name: np.where(mask, np.nan, part.reshape(len(packed), *mask.shape))
            for (name, mask), part in zip(self.blank.items(), parts, strict=True)
        }
