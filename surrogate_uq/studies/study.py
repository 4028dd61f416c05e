"""A study: a table's runs, the surrogate chosen for them, and its statistics. `fit` saves one."""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from surrogate_uq.analysis.failure_region import FailureRegion, failure_region
from surrogate_uq.analysis.inputs import Inputs
from surrogate_uq.analysis.statistics.local_effects import (
    LocalEffects,
    input_dependence,
    local_effects,
)
from surrogate_uq.analysis.statistics.main_effects import MainEffects, main_effects
from surrogate_uq.analysis.statistics.propagation import Propagation, propagate
from surrogate_uq.analysis.statistics.sensitivity import SobolIndices, sobol
from surrogate_uq.auto.estimator import AutoSurrogate
from surrogate_uq.core.estimate import Estimate
from surrogate_uq.core.messages import Guess
from surrogate_uq.core.progress import Progress, first_part, silent
from surrogate_uq.core.units import Units
from surrogate_uq.io.runs import FEWEST_RUNS, Runs
from surrogate_uq.numerics.tensors import Array
from surrogate_uq.records import record

_QUANTILES = (0.05, 0.5, 0.95)
_QUICK_PATHS_UP_TO_RUNS, _SOBOL_POINTS = 250, 2048  # more runs make each point dearer
_FITTING_SHARE = 0.8  # of the progress bar


@record("output_statistics")
@dataclass(frozen=True, eq=False)
class OutputStatistics:
    """The distribution of one output under the input distributions."""

    mean: Estimate
    std: Estimate
    quantiles: dict[str, Estimate]  # "5%", "50%" and "95%"
    grid: Array
    density: Estimate


@record("study")
@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """Everything that `surrogate-uq fit` finds. The runs used are the model's training data."""

    source: str  # the table's file name
    notes: tuple[str, ...]  # what was done with its other rows and columns
    rows: NDArray[np.int64]  # each used run's row in the file
    groups: dict[str, NDArray[np.intp]]  # text columns that sort the runs into kinds, as codes
    failed: Array  # the inputs of the runs that failed
    failure_region: FailureRegion | None
    model: AutoSurrogate
    inputs: Inputs
    assumed: tuple[str, ...]  # inputs taken as uniform for want of a distribution
    extrapolating: float  # the share of the input distribution outside the runs
    statistics: dict[str, OutputStatistics]  # by output; empty until the study is analysed
    sobol: SobolIndices | None  # None for correlated distributions, as are main effects
    main_effects: MainEffects | None
    local_effects: LocalEffects | None  # only where inputs are dependent, in the table or as given
    units: Units = field(default_factory=Units)
    guesses: tuple[Guess, ...] = ()  # decisions about the table that change the answer

    def __repr__(self) -> str:
        return f"Study({self.source!r}: {self.model.best_name_} on {len(self.rows)} runs)"


def run_study(
    runs: Runs,
    inputs: Inputs,
    model: AutoSurrogate,
    assumed: tuple[str, ...] = (),
    progress: Progress = silent,
) -> Study:
    """Fit `model` to the runs, and analyse it under `inputs`, with the model's seed."""
    return analyse_study(fit_study(runs, inputs, model, assumed, progress), progress)


def fit_study(
    runs: Runs, inputs: Inputs, model: AutoSurrogate, assumed: tuple[str, ...], progress: Progress
) -> Study:
    """A study without its statistics."""
    import pandas as pd

    X = pd.DataFrame(runs.X, columns=runs.input_names)
    y = pd.DataFrame(runs.y, columns=runs.output_names).squeeze("columns")
    if (distinct := len(X.drop_duplicates())) < FEWEST_RUNS:
        raise ValueError(
            f"{runs.source}: a surrogate needs at least {FEWEST_RUNS} completed runs at different "
            f"inputs to be validated; there are {distinct}"
        )
    model.progress = first_part(progress, _FITTING_SHARE)
    model.fit(X, y)
    model.progress = None
    return Study(
        source=runs.source,
        notes=runs.notes,
        rows=runs.rows,
        groups=runs.groups,
        failed=runs.failed,
        failure_region=None,
        model=model,
        inputs=inputs.for_model(model),
        assumed=assumed,
        extrapolating=float("nan"),
        statistics={},
        sobol=None,
        main_effects=None,
        local_effects=None,
        units=runs.units,
        guesses=runs.guesses,
    )


def analyse_study(study: Study, progress: Progress) -> Study:
    """The study with its statistics."""
    model, inputs, X, seed = study.model, study.inputs, study.model.X_train_, study.model.seed_
    progress("propagating the input distributions", _FITTING_SHARE)
    propagation = propagate(model, inputs, random_state=seed)
    indices, effects, local = None, None, None
    if inputs.independent:
        progress("computing Sobol indices", 0.83)
        points = _SOBOL_POINTS if len(X) > _QUICK_PATHS_UP_TO_RUNS else None
        indices = sobol(model, inputs, n=points, random_state=seed)
        progress("computing main effects", 0.92)
        effects = main_effects(model, inputs, random_state=seed)
    if not inputs.independent or input_dependence(X).any():
        progress("computing local effects", 0.95)
        local = local_effects(model, seed)
    return replace(
        study,
        failure_region=failure_region(X, study.failed, seed),
        extrapolating=propagation.extrapolating,
        statistics=output_statistics(propagation),
        sobol=indices,
        main_effects=effects,
        local_effects=local,
    )


def output_statistics(propagation: Propagation) -> dict[str, OutputStatistics]:
    """Summarise each output. The sampled values behind the summary take megabytes to store."""
    summaries = {}
    for column, name in enumerate(propagation.output_names):
        one = propagation.at(column) if propagation.values.ndim > 2 else propagation
        values = np.asarray(one.values)
        low, high = np.quantile(values[:16], [0.002, 0.998])
        grid = low + (high - low) * np.linspace(-0.1, 1.1, 121)
        tail = 2 / values.shape[1]
        quantiles = {f"{q:.0%}": one.quantile(q) for q in _QUANTILES if tail <= min(q, 1 - q)}
        summaries[name] = OutputStatistics(one.mean, one.std, quantiles, grid, one.density(grid))
    return summaries
