"""Runs made by other means: a table goes out with run numbers, and comes back with results."""

import csv
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TextIO

import numpy as np

from surrogate_uq.atomic import replacing
from surrogate_uq.io.predictions import inert
from surrogate_uq.io.tables import Table, TableError, listing, match_name
from surrogate_uq.numerics.tensors import Array
from surrogate_uq.runs.book import Book
from surrogate_uq.runs.ledger import Result

RUN, STATUS = "run", "status"
_ROUNDING = 0.05  # of an input's spread: how far a returned value may be from the planned one


@dataclass(frozen=True, eq=False)
class Batch:
    """Planned runs: their numbers, and their inputs as (runs, inputs)."""

    runs: list[int]
    X: Array
    input_names: Sequence[str]
    output_names: Sequence[str]

    def write_csv(self, file: TextIO) -> None:
        """A table with an empty column for each output."""
        writer, blank = csv.writer(file, lineterminator="\n"), [""] * len(self.output_names)
        writer.writerow(map(inert, [RUN, *self.input_names, *self.output_names]))
        writer.writerows(
            [run, *x, *blank] for run, x in zip(self.runs, self.X.tolist(), strict=True)
        )

    def write_json(self, file: TextIO) -> None:
        """A list with one object for each run."""
        rows = ([run, *x] for run, x in zip(self.runs, self.X.tolist(), strict=True))
        keys = [RUN, *self.input_names]
        print(json.dumps([dict(zip(keys, row, strict=True)) for row in rows], indent=2), file=file)


def write_runs(book: Book) -> None:
    """Every finished run to runs.csv, a table that `surrogate-uq fit` reads."""
    runs, path = sorted(book.results), book.ledger.folder / "runs.csv"
    with replacing(path) as temporary, temporary.open("w", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(inert, [RUN, *book.inputs, *book.outputs, STATUS]))
        for run, x, y in zip(runs, book.X(runs).tolist(), book.y(runs).tolist(), strict=True):
            writer.writerow([run, *x, *y, book.results[run].status])


def spellings(names: Sequence[str]) -> list[str]:
    """The names, also as they are written to keep a spreadsheet from taking them for formulas."""
    return list(dict.fromkeys([*names, *map(inert, names)]))


def _column(table: Table, name: str) -> str | None:
    return match_name(name, table.names) or match_name(inert(name), table.names)


def read_results(
    table: Table, input_names: Sequence[str], output_names: Sequence[str]
) -> tuple[list[float], Array, Array]:
    """The run numbers, inputs and outputs of the rows that have an answer.

    A row with every output empty has none yet. Inputs that the table lacks are NaN.
    """
    runs = table.numbers(RUN)
    outputs = [_column(table, name) or table.find(name) for name in output_names]
    y = np.column_stack([table.numbers(name) for name in outputs])
    answered = np.any([[bool(cell) for cell in table.text(name)] for name in outputs], axis=0)
    if np.isnan(runs[answered]).any():
        row = table.rows[answered & np.isnan(runs)][0]
        raise TableError(f"{table.source}, row {row}: the result has no number in {RUN!r}")
    inputs = [_column(table, name) for name in input_names]
    X = np.column_stack([table.numbers(name) if name else runs * np.nan for name in inputs])
    return runs[answered].tolist(), X[answered], y[answered]


def take_results(book: Book, runs: Sequence[float], X: Array, y: Array, spread: Array) -> int:
    """Record all of these results or, if one is in doubt, none. Return how many were new."""
    if unknown := [f"{run:g}" for run in runs if run not in book.planned]:
        raise ValueError(f"the campaign has no run {listing(unknown)}; it has 1 to {len(book)}")
    if twice := [int(run) for run, count in Counter(runs).items() if count > 1]:
        raise ValueError(f"there are two results for run {listing(twice)}")
    numbers, new = list(map(int, runs)), {}
    for run, planned, given, values in zip(numbers, book.X(numbers), X, y, strict=True):
        if (far := np.abs(given - planned) > _ROUNDING * spread + 1e-9 * np.abs(planned)).any():
            k = far.argmax()
            raise ValueError(
                f"run {run} has {book.inputs[k]} = {given[k]:.6g}, but {planned[k]:.6g} was "
                "planned; is this another campaign's table, or were its columns sorted apart?"
            )
        known, complete = book.results.get(run), bool(np.isfinite(values).all())
        if known and known.completed:
            if not np.allclose(values, book.y([run])[0], rtol=1e-6, atol=0):
                raise ValueError(
                    f"run {run} already has another result, {known.outputs}; to replace it, "
                    f"delete its file in {book.ledger.folder / 'results'}"
                )
        elif complete or not known:
            x = np.where(np.isnan(given), planned, given)
            inputs = dict(zip(book.inputs, x.tolist(), strict=True))
            outputs = dict(zip(book.outputs, values.tolist(), strict=True))
            failure = Result("no result", inputs, reason="it was reported without a number")
            new[run] = Result("completed", inputs, outputs) if complete else failure
    for run, result in new.items():
        book.record(run, result)
    return len(new)
