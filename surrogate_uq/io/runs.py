"""From a table to runs: which columns are inputs, and which runs failed."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from surrogate_uq.io.cells import FAILURE_WORDS
from surrogate_uq.io.tables import Table, TableError, listing, rows_in_words

Array = NDArray[np.float64]

FEWEST_RUNS = 3
_ID_WORD = (
    r"(run|case|sample|job|trial|sim|simulation|exp|experiment|eval|test|row|record|random|rng"
    r"|id|no|nr|num|number|index|idx|seed|\#|unnamed: \d+)"
)
_ID_NAME = re.compile(rf"{_ID_WORD}([\W_]*{_ID_WORD})?\.?|.*[\W_]id|(?-i:.*[a-z]I[dD])", re.I)
_DATE_NAME = re.compile(r"(.*[\W_])?(date|datetime|timestamp|datum)", re.I)
_PLACEHOLDERS = [sign * (10.0**k - 1) for sign in (-1, 1) for k in range(3, 10)] + [-999.9, -999.99]
_FAILURE = rf"{FAILURE_WORDS}|(not|un|non)[\W_]?converged"
_STATUS_COLUMNS = (  # a pattern for the name, and one for the cells that mean failure
    (r"((run|job|solver)[\W_]?)?(status|state)", _FAILURE),
    (r"converged|success(ful)?|succeeded", rf"false|no|0|{_FAILURE}"),
    (r"(exit|return)[\W_]?(code|status)", r"-?[1-9]\d*"),
)
_MOST_GROUPS = 12


@dataclass(frozen=True)
class Runs:
    """The usable runs of a table. `X` is (runs, inputs) and `y` is (runs, outputs).

    `rows` numbers them as the file does. `failed` holds the inputs of runs that lack an output.
    `groups` holds the text columns that sort the runs into a few kinds, as integer codes.
    `notes` says what was done with every column and row that is not in `X` and `y`.
    """

    source: str
    input_names: tuple[str, ...]
    output_names: tuple[str, ...]
    X: Array
    y: Array
    rows: NDArray[np.int64]
    failed: Array
    groups: dict[str, NDArray[np.intp]]
    left_out: tuple[str, ...]
    notes: tuple[str, ...]


def select_runs(
    table: Table,
    outputs: Sequence[str] = (),
    *,
    use: Sequence[str] = (),
    ignore: Sequence[str] = (),
) -> Runs:
    """Sort a table's columns and rows.

    `outputs` defaults to the last numeric column. The inputs are the columns in `use`, or else
    all other numeric columns that vary and are not run ids, dates or named in `ignore`.
    """
    notes: list[str] = []
    ignored = [table.find(name) for name in ignore]
    chosen = list(dict.fromkeys(map(table.find, use)))
    output_names = list(dict.fromkeys(map(table.find, outputs)))
    if not output_names:
        free = [n for n in table.names if n not in ignored + chosen and table.is_numeric(n)]
        # Notes beside a spreadsheet's table make unnamed columns at its right.
        free = [name for name in free if not re.fullmatch(r"column\d+", name)] or free
        if not free:
            raise TableError(f"{table.source}: no numeric column is left to be the output")
        output_names = free[-1:]
        notes.append(f"No output was named, so the last numeric column, {free[-1]!r}, is used.")
    named = output_names + chosen + list(set(ignored))
    if twice := [name for name in table.names if named.count(name) > 1]:
        raise TableError(f"{listing(twice)} cannot be two of output, input and ignored")

    y = np.column_stack([_output(table, name, notes) for name in output_names])
    succeeded = np.isfinite(y.sum(axis=1))
    for name in table.names:
        if name not in named and (marked := _marked_failed(table, name) & succeeded).any():
            succeeded &= ~marked
            notes.append(
                f"The column {name!r} marks {rows_in_words(table.rows[marked])} as failed; to use "
                "those outputs all the same, --ignore it."
            )
    if not succeeded.any():
        raise TableError(f"{table.source}: no run has a number in {listing(output_names)}")

    candidates = chosen or [name for name in table.names if name not in named]
    reasons = {name: "as asked" for name in table.names if name not in output_names + candidates}
    if not chosen:
        reasons |= {name: _why_not_numeric(table, name) for name in candidates}
    inputs = {name: table.numbers(name) for name in candidates if not reasons.get(name)}
    for name, values in inputs.items():
        _check_filled(table, name, values[succeeded])
        others = [other for key, other in inputs.items() if key != name and not reasons.get(key)]
        if np.nanmin(values[succeeded]) == np.nanmax(values[succeeded]):
            reasons[name] = f"it is {np.nanmax(values[succeeded]):g} in every completed run"
        elif not chosen and others:
            reasons[name] = _why_not_input(name, values, succeeded, others)
    inputs = {name: values for name, values in inputs.items() if not reasons.get(name)}
    left_out = [name for name in table.names if reasons.get(name)]
    notes += [f"Left out the column {name!r}: {reasons[name]}." for name in left_out]
    if not inputs:
        raise TableError(f"{table.source}: no column can serve as an input. {' '.join(notes)}")

    X = np.column_stack(list(inputs.values()))
    complete = np.isfinite(X.sum(axis=1))
    usable, failed = complete & succeeded, complete & ~succeeded
    if not usable.any():
        raise TableError(f"{table.source}: no run has a number for every input and output")
    if not complete.all():
        lacking = [name for name, values in inputs.items() if np.isnan(values).any()]
        where = rows_in_words(table.rows[~complete])
        notes.append(f"Left out {where}, for lack of a number in {listing(lacking)}.")
    if failed.any():
        notes.append(
            f"Left out {failed.sum():,} of {complete.sum():,} runs as failed: "
            f"{rows_in_words(table.rows[failed])}."
        )
    return Runs(
        source=table.source,
        input_names=tuple(inputs),
        output_names=tuple(output_names),
        X=X[usable],
        y=y[usable],
        rows=table.rows[usable],
        failed=X[failed],
        groups=_groups(table, [n for n in left_out if not table.is_numeric(n)], usable),
        left_out=tuple(left_out),
        notes=(*table.notes, *notes),
    )


def _output(table: Table, name: str, notes: list[str]) -> Array:
    """An output column, with NaN for codes such as -9999 that lie far from every real result."""
    values = table.numbers(name)
    suspect = np.isin(values, _PLACEHOLDERS) | (np.abs(values) >= 1e20)
    rest = values[np.isfinite(values) & ~suspect]
    if suspect.any() and len(np.unique(rest)) > 4 and len(np.unique(values[suspect])) <= 2:
        reach = 3 * np.ptp(rest)
        codes = suspect & ((values < rest.min() - reach) | (values > rest.max() + reach))
        for code in np.unique(values[codes]):
            notes.append(f"In {name!r}, {code:g} is far from all results and marks a failed run.")
        values[codes] = np.nan
    return values


def _marked_failed(table: Table, name: str) -> NDArray[np.bool_]:
    """The rows that a status column calls failed, although they may hold stale or zero outputs."""
    for names, failures in _STATUS_COLUMNS:
        if re.fullmatch(names, name, re.I):
            cells = table.text(name)
            bad = {cell for cell in set(cells) if re.fullmatch(failures, cell, re.I)}
            return np.array([cell in bad for cell in cells])
    return np.zeros(len(table.rows), dtype=bool)


def _why_not_numeric(table: Table, name: str) -> str:
    if _DATE_NAME.fullmatch(name):
        return "it holds dates"
    if table.is_numeric(name):
        return ""
    return "it holds text" if any(table.text(name)) else "it is empty"


def _check_filled(table: Table, name: str, values: Array) -> None:
    filled = int(np.isfinite(values).sum())
    if 4 * filled < 3 * len(values):
        raise TableError(
            f"{table.source}: column {name!r} has a number in only {filled:,} of {len(values):,} "
            "runs, and the others would be lost; fill it in, or leave it out with --ignore"
        )


def _why_not_input(
    name: str, values: Array, succeeded: NDArray[np.bool_], others: Sequence[Array]
) -> str:
    known = values[np.isfinite(values)]
    whole_and_distinct = (known % 1 == 0).all() and len(np.unique(known)) > 0.9 * len(known)
    counts_rows = len(known) >= 10 and known[0] in (0, 1) and (np.diff(known) == 1).all()
    if counts_rows or (whole_and_distinct and _ID_NAME.fullmatch(name)):
        return "it numbers the runs"
    failed = ~succeeded & np.any([np.isfinite(other) for other in others], axis=0)
    if failed.sum() > 1 and (np.isnan(values) == ~succeeded).all():
        return "it is missing exactly where runs failed, so it is a result and not an input"
    return ""


def _groups(
    table: Table, names: Sequence[str], usable: NDArray[np.bool_]
) -> dict[str, NDArray[np.intp]]:
    groups = {}
    for name in names:
        labels = np.array(table.text(name), dtype=object)[usable]
        if 1 < len(set(labels)) <= min(_MOST_GROUPS, len(labels) // 3):
            groups[name] = np.unique(labels, return_inverse=True)[1]
    return groups
