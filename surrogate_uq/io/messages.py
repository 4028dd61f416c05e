"""What readers tell the user: refusals, guesses, and lists in words."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from surrogate_uq.records import record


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
