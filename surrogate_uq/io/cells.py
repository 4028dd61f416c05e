"""What one cell of a table says: a number as people write it, a gap, or other text."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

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
        \ ?(?P<unit>(?:[^\W\d_]|[%°$€£¥℃])\S*)?""",
    re.VERBOSE,
)
_GROUPED = r"[1-9]\d{{0,2}}(?P<gap>[{other} '])\d{{3}}(?:(?P=gap)\d{{3}})*"
_DIGITS = {
    mark: re.compile(rf"(?P<whole>\d*|{_GROUPED.format(other=other)})(?:[{mark}](?P<part>\d*))?")
    for mark, other in (".,", ",.")
}
FAILURE_WORDS = r"(fail|error|crash|timed?[ _-]?out|diverge|abort|exit|killed|cancel).*"
_GAP = re.compile(
    r"""|[-?*.—]+|n/?a|n\.a\.|null|none|missing|[+-]?(nan(\(\w*\))?|inf(inity)?|1\.\#\w+)
        |\#(n/a|nv|[a-z/0]+[!?])|err:\d+|"""
    + FAILURE_WORDS,
    re.VERBOSE | re.IGNORECASE,
)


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
        return Reading(dict.fromkeys(_DIGITS, cell), "")
    match = _NUMBER.fullmatch(cell.translate(_TYPOGRAPHY).strip())
    if match is None:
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
