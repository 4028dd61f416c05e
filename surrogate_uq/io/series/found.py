"""What a reader of curves or meshes finds, and its values on shared coordinates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from surrogate_uq.fields.coordinates import Coordinates
from surrogate_uq.fields.interpolation import Stencil
from surrogate_uq.fields.resampling import common_grid, in_order, on_grid
from surrogate_uq.io.roles import named_as_label
from surrogate_uq.io.tables import Table
from surrogate_uq.numerics.tensors import Array, to_numpy

FEWEST_POINTS = 8  # in a curve that is found without being named


def counts_points(name: str, values: Array) -> bool:
    """Whether a column only numbers the steps or the nodes."""
    whole = not np.nansum(values % 1)
    return whole and (named_as_label(name) or bool(np.median(np.diff(values)) == 1))


@dataclass(frozen=True, eq=False)
class Samples:
    """One run's output."""

    places: Array  # (points, coordinates)
    values: Array  # (points, outputs)
    cells: Mapping[str, np.ndarray] = field(default_factory=dict)

    @property
    def is_usable(self) -> bool:
        """A curve may have gaps, and a mesh may not."""
        known = np.isfinite(self.values) & np.isfinite(self.places).all(1, keepdims=True)
        if self.places.shape[1] > 1:
            return bool(known.all())
        return all(len(np.unique(self.places[each])) > 1 for each in known.T)


@dataclass(frozen=True, eq=False)
class Found:
    table: Table  # with one row for each run, and none of the columns that hold the curves
    over: tuple[str, ...]
    outputs: tuple[str, ...]
    samples: Sequence[Samples | None]  # None for a run that left nothing
    units: Mapping[str, str]  # of the coordinates and the outputs
    how: str  # a sentence on how the table was read


def shared(names: tuple[str, ...], runs: Sequence[Samples]) -> tuple[Coordinates, Array]:
    """Coordinates for all these runs, and their (runs, *places, outputs) values there."""
    if len(names) == 1:
        times, columns = [run.places[:, 0] for run in runs], range(runs[0].values.shape[1])
        ordered = [in_order(t, run.values[:, 0]) for t, run in zip(times, runs, strict=True)]
        grid = common_grid(*zip(*ordered, strict=True))
        curves = [on_grid(times, [run.values[:, k] for run in runs], grid) for k in columns]
        return Coordinates(names, (grid,)), np.stack(curves, -1)
    first = runs[0]
    if first.cells and all(_same_cells(first, run) for run in runs):  # its nodes may have moved
        nodes = np.mean([run.places for run in runs], 0)
        return Coordinates(names, (), nodes, first.cells), np.stack([run.values for run in runs])
    axes = tuple(np.unique(column) for column in first.places.T)
    where = Coordinates(names, axes)
    if first.cells or np.prod(where.shape, dtype=float) != len(first.places):
        where = Coordinates(names, (), first.places, first.cells)
    values = np.stack([_at(where.points, names, run) for run in runs])
    return where, values.reshape(len(runs), *where.shape, -1)


def _same_cells(a: Samples, b: Samples) -> bool:
    alike = a.places.shape == b.places.shape and a.cells.keys() == b.cells.keys()
    return alike and all(np.array_equal(a.cells[kind], b.cells[kind]) for kind in a.cells)


def _at(nodes: Array, names: tuple[str, ...], run: Samples) -> Array:
    """A run's values at these nodes: its own in another order, or else interpolated."""
    own, wanted = np.lexsort(run.places.T), np.lexsort(nodes.T)
    if np.array_equal(run.places[own], nodes[wanted]):
        return run.values[own[wanted.argsort()]]
    values = torch.from_numpy(run.values)
    try:
        stencil = Stencil.of(Coordinates(names, (), run.places), nodes, values)
    except ValueError:
        raise ValueError(
            "the runs' meshes neither have the same cells nor cover the same region; map their "
            "fields to one reference mesh"
        ) from None
    return to_numpy(stencil.values(values[stencil.index]))
