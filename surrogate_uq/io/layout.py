"""Where the table lies among a file's first rows: its column names, units and first run."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from surrogate_uq.io.cells import Cell, is_gap, is_number, is_text

Row = Sequence[Cell]

SAMPLE_ROWS = 1000
NO_NUMBERS = "no rows of numbers were found; a table needs one row for each run"
_SAMPLE_RUNS = 40
_UNIT = re.compile(
    r"[(\[].*[)\]]|[-–%]|.*[/°^²³·].*|[kMGcmµμnd]?(m|g|s|l|L|N|Pa|J|W|Wh|V|A|K|Hz|eV|mol|bar)\d?"
    r"|deg\w*|rad|rpm|psi|ppm|min|h|days?|C|Å|Ry|Ha|in|ft|lb|units?"
)


class TableError(ValueError):
    """A table that cannot be read without guessing. The message names the place and the fix."""


@dataclass(frozen=True)
class Layout:
    """The header's cells, the units below them, and the row indices of the header and first run."""

    header: tuple[str, ...]
    units: tuple[str, ...]
    header_row: int | None
    first_run: int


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


def tidy(cell: Cell) -> str:
    """Return a cell as a name: composed accents, single spaces and no control characters."""
    text = cell if isinstance(cell, str) else f"{cell:g}"
    words = unicodedata.normalize("NFC", text).split()
    return "".join(filter(str.isprintable, " ".join(words)))


def match_name(name: str, names: Sequence[str]) -> str | None:
    """Return the one name that equals `name`, exactly or but for case, spaces and underscores."""

    def loose(text: str) -> str:
        return re.sub(r"[\s_]", "", unicodedata.normalize("NFKC", text).casefold())

    if name in names:
        return name
    similar = [other for other in names if loose(other) == loose(name)]
    return similar[0] if len(similar) == 1 else None


def extent(row: Row) -> int:
    """Return the position after a row's last filled cell."""
    return next((n for n in range(len(row), 0, -1) if str(row[n - 1]).strip()), 0)


def is_comment(row: Row) -> bool:
    """Whether a row starts with # or %, other than as a spreadsheet error or a run's number."""
    first = str(row[0]).strip() if row else ""
    return first.startswith(("#", "%")) and not is_gap(first) and not first[1:].isdigit()


def find_layout(rows: Sequence[Row]) -> Layout | None:
    """Locate the table, or return None if the rows hold no numbers.

    The last rows show which columns are numeric. The runs begin where most of those columns first
    hold numbers, and the header is the nearest row above that names them all.
    """
    numeric = _numeric_columns(rows)
    runs = (n for n, row in enumerate(rows) if _is_run(row, numeric))
    first = next(runs, None)
    if first is None:
        return None
    above = [n for n in range(first) if _names_all(rows[n], rows[first], numeric)]
    if not above:
        # Names may be numbers themselves, as in "x, 0.5, 1.0" for an output at several times.
        if any(is_text(cell) for cell in _pick(rows[first], numeric)):
            return Layout(_header(rows[first], rows[next(runs, first)]), (), first, first + 1)
        # Too few names for the values: a mistake that the caller reports, not a title to skip.
        short = _header(rows[first - 1], rows[first]) if first else ()
        if len(short) > 1 and all(map(is_text, short)) and not is_comment(rows[first - 1]):
            return Layout(short, (), first - 1, first)
        return Layout((), (), None, first)

    last = above[-1]
    if last - 1 in above and _is_units(rows[last], rows[last - 1], numeric):
        header = _header(rows[last - 1], rows[first])
        return Layout(header, _header(rows[last], rows[first]), last - 1, last + 1)
    header = _header(rows[last], rows[first])
    if last + 1 < first and _is_units(rows[last + 1], rows[last], numeric):
        return Layout(header, _header(rows[last + 1], rows[first]), last, last + 2)
    return Layout(header, (), last, last + 1)


def _pick(row: Row, columns: Sequence[int]) -> list[Cell]:
    return [row[column] if column < len(row) else "" for column in columns]


def _numeric_columns(rows: Sequence[Row]) -> list[int]:
    found: list[list[int]] = []
    for row in reversed(rows):
        numbers = [] if is_comment(row) else [n for n, cell in enumerate(row) if is_number(cell)]
        if numbers:
            found.append(numbers)
        if len(found) == _SAMPLE_RUNS:
            break
    counts = Counter(column for numbers in found for column in numbers)
    return sorted(column for column, count in counts.items() if 2 * count >= len(found))


def _is_run(row: Row, numeric: Sequence[int]) -> bool:
    return not is_comment(row) and 2 * sum(map(is_number, _pick(row, numeric))) > len(numeric)


def _names_all(row: Row, run: Row, numeric: Sequence[int]) -> bool:
    if is_comment(row):  # a header only if it has exactly one name for each column
        row = _header(row, run)
        if extent(row) != extent(run) or any(map(is_number, row)):
            return False
    # A written-out index leaves the first name empty, or the whole header one name short.
    cells = _pick(row, numeric)
    words = sum(is_text(cell) or str(cell).strip()[:1].isalpha() for cell in cells)
    return 2 * words > len(cells) or (len(cells) == 2 and words == 1 and "" in cells[:1])


def _is_units(row: Row, names: Row, numeric: Sequence[int]) -> bool:
    cells = [tidy(cell) for cell in row if tidy(cell)]
    filled = [tidy(cell) for cell in _pick(names, numeric[1:])]
    named = all(filled) and len(set(filled)) == len(filled)
    units = [cell for cell in cells if _UNIT.fullmatch(cell)]
    if any(map(is_text, units)):  # beside real units, 1 marks a dimensionless column
        units += [cell for cell in cells if cell == "1"]
    is_run = any(is_number(cell) and cell not in units for cell in cells)
    # Below three or more names, any second row of words describes them.
    describes = len(filled) > 1 and extent(names) == extent(row) and not is_comment(names)
    familiar = 2 * len(units) > len(cells)
    return named and not is_run and (familiar or (describes and all(map(is_text, cells))))


def _header(row: Row, run: Row) -> tuple[str, ...]:
    names = [tidy(cell) for cell in row]
    if is_comment(row):
        bare = names[0].lstrip("#% ")
        if bare:
            names[0] = bare
        elif len(row) > len(run):
            del names[0]
    return tuple(names)
