"""Runs that a user hands to a campaign, in the campaign's own columns and codes."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from surrogate_uq.core.columns import Column, Columns, Levels, sorted_levels
from surrogate_uq.core.runs import Runs
from surrogate_uq.io.levels import coded
from surrogate_uq.io.runs import select_runs
from surrogate_uq.io.tables import read_table
from surrogate_uq.numerics.tensors import Array


def coded_runs(
    X: Any, y: Any, columns: Columns, outputs: tuple[str, ...], count: int
) -> tuple[Array, Array]:
    """Two matrices of `count` rows. Without `X`, the inputs are NaN."""

    def matrix(table: Any, names: tuple[str, ...]) -> Array:
        table = table[list(names)] if hasattr(table, "columns") else table
        return np.array(table, dtype=np.float64).reshape(count, len(names))

    try:
        if X is None:
            X = np.full((count, len(columns)), np.nan)
        elif count and not (isinstance(X, np.ndarray) and X.dtype == np.float64):
            X = columns.encode(X)
        return matrix(X, columns.names), matrix(y, outputs)
    except KeyError as error:
        raise ValueError(str(error)) from None


def _with_levels(columns: Columns, more: Mapping[str, Any]) -> Columns:
    def widened(column: Column) -> Column:
        if column.name not in more:
            return column
        own: Levels = column.levels if column.kind == "categorical" else ()
        levels = sorted_levels([*own, *more[column.name]], repr(column.name))
        return Column(column.name, "categorical", levels)

    return Columns(tuple(map(widened, columns)))


def earlier_runs(given: Any, columns: Columns, outputs: tuple[str, ...]) -> Runs:
    """From None, (X, y) or `Runs`. Their levels are those of `columns` and their own together."""
    if not isinstance(given, Runs):
        pair: Any = given or ([], [])
        X, y = pair
        held = [name for name in columns.levels if name in getattr(X, "columns", ())]
        columns = _with_levels(columns, {name: X[name].tolist() for name in held})
        try:
            X, y = coded_runs(X, y, columns, outputs, len(X))
        except ValueError as error:
            raise ValueError(f"earlier runs need every input and output: {error}") from None
        given = Runs.of(columns.names, outputs, X, y, columns.levels)
    if (given.input_names, given.output_names) != (columns.names, outputs):
        raise ValueError(f"earlier runs must be of {columns.names} and {outputs}")
    X = given.attempted
    values = {
        name: Column(name, "categorical", given.levels[name]).decode(x)
        if name in given.levels
        else x.tolist()
        for name, x in zip(columns.names, X.T, strict=True)
        if name in given.levels or name in columns.levels
    }
    columns = _with_levels(columns, {k: [*v, *given.levels.get(k, ())] for k, v in values.items()})
    for name, each in values.items():
        X[:, columns.names.index(name)] = columns[name].encode(each)
    X, failed = np.split(X, [len(given.X)])
    return replace(given, X=X, failed=failed, levels=columns.levels)


def read_earlier(
    path: Path,
    columns: Columns,
    usual: Mapping[str, Any],
    outputs: list[str],
    declared: Mapping[str, Any],
) -> Runs:
    """A table's runs in these columns. One that the table lacks takes its `usual` value."""
    table = read_table(path)
    used = [name for name in columns.names if name not in usual or table.match(name)]
    categorical = [name for name in used if name in columns.levels]
    runs = select_runs(table, outputs, use=used, categorical=categorical, **declared)
    X, levels = np.empty((len(runs.attempted), len(columns))), {}
    for k, column in enumerate(columns):
        name = column.name
        if name in used and (found := table.find(name)) in runs.input_names:
            X[:, k] = runs.attempted[:, runs.input_names.index(found)]
            if found in runs.levels:
                levels[name] = runs.levels[found]
        elif column.kind == "categorical":  # it does not vary
            levels[name] = coded(table, name, []).levels[:1] if name in used else (usual[name],)
            X[:, k] = replace(column, levels=levels[name]).codes[0]
        else:
            X[:, k] = np.nanmedian(table.numbers(name)) if name in used else usual[name]
    X, failed = np.split(X, [len(runs.X)])
    return replace(
        runs,
        input_names=columns.names,
        output_names=tuple(outputs),
        X=X,
        failed=failed,
        levels=levels,
        units=table.units_of({name: name for name in [*used, *outputs]}),
    )
