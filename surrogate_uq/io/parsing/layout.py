"""Where the table lies among a file's first rows: its column names, units and first run."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numpy.typing import NDArray

from surrogate_uq.core.messages import Guess
from surrogate_uq.core.units import is_unit, split_unit
from surrogate_uq.io.parsing.cells import Cell, is_gap, is_number, is_text

Row = Sequence[Cell]

SAMPLE_ROWS = 1000
NO_NUMBERS = "no rows of numbers were found; a table needs one row for each run"
_SAMPLE_RUNS = 40
_MARKED_UNIT = re.compile(r"[(\[].*[)\]]|[-–—]|\S*[/°^²³·]\S*|(?i:units?:?)")
_TITLE_WORD = re.compile(r"(?i)results|study|data|file|analysis|summary|report|table")
# What names do not hold: a label's colon, the end of a sentence, or a word that only joins others.
_PROSE = re.compile(
    r":( |$)|[!?,]$|\w{4}\.$|^=$|^@|^(of|in|at|on|to|is|vs\.?)$"
    r"|(^| )(?i:the|this|from|by|for|with|are|was|were|using|versus|and)( |$)"
)


class Remark(NamedTuple):
    """A line that is neither header nor run: its row, counted from 1, its text and its cells."""

    row: int
    text: str
    cells: tuple[str, ...]

    @classmethod
    def of(cls, row: int, cells: Row, width: int, text: str | None = None) -> Remark:
        names = _header(cells, [""] * width)
        text = ", ".join(filter(None, names)) if text is None else tidy(text)
        return cls(row, text.strip("#% ,;"), names[: max(width, extent(names))])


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
    remarks: list[Remark] = field(default_factory=list)
    guesses: list[Guess] = field(default_factory=list)


def tidy(cell: Cell) -> str:
    """Return a cell as a name: composed accents, single spaces and no control characters."""
    text = cell if isinstance(cell, str) else f"{cell:g}"
    words = unicodedata.normalize("NFC", text).split()
    return "".join(filter(str.isprintable, " ".join(words)))


def match_name(name: str, names: Sequence[str]) -> str | None:
    """Return the one name that stands for `name`, but for case, spaces and underscores.

    Failing that, a name also stands for itself without its unit, and "P1 - depth" for either part.
    """

    def loose(text: str) -> str:
        return re.sub(r"[\s_]", "", unicodedata.normalize("NFKC", text).casefold())

    def forms(text: str) -> set[str]:
        whole = [text, split_unit(text)[0]]
        return {loose(part) for each in whole for part in (each, *each.split(" - ", 1))}

    if name in names:
        return name
    similar = [other for other in names if loose(other) == loose(name)]
    similar = similar or [other for other in names if loose(name) in forms(other)]
    return similar[0] if len(similar) == 1 else None


def name_words(name: str) -> list[str]:
    """Return the words of a name in lower case: "RunOrder" and "run_order" give the same."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", unicodedata.normalize("NFKC", name))
    return re.findall(r"[^\W\d_]+|\d+", spaced.casefold())


def extent(row: Row) -> int:
    """Return the position after a row's last filled cell."""
    return next((n for n in range(len(row), 0, -1) if str(row[n - 1]).strip()), 0)


def is_comment(row: Row) -> bool:
    """Whether a row starts with # or %, other than as a spreadsheet error or a run's number."""
    first = str(row[0]).strip() if row else ""
    marked = first.startswith(("#", "%")) and not is_gap(first) and not first[1:].isdigit()
    return marked or first.split()[:1] in (["@"], ["@TYPE"])  # the directives of an xvg file


def find_layout(rows: Sequence[Row]) -> Layout | None:
    """Locate the table, or return None if the rows hold no numbers.

    The last rows show which columns are numeric. The runs begin where most of those columns first
    hold numbers, and the header is the nearest row above that names them all.
    """
    numeric = _numeric_columns(rows)
    runs = (n for n, row in enumerate(rows) if _is_run(row, numeric) and not _is_setting(rows, n))
    first = next(runs, None)
    if first is None:
        return None
    above = [n for n in range(first) if _names_all(rows[n], rows[first], numeric)]
    above = [n for n in above if not is_comment(rows[n]) or _is_header(rows, n, first, above)]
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
    # Units lie under the names, perhaps with a row of descriptions under them in turn.
    for n in range(max(last - 1, 1), min(last + 2, first)):
        if n - 1 in above and _names_each(rows[n - 1], numeric) and is_units_row(rows[n]):
            header, units = (_header(rows[k], rows[first]) for k in (n - 1, n))
            return Layout(header, units, n - 1, max(n, last) + 1)
    if last - 1 in above and _describes(rows[last], rows[last - 1], numeric):
        header, units = (_header(rows[k], rows[first]) for k in (last - 1, last))
        return Layout(header, units, last - 1, last + 1)
    return Layout(_header(rows[last], rows[first]), (), last, last + 1)


def is_units_row(row: Row, share: float = 0.5) -> bool:
    """Whether over a `share` of a row's cells are units, and none is a value."""
    cells = [text for cell in row if (text := tidy(cell).removeprefix("# ")) not in ("", "#")]
    units = [cell for cell in cells if is_unit(cell) or _MARKED_UNIT.fullmatch(cell)]
    if any(map(is_text, units)):  # beside real units, 1 marks a dimensionless column
        units += [cell for cell in cells if cell == "1"]
    valued = any(is_number(cell) and cell not in units for cell in cells)
    # One of two is enough if it is no single letter, which could as well be a name.
    sure = len(cells) == 2 and any(len(unit) > 1 for unit in units) and share <= 0.5
    return (len(units) > share * len(cells) or sure) and not valued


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


def _is_setting(rows: Sequence[Row], n: int) -> bool:
    """Whether a row of numbers lies just above the header of a table of another width."""
    header, run = [*rows[n + 1 : n + 3], (), ()][:2]
    width = extent(header)
    named = width > 1 and all(map(is_text, header[:width]))
    return named and extent(rows[n]) != width == extent(run) and any(map(is_number, run))


def _names_all(row: Row, run: Row, numeric: Sequence[int]) -> bool:
    if is_comment(row):  # a header only if it has exactly one name for each column
        row = _header(row, run)
        if extent(row) != extent(run) or any(map(is_number, row)):
            return False
    # A written-out index leaves the first name empty, or the whole header one name short.
    cells = _pick(row, numeric)
    words = sum(is_text(cell) or str(cell).strip()[:1].isalpha() for cell in cells)
    return 2 * words > len(cells) or (len(cells) == 2 and words == 1 and "" in cells[:1])


def _is_header(rows: Sequence[Row], n: int, first: int, above: Sequence[int]) -> bool:
    """Whether a comment with a word for each column names them, and is no remark of that length."""
    names = [name for name in _header(rows[n], rows[first]) if name]
    between = [row for row in rows[n + 1 : first] if any(map(is_text, _header(row, rows[first])))]
    words = all(name.isalpha() and len(name) > 2 for name in names)
    title = len(names) > 2 and any(map(_TITLE_WORD.fullmatch, names))
    rival = any(not is_comment(rows[k]) and extent(rows[k]) == len(names) for k in above)
    adjacent = all(map(is_units_row, between))
    prose = title or any(map(_PROSE.search, names)) or len(set(names)) < len(names)
    return not (prose or rival) and (adjacent or not words)


def _names_each(row: Row, numeric: Sequence[int]) -> bool:
    names = [tidy(cell) for cell in _pick(row, numeric[1:])]
    return all(names) and len(set(names)) == len(names)


def _describes(row: Row, names: Row, numeric: Sequence[int]) -> bool:
    """Below three or more names, any second row of words describes them."""
    alike = extent(names) == extent(row) and not is_comment(names) and not is_units_row(names)
    words = all(is_text(cell) for cell in row if tidy(cell))
    return len(numeric) > 2 and alike and words and _names_each(names, numeric)


def _header(row: Row, run: Row) -> tuple[str, ...]:
    names = [tidy(cell) for cell in row]
    if is_comment(row):
        bare = names[0].lstrip("#% ")
        if bare:
            names[0] = bare
        elif len(row) > len(run):
            del names[0]
    return tuple(names)
