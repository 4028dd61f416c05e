"""Where the values of a field lie: along the axes of a grid, or at the nodes of a mesh."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from surrogate_uq.fields.gaps import held
from surrogate_uq.fields.resampling import common_grid, in_order, on_grid
from surrogate_uq.numerics.tensors import Array, to_numpy
from surrogate_uq.records import record

_SPACE = ("x", "y", "z")


@record("coordinates")
@dataclass(frozen=True, eq=False)
class Coordinates:
    """They describe the first axes of a field. Any further axis holds its channels.

    Attributes
    ----------
    names
        One for each coordinate. A name may hold its unit, as in "time (s)".
    axes
        For a curve or a grid, the values along each axis; otherwise empty.
    nodes
        For a mesh or scattered points, of shape (nodes, coordinates); otherwise None.
    cells
        A mesh's cells by type, as rows of node numbers. They serve only to draw it.
    """

    names: tuple[str, ...]
    axes: tuple[Array, ...] = ()
    nodes: Array | None = None
    cells: Mapping[str, NDArray[np.integer]] = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes)) if self.nodes is None else (len(self.nodes),)

    @property
    def is_curve(self) -> bool:
        return len(self.axes) == 1

    @property
    def points(self) -> Array:
        """(places, coordinates), in the order of the flattened field."""
        if self.nodes is not None:
            return self.nodes
        return np.stack(np.meshgrid(*self.axes, indexing="ij"), -1).reshape(-1, len(self.axes))

    def checked(self, given: Any) -> Array:
        """Places that a user asks for, as (places, coordinates)."""
        if isinstance(given, Mapping) or hasattr(given, "columns"):
            if any(name not in given for name in self.names):
                raise ValueError(f"give the coordinates {list(self.names)}, not {list(given)}")
            columns = (finite_coordinates(given[name]) for name in self.names)
            return np.column_stack(np.broadcast_arrays(*columns))
        places, count = finite_coordinates(given), len(self.names)
        if places.ndim > 2 or (places.shape[-1] != count and (count > 1 or places.ndim > 1)):
            raise ValueError(f"places must have shape (places, {count}), not {places.shape}")
        return places.reshape(-1, count)

    @classmethod
    def of_places(cls, names: tuple[str, ...], places: Array) -> Self:
        """A curve if the (places, coordinates) lie in order along one axis, and otherwise nodes."""
        in_line = len(names) == 1 and _is_monotonic(places[:, 0])
        return cls(names, (places[:, 0],)) if in_line else cls(names, (), places)

    @classmethod
    def of_mesh(cls, mesh: Any) -> Self:
        """From the `points` and `cells` of meshio. A coordinate that is constant is left out."""
        points = np.asarray(mesh.points, dtype=np.float64)
        used = np.flatnonzero(np.ptp(points, axis=0) > 0)
        cells = {kind: rows.astype(np.int32) for kind, rows in mesh.cells_dict.items()}
        return cls(tuple(_SPACE[k] for k in used), (), points[:, used], cells)

    @classmethod
    def of(cls, given: Any, shape: tuple[int, ...]) -> Self:
        """From any form that `FieldSurrogate.fit` takes, for one run's output of this `shape`."""
        if isinstance(given, cls):
            found = given
        elif hasattr(given, "cells_dict"):
            found = cls.of_mesh(given)
        else:
            names, parts = named_parts(given)
            parts = [finite_coordinates(part) for part in parts]
            if len(parts) == 1 and parts[0].ndim == 2:
                found = cls.of_places(default_names(parts[0].shape[1]), parts[0])
            elif all(map(_is_monotonic, parts)) and tuple(map(len, parts)) == shape[: len(parts)]:
                found = cls(names, tuple(parts))
            else:
                fits = {part.shape for part in parts} == {shape[:1]}
                found = cls(names, (), np.column_stack(parts) if fits else np.empty((0, 1)))
        if not shape or found.shape != shape[: len(found.shape)] or min(found.shape) < 2:
            raise ValueError(
                f"the coordinates do not fit outputs of shape {shape}: give rising or falling "
                "values for each of their first axes, or an array with a row for each node"
            )
        return found


def default_names(count: int) -> tuple[str, ...]:
    return ("t",) if count == 1 else tuple(_SPACE[k] if k < 3 else f"x{k}" for k in range(count))


def named_parts(given: Any) -> tuple[tuple[str, ...], list[Any]]:
    """A dict, a DataFrame or a tuple has a part for each coordinate. All else is one part."""
    if isinstance(given, Mapping) or hasattr(given, "columns"):
        return tuple(map(str, given)), [given[name] for name in given]
    if isinstance(given, tuple) and all(np.ndim(part) for part in given):
        return default_names(len(given)), list(given)
    name = getattr(given, "name", None)
    return (name,) if isinstance(name, str) else default_names(1), [given]


def finite_coordinates(values: Any) -> Array:
    try:
        array = np.array(to_numpy(values), dtype=np.float64, ndmin=1)
    except (TypeError, ValueError):
        array = np.array([np.nan])
    if not (array.size and np.isfinite(array).all()):
        raise ValueError(f"coordinates must be finite numbers, not {values!r:.60}")
    return array


def _is_monotonic(values: Array) -> bool:
    steps = np.diff(values)
    return values.ndim == 1 and bool((steps > 0).all() or (steps < 0).all())


class Located(NamedTuple):
    """Outputs on shared coordinates."""

    y: Array  # (runs, *coordinates.shape, *channels), held constant beyond a short curve's ends
    coordinates: Coordinates
    quantities: tuple[str, ...]  # the channels' names, if they have any
    reached: NDArray[np.bool_] | None  # false beyond those ends


def _is_ragged(values: Any) -> bool:
    listed = isinstance(values, list) or getattr(values, "dtype", None) == np.dtype(object)
    return listed and len({np.shape(each) for each in values}) > 1


def _own_grid(times: Any, parts: list[Any]) -> tuple[Array, Array]:
    """A grid for runs that each have coordinates of their own, and the runs on it."""
    times = [np.asarray(to_numpy(t), dtype=np.float64) for t in times]
    runs = [[np.asarray(to_numpy(y), dtype=np.float64) for y in part] for part in parts]
    if any([y.shape[:1] for y in part] != [t.shape for t in times] for part in runs):
        raise ValueError("each run needs as many coordinates as it has values")
    channels = [each for part in runs for each in zip(*(y.reshape(len(y), -1).T for y in part))]  # noqa: B905
    ordered = [run for run in map(in_order, times, channels[0]) if len(run[0]) > 1]
    grid = common_grid(*zip(*ordered, strict=True)) if ordered else times[0]
    y = np.stack([on_grid(times, channel, grid) for channel in channels], -1)
    return grid, y[..., 0] if len(parts) == 1 and runs[0][0].ndim == 1 else y


def located(y: Any, given: Any) -> Located:
    """The user's outputs, which may be a dict by name, at the user's coordinates."""
    quantities, parts = (tuple(y), list(y.values())) if isinstance(y, Mapping) else ((), [y])
    names, axes = named_parts(given)
    sizes = [np.shape(part)[:2] for part in (axes[0], parts[0]) if not _is_ragged(part)]
    if len(axes) == 1 and (len(sizes) < 2 or (len(sizes[0]) == 2 and sizes[0] == sizes[1])):
        if np.ndim(axes[0][0]) != 1:
            raise ValueError("curves of different lengths need a list of coordinates for each run")
        grid, values = _own_grid(axes[0], parts)
        coordinates = Coordinates(names, (grid,))
    else:
        arrays = [np.asarray(to_numpy(part), dtype=np.float64) for part in parts]
        values = np.stack(arrays, -1) if len(arrays) > 1 else arrays[0]
        coordinates = Coordinates.of(given, values.shape[1:])
    if not (coordinates.is_curve and np.isnan(values).any()):
        return Located(values, coordinates, quantities, None)
    grid, channels = coordinates.axes[0], values.reshape(*values.shape[:2], -1).transpose(2, 0, 1)
    curves = np.stack([on_grid([grid] * len(values), each, grid) for each in channels])
    if not np.isfinite(curves).any(2).all():
        raise ValueError("a run has no values in the range of coordinates that the others cover")
    whole, reached = (np.moveaxis(a, 0, -1).reshape(values.shape) for a in (held(curves), curves))
    known = np.isfinite(reached)
    return Located(whole, coordinates, quantities, None if known.all() else known)
