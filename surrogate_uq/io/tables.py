"""Tables as people save them: CSV, TSV, columns separated by spaces, and xlsx."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from surrogate_uq.core.messages import Guess, TableError, listing
from surrogate_uq.core.units import Units, same_unit, split_unit, suffix_unit
from surrogate_uq.io.parsing.cells import (
    Cell,
    Reading,
    Unreadable,
    as_text,
    is_duration,
    is_gap,
    is_number,
    is_text,
    read_number,
    starts_as_number,
)
from surrogate_uq.io.parsing.delimited import text_grid
from surrogate_uq.io.parsing.layout import SAMPLE_ROWS, Grid, Remark, match_name, tidy
from surrogate_uq.io.parsing.remarks import interruptions, names_from, stated_units
from surrogate_uq.io.parsing.rows import find_runs, is_empty
from surrogate_uq.io.parsing.workbooks import workbook_grid

__all__ = ["Table", "TableError", "read_table"]

_MARK_NAMES = {".": "point", ",": "comma"}


@dataclass
class Table:
    """Named columns of cells, one row for each run.

    Cells become numbers only in `numbers`, so an unused column can hold anything. `rows` gives
    each run's row in the file, counted from 1. `stated` holds every unit stated for each column,
    with the place, and `general_units` those stated for no column. `remarks` are the lines of text
    around the runs. `notes` says in sentences what reading has done so far, and `guesses` holds
    the decisions that belong in a verdict. `categorical` are a DataFrame's columns of that type.
    """

    source: str
    columns: dict[str, NDArray[Any]]
    rows: NDArray[np.int64]
    decimal: str | None
    notes: list[str]
    remarks: list[Remark]
    stated: dict[str, dict[str, str]] = field(default_factory=dict)
    general_units: dict[str, str] = field(default_factory=dict)
    guesses: list[Guess] = field(default_factory=list)
    categorical: tuple[str, ...] = ()
    folder: Path = Path()  # where the paths in its cells start

    @property
    def names(self) -> list[str]:
        """The column names. Where the file gives none they are column1, column2 and so on."""
        return list(self.columns)

    def find(self, name: str) -> str:
        """Return the column that a name stands for, allowing for case, spaces and underscores."""
        found = match_name(name, self.names)
        if found is None:
            quoting = [r.row for r in self.remarks if r.row < self.rows[0] and name in r.cells]
            advice = "".join(f". If row {n} names the columns, remove its # or %" for n in quoting)
            raise TableError(
                f"{self.source}: no column is named {name!r}; there are "
                f"{listing(self.names, 30)}{advice}"
            )
        return found

    def match(self, name: str) -> str | None:
        """Return the column for a name from another table, even if their units differ."""
        bare = split_unit(name)[0]
        forms = (name, bare, *bare.split(" - ", 1))
        return next(filter(None, (match_name(form, self.names) for form in forms)), None)

    def is_numeric(self, name: str) -> bool:
        """Whether a column holds numbers, and no more words than numbers."""
        column = self.columns[self.find(name)]
        if column.dtype != object:
            return bool(np.isfinite(column).any())
        sample = self._sample(name)
        numbers = sum(is_number(cell) or starts_as_number(cell) for cell in sample)
        words = sum(is_text(cell) and not starts_as_number(cell) for cell in sample)
        # Codes such as 3fab start with a digit too, but each has a "unit" of its own.
        units = {reading.unit for reading in map(read_number, sample) if reading}
        return numbers >= max(1, words) and len(units) <= max(4, len(sample) // 4)

    def is_empty(self, name: str) -> bool:
        """Whether no cell of a column is filled."""
        return not (self.is_numeric(name) or any(map(as_text, self._sample(name))))

    def holds_durations(self, name: str) -> bool:
        """Whether a column holds times such as 1:30:00, which `numbers` gives in seconds."""
        return any(map(is_duration, self._sample(name)))

    def _sample(self, name: str) -> NDArray[Any]:
        column = self.columns[self.find(name)]
        filled = column[column != ""] if column.dtype == object else column[:0]
        return filled[:: len(filled) // SAMPLE_ROWS + 1]

    def unit(self, name: str) -> str:
        """Return a column's unit, or "". Places that state different ones are refused."""
        name = self.find(name)
        reading = next(filter(None, map(read_number, self._sample(name))), None)
        in_cells = {reading.unit: "its cells"} if reading and reading.unit else {}
        stated = self.stated.get(name, {}) | in_cells
        first = next(iter(stated), suffix_unit(name))
        if other := next((unit for unit in stated if not same_unit(unit, first)), None):
            raise TableError(
                f"{self.source}: {name!r} is in {first} by {stated[first]}, but in {other} by "
                f"{stated[other]}; keep one unit to a column"
            )
        return first

    @property
    def units(self) -> dict[str, str]:
        """The unit of each column that has one, wherever the file states it."""
        return dict(self.units_of({name: name for name in self.names}).columns)

    def units_of(self, columns: dict[str, str]) -> Units:
        """Return the units of these columns, which are given under the names to report."""
        found = {name: self.unit(column) for name, column in columns.items()}
        return Units({name: unit for name, unit in found.items() if unit}, self.general_units)

    def text(self, name: str) -> list[str]:
        """Return a column as text."""
        return list(map(as_text, self.columns[self.find(name)].tolist()))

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
            if isinstance(cell, Unreadable):
                place = f"{self.source}, row {self.rows[n]}, column {name!r}"
                raise TableError(f"{place} {cell.cause}")
            if (plain := self._plain_number(cell)) is not None:
                values[n] = plain
            elif is_gap(cell):
                continue
            elif reading := read_number(cell):
                readings[n] = reading
            elif any(map(str.isdigit, cell)):
                raise self._refusal(
                    name, n, "is not a number; write it out in one unit, or leave it empty"
                )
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
            return cell if type(cell) is float else None
        if "_" in cell or ("." in cell and self.decimal != "."):
            return None
        try:
            return float(cell.replace(",", ".") if self.decimal == "," else cell)
        except ValueError:
            return None

    def _check_units(self, name: str, readings: dict[int, Reading], has_bare: bool) -> None:
        unit = "" if has_bare else next(iter(readings.values())).unit
        for other, n in {reading.unit: n for n, reading in reversed(readings.items())}.items():
            if not same_unit(other, unit):
                raise self._refusal(name, n, "is not in the unit of other rows; use one unit")
        cell = self.columns[name][next(iter(readings))]
        if unit == "%" or is_duration(cell):
            value = next(iter(readings.values())).values.get(".", np.nan)
            self._note(f"{name!r} is in {unit}, so {as_text(cell)} is read as {value:g}.")
        if is_duration(cell) and re.fullmatch(r"\d+:\d+", cell.strip()):
            guess = Guess(f"{cell} in {name!r} is hours and minutes; if not, write 0:{cell}.")
            self.guesses += [guess] * (guess not in self.guesses)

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
        cell = tidy(as_text(self.columns[name][index]))[:40]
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
    """Read a table, finding its separator, header, units and decimal mark from its content.

    Parameters
    ----------
    path
        Delimited text, or an xlsx workbook.
    sheet
        The workbook's sheet, if several hold tables.
    decimal
        "." or ",", if the numbers do not show which.
    encoding
        That of text which is not UTF-8, UTF-16 or Windows-1252.
    verbatim
        Columns that keep their spelling in `Table.text`, as ids such as 007 must.

    Returns
    -------
    Table
        A `ValueError` names the place if the file could be read in more than one way.

    Examples
    --------
    >>> from pathlib import Path
    >>> _ = Path("beam.csv").write_text("depth;sag\\nmm;mm\\n1,5;0,25\\n2,5;0,125\\n")
    >>> table = read_table("beam.csv")
    >>> table.numbers("depth").tolist(), table.units
    ([1.5, 2.5], {'depth': 'mm', 'sag': 'mm'})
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
            grid = workbook_grid(data, decimal, sheet)
        else:
            grid = text_grid(data, decimal, encoding, verbatim)
        return replace(_assemble(path.name, grid), folder=path.parent)
    except TableError as error:
        raise TableError(f"{path.name}: {error}") from error


def table_of(frame: Any) -> Table:
    """A DataFrame as a table. Its rows are numbered from 0, as by `iloc`."""
    if not (hasattr(frame, "columns") and frame.columns.is_unique and len(frame)):
        raise TableError(f"runs must be a path, or a DataFrame with distinct names: {frame!r:.60}")
    columns = {
        str(name): values.to_numpy(np.float64, na_value=np.nan)
        if values.dtype.kind in "fiu"
        else values.astype(object).where(values.notna(), "").map(str).to_numpy(object)
        for name, values in frame.items()
    }
    stated = {name: {unit: "its name"} for name in columns if (unit := split_unit(name)[1])}
    typed = tuple(str(name) for name, values in frame.items() if values.dtype.name == "category")
    return Table(
        "a DataFrame", columns, np.arange(len(frame)), ".", [], [], stated, categorical=typed
    )


def _assemble(source: str, grid: Grid) -> Table:
    layout, notes = grid.layout, list(grid.notes)
    rows = np.arange(len(grid.columns[0])) + layout.first_run + 1
    named = (layout.header_row, None if layout.header_row is None else layout.header_row + 1)
    remarks = [
        r for r in grid.remarks if r.text and r.row - 1 not in named[: 1 + bool(layout.units)]
    ]
    header = names_from(remarks, layout.header, len(grid.columns))
    if not any(header):
        notes.append("There is no header, so the columns are named column1, column2 and so on.")
    above = layout.first_run if layout.header_row is None else layout.header_row
    if above:
        notes.append(f"The table starts on row {above + 1}; the text above it was skipped.")
    if grid.decimal == ",":
        notes.append("Numbers have a decimal comma.")

    keep = find_runs(grid, rows, notes, remarks)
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
    columns, names, repeats = {}, [], Counter(header)
    for n, column in enumerate(grid.columns):
        name, empty = header[n], is_empty(column[keep])
        names.append(name)
        if not name and empty.all():
            continue
        if grid.spaced and empty.any():
            raise TableError(
                f"row {rows[keep][empty][0]} has fewer values than the table has columns, and "
                "spaces do not show which is missing; write NaN in its place"
            )
        name = f"{name} (column {n + 1})" if name and repeats[name] > 1 else name
        names[-1] = name or f"column{n + 1}"
        columns[names[-1]] = column[keep]
    stated, general = stated_units(names, grid, remarks, rows[keep], notes)
    guesses = [*grid.guesses, *interruptions(remarks, columns, rows[keep])]
    return Table(
        source, columns, rows[keep], grid.decimal, notes, remarks, stated, general, guesses
    )
