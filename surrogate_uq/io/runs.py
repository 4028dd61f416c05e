"""From a table to runs: which columns are inputs, and which runs failed."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from surrogate_uq.core.messages import Guess, TableError, listing, rows_in_words
from surrogate_uq.core.runs import Array, Runs
from surrogate_uq.io.failure_codes import Declared, find_codes, standing_out
from surrogate_uq.io.roles import Ruling, counts_runs, is_label, named_as_label, rule_on_columns
from surrogate_uq.io.status import status_columns
from surrogate_uq.io.tables import Table

Mask = NDArray[np.bool_]

_DATE_NAME = re.compile(r"(.*[\W_])?(date|datetime|timestamp|datum)", re.I)
_MOST_GROUPS = 12


def select_runs(
    table: Table,
    outputs: Sequence[str] = (),
    *,
    use: Sequence[str] = (),
    ignore: Sequence[str] = (),
    described: Sequence[str] = (),
    failed_values: Sequence[float] = (),
    real_values: Sequence[float] = (),
    finished: Mapping[str, Collection[str]] | None = None,
) -> Runs:
    """Sort a table's columns and rows.

    Parameters
    ----------
    table
        What `read_table` returned.
    outputs
        The columns to predict; by default the last numeric one that is no label or status.
    use, ignore
        The inputs, or columns to leave out. By default the inputs are the other numeric columns
        that vary, less counters that the outputs ignore and columns that are results themselves.
    described
        Columns known to be inputs, beside which others may be found.
    failed_values, real_values
        Output values that mark a failed run, and repeated values that do not.
    finished
        For status columns by name, the values that mean a finished run.

    Returns
    -------
    Runs
        With `X`, `y`, their names and units, the inputs of `failed` runs, and `guesses`.

    Examples
    --------
    >>> from pathlib import Path
    >>> from surrogate_uq.io.tables import read_table
    >>> _ = Path("runs.csv").write_text("run,x,y\\n1,0.5,2.5\\n2,0.1,FAILED\\n3,0.9,4.5\\n")
    >>> runs = select_runs(read_table("runs.csv"), ["y"])
    >>> runs.input_names, runs.y.tolist(), runs.failed.tolist()
    (('x',), [[2.5], [4.5]], [[0.1]])
    """
    declared = Declared.of(failed_values, real_values, finished)
    finished = declared.finished
    ignored, chosen, output_names = (
        list(dict.fromkeys(map(table.find, names))) for names in (ignore, use, outputs)
    )
    guesses = []
    if not output_names:
        output_names = [_last_result(table, ignored + chosen, finished)]
        text = f"No output was named, so the last numeric column, {output_names[0]!r}, is used."
        guesses.append(Guess(f"{text} --outputs names others."))
    named = output_names + chosen + ignored
    if twice := [name for name in table.names if named.count(name) > 1]:
        raise TableError(
            f"{table.source}: {listing(twice)} cannot be two of output, input and ignored"
        )

    y = np.column_stack([table.numbers(name) for name in output_names])
    answered = np.isfinite(y.sum(axis=1))
    free = [name for name in table.names if name not in named]
    statuses = list(status_columns(table, free, answered, finished))
    succeeded = answered & ~np.any([status.unfinished for status in statuses], axis=0)
    guesses += filter(None, (status.guess for status in statuses))
    if not succeeded.any():
        cause = guesses[-1].text if answered.any() else ""
        raise TableError(
            f"{table.source}: no run has a number in {listing(output_names)}. {cause}".rstrip(". ")
        )

    reasons = dict.fromkeys(ignored + free if chosen else ignored, "as asked")
    if not chosen:
        reasons |= {name: _why_not_numeric(table, name) for name in free}
    reasons |= {status.column: "its text or code says if a run finished" for status in statuses}
    numeric = {name: table.numbers(name) for name in chosen or free if not reasons.get(name)}
    for name, values in numeric.items():
        _check_filled(table, name, values[succeeded])
    known = [*chosen, *filter(None, map(table.match, described))]
    rulings = _rulings(table, numeric, dict(zip(output_names, y.T, strict=True)), succeeded, known)
    reasons |= {ruling.column: ruling.reason for ruling in rulings}
    guesses += filter(None, (ruling.guess for ruling in rulings))

    inputs = {name: values for name, values in numeric.items() if not reasons.get(name)}
    results = [numeric[ruling.column] for ruling in rulings if ruling.is_result]
    responses = np.where(succeeded[:, None], np.column_stack([y, *results]), np.nan)
    X = np.column_stack([np.ones(len(y)), *inputs.values()])
    codes, doubts = find_codes(X, responses, output_names, declared)
    succeeded &= np.isnan(codes)
    if not succeeded.any():
        raise TableError(f"{table.source}: every run failed. {' '.join(d.text for d in doubts)}")
    for name, values in list(inputs.items()):
        if not np.nanmin(values[succeeded], initial=np.inf) < np.nanmax(
            values[succeeded], initial=-np.inf
        ):
            reasons[name] = f"it is {inputs.pop(name)[succeeded][0]:g} in every completed run"

    left_out = [name for name in table.names if reasons.get(name)]
    notes = [f"Left out the column {name!r}: {reasons[name]}." for name in left_out]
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
        guesses.append(Guess(notes[-1]))
    if failed.any():
        notes.append(
            f"Left out {failed.sum():,} of {complete.sum():,} runs as failed: "
            f"{rows_in_words(table.rows[failed])}."
        )
    groups = _groups(table, [name for name in left_out if not table.is_numeric(name)], usable)
    guesses += [_unused_text(table, name, usable) for name in groups if name not in ignored]
    return Runs(
        source=table.source,
        input_names=tuple(inputs),
        output_names=tuple(output_names),
        X=X[usable],
        y=y[usable],
        rows=table.rows[usable],
        failed=X[failed],
        groups=groups,
        left_out=tuple(left_out),
        notes=(*table.notes, *notes),
        units=table.units_of({name: name for name in (*inputs, *output_names)}),
        guesses=(*table.guesses, *guesses, *doubts),
    )


def _last_result(table: Table, named: list[str], finished: Mapping[str, Collection[str]]) -> str:
    free = [name for name in table.names if name not in named and not _why_not_numeric(table, name)]
    # Notes beside a spreadsheet's table make unnamed columns at its right.
    free = [name for name in free if not re.fullmatch(r"column\d+", name)] or free
    every = np.ones(len(table.rows), dtype=bool)
    for name in reversed(free):
        is_status = any(s.column == name for s in status_columns(table, [name], every, finished))
        labels = named_as_label(name) and is_label(name, table.numbers(name))
        if not (is_status or labels or table.holds_durations(name)):
            return name
    raise TableError(f"{table.source}: no numeric column is left to be the output")


def _why_not_numeric(table: Table, name: str) -> str:
    if _DATE_NAME.fullmatch(name):
        return "it holds dates"
    if table.is_numeric(name):
        return ""
    return "it is empty" if table.is_empty(name) else "it holds text"


def _check_filled(table: Table, name: str, values: Array) -> None:
    filled = int(np.isfinite(values).sum())
    if 4 * filled < 3 * len(values):
        raise TableError(
            f"{table.source}: column {name!r} has a number in only {filled:,} of {len(values):,} "
            "runs, and the others would be lost; fill it in, or leave it out with --ignore"
        )


def _rulings(
    table: Table,
    numeric: dict[str, Array],
    outputs: dict[str, Array],
    succeeded: Mask,
    known: list[str],
) -> list[Ruling]:
    """Rulings on the numeric columns, other than the `known` inputs."""
    if set(numeric) <= set(known):
        return []
    y = np.where(succeeded[:, None], np.column_stack(list(outputs.values())), np.nan)
    repeats = list(standing_out(y))
    rulings: list[Ruling] = []
    filled = np.sum([np.isfinite(values) for values in numeric.values()], axis=0)
    for name, values in numeric.items():
        others = filled > np.isfinite(values)
        how = ""
        if (~succeeded & others).sum() > 1 and (np.isnan(values) == ~succeeded).all():
            how = "it is missing exactly where runs failed"
        for value, column, rows in repeats:
            rest = values[succeeded & ~rows]
            # An input of 0 may well give an output of 0, and a bound on an input may be reached.
            special = len(rest) and (
                (value < 0 and value not in rest) or value > 3 * abs(rest).max() > 0
            )
            special = special or (len(rest) and value == 0 and rest.min() > np.ptp(rest) > 0)
            if special and (values[rows] == value).all() and 2 * len(np.unique(rest)) > len(rest):
                how = f"it holds {value:g} wherever {list(outputs)[column]!r} does"
        if how and name not in known and len(numeric) > len(rulings) + 1:
            rulings.append(Ruling.leaving_out(name, how))

    columns = {name: v for name, v in numeric.items() if name not in [r.column for r in rulings]}
    rows = succeeded & np.isfinite(sum(columns.values()))
    plain = rows & ~np.any(
        [r.rows for r in repeats if r.rows.sum() > 1 or abs(r.value) > 98], axis=0
    )
    rows = plain if 3 * plain.sum() > rows.sum() else rows
    if not rows.any():
        return rulings
    suspects = [
        name
        for name, values in columns.items()
        if name not in known and (table.holds_durations(name) or counts_runs(name, values))
    ]
    first = min(map(table.names.index, outputs))
    outputs_first = all(table.names.index(n) > first for n in columns if n not in suspects)
    columns, outputs = ({name: v[rows] for name, v in each.items()} for each in (columns, outputs))
    found = rule_on_columns(columns, outputs, suspects, outputs_first)
    return rulings + [ruling for ruling in found if ruling.column not in known]


def _groups(table: Table, names: Sequence[str], usable: Mask) -> dict[str, NDArray[np.intp]]:
    groups = {}
    for name in names:
        labels = np.array(table.text(name), dtype=object)[usable]
        if 1 < len(set(labels)) <= min(_MOST_GROUPS, len(labels) // 3):
            groups[name] = np.unique(labels, return_inverse=True)[1]
    return groups


def _unused_text(table: Table, name: str, usable: Mask) -> Guess:
    kinds = listing(dict.fromkeys(np.array(table.text(name), dtype=object)[usable]), 4)
    return Guess(
        f"The text column {name!r} ({kinds}) is not an input, and runs of all its kinds are used. "
        f"If it says which runs finished, give --finished '{name}=VALUE'."
    )
