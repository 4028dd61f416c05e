"""From a text file or a workbook to a grid of cells below a located header."""

from __future__ import annotations

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from charset_normalizer import from_bytes
from numpy.typing import NDArray

from surrogate_uq.io.cells import Cell, is_number, is_text, proven_marks, read_number
from surrogate_uq.io.layout import (
    SAMPLE_ROWS,
    Layout,
    Row,
    TableError,
    extent,
    find_layout,
    is_comment,
    match_name,
)

MAX_WORKBOOK_BYTES = 500_000_000
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_SPACES = " "
_SEPARATORS = ("\t", ";", "|", ",", _SPACES)
_NO_NUMBERS = "no rows of numbers were found; a table needs one row for each run"


@dataclass(frozen=True)
class Grid:
    """The cells below the header: each column is float64 (NaN if empty), or else `Cell` objects.

    `decimal` is the mark that settles cells such as 1,234, or None if nothing in the file does.
    """

    layout: Layout
    columns: list[NDArray[Any]]
    decimal: str | None
    spaced: bool = False
    notes: list[str] = field(default_factory=list)


def decode(data: bytes, encoding: str | None = None) -> tuple[str, str]:
    """Return the text with plain line ends, and its encoding."""
    allowed = [encoding] if encoding else _ENCODINGS
    matches = from_bytes(data, cp_isolation=allowed, threshold=np.inf, preemptive_behaviour=False)
    if not matches:
        raise TableError(f"this is not text in {', '.join(allowed)}; give its --encoding")
    match = min(matches, key=lambda match: match.encoding == "cp1252")
    return str(match).replace("\r\n", "\n").replace("\r", "\n"), match.encoding


def text_grid(
    data: bytes, decimal: str | None, encoding: str | None, verbatim: Sequence[str]
) -> Grid:
    """Read delimited text. The first rows decide the dialect; pandas then reads the rest."""
    text, encoding = decode(data, encoding)
    lines = text.split("\n", SAMPLE_ROWS)[:SAMPLE_ROWS]
    tried = {
        separator: _split(lines, separator)
        for separator in _SEPARATORS
        if separator == _SPACES or any(separator in line for line in lines)
    }
    layouts = {s: found for s, (rows, _) in tried.items() if (found := find_layout(rows))}
    if not layouts:
        raise TableError(_NO_NUMBERS)
    separator = max(layouts, key=lambda s: _merit(s, tried[s][0], layouts[s]))
    (rows, starts), layout = tried[separator], layouts[separator]
    runs = [row for row in rows[layout.first_run :] if not is_comment(row)]
    layout = _allow_for_row_names(layout, runs)

    notes = ["The text is not UTF-8 and was read as Windows-1252."] * (encoding == "cp1252")
    marks = proven_marks(cell for row in runs for cell in row)
    if decimal is None and len(marks) == 1:
        (decimal,) = marks
    elif decimal is None and not marks and separator != ";":
        # Whole numbers and 1.234 alone: points are decimal, unless commas hint at another habit.
        decimal = None if any("," in c and is_number(c) for row in runs for c in row) else "."

    first = starts[layout.first_run]
    body, comments = _blank_comments(text.split("\n", first)[-1], separator)
    if comments:
        notes.append(f"Comment lines among the runs were skipped: {comments}.")
    width = max([len(layout.header), *map(len, runs)])
    as_text = [n for n, name in enumerate(layout.header) if match_name(name, verbatim)]
    columns = _parse(body, separator, decimal, layout, width, as_text if decimal else range(width))
    return Grid(layout, columns, decimal, separator == _SPACES, notes)


def _split(lines: Sequence[str], separator: str) -> tuple[list[list[str]], list[int]]:
    """Return the rows, and the line on which each starts."""
    if separator == _SPACES:
        lines = [line.replace("\t", " ").strip() for line in lines]
    reader = csv.reader((line + "\n" for line in lines), delimiter=separator, skipinitialspace=True)
    rows, starts = [], [0]
    try:
        for row in reader:
            rows.append(row)
            starts.append(reader.line_num)
    except csv.Error:  # with the wrong separator, one field can outgrow the module's limit
        return [], []
    return rows, starts


def _merit(separator: str, rows: Sequence[Row], layout: Layout) -> tuple[bool, bool, int]:
    """Rank a separator: a header that fits, then being no part of prose, then digits explained."""
    runs = [row for row in rows[layout.first_run :] if extent(row) and not is_comment(row)][:50]
    fitting = sum(extent(row) <= len(layout.header) for row in runs)
    unsplit = len(layout.header) == 1 and (separator != _SPACES or "," in layout.header[0])
    fits = 2 * fitting > len(runs) and not unsplit
    plain = (str(c) for row in runs for c in row if (r := read_number(c)) and not r.unit)
    digits = sum(character.isdigit() for cell in plain for character in cell)
    return fits, fits and separator in "\t;|", digits


def _allow_for_row_names(layout: Layout, runs: Sequence[Row]) -> Layout:
    """R writes a column of row names, and no header cell for it."""
    filled = [row for row in runs if extent(row)]
    if layout.header and all(extent(row) == len(layout.header) + 1 for row in filled):
        first = [row[0] for row in filled]
        counts = any(first == [str(n + start) for n in range(len(first))] for start in (0, 1))
        if len(first) > 2 and (counts or all(map(is_text, first))):
            return replace(layout, header=("", *layout.header))
    return layout


def _blank_comments(body: str, separator: str) -> tuple[str, int]:
    if "#" not in body and "%" not in body:
        return body, 0
    lines = body.split("\n")
    comments = [
        n
        for n, line in enumerate(lines)
        if line.lstrip().startswith(("#", "%")) and is_comment(line.lstrip().split(separator))
    ]
    for n in comments:
        lines[n] = ""
    return "\n".join(lines), len(comments)


def _parse(
    body: str,
    separator: str,
    decimal: str | None,
    layout: Layout,
    width: int,
    as_text: Sequence[int],
) -> list[NDArray[Any]]:
    import pandas as pd

    # A first row of the full width makes pandas pad shorter rows and refuse longer ones.
    ruler = separator.join(f"c{n}" for n in range(width))
    try:
        frame = pd.read_csv(
            io.BytesIO(f"{ruler}\n{body}".replace("\0", "").encode()),
            sep=r"\s+" if separator == _SPACES else separator,
            decimal=decimal or ".",
            dtype={f"c{n}": object for n in as_text},
            skipinitialspace=True,
            skip_blank_lines=False,
            keep_default_na=False,
            na_values=["", "nan", "NaN"] if separator != _SPACES else [""],
            low_memory=False,
        )
    except pd.errors.ParserError as error:
        found = re.search(r"in line (\d+)", str(error))
        if found is None:
            raise TableError("a quotation mark is opened and never closed") from error
        raise _too_long(layout.first_run + int(found[1]) - 1) from error
    if layout.header:
        beyond = frame.iloc[:, len(layout.header) :].notna().any(axis=1)
        if beyond.any():
            raise _too_long(layout.first_run + int(beyond.argmax()) + 1)
    return [
        column.to_numpy(np.float64)
        if column.dtype.kind in "fiu"
        else column.astype(object).fillna("").map(str).to_numpy(object)
        for _, column in frame.items()
    ]


def _too_long(row: int) -> TableError:
    return TableError(
        f"row {row} has more values than the table has columns; name every column, and put "
        "quotation marks around any value that contains the separator"
    )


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
        raise TableError(
            f"{_NO_NUMBERS} (formulas count once a spreadsheet has saved their values)"
        )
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
    except (zipfile.BadZipFile, KeyError, OSError, SyntaxError) as error:
        raise TableError("this is not a readable xlsx workbook; save it as xlsx or CSV") from error


def _sheet_rows(sheet: Any) -> list[list[Cell]]:
    sheet.reset_dimensions()  # some programs declare a wrong size, which would cut the table short
    rows = [list(map(_cell, row)) for row in sheet.iter_rows(values_only=True)]
    return [row[: extent(row)] for row in rows]


def _cell(value: object) -> Cell:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return float(value)
    return "" if value is None else str(value)
