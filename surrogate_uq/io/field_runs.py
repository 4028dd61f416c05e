"""Runs whose inputs and outputs are named arrays, each with the runs along its first axis."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from surrogate_uq.io.arrays import ArrayFile
from surrogate_uq.io.runs import FEWEST_RUNS, Array
from surrogate_uq.records import record

_LONGEST_VECTOR = 32
_LISTED = 10


@record("array_packing")
@dataclass(frozen=True, eq=False)
class Packing:
    """How named arrays become the one array that a model sees.

    Fields of one shape become channels along a new last axis, and with `spread_numbers` so does a
    number beside them. Any other mixture is laid end to end.
    """

    blank: dict[str, NDArray[np.bool_]]  # of one run's shape: where no run has a value
    spread_numbers: bool = False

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
        return shape if len(shape) > 1 or math.prod(shape) > _LONGEST_VECTOR else None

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


def as_table(X: Array) -> Array:
    """One number for each run becomes a column."""
    return X[:, None] if X.ndim == 1 else X


def complete_runs(*arrays: Array) -> NDArray[np.bool_]:
    return np.all([np.isfinite(each.reshape(len(each), -1)).all(1) for each in arrays], axis=0)


def runs_in_words(runs: NDArray[np.bool_]) -> str:
    listed = ", ".join(map(str, np.flatnonzero(runs)[:_LISTED]))
    more = ", ..." if runs.sum() > _LISTED else ""
    return f"{runs.sum():,} of {len(runs):,} runs (counting from 0: {listed}{more})"


@dataclass(frozen=True, eq=False)
class FieldRuns:
    source: str
    packings: dict[str, Packing]  # "inputs", "outputs" and perhaps "low_fidelity"
    X: Array
    y: Array
    low_fidelity: Array | None
    notes: tuple[str, ...]


def select_fields(
    file: ArrayFile, outputs: Sequence[str], use: Sequence[str], low_fidelity: Sequence[str]
) -> FieldRuns:
    """The completed runs. Without `use`, the input is the only other array with as many runs."""
    if not outputs:
        raise ValueError(f"name the arrays to predict with --outputs; {file.contents()}")
    chosen = {"inputs": use, "outputs": outputs, "low_fidelity": low_fidelity}
    named = [name.lstrip("/") for names in chosen.values() for name in names]
    if len(set(named)) < len(named):
        raise ValueError(f"an array can have one role only, but the roles name {', '.join(named)}")
    arrays = {role: {n.lstrip("/"): file.read(n) for n in names} for role, names in chosen.items()}
    count = len(next(iter(arrays["outputs"].values())))
    if not use:
        others = [n for n, shape in file.shapes.items() if shape[:1] == (count,) and n not in named]
        if len(others) != 1:
            raise ValueError(f"name the input arrays with --use; {file.contents()}")
        arrays["inputs"] = {others[0]: file.read(others[0])}
    lengths = {name: len(each) for group in arrays.values() for name, each in group.items()}
    if set(lengths.values()) != {count}:
        raise ValueError(
            f"the first axis of each array must count the runs, but they have {lengths}"
        )

    packings = {
        role: Packing.of(group, role == "inputs") for role, group in arrays.items() if group
    }
    packed = [packing.pack(list(arrays[role].values())) for role, packing in packings.items()]
    complete, notes = complete_runs(*packed), []
    if not complete.all():
        notes.append(
            f"{runs_in_words(~complete)} have missing or infinite values, and are left out."
        )
    for name, mask in (item for packing in packings.values() for item in packing.blank.items()):
        if mask.any():
            notes.append(f"{name} has no value in any run at {mask.sum():,} of its points.")
    if complete.sum() < FEWEST_RUNS:
        raise ValueError(
            f"{file.path.name}: a surrogate needs at least {FEWEST_RUNS} completed runs; there are "
            f"{complete.sum()} of {count}"
        )
    X, y, *low = (each[complete] for each in packed)
    return FieldRuns(file.path.name, packings, as_table(X), y, next(iter(low), None), tuple(notes))
