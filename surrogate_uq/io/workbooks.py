"""The cells of the table in an xlsx workbook."""

from __future__ import annotations

import io
import warnings
import zipfile
import zlib
from typing import Any

import numpy as np

from surrogate_uq.io.cells import Cell, proven_marks
from surrogate_uq.io.layout import (
    NO_NUMBERS,
    SAMPLE_ROWS,
    Grid,
    TableError,
    extent,
    find_layout,
    is_comment,
)

# What the zipfile module raises for damaged bytes.
DAMAGED_ZIP = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, OSError)

MAX_WORKBOOK_BYTES = 500_000_000


def workbook_grid(data: bytes, decimal: str | None, sheet: str | None) -> Grid:
    """Read the named sheet of an xlsx workbook, or its only visible sheet that holds a table."""
    sheets = _read_sheets(data, sheet)
    layouts = {
        name: found for name, rows in sheets.items() if (found := find_layout(rows[:SAMPLE_ROWS]))
    }
    # A sheet of notes may hold a stray number or two, but no header above several runs.
    tables = [
        name
        for name, layout in layouts.items()
        if len(layout.header) > 1 and len(sheets[name]) > layout.first_run + 2
    ] or list(layouts)
    if not tables:
        raise TableError(f"{NO_NUMBERS} (formulas count once a spreadsheet has saved their values)")
    if len(tables) > 1:
        names = ", ".join(map(repr, tables))
        raise TableError(f"several sheets hold tables ({names}); choose one with --sheet")

    layout = layouts[tables[0]]
    runs = [() if is_comment(row) else row for row in sheets[tables[0]][layout.first_run :]]
    cells = np.full((len(runs), max([len(layout.header), *map(len, runs)])), "", dtype=object)
    for target, row in zip(cells, runs, strict=True):
        target[: len(row)] = row
    marks = proven_marks(cell for cell in cells[:SAMPLE_ROWS].flat if isinstance(cell, str))
    if decimal is None and len(marks) == 1:
        (decimal,) = marks
    notes = [f"The table is sheet {tables[0]!r} of the workbook."] * (len(sheets) > 1)
    return Grid(layout, list(cells.T), decimal, notes=notes)


def _read_sheets(data: bytes, wanted: str | None) -> dict[str, list[list[Cell]]]:
    import openpyxl

    try:
        unpacked = sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(data)).infolist())
        if unpacked > MAX_WORKBOOK_BYTES:
            raise TableError(
                f"the workbook unpacks to over {MAX_WORKBOOK_BYTES // 10**6} MB; save it as CSV"
            )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # about styles, which are not read
            book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            if wanted is not None and wanted not in book.sheetnames:
                raise TableError(f"no sheet is named {wanted!r}; there are {book.sheetnames}")
            return {
                sheet.title: _sheet_rows(sheet)
                for sheet in book.worksheets
                if sheet.title == wanted or (wanted is None and sheet.sheet_state == "visible")
            }
    except (*DAMAGED_ZIP, KeyError, SyntaxError) as error:
        raise TableError("this is not a readable xlsx workbook; save it as xlsx or CSV") from error


def _sheet_rows(sheet: Any) -> list[list[Cell]]:
    sheet.reset_dimensions()  # some programs declare a wrong size, which would cut the table short
    rows = [list(map(_cell, row)) for row in sheet.iter_rows(values_only=True)]
    return [row[: extent(row)] for row in rows]


def _cell(value: object) -> Cell:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return float(value)
    return "" if value is None else str(value)
