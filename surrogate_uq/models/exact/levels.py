"""Whether the levels of categorical inputs do no more than scale and shift one response."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
import torch

from surrogate_uq.core.estimate import Estimate
from surrogate_uq.core.scaling import snap
from surrogate_uq.kernels.ard import ArdModel
from surrogate_uq.kernels.scaled_levels import ScaledLevels, ScaledLevelsModel
from surrogate_uq.models.exact.evidence import Evidence
from surrogate_uq.models.exact.hyperparameters import FIRST_TOLERANCE, find_mode, newton_search
from surrogate_uq.models.exact.summaries import kernel_estimates, mode_and_draws
from surrogate_uq.models.replicates import distinct_rows
from surrogate_uq.models.standardised import StandardData
from surrogate_uq.numerics.random import permutation

_MOST_CASES = 16  # sample paths need a function for each
_RUNS_PER_CASE = 4  # a factor and a shift use up two
_MOST_ROWS = 120  # enough to tell the two kernels apart
_MOST_TRIED = 3  # categorical inputs, one at a time
_PROMISING = 15.0  # the deficit in the log posterior up to which a search is tried again
_MARGIN = 3.0  # in the log posterior


def _models(data: StandardData) -> Iterator[ScaledLevelsModel]:
    """One for all categorical inputs together, if the runs allow it, or else one for each."""
    if data.features is None or data.features.map is None:
        return
    sources = data.features.map.sources
    inputs = data.features.map.level_inputs.unique()
    marks = [sources == k for k in inputs]
    counts = [len(data.x[:, mark].unique(dim=0)) for mark in marks]
    most = min(_MOST_CASES, len(data.x) // _RUNS_PER_CASE)
    jointly = torch.isin(sources, inputs)
    if marks and len(data.x[:, jointly].unique(dim=0)) == math.prod(counts) <= most:
        marks, counts = [jointly], [math.prod(counts)]
    for mark, count in zip(marks, counts, strict=True):
        if 1 < count <= most and not mark.all():
            yield ScaledLevelsModel(data.x, mark)


def scaled_levels_kernel(
    data: StandardData, k: int, rng: np.random.Generator
) -> ScaledLevelsModel | None:
    """That kernel, set to start at its mode, if output `k` favours it over the "auto" one."""
    if not (models := list(islice(_models(data), _MOST_TRIED))):
        return None
    rows = distinct_rows(data.x, data.y[:, k])[0]
    rows = rows[permutation(rng, len(rows), rows)[:_MOST_ROWS]]
    x, y = snap(data.x[rows]), snap(data.y[rows, k])
    plain = Evidence(ArdModel.named("auto", x), x, y, torch.ones_like(x[:, :1]))
    best, lowest = None, find_mode(plain, rng).value - _MARGIN
    for model in models:
        evidence = replace(plain, model=model)
        modes = [find_mode(evidence, rng)]
        if abs(modes[0].value - lowest) < _PROMISING:
            modes.append(newton_search(evidence, model.flipped(modes[0].vector), FIRST_TOLERANCE))
        if (mode := min(modes, key=lambda mode: mode.value)).value < lowest:
            best, lowest = model, mode.value
            model.found = evidence.split(mode.vector[None])[0]
    return best


@kernel_estimates.register
def _estimates(covariance: ScaledLevels, data: StandardData) -> dict[str, Estimate]:
    reals = covariance.reals[data.inputs.varies[covariance.reals]]
    kept = torch.isin(covariance.reals, reals)
    lengths = covariance.shared.effective_lengthscales[:, kept] * data.inputs.scale[reals]
    return {"lengthscale": mode_and_draws(lengths, [data.input_names[k] for k in reals.tolist()])}
