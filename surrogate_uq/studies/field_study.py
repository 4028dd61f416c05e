"""The study of runs whose outputs are curves or fields: a field surrogate and its statistics."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch

from surrogate_uq.analysis.inputs import Inputs
from surrogate_uq.analysis.reliability.probability import FailureProbability, failure_probability
from surrogate_uq.analysis.statistics.monte_carlo import BATCHES, MOST_VALUES
from surrogate_uq.analysis.statistics.propagation import propagate
from surrogate_uq.analysis.statistics.sensitivity import SobolIndices, separable, sobol
from surrogate_uq.core.estimate import Estimate
from surrogate_uq.core.messages import Guess, listing, percent
from surrogate_uq.core.packing import Packing
from surrogate_uq.core.progress import Progress
from surrogate_uq.core.result import Result
from surrogate_uq.core.runs import Runs
from surrogate_uq.core.units import Units
from surrogate_uq.fields.basis import single_precision
from surrogate_uq.fields.estimator import FieldSurrogate
from surrogate_uq.numerics.tensors import Array
from surrogate_uq.records import record
from surrogate_uq.studies.field_questions import FieldQuestions
from surrogate_uq.studies.field_verdict import judge_predictions
from surrogate_uq.studies.questions import QUANTILES
from surrogate_uq.studies.study import OutputStatistics, output_statistics, resolved_quantiles
from surrogate_uq.studies.verdict import Finding, Verdict, guessed

_POINTS, _PATHS = 1024, 48  # a sampling error below 1% of the spread; the paths' spread to 10%
_POINTS_IN_TAIL = 8  # beyond the rarest quantile
_RANKING_POINTS, _RANKING_PATHS = 512, 16  # in each of the d + 2 sets
_FEWEST_POINTS = 256
_KEPT_DRAWS = 2
_OUTSIDE = 0.05, 0.25  # shares of the input distribution beyond the runs: for care, and for none


def _compact(estimate: Estimate) -> Estimate:
    """With Student's interval in the place of its draws, which are dozens of whole arrays."""
    parts = estimate.value, estimate.std, estimate.draws[:_KEPT_DRAWS], estimate.monte_carlo_std
    value, std, draws, sampling = (single_precision(torch.tensor(p)).numpy()[()] for p in parts)
    dof = 2 * (BATCHES - 1.0)  # between that of the batches of points and that of the paths
    return Estimate(
        estimate.value if np.any(std < 1e-5 * abs(value)) else value,
        std,
        draws,
        sampling,
        dof,
        estimate.labels,
    )


def _cell_sizes(model: FieldSurrogate) -> Array:
    """The weight of each place in a sum over the field. The nodes of a mesh count alike."""
    where, sizes = model.coordinates_, np.ones(())
    assert where is not None
    for axis in where.axes:
        sizes = np.multiply.outer(
            sizes, np.abs(np.diff(axis, prepend=axis[0]) + np.diff(axis, append=axis[-1]))
        )
    return np.broadcast_to(sizes, where.shape).ravel()


def overall_indices(model: FieldSurrogate, indices: SobolIndices, std: Array) -> SobolIndices:
    """Each input's share of the variance of each whole output (Lamboni et al., 2011).

    It is the mean of the indices over the field, weighted by the variance at each place.
    """
    channels = model.channel_names
    weights = np.nan_to_num(std.reshape(-1, len(channels)) ** 2) * _cell_sizes(model)[:, None]
    weights /= weights.sum(0).clip(1e-300)

    def pooled(index: Estimate) -> Estimate:
        def mean(values: Array) -> Array:
            flat = values.reshape(*values.shape[: values.ndim - std.ndim], *weights.shape)
            return (flat * weights).sum(-2)[..., slice(None) if len(channels) > 1 else 0]

        found = Estimate.from_draws(mean(index.draws), index.labels)
        return replace(
            found,
            value=mean(index.value),
            monte_carlo_std=np.minimum(mean(index.monte_carlo_std), found.std),
        )

    return replace(
        indices, first=pooled(indices.first), total=pooled(indices.total), output_names=channels
    )


@record("field_study")
@dataclass(frozen=True, eq=False, repr=False)
class FieldStudy(Result):
    """Everything that `run_study` finds for curves, meshes or a file of arrays.

    Attributes
    ----------
    verdict
        Whether to trust the predictions and the statistics, and why.
    model
        The fitted `FieldSurrogate`, with its validation and its `coordinates_`.
    mean, std, quantiles
        Of the output at each point; the last by level, and for curves. Their intervals are
        Student's, and they keep only two `draws`.
    sobol, overall
        The Sobol indices at each point, and of each output as a whole. None unless the inputs
        have independent distributions.
    summaries, summary_sobol, probabilities
        The statistics of numbers such as "peak(v)", their Sobol indices, and the probability of
        passing each threshold.
    inputs, asked
        The input distributions, if there are any; and all that the study was asked.
    extrapolating
        The share of the input distribution that lies outside the runs.
    source, packings, failed, units, notes, guesses
        As in the `Runs` that were studied.
    """

    source: str
    notes: tuple[str, ...]
    packings: Mapping[str, Packing]
    model: FieldSurrogate
    guesses: tuple[Guess, ...] = ()
    mean: Estimate | None = None
    std: Estimate | None = None
    asked: FieldQuestions = field(default_factory=FieldQuestions)
    units: Units = field(default_factory=Units)
    failed_inputs: Array | None = None
    extrapolating: float = 0.0
    quantiles: dict[str, Estimate] = field(default_factory=dict)
    sobol: SobolIndices | None = None
    overall: SobolIndices | None = None
    summaries: dict[str, OutputStatistics] = field(default_factory=dict)
    summary_sobol: SobolIndices | None = None
    probabilities: dict[str, FailureProbability] = field(default_factory=dict)

    @classmethod
    def of(cls, runs: Runs, model: FieldSurrogate, asked: FieldQuestions | None = None) -> Self:
        """The study of a fitted model, without its statistics."""
        known = runs.source, runs.notes, runs.packings, model, runs.guesses
        asked = asked or FieldQuestions.of(runs)
        return cls(*known, asked=asked, units=runs.units, failed_inputs=runs.failed)

    @property
    def inputs(self) -> Inputs | None:
        return self.asked.inputs

    @property
    def failed(self) -> Array:
        return self.model.X_train_[:0] if self.failed_inputs is None else self.failed_inputs

    @property
    def _needed(self) -> int:
        return self.asked.questions.points_for_quantiles(_POINTS, _POINTS_IN_TAIL)

    def _points(self, wanted: int, copies: int) -> int:
        """A power of two that keeps so many copies of the paths' values within memory."""
        most = MOST_VALUES // (copies * self.model.sample_paths(2).width)
        return 2 ** (max(min(wanted, most), _FEWEST_POINTS // 2).bit_length() - 1)

    def analysed(self, runs: Runs, progress: Progress) -> Self:
        """The study with its statistics."""
        model, inputs, levels = self.model, self.asked.inputs, self.asked.questions.quantiles
        progress("propagating the inputs", 0.0)
        options: Any = {"paths": _PATHS, "random_state": model.seed_}
        if runs.low_fidelity is None:
            found = propagate(model, inputs, n=self._points(self._needed, _PATHS), **options)
        elif len(runs.X) >= 2 * BATCHES:  # the cheap outputs are known at the runs' inputs alone
            found = propagate(model, runs.X, low_fidelity=runs.low_fidelity, **options)
        else:
            return self
        is_curve = model.coordinates_ is not None and model.coordinates_.is_curve
        shown = levels if is_curve or levels != QUANTILES else ()
        study = replace(
            self,
            mean=_compact(found.mean),
            std=_compact(found.std),
            quantiles={name: _compact(each) for name, each in resolved_quantiles(found, shown)},
            extrapolating=found.extrapolating if inputs else 0.0,
        )
        del found
        progress("ranking the inputs", 0.3)
        if (indices := study._indices(model, 4 * _RANKING_PATHS)) is not None and study.std:
            overall = (
                overall_indices(model, indices, study.std.value) if model.coordinates_ else None
            )
            indices = replace(indices, first=_compact(indices.first), total=_compact(indices.total))
            study = replace(study, sobol=indices, overall=overall)
        progress("summarising the outputs", 0.6)
        return (
            study._with_summaries() if self.asked.summaries and runs.low_fidelity is None else study
        )

    def _indices(self, model: FieldSurrogate, copies: int) -> SobolIndices | None:
        inputs, groups = self.asked.inputs, self.asked.questions.groups
        if inputs is None or not separable(inputs, groups):
            return None
        n = self._points(_RANKING_POINTS, copies)
        return sobol(
            model, inputs, groups=groups, n=n, paths=_RANKING_PATHS, random_state=model.seed_
        )

    def _with_summaries(self) -> Self:
        inputs, questions, seed = self.asked.inputs, self.asked.questions, self.model.seed_
        model = self.model.summary(*self.asked.summaries)
        found = propagate(model, inputs, n=self._needed, paths=_PATHS, random_state=seed)
        probabilities = {}
        for event in questions.thresholds:
            side: Any = {event.side: event.value, "n": 4 * _POINTS, "paths": 2 * _PATHS}
            one = self.model.summary(event.output)
            probabilities[str(event)] = failure_probability(one, inputs, random_state=seed, **side)
        statistics = output_statistics(found, questions.quantiles).items()
        return replace(
            self,
            summaries={name: replace(s, density=_compact(s.density)) for name, s in statistics},
            summary_sobol=self._indices(model, 1),
            probabilities=probabilities,
        )

    def _about_statistics(self) -> Iterator[Finding]:
        if self.asked.assumed:
            yield Finding(
                "note",
                f"No distribution was given for {listing(self.asked.assumed)}, so each is taken as "
                "uniform over its range in the runs. Give the real ones with --inputs.",
            )
        if self.extrapolating > _OUTSIDE[0]:
            text = f"{percent(self.extrapolating)} of the input distribution lies outside the runs."
            yield Finding("poor" if self.extrapolating > _OUTSIDE[1] else "caution", text)
        if failed := len(self.failed):
            attempted = failed + len(self.model.X_train_)
            text = f"{failed:,} of {attempted:,} runs failed, and the others fill in for them."
            yield Finding("caution" if failed > max(1, attempted / 5) else "note", text)

    @cached_property
    def verdict(self) -> Verdict:
        predictions = judge_predictions(self.model, self.asked.questions.tolerance)
        return Verdict([*predictions, *guessed(self.guesses)], list(self._about_statistics()))

    def __repr__(self) -> str:
        return f"FieldStudy({self.source!r}: {self.model.design_})"
