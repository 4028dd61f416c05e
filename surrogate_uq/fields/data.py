"""From a user's arrays of fields to the runs that a field model learns from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from surrogate_uq.analysis.validation import Rows
from surrogate_uq.core.model import finite_array
from surrogate_uq.core.points import Points
from surrogate_uq.fields.layout import FieldLayout
from surrogate_uq.fields.symmetry import Symmetry, images
from surrogate_uq.numerics.tensors import Array, to_numpy, to_tensor


def require_runs_of(shape: tuple[int, ...], values: Any, name: str) -> None:
    found = tuple(np.shape(values))
    if not found or found[1:] != shape:
        advice = f"; for a single run, pass {name}[None]" if found == shape else ""
        wanted = ", ".join(map(str, ("runs", *shape)))
        raise ValueError(f"{name} must have shape ({wanted}), not {found}{advice}")


def cheap_outputs(function: Any, X: Array, given: Any = None) -> Array:
    """The low-fidelity outputs at `X`: those given, or else those of `function`."""
    if given is None and not callable(function):
        raise ValueError(
            "this model needs the low-fidelity outputs at these inputs: pass them as "
            "low_fidelity=, or give it the function with set_params(low_fidelity=...)"
        )
    if callable(given):
        raise ValueError("a low-fidelity function goes to the constructor; pass outputs here")
    low = finite_array(function(X.copy()) if given is None else given, "low_fidelity")
    return Points.aligned(X, low_fidelity=low).low_fidelity


def _equal_runs(*arrays: Array) -> tuple[Rows, Rows]:
    """The first of each set of equal runs, in the order of their values; and each run's set."""
    table = torch.from_numpy(np.hstack([each.reshape(len(each), -1) for each in arrays]))
    sets = to_numpy(table.unique(dim=0, return_inverse=True)[1])
    return np.unique(sets, return_index=True)[1], sets


@dataclass(frozen=True, eq=False)
class TrainingFields:
    """Runs in the user's units, each flattened to a row, and how their values are arranged."""

    points: Points
    y: Tensor
    inputs: FieldLayout
    outputs: FieldLayout
    low_shape: tuple[int, ...] | None  # of one run's low-fidelity output
    positions: Rows  # of these runs, among all
    reached: Tensor | None = None  # false beyond the ends of a short curve, where `y` is held

    @property
    def y_with_gaps(self) -> Tensor:
        return self.y if self.reached is None else self.y.where(self.reached, torch.nan)

    def with_outputs(self, curves: Tensor, reached: Tensor) -> Self:
        """The same inputs, with (runs, channels, points) curves as their outputs."""
        y = curves.flatten(1)
        outputs = FieldLayout.of(y, tuple(curves.shape[1:]), grid_axes=(1,))
        gaps = None if reached.all() else reached.flatten(1)
        return replace(self, y=y, outputs=outputs, reached=gaps)

    def take(self, rows: list[int]) -> Self:
        """Some of the runs, with offsets and scales of their own."""
        points, y = self.points.take(rows), self.y[rows]
        inputs, outputs = self.inputs.rescaled(points.inputs), self.outputs.rescaled(y)
        reached = None if self.reached is None else self.reached[rows]
        return type(self)(points, y, inputs, outputs, self.low_shape, self.positions[rows], reached)

    @cached_property
    def u(self) -> Tensor:
        """The standardised inputs."""
        return self.inputs.scaling.standardise(self.points.inputs)


class DistinctRuns(NamedTuple):
    """The user's distinct runs, in a random order that depends on their values alone."""

    runs: TrainingFields  # these, and then each set of their symmetric images
    rows: Rows  # where each lies in the user's data
    same_input: Rows  # for each, the first of them that has its input

    @property
    def forms(self) -> int:
        """How many symmetric forms each run has, its own included."""
        return len(self.runs.y) // len(self.rows)

    def without_images(self) -> "DistinctRuns":
        return self._replace(runs=self.runs.take(list(range(len(self.rows)))))


def distinct_runs(
    arrays: Sequence[Array],
    symmetries: Sequence[Symmetry],
    cheap_function: Any,
    rng: np.random.Generator,
    device: torch.device,
    grid_axes: tuple[int, ...] | None = None,
    reached: NDArray[np.bool_] | None = None,
) -> DistinctRuns:
    """`arrays` are the inputs, the outputs and any low-fidelity outputs.

    Without `grid_axes`, the outputs show which of their axes are a grid.
    """
    if reached is not None and symmetries:
        raise ValueError("symmetries need curves that all cover the same range")
    rows = rng.permutation(_equal_runs(*arrays)[0])
    X, *outputs = (each[rows] for each in arrays)
    if callable(cheap_function):
        others = images(symmetries, X, outputs[0])[1:]
        copies = [(X, *outputs), *((a, b, cheap_outputs(cheap_function, a)) for a, b in others)]
    else:
        copies = images(symmetries, X, *outputs)
    x, y, *low = (
        to_tensor(np.concatenate(parts).reshape(len(copies) * len(X), -1), device)
        for parts in zip(*copies, strict=True)
    )
    points = Points(x, low_fidelity=low[0] if low else None)
    layouts = FieldLayout.of(x, X.shape[1:]), FieldLayout.of(y, outputs[0].shape[1:], grid_axes)
    low_shape = outputs[1].shape[1:] if low else None
    known = None if reached is None else to_tensor(reached[rows], device).flatten(1) > 0
    runs = TrainingFields(points, y, *layouts, low_shape, np.arange(len(y)), known)
    first, sets = _equal_runs(X)
    return DistinctRuns(runs, rows, first[sets])
