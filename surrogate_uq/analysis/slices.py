"""Points along one or two inputs, with the others held at a typical run."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from surrogate_uq.core.columns import Column
from surrogate_uq.core.messages import listing
from surrogate_uq.core.surrogate import Surrogate
from surrogate_uq.numerics.tensors import Array

_PAIRS = 128  # of runs, which rank the inputs well enough to choose what to draw


def position(names: tuple[str, ...], key: str | int, role: str) -> int:
    """Where `key`, a name or a position, is among `names`."""
    if key in names:
        return names.index(key)
    if isinstance(key, int | np.integer) and 0 <= key < len(names):
        return int(key)
    raise ValueError(f"there is no {role} {key!r}; the {role}s are {listing(names, 20)}")


def held_point(model: Surrogate, at: Mapping[str, Any] | None = None) -> Array:
    """The runs' median, rounded, or their commonest level, except where `at` gives a value."""
    point = np.quantile(model.X_train_, 0.5, axis=0, method="nearest")
    for k, (column, runs) in enumerate(zip(model.columns_, model.X_train_.T, strict=True)):
        if column.kind == "categorical":
            codes, counts = np.unique(runs, return_counts=True)
            point[k] = codes[counts.argmax()]
        elif column.kind == "real" and np.ptp(runs) > 0:
            span = point[k] if column.scale == "log" else np.ptp(runs)
            digits = 1 - int(np.floor(np.log10(span / 2)))
            point[k] = np.clip(round(float(point[k]), digits), runs.min(), runs.max())
    for name, value in dict({} if at is None else at).items():
        column = model.columns_[k := position(model.input_names_, name, "input")]
        point[k] = column.encode([value])[0] if column.kind == "categorical" else value
    return point


def grid(column: Column, runs: Array, count: int) -> Array:
    """An input's levels, or up to `count` values over its runs, evenly spaced on its scale."""
    if column.levels:
        return column.codes
    values = (np.geomspace if column.scale == "log" else np.linspace)(runs.min(), runs.max(), count)
    return np.unique(values.round() if column.kind == "integer" else values)


def moved(point: Array, values: Mapping[int, Array]) -> Array:
    """`point` at every combination of these columns' values, the last changing fastest."""
    mesh = np.meshgrid(*values.values(), indexing="ij")
    points = np.tile(point, (mesh[0].size, 1))
    points[:, list(values)] = np.column_stack([each.ravel() for each in mesh])
    return points


def strongest_inputs(model: Surrogate, output: int) -> list[int]:
    """The inputs that vary, by how far the mean moves when a run takes another's value in one."""
    rng, runs = np.random.default_rng(0), model.X_train_
    own, other = runs[rng.integers(len(runs), size=(2, _PAIRS))]
    varying = np.flatnonzero(np.ptp(runs, axis=0))
    swapped = [np.where(np.arange(runs.shape[1]) == k, other, own) for k in varying]
    means = model.predict(np.concatenate([own, *swapped])).reshape(1 + len(varying), _PAIRS, -1)
    change = np.square(means[1:, :, output] - means[0, :, output]).mean(1)
    return varying[np.argsort(-change, kind="stable")].tolist()
