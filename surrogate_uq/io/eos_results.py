"""Equation-of-state results as CSV, with a row for each curve, form and method."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from surrogate_uq.eos.analysis import Analysis, Survey
from surrogate_uq.eos.results import Fit, Fits
from surrogate_uq.io.written_tables import table_kind, write_table

_COLUMNS = [
    name + statistic
    for name in ("V0_A3", "E0_eV", "B_GPa", "Bprime")
    for statistic in ("", "_std", "_lower", "_upper")
]
_HEADER = ["curve", "form", "method", *_COLUMNS, "rmse_eV", "problem"]
RESULTS = table_kind("a table of equation-of-state results", lambda header, _: header == _HEADER)


def _rows(
    fit: Fit | Fits, labels: tuple[str, ...], problems: dict[int, str]
) -> Iterator[list[object]]:
    columns = [part for e in fit.properties.values() for part in (e.value, e.std, *e.interval())]
    for k, (label, row) in enumerate(
        zip(labels, np.column_stack([*columns, fit.rmse]), strict=True)
    ):
        numbers = [None] * len(row) if k in problems else row.tolist()
        yield [label, fit.form, fit.method, *numbers, problems.get(k, "")]


def write_results(result: Analysis | Survey, path: Path) -> None:
    """Values are per atom; `_lower` and `_upper` bound the 95% interval."""
    if isinstance(result, Survey):
        parts = [_rows(fits, result.labels, fits.problems) for fits in result.fits.values()]
    else:
        fits = [result.gp, *(fit for each in result.fits.values() for fit in each.values())]
        parts = [_rows(fit, (result.name,), {}) for fit in fits]
    write_table(RESULTS, path, _HEADER, (row for part in parts for row in part))
