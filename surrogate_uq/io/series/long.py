"""Long tables: a row for each point of each run, in which the run's inputs are repeated."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from surrogate_uq.core.messages import TableError, listing
from surrogate_uq.core.runs import FEWEST_RUNS
from surrogate_uq.io.field_runs import names_a_coordinate
from surrogate_uq.io.roles import named_as_label
from surrogate_uq.io.series.found import FEWEST_POINTS, Found, Samples, counts_points
from surrogate_uq.io.tables import Table
from surrogate_uq.numerics.tensors import Array

Codes = NDArray[np.intp]

_MANY_POINTS = 20  # in a run; fewer steps along an input that is no time are a sweep
_REPEATED = 0.75  # the share of a column's cells that equal the one above, if runs span many rows


class _LongTable:
    def __init__(self, table: Table) -> None:
        self.table = replace(table, notes=[], guesses=[])  # a mere look leaves no notes
        self.codes, self.numbers = cache(self._codes), cache(self._numbers)

    def _codes(self, name: str) -> Codes:
        """Equal for equal cells, and −1 for an empty one."""
        cells = self.table.columns[name]
        codes = pd.factorize(cells)[0]
        return np.where(cells == "", -1, codes) if cells.dtype == object else codes

    def _numbers(self, name: str) -> Array | None:
        try:
            return self.table.numbers(name) if self.table.is_numeric(name) else None
        except TableError:
            return None

    def joint(self, names: Sequence[str]) -> Codes:
        codes = np.zeros(len(self.table.rows), dtype=np.intp)
        for name in names:
            codes = pd.factorize(codes * (self.codes(name).max() + 2) + self.codes(name))[0]
        return codes

    def is_constant_in(self, name: str, runs: Codes) -> bool:
        filled = self.codes(name) >= 0
        some = np.zeros(runs.max() + 1, dtype=np.intp)
        some[runs[filled]] = self.codes(name)[filled]
        return bool((some[runs] == self.codes(name))[filled].all())

    def groupings(
        self, over: Sequence[str], labels: Sequence[str], outputs: Sequence[str]
    ) -> Iterator[tuple[str, Codes]]:
        """Ways to tell the runs apart, the surest first, each with its label column or ""."""
        yield from ((name, self.codes(name)) for name in labels if self.codes(name).min() >= 0)
        if len(over) == 1 and (t := self.numbers(over[0])) is not None:
            steps = np.diff(pd.Series(t).ffill().to_numpy())
            backwards = steps < 0 if np.sum(steps > 0) > np.sum(steps < 0) else steps > 0
            yield "", np.r_[0, backwards.cumsum()]
        places = self.joint(over)
        few = [
            name
            for name in self.table.names
            if name not in (*over, *outputs)
            and 2 * (self.codes(name).max() + 1) <= len(places)
            and not self.is_constant_in(name, places)
        ]
        yield "", self.joint(few)

    def is_curves(self, over: str, label: str, runs: Codes, inputs: Sequence[str]) -> bool:
        """Whether rows that nobody called curves clearly are."""
        order, t = runs.argsort(kind="stable"), self.numbers(over)
        points = np.median(np.bincount(runs))
        if t is None or points < FEWEST_POINTS:
            return False
        steps = np.diff(t[order])[np.diff(runs[order]) == 0]
        if ((steps > 0).any() and (steps < 0).any()) or np.mean(steps == 0) > 1 - _REPEATED:
            return False
        own_steps = self.codes(over).max() > np.bincount(runs).max() * 2
        crossed = np.prod([self.codes(name).max() + 1.0 for name in inputs]) <= runs.max() + 1
        long = points >= _MANY_POINTS and (bool(label) or not crossed)
        return names_a_coordinate(over) or long or bool(label and own_steps)


def _runs_of(
    long: _LongTable, over: list[str], group: str | None, outputs: list[str], asked: bool
) -> tuple[str, Codes, list[str]] | None:
    """The label column, each row's run, and the columns that have one value in a run."""
    others = [name for name in long.table.names if name not in over]
    labels = [group] if group else [name for name in others if named_as_label(name)]
    for label, runs in long.groupings(over, labels, outputs):
        count = runs.max() + 1
        if count < FEWEST_RUNS or 2 * count > len(runs) or (group and label != group):
            continue
        fixed = [name for name in others if long.is_constant_in(name, runs)]
        inputs = [n for n in fixed if n != label and n not in outputs and long.codes(n).max() > 0]
        places = pd.factorize(runs * len(runs) + long.joint(over))[0].max() + 1
        distinct = places >= _REPEATED * len(runs)
        if inputs and distinct and (asked or long.is_curves(over[0], label, runs, inputs)):
            return label, runs, fixed
    return None


def long_table(
    table: Table,
    outputs: Sequence[str],
    over: Sequence[str],
    group: str | None,
    inputs: Sequence[str],
    ignore: Sequence[str],
) -> Found | None:
    """None if it is no long table. `inputs` are the columns that the user has called inputs."""
    repeats = (np.mean(cells[1:] == cells[:-1]) for cells in table.columns.values())
    small = len(table.rows) < FEWEST_RUNS * FEWEST_POINTS
    if not over and (small or not any(share > _REPEATED for share in repeats)):
        return None
    long, outputs, ignore = _LongTable(table), *([*map(table.find, n)] for n in (outputs, ignore))
    group, inputs = group and table.find(group), [*filter(None, map(table.match, inputs))]
    free = [name for name in table.names if name not in (*outputs, *ignore, group)]
    # A column that is named as a coordinate is the only one in question, even if it is an input.
    named = sorted(filter(names_a_coordinate, free), key=lambda name: long.codes(name).max())[::-1]
    unasked = named or [
        name for name in free[: None if outputs else -1] if not named_as_label(name)
    ]
    for names in [[*map(table.find, over)]] if over else ([name] for name in unasked):
        if not (found := _runs_of(long, names, group, outputs, bool(over))):
            continue
        label, runs, fixed = found
        if changing := [name for name in inputs if name not in fixed]:
            if not over:
                return None
            raise TableError(
                f"{table.source}: {listing(changing)} changes within a run, so it is no input"
            )
        if chosen := outputs or _varying(
            long, [n for n in free if n not in (*fixed, *names)], names
        ):
            return _collected(table, long, names, chosen, label, runs, fixed)
    if over:
        raise TableError(
            f"{table.source}: found no {FEWEST_RUNS} runs that each have fixed inputs and values "
            f"at several {listing(over)}; --group names the column that tells the runs apart"
        )
    return None


def _varying(long: _LongTable, names: list[str], over: list[str]) -> list[str]:
    """The results among the columns that change in a run: no counter, and not alike in all runs."""
    places = long.joint(over)
    shared = 2 * (places.max() + 1) <= len(places)
    return [
        name
        for name in names
        if (values := long.numbers(name)) is not None
        and not (names_a_coordinate(name) or counts_points(name, values))
        and not (shared and long.is_constant_in(name, places))
    ]


def _collected(
    table: Table,
    long: _LongTable,
    over: list[str],
    outputs: list[str],
    label: str,
    runs: Codes,
    fixed: list[str],
) -> Found:
    order = runs.argsort(kind="stable")
    members = np.split(order, np.bincount(runs).cumsum()[:-1])
    columns = {
        name: table.columns[name][
            [rows[(long.codes(name)[rows] >= 0).argmax()] for rows in members]
        ]
        for name in fixed
        if name != label
    }
    curves = [name for name in outputs if name not in fixed]
    if curves and curves != outputs:
        numbers = listing(name for name in outputs if name in fixed)
        raise TableError(
            f"{table.source}: {numbers} has one value in a run; fit it apart from the curves"
        )
    places, values = (np.column_stack([*map(table.numbers, n)]) for n in (over, outputs))
    unused = [name for name in table.names if name not in (*fixed, *over, *outputs)]
    how = f"The {len(runs):,} rows are {len(members):,} runs, each over {listing(over)}"
    how += f", told apart by {label!r}" * bool(label)
    how += f"; {listing(unused)} also changes within a run, and is left out" * bool(unused)
    return Found(
        replace(table, columns=columns, rows=table.rows[[rows[0] for rows in members]]),
        tuple(over),
        tuple(curves),
        [Samples(places[rows], values[rows]) for rows in members],
        table.units_of({name: name for name in (*over, *curves)}).columns,
        f"{how}. To have {over[0]!r} as an input, list it with the others after --use.",
    )
