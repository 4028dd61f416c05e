"""What `fit` saves for runs that are arrays, and what `predict` makes of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from surrogate_uq.analysis.statistics.monte_carlo import BATCHES
from surrogate_uq.analysis.statistics.propagation import propagate
from surrogate_uq.core.estimate import Estimate
from surrogate_uq.core.progress import Progress, first_part
from surrogate_uq.core.surrogate import Surrogate
from surrogate_uq.fields.estimator import FieldSurrogate
from surrogate_uq.io.arrays import ArrayFile
from surrogate_uq.io.field_runs import FieldRuns, Packing, as_table, complete_runs, runs_in_words
from surrogate_uq.io.predictions import STATISTICS
from surrogate_uq.numerics.tensors import Array
from surrogate_uq.records import record

_POINTS = 2048
_FITTING_SHARE = 0.75  # of the progress bar


@record("field_study")
@dataclass(frozen=True, eq=False, repr=False)
class FieldStudy:
    """`mean` and `std` are those of the output for inputs like the runs'."""

    source: str
    notes: tuple[str, ...]
    packings: dict[str, Packing]  # "inputs", "outputs" and perhaps "low_fidelity"
    model: FieldSurrogate
    mean: Estimate | None
    std: Estimate | None

    def __repr__(self) -> str:
        return f"FieldStudy({self.source!r}: {self.model.design_})"


def fit_field_study(runs: FieldRuns, model: FieldSurrogate, progress: Progress) -> FieldStudy:
    """A study without its statistics."""
    model.progress = first_part(progress, _FITTING_SHARE)
    model.fit(runs.X, runs.y, runs.low_fidelity)
    model.progress = None
    return FieldStudy(runs.source, runs.notes, runs.packings, model, None, None)


def analyse_field_study(study: FieldStudy, runs: FieldRuns, progress: Progress) -> FieldStudy:
    model, seed = study.model, study.model.seed_
    progress("propagating the inputs", _FITTING_SHARE)
    found = None
    if runs.low_fidelity is None:
        found = propagate(model, n=_POINTS, random_state=seed)
    elif len(runs.X) >= 2 * BATCHES:  # the cheap outputs are known at the runs' inputs alone
        found = propagate(model, runs.X, low_fidelity=runs.low_fidelity, random_state=seed)
    return study if found is None else replace(study, mean=found.mean, std=found.std)


def _packings(content: FieldStudy | Surrogate) -> dict[str, Packing]:
    """A model that was saved on its own calls its arrays x, y and low_fidelity."""
    if isinstance(content, FieldStudy):
        return content.packings
    shapes = {"inputs": ("x", content.X_train_.shape[1:]), "outputs": ("y", content.output_shape_)}
    if isinstance(content, FieldSurrogate) and content.process_.front.low_fidelity is not None:
        shapes["low_fidelity"] = "low_fidelity", content.process_.front.low_fidelity.layout.shape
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
    content: FieldStudy | Surrogate,
    file: ArrayFile,
    use: Sequence[str],
    low_fidelity: Sequence[str],
    level: float,
    noise: bool,
) -> tuple[dict[str, Any], list[str]]:
    """Each output's mean, std, lower and upper, and `extrapolating`; and notes for the user."""
    model: Any = content.model if isinstance(content, FieldStudy) else content
    packings, known = _packings(content), {}
    X = as_table(_read(file, packings["inputs"], use, "--use"))
    if "low_fidelity" in packings:
        known["low_fidelity"] = _read(
            file, packings["low_fidelity"], low_fidelity, "--low-fidelity"
        )
        if len(known["low_fidelity"]) != len(X):
            raise ValueError(
                "the inputs and the low-fidelity outputs differ in their number of runs"
            )
    elif low_fidelity:
        raise ValueError("the model was fitted without low-fidelity outputs")
    complete = complete_runs(X, *known.values())
    if not complete.any():
        raise ValueError(f"every input in {file.path} has missing or infinite values")
    posterior = model.posterior(X[complete], noise, **{k: v[complete] for k, v in known.items()})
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
