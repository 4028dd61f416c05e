"""From a table in any of the three layouts to runs whose outputs are curves or fields."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from surrogate_uq.core.messages import Guess, TableError, listing
from surrogate_uq.core.packing import Packing
from surrogate_uq.core.runs import Runs
from surrogate_uq.core.units import Units
from surrogate_uq.io.field_runs import FieldRuns, one_number
from surrogate_uq.io.runs import select_runs
from surrogate_uq.io.series.files import file_table
from surrogate_uq.io.series.found import Found, shared
from surrogate_uq.io.series.long import long_table
from surrogate_uq.io.series.wide import wide_table
from surrogate_uq.io.tables import Table


def select_series(
    table: Table,
    outputs: Sequence[str] = (),
    *,
    over: Sequence[str] = (),
    group: str | None = None,
    **options: Any,
) -> Runs | None:
    """The runs of a long table, a wide one or one that names files; None for any other table.

    `over` names the coordinates, and `group` the column that tells a long table's runs apart.
    The other `options` are those of `select_runs`, which sorts
    the inputs and finds the failed runs, with one number standing for each curve.
    """
    ignore = options.get("ignore", ())
    inputs = [name for key in ("use", "described", "categorical") for name in options.get(key, ())]
    found = (
        file_table(table, outputs, over, ignore)
        or wide_table(table, outputs, over, inputs)
        or long_table(table, outputs, over, group, inputs, ignore)
    )
    if found is None:
        return None
    options["ignore"] = [name for name in ignore if found.table.match(name)]
    if not found.outputs:  # a long table's results that have one value for each run
        runs = select_runs(found.table, outputs, **options)
        return replace(runs, notes=(found.how, *runs.notes))
    if group and found.table.match(group):
        raise TableError(f"{table.source}: --group is for a table with many rows for each curve")
    runs = _with_values(found, options)
    if runs.fidelity is not None:
        raise TableError(
            f"{table.source}: curves have no fidelity levels; fit the finest runs alone, or make "
            f"{runs.fidelity.name!r} an input with --categorical"
        )
    if over or (outputs and not any(map(table.match, outputs))):
        return replace(runs, notes=(found.how, *runs.notes))
    return replace(runs, guesses=(Guess(found.how), *runs.guesses))


def _with_values(found: Found, options: dict[str, Any]) -> FieldRuns:
    samples = [each if each and each.is_usable else None for each in found.samples]
    numbers = np.full((len(samples), len(found.outputs)), np.nan)
    for row, each in enumerate(samples):
        if each:
            numbers[row] = one_number(each.values.T)
    columns = found.table.columns | dict(zip(found.outputs, numbers.T, strict=True))
    runs = select_runs(replace(found.table, columns=columns), found.outputs, **options)
    used = np.isin(found.table.rows, runs.rows)
    chosen = [each for each, kept in zip(samples, used, strict=True) if kept and each]
    where, y = shared(found.over, chosen)
    notes = list(runs.notes)
    if where.is_curve:
        if (brief := np.isfinite(y).sum(1).min(1) < 2).any():
            raise TableError(
                f"{runs.source}: the run at row {runs.rows[brief][0]} has almost no values in the "
                f"range of {listing(found.over)} that the others cover; remove it"
            )
        (grid,), places = where.axes, np.concatenate([each.places[:, 0] for each in chosen])
        if not np.isin(places, grid).all():
            notes.append(
                f"The curves are put on {len(grid):,} points from {grid[0]:.4g} to {grid[-1]:.4g}, "
                "the range that at least a quarter of the runs reach."
            )
    units = Units({**runs.units.columns, **found.units}, runs.units.general)
    blank = np.zeros(where.shape, bool)
    packings = {
        "inputs": Packing(dict.fromkeys(runs.input_names, np.zeros((), bool)), True),
        "outputs": Packing(dict.fromkeys(found.outputs, blank), as_channels=True),
    }
    known = {field.name: getattr(runs, field.name) for field in fields(runs)}
    y = y[..., 0] if len(found.outputs) == 1 else y
    known |= {"y": y, "units": units, "packings": packings, "notes": tuple(notes)}
    return FieldRuns(**known, coordinates=where)
