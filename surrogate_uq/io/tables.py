"""Tables as people save them: CSV, TSV, columns separated by spaces, and xlsx."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from surrogate_uq.io.cells import Cell, Reading, is_gap, is_number, is_text, read_number
from surrogate_uq.io.delimited import text_grid
from surrogate_uq.io.layout import SAMPLE_ROWS, Grid, TableError, match_name, tidy
from surrogate_uq.io.workbooks import workbook_grid

__all__ = ["Table", "TableError", "listing", "match_name", "read_table", "rows_in_words"]

_SUMMARY = re.compile(
    r"((grand|sub) ?)?(totals?|sums?|summe|gesamt|mean|average|avg|median|std\.? ?(dev)?|sd|count"
    r"|min(imum)?|max(imum)?)\W*",
    re.IGNORECASE,
)
_MARK_NAMES = {".": "point", ",": "comma"}


@dataclass
class Table:
    """Named columns of cells, one row for each run.

    Cells become numbers only in `numbers`, so an unused column can hold anything. `rows` gives
    each run's row in the file, counted from 1. `units` holds those found in a row below the header
    or beside the numbers. `notes` says in sentences what reading has done so far.
    """

    source: str
    columns: dict[str, NDArray[Any]]
    rows: NDArray[np.int64]
    decimal: str | None
    units: dict[str, str]
    notes: list[str]

    @property
    def names(self) -> list[str]:
        """The column names. Where the file gives none they are column1, column2 and so on."""
        return list(self.columns)

    def find(self, name: str) -> str:
        """Return the column that a name stands for, allowing for case, spaces and underscores."""
        found = match_name(name, self.names)
        if found is None:
            raise TableError(
                f"{self.source}: no column is named {name!r}; there are {listing(self.names, 30)}"
            )
        return found

    def is_numeric(self, name: str) -> bool:
        """Whether a column holds numbers, and no more words than numbers."""
        column = self.columns[self.find(name)]
        if column.dtype != object:
            return bool(np.isfinite(column).any())
        filled = column[column != ""]
        sample = filled[:: len(filled) // SAMPLE_ROWS + 1]
        units = [reading.unit for reading in map(read_number, sample) if reading]
        # Codes such as 3f2a1b start with a digit too, but each has a "unit" of its own.
        codes = sum(any(map(str.isdigit, unit[:-1])) for unit in set(units))
        return len(units) - codes >= max(1, sum(map(is_text, sample)) + codes)

    def text(self, name: str) -> list[str]:
        """Return a column as text."""
        return list(map(_as_text, self.columns[self.find(name)].tolist()))

    def numbers(self, name: str) -> NDArray[np.float64]:
        """Return a column as numbers: NaN where a cell is empty, infinite or a word like FAILED."""
        name = self.find(name)
        column = self.columns[name]
        values = self._convert(name) if column.dtype == object else column
        return np.where(np.isfinite(values), values, np.nan)

    def _convert(self, name: str) -> NDArray[np.float64]:
        cells = self.columns[name].tolist()
        values = np.full(len(cells), np.nan)
        readings: dict[int, Reading] = {}
        words: set[str] = set()
        for n, cell in enumerate(cells):
            if (plain := self._plain_number(cell)) is not None:
                values[n] = plain
            elif is_gap(cell):
                continue
            elif reading := read_number(cell):
                readings[n] = reading
            elif any(map(str.isdigit, cell)):
                raise self._refusal(name, n, "is not a number; correct it or leave it empty")
            else:
                words.add(tidy(cell))
        if words:
            self._note(f"Words in {name!r} count as missing values: {listing(sorted(words))}.")
        if readings:
            self._check_units(name, readings, has_bare=bool(np.isfinite(values).any()))
            mark = self._decimal_mark(name, readings)
            for n, reading in readings.items():
                values[n] = reading.values.get(mark, next(iter(reading.values.values())))
        return values

    def _plain_number(self, cell: Cell) -> float | None:
        """The quick route, for cells that have one reading and no decoration."""
        if not isinstance(cell, str):
            return cell
        if "_" in cell or ("." in cell and self.decimal != "."):
            return None
        try:
            return float(cell.replace(",", ".") if self.decimal == "," else cell)
        except ValueError:
            return None

    def _check_units(self, name: str, readings: dict[int, Reading], has_bare: bool) -> None:
        unit = "" if has_bare else next(iter(readings.values())).unit
        for n, reading in readings.items():
            if reading.unit != unit:
                raise self._refusal(name, n, "is not in the unit of other rows; use one unit")
        if unit:
            self.units[name] = unit
            self._note(f"The unit {unit!r} was dropped from {name!r}; the numbers are as typed.")

    def _decimal_mark(self, name: str, readings: dict[int, Reading]) -> str:
        unsure = next((n for n, reading in readings.items() if reading.ambiguous), None)
        if unsure is None:
            return "."
        proven = {mark for r in readings.values() if len(r.values) == 1 for mark in r.values}
        marks = proven | ({self.decimal} if self.decimal else set())
        if len(marks) != 1:
            either = " or ".join(f"{value:.12g}" for value in readings[unsure].values.values())
            advice = "use one decimal mark" if marks else "give --decimal point or --decimal comma"
            raise self._refusal(name, unsure, f"could mean {either}; {advice}")
        (mark,) = marks
        cell, value = tidy(self.columns[name][unsure]), readings[unsure].values[mark]
        self._note(f"With a decimal {_MARK_NAMES[mark]}, {cell} in {name!r} is {value:.12g}.")
        return mark

    def _note(self, sentence: str) -> None:
        if sentence not in self.notes:
            self.notes.append(sentence)

    def _refusal(self, name: str, index: int, complaint: str) -> TableError:
        cell = tidy(self.columns[name][index])[:40]
        place = f"{self.source}, row {self.rows[index]}, column {name!r}"
        return TableError(f"{place}: {cell!r} {complaint}")


def read_table(
    path: str | Path,
    *,
    sheet: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    verbatim: Sequence[str] = (),
) -> Table:
    """Read a table, finding its separator, header and decimal mark ("." or ",") from its content.

    Columns named in `verbatim` keep their spelling in `Table.text`, as ids such as 007 must.
    Raises TableError where the file could be read in more than one way.
    """
    if decimal not in (None, *_MARK_NAMES):
        raise ValueError(f"decimal must be '.' or ','; got {decimal!r}")
    path = Path(path)
    data = path.read_bytes()
    try:
        if not data.strip():
            raise TableError("the file is empty")
        if data.startswith(b"\xd0\xcf\x11\xe0"):
            raise TableError(
                "this is an xls or password-protected workbook; save it as xlsx or CSV"
            )
        if data.startswith(b"PK\x03\x04"):
            return _assemble(path.name, workbook_grid(data, decimal, sheet))
        return _assemble(path.name, text_grid(data, decimal, encoding, verbatim))
    except TableError as error:
        raise TableError(f"{path.name}: {error}") from error


def listing(items: Iterable[object], limit: int = 6) -> str:
    """Return "a, b and c", or the first `limit` items and a count of the others."""
    words = [repr(item) if isinstance(item, str) else str(item) for item in items]
    if len(words) > limit + 1:
        words[limit:] = [f"{len(words) - limit:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def rows_in_words(rows: NDArray[np.int64]) -> str:
    """Return "row 4" or "rows 4, 9 and 12"."""
    return f"row{'s' * (len(rows) > 1)} {listing(rows.tolist())}"


def _as_text(cell: Cell) -> str:
    if isinstance(cell, str):
        return cell.strip()
    return "" if np.isnan(cell) else repr(cell).removesuffix(".0")


def _assemble(source: str, grid: Grid) -> Table:
    layout, notes = grid.layout, list(grid.notes)
    rows = np.arange(len(grid.columns[0])) + layout.first_run + 1
    if layout.header_row is None:
        notes.append("There is no header, so the columns are named column1, column2 and so on.")
    above = layout.first_run if layout.header_row is None else layout.header_row
    if above:
        notes.append(f"The table starts on row {above + 1}; the text above it was skipped.")
    if layout.units:
        notes.append(f"Row {layout.first_run} was read as units.")
    if grid.decimal == ",":
        notes.append("Numbers have a decimal comma.")

    keep = _find_runs(grid, rows, notes)
    if not keep.any():
        raise TableError("no rows of numbers were found below the header")
    lies_sideways = not layout.header and len(grid.columns) > keep.sum() + 1 > 2
    if (
        lies_sideways
        and grid.columns[0].dtype == object
        and all(map(is_text, grid.columns[0][keep]))
    ):
        raise TableError(
            "the names run down the first column; transpose it to one row for each run"
        )
    columns, units = {}, {}
    repeats = Counter(layout.header)
    for n, column in enumerate(grid.columns):
        name = layout.header[n] if n < len(layout.header) else ""
        empty = _is_empty(column[keep])
        if not name and empty.all():
            continue
        if grid.spaced and empty.any():
            raise TableError(
                f"row {rows[keep][empty][0]} has fewer values than the table has columns, and "
                "spaces do not show which is missing; write NaN in its place"
            )
        name = f"{name} (column {n + 1})" if name and repeats[name] > 1 else name
        name = name or f"column{n + 1}"
        columns[name] = column[keep]
        if n < len(layout.units) and (unit := layout.units[n].strip("[]()-– ")):
            units[name] = unit
    return Table(source, columns, rows[keep], grid.decimal, units, notes)


def _is_empty(column: NDArray[Any]) -> NDArray[np.bool_]:
    return np.asarray(column == "" if column.dtype == object else np.isnan(column))


def _find_runs(grid: Grid, rows: NDArray[np.int64], notes: list[str]) -> NDArray[np.bool_]:
    """Mark the rows that are runs: not blank, not words alone, and not a summary at the foot."""

    def cells(n: int) -> list[str]:
        return [tidy(_as_text(column.item(n))) for column in grid.columns]

    keep = np.zeros(len(rows), dtype=bool)
    for column in sorted(grid.columns, key=lambda column: column.dtype == object):
        unsure = np.flatnonzero(~keep & ~_is_empty(column))
        keep[unsure] = column.dtype != object or list(map(is_number, column[unsure]))

    filled = np.any([~_is_empty(column) for column in grid.columns], axis=0)
    wordy = np.flatnonzero(filled & ~keep).tolist()
    header = [name for name in grid.layout.header if name]
    for n in wordy:
        names = list(filter(None, cells(n)))
        distinct = {name for name in names if not is_gap(name)}
        if names != header and len(distinct) >= max(2, len(header)):
            raise TableError(f"row {rows[n]} looks like a second header; keep one table to a file")
    if wordy:
        notes.append(f"Skipped for holding no number: {rows_in_words(rows[wordy])}.")

    foot = np.flatnonzero(keep)[::-1]
    for count, n in enumerate(foot[:-1]):
        label = next(filter(None, cells(n)))
        labelled = _SUMMARY.fullmatch(label) and label not in {
            cell for other in foot[count + 1 : count + 50] for cell in cells(other)
        }
        rest, set_apart = foot[count + 1 :], not filled[n - 1]
        if not (labelled or _repeats_the_rest(grid.columns, n, rest, set_apart)):
            break
        keep[n] = False
        notes.append(f"Row {rows[n]} summarises the runs above it and was skipped.")
    return keep


def _repeats_the_rest(
    columns: Sequence[NDArray[Any]], row: int, rest: NDArray[np.intp], set_apart: bool
) -> bool:
    """Whether an unlabelled row holds only the totals, or the means, of two or more columns.

    The centre of a design also holds the means, so those count only after a blank row.
    """
    totals, means = [], []
    for column in columns:
        value, others = column[row], column[rest]
        if isinstance(value, float) and np.isfinite(value):
            if others.dtype == object:
                others = np.array([cell for cell in others if isinstance(cell, float)])
            others = others[np.isfinite(others)]
            if len(others) > 3 and np.ptp(others) > 0:
                totals.append(value != 0 and abs(value - others.sum()) <= 1e-3 * abs(value))
                means.append(abs(value - others.mean()) <= 0.01 * others.std())
    return len(totals) > 1 and (all(totals) or (set_apart and all(means)))
