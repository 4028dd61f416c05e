"""A table with several levels of fidelity, as a study of its finest runs."""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import clone

from surrogate_uq.analysis.outliers import find_outliers
from surrogate_uq.auto.estimator import AutoSurrogate
from surrogate_uq.core.messages import Guess, listing, rows_in_words
from surrogate_uq.core.runs import Runs
from surrogate_uq.models.exact.estimator import ExactGP
from surrogate_uq.models.features.learning import learn_features
from surrogate_uq.models.fidelity.estimator import MultiFidelityGP
from surrogate_uq.models.fidelity.runs import CoarseRuns


def _coarse_outliers(runs: Runs, level: NDArray[np.intp]) -> NDArray[np.intp]:
    """Their positions. Those of the finest level are found when the model is fitted."""
    found = []
    for rows in (np.flatnonzero(level == k) for k in np.unique(level)[:-1]):
        x, y = (torch.tensor(each[rows], device="cpu") for each in (runs.X, runs.y))
        features = learn_features(x, y, runs.input_names, runs.levels)
        found.append(rows[find_outliers(features(x), y, np.random.default_rng(0))])
    return np.sort(np.concatenate(found))


def at_finest_level(runs: Runs, model: AutoSurrogate) -> tuple[Runs, AutoSurrogate]:
    """The finest runs, and a copy of `model` whose first candidate holds all the others.

    Validation, statistics and verdict are then about the finest level. The other candidates see
    only that level, so the comparison shows what the coarse runs are worth.
    """
    levels, finest = runs.fidelity, runs.at_fidelity()
    if levels is None or len(finest.X) in (0, len(runs.X)):
        return finest, model
    kept, guesses = np.ones(len(runs.X), dtype=bool), list(finest.guesses)
    if model.outliers == "drop" and len(bad := _coarse_outliers(runs, levels.codes)):
        kept[bad], rows = False, rows_in_words(runs.rows[bad])
        text = f"Coarse runs that disagree with those around them were left out: {rows}."
        guesses.append(Guess(f"{text} Check that they converged.", doubtful=True))
    coarse = CoarseRuns.split(runs.X[kept], runs.y[kept], levels.codes[kept])[0]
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
    noted = replace(finest, notes=(*finest.notes, note), guesses=tuple(guesses))
    return noted, clone(model).set_params(candidates=candidates)
