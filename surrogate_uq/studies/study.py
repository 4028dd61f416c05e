"""The study of a table: the surrogate chosen for its runs, and the statistics of its outputs."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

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
from surrogate_uq.core.progress import Progress
from surrogate_uq.core.result import Result
from surrogate_uq.core.runs import Runs
from surrogate_uq.core.units import Units
from surrogate_uq.numerics.tensors import Array
from surrogate_uq.records import record
from surrogate_uq.studies.checks import judge
from surrogate_uq.studies.verdict import Verdict

_QUANTILES = (0.05, 0.5, 0.95)
_QUICK_PATHS_UP_TO_RUNS, _SOBOL_POINTS = 250, 2048  # with more runs, each point takes longer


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
class Study(Result):
    """Everything that `run_study` finds for a table. The runs used are the model's training data.

    Attributes
    ----------
    verdict
        Whether to trust the predictions and the statistics, and why.
    model
        The fitted `AutoSurrogate`, with its validation.
    statistics, sobol, main_effects, local_effects
        Moments and quantiles by output; indices and main effects, unless the distributions are
        correlated; local effects, if the inputs are dependent. Empty or None until it is analysed.
    inputs, assumed, extrapolating
        The input distributions, the names of those taken as uniform, and the share of them that
        lies outside the runs.
    source, rows, groups, failed, units, notes, guesses
        As in the `Runs` that were studied.
    failure_region
        The box of inputs in which failed runs cluster, or None.
    """

    source: str
    notes: tuple[str, ...]
    rows: NDArray[np.int64]
    groups: Mapping[str, NDArray[np.intp]]
    failed: Array
    model: AutoSurrogate
    inputs: Inputs
    assumed: tuple[str, ...]
    units: Units = field(default_factory=Units)
    guesses: tuple[Guess, ...] = ()
    failure_region: FailureRegion | None = None
    extrapolating: float = np.nan
    statistics: dict[str, OutputStatistics] = field(default_factory=dict)
    sobol: SobolIndices | None = None
    main_effects: MainEffects | None = None
    local_effects: LocalEffects | None = None

    @classmethod
    def of(cls, runs: Runs, model: AutoSurrogate, inputs: Inputs, assumed: tuple[str, ...]) -> Self:
        """The study of a fitted model, without its statistics."""
        known = runs.source, runs.notes, runs.rows, runs.groups, runs.failed
        return cls(*known, model, inputs.for_model(model), assumed, runs.units, runs.guesses)

    def analysed(self, runs: Runs, progress: Progress) -> Self:
        """The study with its statistics."""
        model, inputs, seed = self.model, self.inputs, self.model.seed_
        progress("propagating the input distributions", 0.0)
        propagation = propagate(model, inputs, random_state=seed)
        indices, effects, local = None, None, None
        if inputs.independent:
            progress("computing Sobol indices", 0.15)
            points = _SOBOL_POINTS if len(runs.X) > _QUICK_PATHS_UP_TO_RUNS else None
            indices = sobol(model, inputs, n=points, random_state=seed)
            progress("computing main effects", 0.6)
            effects = main_effects(model, inputs, random_state=seed)
        if not inputs.independent or input_dependence(runs.X).any():
            progress("computing local effects", 0.75)
            local = local_effects(model, seed)
        return replace(
            self,
            failure_region=failure_region(runs.X, runs.failed, seed),
            extrapolating=propagation.extrapolating,
            statistics=output_statistics(propagation),
            sobol=indices,
            main_effects=effects,
            local_effects=local,
        )

    @cached_property
    def verdict(self) -> Verdict:
        return judge(self)

    def __repr__(self) -> str:
        return f"Study({self.source!r}: {self.model.best_name_} on {len(self.rows)} runs)"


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
