"""Which of the rows below a header are runs, and not blank, words or a summary."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from surrogate_uq.core.messages import Guess, TableError, rows_in_words
from surrogate_uq.io.parsing.cells import (
    as_text,
    is_gap,
    is_number,
)
from surrogate_uq.io.parsing.layout import Grid, Remark, is_units_row, tidy

_SUMMARY = re.compile(
    r"((grand|sub) ?)?(totals?|sums?|summe|gesamt|mean|average|avg|median|std\.? ?(dev)?|sd|count"
    r"|min(imum)?|max(imum)?)\W*",
    re.IGNORECASE,
)


def is_empty(column: NDArray[Any]) -> NDArray[np.bool_]:
    return np.asarray(column == "" if column.dtype == object else np.isnan(column))


def find_runs(
    grid: Grid, rows: NDArray[np.int64], notes: list[str], remarks: list[Remark]
) -> NDArray[np.bool_]:
    """Mark the rows that are runs: not blank, not words alone, and not a summary at the foot.

    Rows of words join the `remarks`.
    """

    def cells(n: int) -> list[str]:
        return [tidy(as_text(column.item(n))) for column in grid.columns]

    keep = np.zeros(len(rows), dtype=bool)
    for column in sorted(grid.columns, key=lambda column: column.dtype == object):
        unsure = np.flatnonzero(~keep & ~is_empty(column))
        keep[unsure] = column.dtype != object or list(map(is_number, column[unsure]))

    filled = np.any([~is_empty(column) for column in grid.columns], axis=0)
    wordy = np.flatnonzero(filled & ~keep).tolist()
    header = [name for name in grid.layout.header if name]
    for n in wordy:
        names = list(filter(None, cells(n)))
        distinct = {name for name in names if not is_gap(name)}
        if names == header or tuple(cells(n)) == grid.layout.units or not distinct:
            continue
        if len(distinct) >= max(2, len(header)) and not is_units_row(names):
            raise TableError(f"row {rows[n]} looks like a second header; keep one table to a file")
        remarks.append(Remark.of(rows[n], cells(n), len(grid.columns), " ".join(names)))
    if wordy:
        notes.append(f"Skipped for holding no number: {rows_in_words(rows[wordy])}.")

    foot = np.flatnonzero(keep)[::-1]
    for count, n in enumerate(foot[:-1]):
        label = next(filter(None, cells(n)))
        labelled = _SUMMARY.fullmatch(label) and label not in {
            cell for other in foot[count + 1 : count + 50] for cell in cells(other)
        }
        rest, set_apart = foot[count + 1 :], not filled[n - 1]
        if not (labelled or _repeats_the_rest(grid.columns, n, rest, set_apart)):
            break
        keep[n] = False
        grid.guesses.append(Guess(f"Row {rows[n]} summarises the runs above it and was skipped."))
    return keep


def _repeats_the_rest(
    columns: Sequence[NDArray[Any]], row: int, rest: NDArray[np.intp], set_apart: bool
) -> bool:
    """Whether an unlabelled row holds only the totals, or the means, of two or more columns.

    The centre of a design also holds the means, so those count only after a blank row.
    """
    totals, means = [], []
    for column in columns:
        value, others = column[row], column[rest]
        if isinstance(value, float) and np.isfinite(value):
            if others.dtype == object:
                others = np.array([cell for cell in others if isinstance(cell, float)])
            others = others[np.isfinite(others)]
            if len(others) > 3 and np.ptp(others) > 0:
                totals.append(value != 0 and abs(value - others.sum()) <= 1e-3 * abs(value))
                means.append(abs(value - others.mean()) <= 0.01 * others.std())
    return len(totals) > 1 and (all(totals) or (set_apart and all(means)))
