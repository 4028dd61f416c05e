"""A table with several levels of fidelity, as a study of its finest runs."""

from dataclasses import replace

import numpy as np
from sklearn.base import clone

from surrogate_uq.auto.estimator import AutoSurrogate
from surrogate_uq.core.messages import listing
from surrogate_uq.core.runs import Runs
from surrogate_uq.models.exact.estimator import ExactGP
from surrogate_uq.models.fidelity.estimator import MultiFidelityGP
from surrogate_uq.models.fidelity.runs import CoarseRuns


def at_finest_level(runs: Runs, model: AutoSurrogate) -> tuple[Runs, AutoSurrogate]:
    """The finest runs, and a copy of `model` whose first candidate holds all the others.

    Validation, statistics and verdict are then about the finest level. The other candidates see
    only that level, so the comparison shows what the coarse runs are worth.
    """
    levels, finest = runs.fidelity, runs.at_fidelity()
    if levels is None or len(finest.X) in (0, len(runs.X)):
        return finest, model
    coarse = CoarseRuns.split(runs.X, runs.y, levels.codes)[0]
    candidates = dict(model.candidates or {"ExactGP (finest runs alone)": ExactGP()})
    if not any(isinstance(each, MultiFidelityGP) for each in candidates.values()):
        candidates = {"MultiFidelityGP": MultiFidelityGP(), **candidates}
    for name, each in candidates.items():
        if isinstance(each, MultiFidelityGP):
            candidates[name] = clone(each).set_params(coarse=coarse)
    counts = np.bincount(levels.codes)
    sizes = [f"{count:,} at {label}" for count, label in zip(counts, levels.labels, strict=True)]
    note = (
        f"The runs by {levels.name}, from coarse to fine, are {', '.join(sizes)}. Validation, "
        f"predictions and statistics are for {levels.name} = {listing(levels.labels[-1:])}."
    )
    noted = replace(finest, notes=(*finest.notes, note))
    return noted, clone(model).set_params(candidates=candidates)
