"""Runs whose inputs and outputs are named arrays, each with the runs along its first axis."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from surrogate_uq.core.messages import Guess
from surrogate_uq.core.packing import Packing
from surrogate_uq.core.runs import Array, Runs
from surrogate_uq.io.arrays import ArrayFile
from surrogate_uq.io.failure_codes import Declared, find_codes

_LISTED = 10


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
    **declared: Any,
) -> Runs:
    """The completed runs. Without `use`, the input is the only other array with as many runs."""
    if not outputs:
        raise ValueError(f"name the arrays to predict with --outputs; {file.contents()}")
    chosen = {"inputs": use, "outputs": outputs, "low_fidelity": low_fidelity}
    named = [name.lstrip("/") for names in chosen.values() for name in names]
    if len(set(named)) < len(named):
        raise ValueError(f"an array can have one role only, but the roles name {', '.join(named)}")
    arrays = {role: {n.lstrip("/"): file.read(n) for n in names} for role, names in chosen.items()}
    count = len(next(iter(arrays["outputs"].values())))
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
    packed = [packing.pack(list(arrays[role].values())) for role, packing in packings.items()]
    complete, notes = complete_runs(*packed), []
    coded, guesses = _filled_with_a_code(packed[0], arrays["outputs"], Declared.of(**declared))
    if not complete.all():
        notes.append(
            f"{runs_in_words(~complete)} have missing or infinite values, and are left out."
        )
    for name, mask in (item for packing in packings.values() for item in packing.blank.items()):
        if mask.any():
            notes.append(f"{name} has no value in any run at {mask.sum():,} of its points.")
    usable, inputs = complete & ~coded, as_table(packed[0])
    return Runs(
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
    )


def _filled_with_a_code(
    X: Array, outputs: Mapping[str, Array], declared: Declared
) -> tuple[NDArray[np.bool_], list[Guess]]:
    """The rule for tables, on one number for each array: the value that fills it, or its mean."""
    summaries = []
    for values in outputs.values():
        known = np.ma.masked_invalid(values.reshape(len(values), -1))
        summary = np.ma.where(known.min(1) == known.max(1), known.min(1), known.mean(1))
        summaries.append(summary.filled(np.nan))
    first_values = X.reshape(len(X), -1)[:, :100]  # enough to tell runs apart
    codes, guesses = find_codes(first_values, np.column_stack(summaries), list(outputs), declared)
    return np.isfinite(codes), guesses
