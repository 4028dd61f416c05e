"""Runs whose inputs and outputs are named arrays, each with the runs along its first axis."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from surrogate_uq.core.messages import Guess
from surrogate_uq.core.packing import Packing
from surrogate_uq.core.runs import Array, Runs
from surrogate_uq.core.units import split_unit, suffix_unit
from surrogate_uq.fields.coordinates import Coordinates, located
from surrogate_uq.io.arrays import ArrayFile
from surrogate_uq.io.failure_codes import Declared, find_codes
from surrogate_uq.io.parsing.layout import name_words

_LISTED = 10
_COORDINATE = re.compile(
    r"((sim(ulation)?|elapsed|physical|flow) )?(t|times?|time ?step|zeit|temps|timestamp"
    r"|freq(uency)?|wavelength|position|arc length|cycle|iteration|day|hour|year)"
    r"( (s|sec|min|h|hr|d|days?|yr))?"
)


def names_a_coordinate(name: str) -> bool:
    """Whether a name is one that the abscissa of a curve has, such as "time_ms".

    A capital T is a temperature.
    """
    bare = split_unit(name)[0].strip()
    bare = bare.removesuffix(suffix_unit(bare))
    return bare.strip("_ /") != "T" and bool(_COORDINATE.fullmatch(" ".join(name_words(bare))))


@dataclass(frozen=True, eq=False)
class FieldRuns(Runs):
    """Runs whose outputs are arrays. NaN in `y` marks where a curve does not reach."""

    coordinates: Coordinates | None = None

    @property
    def has_named_inputs(self) -> bool:
        return self.X.shape[1:] == (len(self.input_names),)

    def training_data(self) -> tuple[Any, ...]:
        X = self.columns.frame(self.X) if self.has_named_inputs else self.X
        if self.coordinates is None:
            return X, self.y, self.low_fidelity
        parts = np.moveaxis(self.y, -1, 0) if len(self.output_names) > 1 else [self.y]
        return (
            X,
            dict(zip(self.output_names, parts, strict=True)),
            self.low_fidelity,
            self.coordinates,
        )


def one_number(values: Array) -> Array:
    """For each run, the value that fills its array, or else a mean that a shift changes."""
    known = np.ma.masked_invalid(values.reshape(len(values), -1))
    mean = np.ma.average(known, 1, np.linspace(1, 2, known.shape[1]))
    return np.ma.where(known.min(1) == known.max(1), known.min(1), mean).filled(np.nan)


def _coordinates(
    file: ArrayFile, over: Sequence[str], outputs: dict[str, Array]
) -> Coordinates | None:
    """Those that `over` names, or a lone axis of time. It puts ragged `outputs` on one grid."""
    shapes = {values.shape[1:] for values in outputs.values()}
    axis = next(iter(shapes))[:1]
    times = [
        n for n, s in file.shapes.items() if s == axis and names_a_coordinate(n.split("/")[-1])
    ]
    usable = len(shapes) == len(times) == 1 and axis != (len(next(iter(outputs.values()))),)
    given = {name.lstrip("/"): file.read(name) for name in over or times * usable}
    if not given or (not over and (np.diff(given[times[0]]) <= 0).any()):
        return None
    if len(shapes) > 1:
        raise ValueError(f"outputs on the same coordinates must have one shape, not {shapes}")
    if any(each.shape == values.shape for each in given.values() for values in outputs.values()):
        found = located(outputs, given)
        y = found.y if found.reached is None else np.where(found.reached, found.y, np.nan)
        outputs.update(zip(outputs, np.moveaxis(np.atleast_3d(y), -1, 0), strict=True))
        return found.coordinates
    return Coordinates.of(given, shapes.pop())


def as_table(X: Array) -> Array:
    """One number for each run becomes a column."""
    return X[:, None] if X.ndim == 1 else X


def complete_runs(*arrays: Array) -> NDArray[np.bool_]:
    return np.all([np.isfinite(each.reshape(len(each), -1)).all(1) for each in arrays], axis=0)


def runs_in_words(runs: NDArray[np.bool_]) -> str:
    listed = ", ".join(map(str, np.flatnonzero(runs)[:_LISTED]))
    more = ", ..." if runs.sum() > _LISTED else ""
    return f"{runs.sum():,} of {len(runs):,} runs (counting from 0: {listed}{more})"


def select_fields(
    file: ArrayFile,
    outputs: Sequence[str],
    use: Sequence[str],
    low_fidelity: Sequence[str],
    over: Sequence[str] = (),
    **declared: Any,
) -> FieldRuns:
    """The completed runs. Without `use`, the input is the only other array with as many runs."""
    if not outputs:
        raise ValueError(f"name the arrays to predict with --outputs; {file.contents()}")
    chosen = {"inputs": use, "outputs": outputs, "low_fidelity": low_fidelity}
    named = [name.lstrip("/") for names in chosen.values() for name in names]
    if len(set(named)) < len(named):
        raise ValueError(f"an array can have one role only, but the roles name {', '.join(named)}")
    arrays = {role: {n.lstrip("/"): file.read(n) for n in names} for role, names in chosen.items()}
    count = len(next(iter(arrays["outputs"].values())))
    own_times = any(file.shapes.get(n.lstrip("/")) == file.shapes[named[len(use)]] for n in over)
    where, named = (
        _coordinates(file, over, arrays["outputs"]),
        [*named, *(n.lstrip("/") for n in over)],
    )
    if not use:
        others = [n for n, shape in file.shapes.items() if shape[:1] == (count,) and n not in named]
        if len(others) != 1:
            raise ValueError(f"name the input arrays with --use; {file.contents()}")
        arrays["inputs"] = {others[0]: file.read(others[0])}
    lengths = {name: len(each) for group in arrays.values() for name, each in group.items()}
    if set(lengths.values()) != {count}:
        raise ValueError(
            f"the first axis of each array must count the runs, but they have {lengths}"
        )

    packings = {
        role: Packing.of(group, role == "inputs") for role, group in arrays.items() if group
    }
    if any(mask.any() for mask in packings["outputs"].blank.values()):
        where = None  # a hole has no values to interpolate between
    packings["outputs"] = replace(packings["outputs"], as_channels=where is not None)
    packed = [packing.pack(list(arrays[role].values())) for role, packing in packings.items()]
    ragged = own_times and where is not None and where.is_curve
    complete, notes = complete_runs(*packed[:1], *packed[1 + ragged :]), []
    coded, guesses = _filled_with_a_code(packed[0], arrays["outputs"], Declared.of(**declared))
    if not complete.all():
        notes.append(
            f"{runs_in_words(~complete)} have missing or infinite values, and are left out."
        )
    for name, mask in (item for packing in packings.values() for item in packing.blank.items()):
        if mask.any():
            notes.append(f"{name} has no value in any run at {mask.sum():,} of its points.")
    usable, inputs = complete & ~coded, as_table(packed[0])
    return FieldRuns(
        file.path.name,
        packings["inputs"].names,
        packings["outputs"].names,
        inputs[usable],
        packed[1][usable],
        np.flatnonzero(usable),
        inputs[complete_runs(inputs) & ~usable],
        low_fidelity=packed[2][usable] if low_fidelity else None,
        packings=packings,
        notes=tuple(notes),
        guesses=tuple(guesses),
        coordinates=where,
    )


def _filled_with_a_code(
    X: Array, outputs: Mapping[str, Array], declared: Declared
) -> tuple[NDArray[np.bool_], list[Guess]]:
    """The rule for tables, on one number for each array."""
    summaries = [one_number(values) for values in outputs.values()]
    first_values = X.reshape(len(X), -1)[:, :100]  # enough to tell runs apart
    codes, guesses = find_codes(first_values, np.column_stack(summaries), list(outputs), declared)
    return np.isfinite(codes), guesses
