"""Arrays of predictions for a file of input arrays."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from surrogate_uq.core.packing import Packing
from surrogate_uq.core.points import Points
from surrogate_uq.core.surrogate import Surrogate
from surrogate_uq.fields.estimator import FieldSurrogate
from surrogate_uq.io.arrays import SUFFIXES, ArrayFile
from surrogate_uq.io.field_runs import as_table, complete_runs, runs_in_words
from surrogate_uq.io.ownership import FileKind
from surrogate_uq.io.predictions import STATISTICS
from surrogate_uq.numerics.tensors import Array


def _are_predicted_arrays(path: Path) -> bool:
    endings = {name.rpartition("_")[2] for name in ArrayFile(path).shapes}
    return endings == {*STATISTICS, "extrapolating"}


PREDICTED_ARRAYS = FileKind("a file of predicted arrays", SUFFIXES, _are_predicted_arrays)


def _packings(content: Surrogate) -> dict[str, Packing]:
    """A model that was saved on its own calls its arrays x, y and low_fidelity."""
    shapes = {"inputs": ("x", content.X_train_.shape[1:]), "outputs": ("y", content.output_shape_)}
    if isinstance(content, FieldSurrogate) and content.process_.core.front.low_fidelity is not None:
        shapes["low_fidelity"] = (
            "low_fidelity",
            content.process_.core.front.low_fidelity.layout.shape,
        )
    return {role: Packing({name: np.zeros(shape, bool)}) for role, (name, shape) in shapes.items()}


def _read(file: ArrayFile, packing: Packing, names: Sequence[str], option: str) -> Array:
    """The arrays under `names`, or else under the names that the model knows."""
    names = names or packing.names
    if len(names) != len(packing.names) or not {n.lstrip("/") for n in names} <= set(file.shapes):
        raise ValueError(
            f"{file.path} needs arrays for {', '.join(packing.names)}, under these names or in "
            f"this order after {option}; {file.contents()}"
        )
    return packing.pack([file.read(name) for name in names])


def predict_fields(
    model: Any,
    packings: Mapping[str, Packing] | None,
    file: ArrayFile,
    use: Sequence[str],
    low_fidelity: Sequence[str],
    level: float,
    noise: bool,
) -> tuple[dict[str, Any], list[str]]:
    """Each output's mean, std, lower and upper, and `extrapolating`; and notes for the user."""
    packings, low = packings or _packings(model), None
    X = as_table(_read(file, packings["inputs"], use, "--use"))
    if "low_fidelity" in packings:
        low = _read(file, packings["low_fidelity"], low_fidelity, "--low-fidelity")
    elif low_fidelity:
        raise ValueError("the model was fitted without low-fidelity outputs")
    points = Points.aligned(X, low_fidelity=low)
    complete = complete_runs(X, *points.extras().values())
    if not complete.any():
        raise ValueError(f"every input in {file.path} has missing or infinite values")
    posterior = model.posterior(X[complete], noise, **points.take(complete).extras())
    statistics = posterior.mean, posterior.std, *posterior.interval(level)

    arrays: dict[str, Any] = {}
    for kind, values in zip(STATISTICS, statistics, strict=True):
        whole = np.full((len(X), *values.shape[1:]), np.nan)
        whole[complete] = values
        arrays |= {f"{name}_{kind}": v for name, v in packings["outputs"].unpack(whole).items()}
    outside = arrays["extrapolating"] = np.zeros(len(X), bool)
    outside[complete] = model.extrapolating(X[complete])
    notes = [f"{runs_in_words(~complete)} lack input values."] * (not complete.all())
    if outside.any():
        notes.append(f"{runs_in_words(outside)} are unlike the training runs.")
    return arrays, notes
