"""Points along one or two inputs, with the others held at a typical run."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from surrogate_uq.core.columns import Column
from surrogate_uq.core.messages import listing
from surrogate_uq.core.surrogate import Surrogate
from surrogate_uq.numerics.tensors import Array


def input_position(model: Surrogate, key: str | int) -> int:
    """The column of an input, given by name or position."""
    return position(model.input_names_, key, "input")


def position(names: tuple[str, ...], key: str | int, role: str) -> int:
    """Where `key`, a name or a position, is among `names`."""
    if key in names:
        return names.index(key)
    if isinstance(key, int | np.integer) and 0 <= key < len(names):
        return int(key)
    raise ValueError(f"there is no {role} {key!r}; the {role}s are {listing(names, 20)}")


def held_point(model: Surrogate, at: Mapping[str, Any] | None = None) -> Array:
    """The median of the runs, or their commonest level, except where `at` gives a value."""
    point = np.quantile(model.X_train_, 0.5, axis=0, method="nearest")
    for k in np.flatnonzero(model.columns_.categorical):
        codes, counts = np.unique(model.X_train_[:, k], return_counts=True)
        point[k] = codes[counts.argmax()]
    for name, value in dict({} if at is None else at).items():
        column = model.columns_[k := input_position(model, name)]
        point[k] = column.encode([value])[0] if column.kind == "categorical" else value
    return point


def grid(column: Column, runs: Array, count: int) -> Array:
    """An input's levels, or up to `count` values over its runs, evenly spaced on its scale."""
    if column.levels:
        return column.codes
    values = (np.geomspace if column.scale == "log" else np.linspace)(runs.min(), runs.max(), count)
    return np.unique(values.round() if column.kind == "integer" else values)


def moved(point: Array, values: Mapping[int, Array]) -> Array:
    """Copies of `point` at every combination of these columns' values, the last changing fastest."""
    mesh = np.meshgrid(*values.values(), indexing="ij")
    points = np.tile(point, (mesh[0].size, 1))
    points[:, list(values)] = np.column_stack([each.ravel() for each in mesh])
    return points
