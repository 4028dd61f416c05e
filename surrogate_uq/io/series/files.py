"""Tables of runs that name a file for each: a table of one curve, or a mesh with its fields."""

import contextlib
import io
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from surrogate_uq.core.messages import TableError, listing
from surrogate_uq.core.units import Units
from surrogate_uq.fields.coordinates import Coordinates
from surrogate_uq.io.field_runs import names_a_coordinate
from surrogate_uq.io.parsing.layout import match_name
from surrogate_uq.io.roles import named_as_label
from surrogate_uq.io.series.found import FEWEST_POINTS, Found, Samples, counts_points
from surrogate_uq.io.tables import Table, read_table
from surrogate_uq.numerics.tensors import Array

_MESH_SUFFIXES = (".vtu", ".vtk", ".xdmf", ".xmf", ".msh", ".med", ".e", ".exo", ".tec", ".ply")
_TRIED_ROWS = 20  # in which a column of files names one that exists


class _Contents(NamedTuple):
    over: tuple[str, ...]
    outputs: tuple[str, ...]
    samples: Samples
    units: dict[str, str]


def _along(table: Table, numbers: dict[str, Array]) -> list[str]:
    """The time, or else the first column; or x, y and z, if that does not run along a curve."""
    first = next(filter(names_a_coordinate, numbers), next(iter(numbers)))
    steps = np.diff(numbers[first])
    turns, stalls = (steps > 0).any() and (steps < 0).any(), np.mean(steps == 0) > 0.5
    space = [name for name in [*numbers][:3] if name in map(table.match, "xyz")]
    if len(space) > 1 and (turns or stalls):
        return space
    if turns:
        raise TableError(f"{table.source}: {first!r} rises and falls; name the time with --over")
    return [first]


def _curve_file(path: Path, outputs: Sequence[str], over: Sequence[str]) -> _Contents:
    table = read_table(path)
    numbers = {name: table.numbers(name) for name in table.names if table.is_numeric(name)}
    if len(numbers) < 2 or len(table.rows) < 2:
        raise TableError(f"{path.name} needs several rows, of a coordinate and an output")
    if all(name.startswith("column") for name in numbers):  # without a header, the user names them
        first, *rest = numbers.values()
        rest = [values for values in rest if not np.array_equal(values, first)]
        names = tuple(outputs or (f"y{k + 1}" if rest[1:] else "y" for k in range(len(rest))))
        if rest and len(rest) == len(names) and not (over[1:] or any(map(table.match, names))):
            samples = Samples(first[:, None], np.column_stack(rest))
            return _Contents(tuple(over) or ("t",), names, samples, {})
    free = {n: v for n, v in numbers.items() if not (named_as_label(n) and counts_points(n, v))}
    free = free if len(free) > 1 else numbers
    along = [*map(table.find, over)] or _along(table, free)
    places = np.column_stack([*map(table.numbers, along)])
    others = [name for name, v in free.items() if not (v[:, None] == places).all(0).any()]
    if not (results := [*map(table.find, outputs)] or others):
        raise TableError(f"{path.name} has no column besides {listing(along)}")
    samples = Samples(places, np.column_stack([*map(table.numbers, results)]))
    units = table.units_of({name: name for name in (*along, *results)})
    return _Contents(tuple(along), tuple(results), samples, dict(units.columns))


def _mesh_file(path: Path, outputs: Sequence[str], over: Sequence[str]) -> _Contents:
    """Data on the nodes, or else on the cells, which then stand at their centres."""
    try:
        import meshio
    except ImportError:
        raise ImportError("reading meshes needs meshio: pip install 'surrogate-uq[mesh]'") from None
    said = io.StringIO()
    try:
        with contextlib.redirect_stdout(said), contextlib.redirect_stderr(said):
            mesh = meshio.read(path)
    except (Exception, SystemExit) as error:  # its readers raise anything, and it may even exit
        raise TableError(f"cannot read the mesh {path.name}: {said.getvalue() or error}") from None
    where = Coordinates.of_mesh(mesh)
    on_nodes, on_cells = (
        {name: values for name, values in data.items() if ":" not in name}  # less gmsh's own tags
        for data in (mesh.point_data, mesh.cell_data)
    )
    places, cells, data = where.points, where.cells, on_nodes
    if not on_nodes or any(
        match_name(name, list(on_cells)) and name not in on_nodes for name in outputs
    ):
        top = [
            k for k, block in enumerate(mesh.cells) if block.dim == max(b.dim for b in mesh.cells)
        ]
        places, cells = np.concatenate([places[mesh.cells[k].data].mean(1) for k in top]), {}
        data = {name: np.concatenate([each[k] for k in top]) for name, each in on_cells.items()}
    columns: dict[str, Array] = {}
    for name in outputs or data:
        base = match_name(name, list(data)) or name.rpartition("[")[0]
        values = np.asarray(data.get(base, np.empty((len(places), 0))), dtype=np.float64)
        parts = values.reshape(len(places), -1).T
        named = {base if len(parts) == 1 else f"{base}[{k}]": each for k, each in enumerate(parts)}
        if not (named := {name: named[name]} if name in named else named):
            raise TableError(f"{path.name} has no field {name!r}; it has {listing(data, 20)}")
        columns |= named
    if not columns:
        raise TableError(f"{path.name} has no fields on its nodes or cells")
    samples = Samples(places, np.column_stack(list(columns.values())), cells)
    return _Contents(where.names, tuple(columns), samples, {})


def _existing(folder: Path, cell: str) -> Path | None:
    with contextlib.suppress(OSError, ValueError):  # any text may stand in a cell
        if cell and (path := folder / cell.replace("\\", "/")).is_file() and path.stat().st_size:
            return path
    return None


def _read(path: Path, outputs: Sequence[str], over: Sequence[str]) -> _Contents:
    return (_mesh_file if path.suffix.lower() in _MESH_SUFFIXES else _curve_file)(
        path, outputs, over
    )


def file_table(
    table: Table, outputs: Sequence[str], over: Sequence[str], ignore: Sequence[str]
) -> Found | None:
    """None unless a column names files of results, relative to the table's own folder."""
    if any(name and table.is_numeric(name) for name in map(table.match, [*outputs, *over])):
        return None
    named = [name for name in map(table.match, outputs) if name]
    outputs = [name for name in outputs if not table.match(name)]
    problem = None
    for column in named or [n for n in reversed(table.names) if n not in map(table.match, ignore)]:
        if table.columns[column].dtype != object:
            continue
        some = replace(table, columns={column: table.columns[column][:_TRIED_ROWS]}).text(column)
        paths = {*filter(None, (_existing(table.folder, cell) for cell in some))}
        if len(paths) < 2:
            continue
        try:
            first = _read(min(paths), outputs, over)
        except TableError as error:  # the column may name input decks or logs
            problem = problem or error
            continue
        if outputs or over or named or len(first.samples.places) >= FEWEST_POINTS:
            return _collected(table, column, first)
    if problem and (outputs or over or named):
        raise problem
    return None


def _collected(table: Table, column: str, first: _Contents) -> Found:
    samples: list[Samples | None] = []
    unread = []
    for cell in table.text(column):
        samples.append(None)
        if (path := _existing(table.folder, cell)) is None:
            unread += [f"{cell} is missing or empty"] * bool(cell)
            continue
        try:
            found = _read(path, first.outputs, first.over)
        except TableError as error:
            unread.append(str(error))
            continue
        Units(first.units).joined(Units(found.units), cell)
        samples[-1] = found.samples
    what = f"{listing(first.outputs)} over {listing(first.over)}"
    how = f"Each run's {what} comes from the file in {column!r}."
    if unread:
        how += f" {len(unread):,} cannot be read, and count as failed runs; the first: {unread[0]}."
    others = {name: cells for name, cells in table.columns.items() if name != column}
    return Found(
        replace(table, columns=others), first.over, first.outputs, samples, first.units, how
    )
