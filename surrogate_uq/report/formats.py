"""Numbers as text, with as many digits as their uncertainty supports."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from surrogate_uq.report.page import DataTable

if TYPE_CHECKING:
    from surrogate_uq.models.estimate import Estimate

_MOST_DIGITS = 12
_MOST_ROWS = 200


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


def plus_minus(estimate: Estimate) -> str:
    """Return "value ± standard error" for a scalar estimate."""
    std = float(estimate.std)
    return f"{number(float(estimate.value), std)} ± {number(std, digits=2)}"


def interval(estimate: Estimate, level: float = 0.95) -> str:
    """Return "lower to upper" for a scalar estimate."""
    low, high = map(float, estimate.interval(level))
    error = min(float(estimate.std), high - low)
    return f"{number(low, error)} to {number(high, error)}"


def estimate_table(
    estimates: Mapping[str, Estimate], heading: str = "Quantity", caption: str = ""
) -> DataTable:
    """Tabulate estimates with their 95% intervals, one row for each element of an array."""
    rows: list[Sequence[str]] = []
    total = sum(np.size(estimate.value) for estimate in estimates.values())
    for name, estimate in estimates.items():
        for index in np.ndindex(np.shape(estimate.value)):
            if len(rows) == _MOST_ROWS:
                break
            labels = [str(n) for n in index]
            if estimate.labels:
                labels[0] = estimate.labels[index[0]]
            part = estimate[index] if index else estimate
            title = f"{name} [{', '.join(labels)}]" if index else name
            fixed = not part.std > 0
            value = number(float(part.value), digits=4) if fixed else plus_minus(part)
            rows.append([title, value, "" if fixed else interval(part)])
    if total > len(rows):
        caption = f"{caption} The first {len(rows)} of {total} are shown.".strip()
    return DataTable([heading, "Estimate", "95% interval"], rows, caption)
