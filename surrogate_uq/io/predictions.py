"""A table of predictions for a table of inputs."""

import csv
import json
import math
from collections.abc import Iterator, Sequence
from typing import Any, TextIO

import numpy as np

from surrogate_uq.io.cells import read_number
from surrogate_uq.io.tables import Table, TableError, listing, match_name
from surrogate_uq.models.progress import Progress
from surrogate_uq.models.surrogate import Surrogate
from surrogate_uq.numerics.tensors import Array

_BLOCK = 2**15  # rows
_STATISTICS = ("mean", "std", "lower", "upper")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")

Row = Sequence[Any]


class Predictions:
    """The model's inputs, any kept columns, each output's prediction, and `extrapolating`.

    There is one row for each row of the table. A row that lacks an input has empty predictions.
    """

    def __init__(
        self,
        model: Surrogate,
        table: Table,
        level: float = 0.95,
        noise: bool = True,
        keep: Sequence[str] = (),
    ) -> None:
        self.model, self.level, self.noise = model, level, noise
        inputs = _input_columns(model, table)
        self.X = np.column_stack([table.numbers(name) for name in inputs])
        self.complete = np.isfinite(self.X.sum(axis=1))
        self.kept = {name: table.text(name) for name in map(table.find, keep) if name not in inputs}
        predicted = [f"{name}_{what}" for name in model.output_names_ for what in _STATISTICS]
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
            for x, whole, *labels in zip(X.tolist(), complete.tolist(), *kept, strict=True):
                if whole:
                    yield [*labels, *x, *next(results)]
                else:
                    yield [*labels, *(None if math.isnan(value) else value for value in x), *blank]

    def _predict(self, X: Array) -> Iterator[Row]:
        posterior = self.model.posterior(X, noise=self.noise)
        parts = (posterior.mean, posterior.std, *posterior.interval(self.level))
        values = np.stack(parts, axis=-1).reshape(len(X), -1).tolist()
        outside = self.model.extrapolating(X)
        self.extrapolating += int(outside.sum())
        return ([*row, flag] for row, flag in zip(values, outside.tolist(), strict=True))

    def write_csv(self, file: TextIO, progress: Progress) -> None:
        """Write CSV in which no text can be taken for a spreadsheet formula."""
        writer, kept = csv.writer(file, lineterminator="\n"), len(self.kept)
        writer.writerow(map(inert, self.header))
        writer.writerows([*map(inert, row[:kept]), *row[kept:]] for row in self.rows(progress))

    def write_json(self, file: TextIO, progress: Progress) -> None:
        """Write a JSON list with one object for each row."""
        for count, row in enumerate(self.rows(progress)):
            file.write(",\n" if count else "[\n")
            file.write(json.dumps(dict(zip(self.header, row, strict=True)), allow_nan=False))
        file.write("\n]\n")


def inert(text: str) -> str:
    """Return text for a CSV cell, which a spreadsheet will not take for a formula."""
    if not text.startswith(_FORMULA_STARTS):
        return text
    reading = read_number(text)
    return text if reading and not reading.unit else f"'{text}"


def _input_columns(model: Surrogate, table: Table) -> list[str]:
    """Match by name. A model that was fitted without names takes exactly its number of columns."""
    wanted = model.input_names_
    found = [match_name(name, table.names) for name in wanted]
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
