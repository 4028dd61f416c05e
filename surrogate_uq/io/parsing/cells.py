"""What one cell of a table says: a number as people write it, a gap, or other text."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from typing import NamedTuple, Self

from surrogate_uq.core.units import is_unit

Cell = str | float
"""Text, or a number that the file stored as one. An empty cell is the empty string."""

_TYPOGRAPHY = {code + 0xFEE0: code for code in range(0x21, 0x7F)} | {
    **dict.fromkeys([0x2212, 0x2013], ord("-")),
    **dict.fromkeys([0x00A0, 0x2009, 0x202F], ord(" ")),
    0x2019: ord("'"),
}
_NUMBER = re.compile(
    r"""(?P<bracket>\()?(?P<sign>[+-])?(?P<currency>[$€£¥])?
        (?P<digits>[.,]?\d(?:[\d.,' ]*\d)?\.?)(?:[eEdD](?P<exponent>[+-]?\d+))?
        (?P<trailing>-)?(?(bracket)\))
        \ ?(?P<unit>(?:[^\W\d_]|[%°$€£¥℃]).*)?""",
    re.VERBOSE,
)
# A unit that is not known by name: words with small powers, joined by signs. What is left of a
# number, such as "e+01)", "x10^3" or the multiplier in "4.7k", never has this shape.
_UNIT_WORD = r"(?:[^\W\d_⁰¹²³⁴-⁹¼-¾]|[%°$€£¥℃])+\.?(?:\^?-?[1-4]|⁻?[¹²³⁴])?"
_UNIT_SHAPE = re.compile(
    rf"(?!(?:[eEdDqQ][+-]?\d.*|[eEkKuµμnpf]|(?i:meg)|[ij])$){_UNIT_WORD}(?:[/·*-]{_UNIT_WORD})*"
)
_DURATION = re.compile(
    r"(?:(?P<days>\d+)(?: days?,? |-))?(?P<clock>\d+(?::[0-5]\d){1,2})(?:[.,](?P<part>\d+))?"
)
_DAMAGED_NUMBER = re.compile(
    r"[(\[<>~≈ ]*[+-]?(?:\d+[.,]\d+(?![\d.,/:_-])"
    r"|\d+ ?(?:[±×⁰¹²³⁴-⁹⁻k]|[x*] ?10|\+/-|[eE](?:[+-]|\d+\W)))"
)
_GROUPED = r"[1-9]\d{{0,2}}(?P<gap>[{other} '])\d{{3}}(?:(?P=gap)\d{{3}})*"
_DIGITS = {
    mark: re.compile(rf"(?P<whole>\d*|{_GROUPED.format(other=other)})(?:[{mark}](?P<part>\d*))?")
    for mark, other in (".,", ",.")
}
_FAILURE_WORDS = r"(fail|error|crash|timed?[ _-]?out|diverge|abort|exit|killed|cancel).*"
_GAP = re.compile(
    r"""|[-?*.—]+|n/?a|n\.a\.|null|none|missing|[+-]?(nan(\(\w*\))?|inf(inity)?|1\.\#\w+)
        |\#(n/a|nv|[a-z/0]+[!?])|err:\d+|"""
    + _FAILURE_WORDS,
    re.VERBOSE | re.IGNORECASE,
)


class Measured(float):
    """A number that a workbook shows with a unit, as in 27% or 12 mm."""

    unit: str

    def __new__(cls, value: float, unit: str) -> Self:
        self = super().__new__(cls, value)
        self.unit = unit
        return self


class Unreadable(float):
    """A cell that stands for a number which the file does not give. Using it is an error."""

    cause: str

    def __new__(cls, cause: str) -> Self:
        self = super().__new__(cls, "nan")
        self.cause = cause
        return self


class Reading(NamedTuple):
    """A cell's value under each decimal mark that it allows, and the unit typed beside it."""

    values: dict[str, float]
    unit: str

    @property
    def ambiguous(self) -> bool:
        """Whether the value depends on the decimal mark, as that of 1,234 does."""
        return len(set(self.values.values())) > 1


def read_number(cell: Cell) -> Reading | None:
    """Return the readings of a cell, or None if it does not hold a number."""
    if not isinstance(cell, str):
        return Reading(dict.fromkeys(_DIGITS, cell), getattr(cell, "unit", ""))
    text = cell.translate(_TYPOGRAPHY).strip()
    match = _NUMBER.fullmatch(text)
    if match is None or ":" in text:
        return _read_duration(text)
    if (unit := match["unit"]) and not (is_unit(unit) or _UNIT_SHAPE.fullmatch(unit)):
        return None
    sign = "-" if match["bracket"] or match["trailing"] or match["sign"] == "-" else ""
    values = {}
    for mark, pattern in _DIGITS.items():
        digits = pattern.fullmatch(match["digits"])
        # Nobody groups thousands in front of an exponent: 1.234e5 has a decimal point.
        if digits and not (digits["gap"] and match["exponent"]):
            whole = digits["whole"].replace(digits["gap"] or " ", "")
            values[mark] = float(f"{sign}{whole}.{digits['part'] or ''}e{match['exponent'] or 0}")
    return Reading(values, match["currency"] or match["unit"] or "") if values else None


def _read_duration(text: str) -> Reading | None:
    """Seconds, from H:MM:SS, M:SS.f or, as spreadsheets have it, H:MM."""
    if (match := _DURATION.fullmatch(text)) is None:
        return None
    fields = match["clock"].split(":") + ["0"] * (
        match["clock"].count(":") == 1 > bool(match["part"])
    )
    whole = sum(int(value) * 60**power for power, value in enumerate(reversed(fields)))
    seconds = float(f"{86400 * int(match['days'] or 0) + whole}.{match['part'] or 0}")
    return Reading(dict.fromkeys(_DIGITS, seconds), "s")


def is_duration(cell: Cell) -> bool:
    """Whether a cell holds a time such as 1:30:00."""
    return isinstance(cell, str) and _DURATION.fullmatch(cell.strip()) is not None


def starts_as_number(cell: Cell) -> bool:
    """Whether text that is no number, such as 1.5±0.2 or [0.1, 0.2], was meant as one."""
    return isinstance(cell, str) and _DAMAGED_NUMBER.match(cell.translate(_TYPOGRAPHY)) is not None


def is_number(cell: Cell) -> bool:
    """Whether a cell holds a number in any spelling."""
    return read_number(cell) is not None


def is_gap(cell: Cell) -> bool:
    """Whether a cell is empty, or holds what programs and people write in place of a result."""
    return isinstance(cell, str) and _GAP.fullmatch(cell.strip()) is not None


def is_text(cell: Cell) -> bool:
    """Whether a cell holds words: neither a number nor a gap."""
    return not is_gap(cell) and not is_number(cell)


def proven_marks(cells: Iterable[Cell]) -> set[str]:
    """Return the decimal marks that some cell cannot be read without, such as "," for 0,5."""
    readings = filter(None, map(read_number, set(cells)))
    return {mark for reading in readings if len(reading.values) == 1 for mark in reading.values}


def as_text(cell: Cell) -> str:
    """A cell as it would be typed."""
    if isinstance(cell, str):
        return cell.strip()
    return "" if math.isnan(cell) else repr(cell).removesuffix(".0") + getattr(cell, "unit", "")
