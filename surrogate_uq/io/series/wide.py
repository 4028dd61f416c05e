"""Wide tables: a row for each run, and a column for each time, named like 0.5 or "T at 0.5 s"."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from surrogate_uq.core.messages import TableError, listing
from surrogate_uq.core.units import is_unit, split_unit
from surrogate_uq.io.field_runs import names_a_coordinate
from surrogate_uq.io.parsing.layout import match_name
from surrogate_uq.io.series.found import FEWEST_POINTS, Found, Samples
from surrogate_uq.io.tables import Table
from surrogate_uq.numerics.tensors import Array

_HEADING = re.compile(
    r"(?P<before>.*?)(?P<number>(?:(?<![^\W_])-)?(?:\d+(?:[.,]\d*)?|\.\d+)(?:[eE][-+]?\d+)?)"
    r"\s*_?(?P<unit>[^\W\d_]*|°|%)[)\]]?"
)
_ALIKE = 0.5  # the median correlation of neighbouring columns on a curve; inputs have none


def _parts(before: str) -> tuple[str, str]:
    """The output and the coordinate that the text before the number names; each may be ""."""
    words = re.sub(r"(\s|_|\b)at[\s_]*$|[\s_=@:(\[]+$", "", before)
    output, coordinate = re.fullmatch(r"(.*?)[\s_@:(\[]*([^\W\d_]*)", words).groups()  # type: ignore[union-attr]
    if names_a_coordinate(coordinate) or (before.rstrip().endswith("=") and coordinate):
        return re.sub(r"[\s_]at$", "", output), coordinate
    return words, ""


def _is_curve(values: Array) -> bool:
    known = np.ma.masked_invalid(values)
    centred = known - known.mean(0)
    left, right = centred[:, :-1], centred[:, 1:]
    correlations = (left * right).sum(0) / np.ma.sqrt((left**2).sum(0) * (right**2).sum(0))
    return bool(correlations.count() and np.ma.median(correlations) > _ALIKE)


def wide_table(
    table: Table, outputs: Sequence[str], over: Sequence[str], inputs: Sequence[str]
) -> Found | None:
    """None unless many columns differ only by a rising number. `outputs` name what they share."""
    families: dict[tuple[str, str], dict[str, float]] = defaultdict(dict)
    for name in table.names:
        match = _HEADING.fullmatch(split_unit(name)[0].strip())
        if match and (not match["unit"] or is_unit(match["unit"])) and match["before"] != "column":
            families[match["before"], match["unit"]][name] = float(
                match["number"].replace(",", ".")
            )
    if len(over) > 1 or any(map(table.match, [*outputs, *over])):
        return None
    curves, coordinate, units = {}, "", dict[str, str]()
    for (before, unit), times in families.items():
        (output, named), t = _parts(before), np.array([*times.values()])
        wanted = match_name(output, list(outputs)) if output else next(iter(outputs), None)
        steps, described = np.diff(t), set(times) & set(map(table.match, inputs))
        few = len(t) < (3 if wanted or over else FEWEST_POINTS)
        if few or described or (outputs and not wanted) or abs(np.sign(steps).sum()) != len(steps):
            continue
        if not all(table.is_numeric(name) or table.is_empty(name) for name in times):
            continue
        values = np.column_stack([*map(table.numbers, times)])
        if wanted or not output or _is_curve(values):
            name, coordinate = wanted or output or "y", coordinate or named
            curves[name] = times, values
            units |= {name: table.unit(next(iter(times))), "": unit or units.get("", "")}
    held = {name for times, _ in curves.values() for name in times}
    # Numbered columns before a last result are its inputs, however alike they are.
    last = (
        max(k for k, name in enumerate(table.names) if name in held or table.is_numeric(name))
        if held
        else 0
    )
    numbered = all(_HEADING.fullmatch(name) and name[0].isalpha() for name in held)
    if not held or (numbered and not (outputs or over) and table.names[last] not in held):
        return None
    if missing := [name for name in outputs if name not in curves]:
        raise TableError(f"{table.source}: no columns hold {listing(missing)}")
    name = over[0] if over else coordinate or "t"
    grid = np.unique([t for times, _ in curves.values() for t in times.values()])
    stacked = np.full((len(table.rows), len(grid), len(curves)), np.nan)
    for k, (times, values) in enumerate(curves.values()):
        stacked[:, np.searchsorted(grid, [*times.values()]), k] = values
    units[name] = units.pop("")
    return Found(
        replace(table, columns={n: cells for n, cells in table.columns.items() if n not in held}),
        (name,),
        tuple(curves),
        [Samples(grid[:, None], run) for run in stacked],
        {key: unit for key, unit in units.items() if unit},
        f"{len(held):,} columns hold {listing(curves)} at {name} = {grid[0]:g} to {grid[-1]:g}. To "
        "model single columns, name them with --outputs.",
    )
