"""The cells of the table in an xlsx workbook."""

from __future__ import annotations

import io
import re
import warnings
import zipfile
import zlib
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from surrogate_uq.core.messages import TableError
from surrogate_uq.io.parsing.cells import Cell, Measured, Unreadable, is_text, proven_marks
from surrogate_uq.io.parsing.layout import (
    NO_NUMBERS,
    SAMPLE_ROWS,
    Grid,
    Layout,
    Remark,
    extent,
    find_layout,
    is_comment,
)

# What the zipfile module raises for damaged bytes.
DAMAGED_ZIP = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, OSError)

MAX_WORKBOOK_BYTES = 500_000_000

_MERGED = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
_FORMULA = re.compile(rb"<(?:\w+:)?f[ >/]")
_LITERAL = re.compile(r'"([^"]*)"|\\(.)|\[\$([^\]-]*)[^\]]*\]|\[[^\]]*\]|[_*].|([%$€£¥°])')
_UNCALCULATED = (
    "holds a formula that was never calculated; open the workbook in a spreadsheet, and save it"
)


class _Sheet(NamedTuple):
    rows: list[list[Cell]]
    merged: dict[str, tuple[range, range]]  # by name, such as "A2:A4": rows and columns


def workbook_grid(data: bytes, decimal: str | None, sheet: str | None) -> Grid:
    """Read the named sheet of an xlsx workbook, or its only visible sheet that holds a table."""
    sheets = _read_sheets(data, sheet)
    layouts = {
        name: found for name, s in sheets.items() if (found := find_layout(s.rows[:SAMPLE_ROWS]))
    }
    # A sheet of notes may hold a stray number or two, but no header above several runs.
    tables = [
        name
        for name, layout in layouts.items()
        if len(layout.header) > 1 and len(sheets[name].rows) > layout.first_run + 2
    ] or list(layouts)
    if not tables:
        raise TableError(NO_NUMBERS)
    if len(tables) > 1:
        names = ", ".join(map(repr, tables))
        raise TableError(f"several sheets hold tables ({names}); choose one with --sheet")

    layout, (rows, merged) = layouts[tables[0]], sheets[tables[0]]
    runs = [() if is_comment(row) else row for row in rows[layout.first_run :]]
    cells = np.full((len(runs), max([len(layout.header), *map(len, runs)])), "", dtype=object)
    for target, row in zip(cells, runs, strict=True):
        target[: len(row)] = row
    _mark_merged(cells, merged, layout)
    marks = proven_marks(cell for cell in cells[:SAMPLE_ROWS].flat if isinstance(cell, str))
    if decimal is None and len(marks) == 1:
        (decimal,) = marks
    notes = [f"The table is sheet {tables[0]!r} of the workbook."] * (len(sheets) > 1)
    remarks = [
        Remark.of(n + 1, [*row, *[""] * cells.shape[1]], cells.shape[1])
        for n, row in enumerate(rows)
        if n < layout.first_run or is_comment(row)
    ]
    return Grid(layout, list(cells.T), decimal, notes=notes, remarks=remarks)


def _mark_merged(cells: Any, merged: dict[str, tuple[range, range]], layout: Layout) -> None:
    """A merged number may hold for each of its runs, or be their mean; neither is assumed."""
    for name, (rows, columns) in merged.items():
        top, span = rows.start - layout.first_run, slice(columns.start, columns.stop)
        cause = Unreadable(f"is among the merged cells {name}; unmerge them, and fill in each")
        if 0 <= top < len(cells) and any(isinstance(c, float) for c in cells[top, span][:1]):
            cells[top : top + len(rows), span] = cause
        elif layout.header_row in rows and (cells[:, span] != "").any(0).sum() > 1:
            raise TableError(f"the merged cells {name} give one name to several columns")


def _read_sheets(data: bytes, wanted: str | None) -> dict[str, _Sheet]:
    import openpyxl

    try:
        package = zipfile.ZipFile(io.BytesIO(data))
        if sum(part.file_size for part in package.infolist()) > MAX_WORKBOOK_BYTES:
            raise TableError(
                f"the workbook unpacks to over {MAX_WORKBOOK_BYTES // 10**6} MB; save it as CSV"
            )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # about styles, which are not read
            book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            if wanted is not None and wanted not in book.sheetnames:
                raise TableError(f"no sheet is named {wanted!r}; there are {book.sheetnames}")
            return {
                sheet.title: _read_sheet(sheet, package, data)
                for sheet in book.worksheets
                if sheet.title == wanted or (wanted is None and sheet.sheet_state == "visible")
            }
    except (*DAMAGED_ZIP, KeyError, SyntaxError) as error:
        raise TableError("this is not a readable xlsx workbook; save it as xlsx or CSV") from error


def _read_sheet(sheet: Any, package: zipfile.ZipFile, data: bytes) -> _Sheet:
    from openpyxl.utils import range_boundaries

    sheet.reset_dimensions()  # some programs declare a wrong size, which would cut the table short
    rows = [list(map(_cell, row)) for row in sheet.iter_rows()]
    # openpyxl's streaming reader does not report merged cells.
    source, merged = package.read(sheet._worksheet_path), {}
    if _FORMULA.search(source):
        _mark_uncalculated(rows, sheet, data)
    for name in map(bytes.decode, _MERGED.findall(source)):
        left, top, right, bottom = range_boundaries(name)
        merged[name] = range(top - 1, bottom), range(left - 1, right)
        block = rows[top - 1 : bottom]
        if block and len(block[0]) >= left and is_text(label := block[0][left - 1]):
            for row in block[1:]:  # a name or a label stands for all the rows that it spans
                row += [""] * (left - len(row))
                row[left - 1] = label
    return _Sheet([row[: extent(row)] for row in rows], merged)


def _mark_uncalculated(rows: list[list[Cell]], sheet: Any, data: bytes) -> None:
    """Programs that write formulas save no value for them, or else 0 for every one."""
    import openpyxl

    written = openpyxl.load_workbook(io.BytesIO(data), read_only=True)[sheet.title]
    written.reset_dimensions()
    places = [
        (i, j)
        for i, row in enumerate(written.iter_rows())
        for j, cell in enumerate(row)
        if cell.data_type == "f"
    ]
    all_zero = len(places) > 2 and all(rows[i][j] == 0 for i, j in places)
    for i, j in places:
        if all_zero or rows[i][j] == "":
            rows[i][j] = Unreadable(_UNCALCULATED)
        elif rows[i][j] == " ":
            rows[i][j] = ""


def _cell(cell: Any) -> Cell:
    """A cell as the sheet shows it, and so as its CSV export has it, but with all its digits."""
    value = cell.value
    if isinstance(value, int | float) and not isinstance(value, bool):
        if cell.number_format == "General":
            return float(value)
        parts = _LITERAL.findall(cell.number_format.split(";")[0])
        unit = "".join(map("".join, parts)).strip(" ()+-")
        if re.search(r"[0#],+(?![0#,])", cell.number_format):
            return float(value)  # shown in thousands or millions, which its label refers to
        if any(part[3] == "%" for part in parts):
            value = Decimal(repr(value)) * 100
        return Measured(float(value), unit) if unit else float(value)
    if value is None:
        return " " if cell.data_type == "str" else ""  # a formula's empty text is a saved value
    return str(value)
