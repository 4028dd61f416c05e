"""Equation-of-state results as CSV, with a row for each curve, form and method."""

import csv
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from surrogate_uq.atomic import replacing
from surrogate_uq.eos.results import Fit, Fits
from surrogate_uq.eos.study import Analysis, Survey
from surrogate_uq.io.predictions import inert

_COLUMNS = [
    name + statistic
    for name in ("V0_A3", "E0_eV", "B_GPa", "Bprime")
    for statistic in ("", "_std", "_lower", "_upper")
]


def _rows(
    fit: Fit | Fits, labels: tuple[str, ...], problems: dict[int, str]
) -> Iterator[list[object]]:
    columns = [part for e in fit.properties.values() for part in (e.value, e.std, *e.interval())]
    for k, (label, row) in enumerate(
        zip(labels, np.column_stack([*columns, fit.rmse]), strict=True)
    ):
        numbers = [None] * len(row) if k in problems else row.tolist()
        yield [inert(label), fit.form, fit.method, *numbers, problems.get(k, "")]


def write_results(result: Analysis | Survey, path: Path) -> None:
    """Values are per atom; `_lower` and `_upper` bound the 95% interval."""
    with replacing(path) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["curve", "form", "method", *_COLUMNS, "rmse_eV", "problem"])
        if isinstance(result, Survey):
            for fits in result.fits.values():
                writer.writerows(_rows(fits, result.labels, fits.problems))
        else:
            for fit in (
                result.gp,
                *(fit for each in result.fits.values() for fit in each.values()),
            ):
                writer.writerows(_rows(fit, (result.name,), {}))
