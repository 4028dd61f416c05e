"""A table of predictions for a table of inputs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from surrogate_uq.core.messages import TableError, listing
from surrogate_uq.core.units import Units, split_unit
from surrogate_uq.io.levels import input_values
from surrogate_uq.io.ownership import FileKind
from surrogate_uq.io.tables import Table
from surrogate_uq.io.written_tables import Row, inert, table_kind

if TYPE_CHECKING:
    from surrogate_uq.core.columns import Column
    from surrogate_uq.core.progress import Progress
    from surrogate_uq.core.surrogate import Surrogate
    from surrogate_uq.numerics.tensors import Array

_BLOCK = 2**15  # rows
STATISTICS = ("mean", "std", "lower", "upper")


def predicted_table(columns: Sequence[str]) -> FileKind:
    """The kind of a table of predictions whose other columns are among these."""

    def recognises(header: list[str], rows: Iterator[Row]) -> bool:
        endings = [name.rpartition("_")[2] for name in header]
        given = {
            name for name, end in zip(header[:-1], endings, strict=False) if end not in STATISTICS
        }
        shaped = endings[-5:] == [*STATISTICS, "extrapolating"]
        flags = (str(row[-1]) if len(row) == len(header) else "?" for row in rows)
        known = given <= {*columns, *map(inert, columns)}
        return shaped and known and all(flag in ("True", "False", "None", "") for flag in flags)

    return table_kind("a table of predictions from these columns", recognises)


class Predictions:
    """The model's inputs, any kept columns, each output's prediction, and `extrapolating`.

    There is one row for each row of the table. A row that lacks an input has empty predictions.
    `units` are those of the runs that the model was fitted to; a table in others is refused.
    """

    def __init__(
        self,
        model: Surrogate,
        table: Table,
        level: float = 0.95,
        noise: bool = True,
        keep: Sequence[str] = (),
        units: Units | None = None,
    ) -> None:
        self.model, self.level, self.noise = model, level, noise
        inputs = _input_columns(model, table)
        pairs = list(zip(inputs, model.columns_, strict=True))
        self.X = np.column_stack([input_values(table, name, column) for name, column in pairs])
        measured = {column.name: name for name, column in pairs if column.kind != "categorical"}
        _check_units(table, measured, units or Units())
        self.complete = np.isfinite(self.X.sum(axis=1))
        self.kept = {name: table.text(name) for name in map(table.find, keep) if name not in inputs}
        predicted = [f"{name}_{what}" for name in model.output_names_ for what in STATISTICS]
        self.header = [*self.kept, *model.input_names_, *predicted, "extrapolating"]
        if repeated := {name for name in self.header if self.header.count(name) > 1}:
            raise TableError(f"two columns of the result would be named {listing(repeated)}")
        self.extrapolating = 0

    def rows(self, progress: Progress) -> Iterator[Row]:
        """Predict block by block, counting the rows that extrapolate. None marks a gap."""
        for start in range(0, len(self.X), _BLOCK):
            progress("predicting", start / len(self.X))
            block = slice(start, start + _BLOCK)
            X, complete = self.X[block], self.complete[block]
            results = self._predict(X[complete]) if complete.any() else iter(())
            blank = [None] * (len(self.header) - len(self.kept) - X.shape[1])
            kept = (column[block] for column in self.kept.values())
            inputs = map(_cells, self.model.columns_, X.T)
            for whole, *given in zip(complete.tolist(), *kept, *inputs, strict=True):
                yield [*given, *(next(results) if whole else blank)]

    def _predict(self, X: Array) -> Iterator[Row]:
        posterior = self.model.posterior(X, noise=self.noise)
        parts = (posterior.mean, posterior.std, *posterior.interval(self.level))
        values = np.stack(parts, axis=-1).reshape(len(X), -1).tolist()
        outside = self.model.extrapolating(X)
        self.extrapolating += int(outside.sum())
        return ([*row, flag] for row, flag in zip(values, outside.tolist(), strict=True))


def _cells(column: Column, values: Array) -> Row:
    cells, filled = np.full(len(values), None), np.isfinite(values)
    cells[filled] = (
        column.decode(values[filled]) if column.kind == "categorical" else values[filled]
    )
    return cells.tolist()


def _check_units(table: Table, columns: dict[str, str], units: Units) -> None:
    """Refuse other units, and note those that only one side states."""
    named = {name: unit for name in columns if (unit := split_unit(name)[1])}
    units, stated = Units(named | dict(units.columns), units.general), table.units_of(columns)
    of_inputs = {name: unit for name, unit in units.columns.items() if name in columns}
    Units(of_inputs, units.general).joined(stated, table.source)
    if units.columns or units.general:
        table.notes.append(f"Inputs and predictions are in the study's units: {units.in_words()}.")
    if unchecked := {name: u for name, u in stated.columns.items() if name not in units.columns}:
        table.notes.append(
            f"The table has {Units(unchecked).in_words()}. The model records no unit there, so "
            "check that its runs were in the same."
        )


def _input_columns(model: Surrogate, table: Table) -> list[str]:
    """Match by name. A model that was fitted without names takes exactly its number of columns."""
    wanted = model.input_names_
    found = [table.match(name) for name in wanted]
    if all(found) and len(set(found)) == len(found):
        return [name for name in found if name]
    numeric = [name for name in table.names if table.is_numeric(name)]
    if not hasattr(model, "feature_names_in_") and not any(found) and len(numeric) == len(wanted):
        table.notes.append(f"The model's inputs have no names; taking {listing(numeric)} in order.")
        return numeric
    missing = [
        name
        for name, column in zip(wanted, found, strict=True)
        if found.count(column) > 1 or not column
    ]
    raise TableError(
        f"{table.source} lacks the input{'s' * (len(missing) > 1)} {listing(missing, 30)}; "
        f"it has {listing(table.names, 30)}"
    )
