"""Runs made by other means: a table goes out with run numbers, and comes back with results."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from surrogate_uq.analysis.columns import plain_rows
from surrogate_uq.core.columns import Column, Columns
from surrogate_uq.core.messages import TableError, listing
from surrogate_uq.core.units import Units
from surrogate_uq.io.levels import input_values
from surrogate_uq.io.ownership import FileKind
from surrogate_uq.io.status import meaning, status_columns
from surrogate_uq.io.tables import Table
from surrogate_uq.io.written_tables import Row, inert, table_kind, write_table
from surrogate_uq.numerics.tensors import Array
from surrogate_uq.runs.ledger import Result
from surrogate_uq.runs.state import CampaignState

RUN, STATUS, CURVE = "run", "status", "curve"
_ROUNDING = 0.05  # of an input's spread: how far a returned value may be from the planned one


@dataclass(frozen=True, eq=False)
class Batch:
    """Planned runs: their numbers, and their inputs in codes."""

    runs: list[int]
    codes: Array
    columns: Columns
    output_names: Sequence[str]

    @property
    def X(self) -> Any:
        """The inputs as (runs, inputs): a DataFrame if any is categorical."""
        return self.columns.decode(self.codes)

    @property
    def input_names(self) -> tuple[str, ...]:
        return self.columns.names

    def table(self, with_outputs: bool = True) -> tuple[list[str], list[Row]]:
        """A header and rows, with an empty column for each output."""
        outputs = list(self.output_names) * with_outputs
        pairs = zip(self.runs, plain_rows(self.columns, self.codes), strict=True)
        rows: list[Row] = [[run, *x.values(), *[None] * len(outputs)] for run, x in pairs]
        return [RUN, *self.input_names, *outputs], rows


def _says(cell: str, value: Any) -> bool:
    return cell == inert(str(value)) if isinstance(value, str | bool) else float(cell) == value


def runs_table(state: CampaignState) -> FileKind:
    """The kind of this campaign's runs.csv, which holds nothing but recorded results."""

    def is_known(cells: dict[str, str]) -> bool:
        run, status = int(cells.pop(RUN)), cells.pop(STATUS)
        cells = {k: v for k, v in cells.items() if k in inputs or not (v == "nan" or k == curve)}
        if (result := state.results.get(run)) is None or (
            result.completed and status != "completed"
        ):
            return run in state.planned  # its result was withdrawn, or it was run again
        recorded = {inert(name): value for name, value in (result.inputs | result.outputs).items()}
        same = cells.keys() == recorded.keys() and all(_says(cells[k], recorded[k]) for k in cells)
        return same or set(cells) == inputs

    def recognises(header: list[str], rows: Iterator[Row]) -> bool:
        named = {RUN, STATUS, *inputs} < set(header)
        return named and all(is_known(dict(zip(header, row, strict=True))) for row in rows if row)

    inputs, curve = set(map(inert, state.inputs)), CURVE not in state.outputs and CURVE
    return table_kind("this campaign's table of runs", recognises)


def write_runs(state: CampaignState) -> None:
    """Every finished run to runs.csv, a table that `surrogate-uq fit` reads."""
    runs, results = sorted(state.results), state.judged
    parts = zip(runs, plain_rows(state.columns, state.X(runs)), state.y(runs).tolist(), strict=True)
    rows = [[run, *x.values(), *y, results[run].status] for run, x, y in parts]
    header = [RUN, *state.inputs, *state.outputs, STATUS]
    if curve := state.plan.get(CURVE):
        header.append(CURVE)
        for run, row in zip(runs, rows, strict=True):
            path = (state.ledger.run_folder(run) / curve).relative_to(state.ledger.folder)
            there = results[run].completed and (state.ledger.folder / path).is_file()
            row.append(path.as_posix() if there else None)
    write_table(runs_table(state), state.ledger.runs_table, header, rows)


def spellings(names: Sequence[str]) -> list[str]:
    """The names, also as they are written to keep a spreadsheet from taking them for formulas."""
    return list(dict.fromkeys([*names, *map(inert, names)]))


def _column(table: Table, name: str) -> str | None:
    return table.match(name) or table.match(inert(name))


def _values(table: Table, name: str, column: Column) -> Array:
    """A level that looks like a formula comes back with the mark that made it text, or without."""
    written = column.is_text and set(table.text(name)) - set(column.levels)
    spelled = replace(column, levels=tuple(map(inert, column.levels))) if written else column
    return input_values(table, name, spelled)


class Returned(NamedTuple):
    runs: list[float]
    X: Array  # NaN for inputs that the table lacks
    y: Array  # NaN for failed runs
    units: Units


def read_results(
    table: Table,
    columns: Columns,
    output_names: Sequence[str],
    finished: Mapping[str, Collection[str]],
) -> Returned:
    """The rows that have an answer. One with every output empty has none, unless it failed."""
    runs = table.numbers(RUN)
    outputs = [_column(table, name) or table.find(name) for name in output_names]
    y = np.column_stack([table.numbers(name) for name in outputs])
    answered = np.any([[bool(cell) for cell in table.text(name)] for name in outputs], axis=0)
    if np.isnan(runs[answered]).any():
        row = table.rows[answered & np.isnan(runs)][0]
        raise TableError(f"{table.source}, row {row}: the result has no number in {RUN!r}")
    inputs = [_column(table, name) for name in columns.names]
    pairs = zip(inputs, columns, strict=True)
    X = np.column_stack([_values(table, name, c) if name else runs * np.nan for name, c in pairs])
    named = zip([*columns.names, *output_names], [*inputs, *outputs], strict=True)
    used = {name: column for name, column in named if column}
    others = [name for name in table.names if name not in [*used.values(), table.find(RUN)]]
    for status in status_columns(table, others, np.isfinite(y.sum(1)), finished):
        y[status.unfinished] = np.nan
        answered |= [meaning(cell) is False for cell in table.text(status.column)]
        table.guesses += filter(None, [status.guess])
    return Returned(runs[answered].tolist(), X[answered], y[answered], table.units_of(used))


def take_results(
    state: CampaignState, runs: Sequence[float], X: Array, y: Array, spread: Array
) -> int:
    """Record all of these results or, if one is in doubt, none. Return how many were new."""
    if unknown := [f"{run:g}" for run in runs if run not in state.planned]:
        raise ValueError(f"the campaign has no run {listing(unknown)}; it has 1 to {len(state)}")
    if twice := [int(run) for run, count in Counter(runs).items() if count > 1]:
        raise ValueError(f"there are two results for run {listing(twice)}")
    numbers, new, completed = list(map(int, runs)), {}, set(state.completed)
    spread = np.where(state.columns.categorical, 0, spread)
    for run, planned, given, values in zip(numbers, state.X(numbers), X, y, strict=True):
        if (far := np.abs(given - planned) > _ROUNDING * spread + 1e-9 * np.abs(planned)).any():
            column = state.columns[k := int(far.argmax())]
            came, meant = (
                repr(column.decode(x[[k]])[0]) if column.kind == "categorical" else f"{x[k]:.6g}"
                for x in (given, planned)
            )
            raise ValueError(
                f"run {run} has {column.name} = {came}, but {meant} was "
                "planned; is this another campaign's table, or were its columns sorted apart?"
            )
        known, complete = state.results.get(run), bool(np.isfinite(values).all())
        same = np.allclose(values, state.y([run])[0], rtol=1e-6, atol=0)
        if known and run in completed and not same:
            raise ValueError(
                f"run {run} already has another result, {known.outputs}; to replace it, "
                f"delete its file in {state.ledger.folder / 'results'}"
            )
        if not known or (complete and not same):
            x = np.where(np.isnan(given), planned, given)
            (inputs,) = plain_rows(state.columns, x[None])
            outputs = dict(zip(state.outputs, values.tolist(), strict=True))
            failure = Result("no result", inputs, reason="it was reported without a number")
            new[run] = Result("completed", inputs, outputs) if complete else failure
    for run, result in new.items():
        state.record(run, result)
    return len(new)
