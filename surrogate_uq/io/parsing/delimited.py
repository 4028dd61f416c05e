"""Delimited text: its encoding, separator and decimal mark, and then its cells."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import numpy as np
from charset_normalizer import from_bytes
from numpy.typing import NDArray

from surrogate_uq.core.messages import Guess, TableError
from surrogate_uq.io.parsing.cells import is_number, is_text, proven_marks, read_number
from surrogate_uq.io.parsing.layout import (
    NO_NUMBERS,
    SAMPLE_ROWS,
    Grid,
    Layout,
    Remark,
    Row,
    extent,
    find_layout,
    is_comment,
    match_name,
)
from surrogate_uq.io.parsing.vectors import flatten_vectors

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_SPACES = " "
_SEPARATORS = ("\t", ";", "|", ",", _SPACES)
_NAMES_FOLLOW = re.compile(r"(?i)^(columns?|fields|variables) *[:=] *")
# Names lie two spaces or a comma apart, or else one space, except before a unit in brackets and
# around a condition, as in "p (Pa) @ t=1, f=2".
_NAME_GAPS = (r" {2,}", r" *, *", r"(?<![ @,=]) +(?![ (\[@=])(?![^(\[]*[)\]])")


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
    text = flatten_vectors(text, text.split("\n", SAMPLE_ROWS)[:SAMPLE_ROWS])
    lines = text.split("\n", SAMPLE_ROWS)[:SAMPLE_ROWS]
    tried = {
        separator: _split(lines, separator)
        for separator in _SEPARATORS
        if separator == _SPACES or any(separator in line for line in lines)
    }
    layouts = {s: found for s, (rows, _) in tried.items() if (found := find_layout(rows))}
    if not layouts:
        raise TableError(NO_NUMBERS)
    separator = max(layouts, key=lambda s: _merit(s, tried[s][0], layouts[s]))
    (rows, starts), layout = tried[separator], layouts[separator]
    first = starts[layout.first_run]
    body, comments = _blank_comments(text.split("\n", first)[-1], separator)
    run = next((row for row in rows[layout.first_run :] if any(map(is_number, row))), [""])
    if separator == _SPACES and is_number(run[0]):
        body, footer = _cut_footer(body, extent(run))
        comments |= footer
    last = body.count("\n")
    runs = [
        row for n, row in enumerate(rows[layout.first_run :]) if not is_comment(row) and n <= last
    ]
    layout = _allow_for_row_names(layout, runs)

    notes = ["The text is not UTF-8 and was read as Windows-1252."] * (encoding == "cp1252")
    guesses: list[Guess] = []
    decimal = decimal or _decimal_mark(runs, separator, guesses)

    if comments:
        notes.append(f"Lines of text among or below the runs were skipped: {len(comments)}.")
    width = max([len(layout.header), *map(len, runs)])
    as_text = [n for n, name in enumerate(layout.header) if match_name(name, verbatim)]
    columns = _parse(body, separator, decimal, layout, width, as_text)
    above = [(n, rows[n], lines[starts[n]]) for n in range(layout.first_run)]
    among = [(layout.first_run + n, _split([c], separator)[0], c) for n, c in comments.items()]
    remarks = [
        Remark.of(n + 1, cells, width, line)
        for n, cells, line in [*above, *((n, split[0], c) for n, split, c in among if split)]
    ]
    return Grid(layout, columns, decimal, separator == _SPACES, notes, remarks, guesses)


def _decimal_mark(runs: Sequence[Row], separator: str, guesses: list[Guess]) -> str | None:
    """The mark that the numbers prove, or a point where nothing hints at another habit."""
    marks = proven_marks(cell for row in runs for cell in row)
    if marks or separator == ";":
        return marks.pop() if len(marks) == 1 else None
    # Only whole numbers are left, and the likes of 1.234 and 1,234.
    example = ""
    for column in zip_longest(*runs, fillvalue=""):
        readings = {str(cell): reading for cell in column if (reading := read_number(cell))}
        unsure = [cell for cell, reading in readings.items() if reading.ambiguous]
        # A program that prints three decimals would not leave 850 bare beside 1.200.
        looks_grouped = separator != "," and 0 < len(unsure) < len(readings)
        if looks_grouped or any("," in cell for cell in unsure):
            return None
        example = example or "".join(unsure[:1])
    if example and separator != ",":
        text = f"The point in {example.strip()} was read as a decimal point."
        guesses.append(Guess(f"{text} If it groups thousands, give --decimal comma."))
    return "."


def _split(lines: Sequence[str], separator: str) -> tuple[list[list[str]], list[int]]:
    """Return the rows, and the line on which each starts."""
    if separator == _SPACES:
        lines = [re.sub(r"\s" if line[:1] in "#%" else "\t", " ", line).strip() for line in lines]
    reader = csv.reader((line + "\n" for line in lines), delimiter=separator, skipinitialspace=True)
    rows, starts = [], [0]
    try:
        for row in reader:
            rows.append(row)
            starts.append(reader.line_num)
    except csv.Error:  # with the wrong separator, one field can outgrow the module's limit
        return [], []
    if separator == _SPACES:
        width = next((len(row) for row in reversed(rows) if row and all(map(is_number, row))), 0)
        rows = [_rejoin(row, lines[n], width) for row, n in zip(rows, starts, strict=False)]
    return rows, starts


def _rejoin(row: list[str], line: str, width: int) -> list[str]:
    """Names that contain spaces, as one cell each."""
    if len(row) <= width or 2 * sum(map(is_number, row)) > len(row):
        return row
    mark = line[0] if line[0] in "#%" else ""
    text = _NAMES_FOLLOW.sub("", line.removeprefix(mark).strip())
    for gap in _NAME_GAPS:
        names = re.findall(r'"([^"]*)"', text) if '"' in text else re.split(gap, text)
        if len(names) == width > 0:
            return [mark + names[0], *names[1:]]
    return row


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


def _blank_comments(body: str, separator: str) -> tuple[str, dict[int, str]]:
    """The body with its comment lines emptied, and those lines by their place in it."""
    if "#" not in body and "%" not in body:
        return body, {}
    lines = body.split("\n")
    comments = {
        n: line
        for n, line in enumerate(lines)
        if line.lstrip().startswith(("#", "%")) and is_comment(line.lstrip().split(separator))
    }
    for n in comments:
        lines[n] = ""
    return "\n".join(lines), comments


def _cut_footer(body: str, width: int) -> tuple[str, dict[int, str]]:
    """Sentences below runs that start with a number. Spaces would split them into cells."""
    lines = body.rsplit("\n", SAMPLE_ROWS)
    cut = len(lines)
    for n in range(len(lines) - 1, 0, -1):
        cells = lines[n].split()
        if cells and is_text(cells[0].strip('"')):
            cut = n
        elif len(cells) == width:
            break
    kept = "\n".join(lines[:cut])
    return kept, dict(enumerate(lines[cut:], kept.count("\n") + 1))


def _parse(
    body: str,
    separator: str,
    decimal: str | None,
    layout: Layout,
    width: int,
    verbatim: Sequence[int],
) -> list[NDArray[Any]]:
    import pandas as pd

    # A first row of the full width makes pandas pad shorter rows and refuse longer ones.
    ruler = separator.join(f"c{n}" for n in range(width))
    gaps = ["", "nan", "NaN"] if separator != _SPACES else [""]
    try:
        frame = pd.read_csv(
            io.BytesIO(f"{ruler}\n{body}".replace("\0", "").encode()),
            sep=r"\s+" if separator == _SPACES else separator,
            decimal=decimal or ".",
            dtype={f"c{n}": object for n in (verbatim if decimal else range(width))},
            skipinitialspace=True,
            skip_blank_lines=False,
            keep_default_na=False,
            na_values={f"c{n}": [""] if n in verbatim else gaps for n in range(width)},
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
