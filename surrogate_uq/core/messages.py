"""What the user is told: refusals, guesses, and lists and numbers in words."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from surrogate_uq.records import record

Level = Literal["good", "caution", "poor", "note"]

_MOST_DIGITS = 12


class TableError(ValueError):
    """A table that cannot be read without guessing. The message names the place and the fix."""


@record("guess")
@dataclass(frozen=True)
class Guess:
    """A decision about the data that changes the answer, and how to overrule it.

    The verdict shows every guess. A `doubtful` one, which the data do not settle, is a caution.
    """

    text: str
    doubtful: bool = False


def listing(items: Iterable[object], limit: int = 6) -> str:
    """Return "a, b and c", or the first `limit` items and a count of the others."""
    words = [repr(item) if isinstance(item, str) else str(item) for item in items]
    if len(words) > limit + 1:
        words[limit:] = [f"{len(words) - limit:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def rows_in_words(rows: NDArray[np.int64]) -> str:
    """Return "row 4" or "rows 4, 9 and 12"."""
    return f"row{'s' * (len(rows) > 1)} {listing(rows.tolist())}"


def number(value: float, error: float | None = None, digits: int = 3) -> str:
    """Round to the second digit of `error`, or else to `digits` significant digits."""
    if not math.isfinite(value):
        return "n/a"
    size = max(abs(value), error or 0.0)
    if size == 0 or not math.isfinite(size):
        return f"{value:.{digits}g}"
    if error is None:
        size = float(f"{size:.{digits}g}")  # 0.0999 may round up to the next power of ten
    leading = math.floor(math.log10(size))
    if error is not None:
        digits = leading - math.floor(math.log10(error)) + 2 if error > 0 else 6
    digits = min(digits, _MOST_DIGITS)
    decimals = digits - 1 - leading
    rounded = round(float(value), decimals) + 0.0
    if -5 < leading < 6:
        return f"{rounded:.{max(decimals, 0)}f}"
    return f"{rounded:.{digits - 1}e}"


def percent(share: float) -> str:
    """Return a share as a percentage that reads 0% or 100% only if it is."""
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "under 0.1%" if share < 0.5 else "over 99.9%"
    return f"{share:.1%}" if 0 < min(share, 1 - share) < 0.02 else f"{share:.0%}"
