"""The study of runs that are arrays: a field surrogate, its pooled scores and its statistics."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from surrogate_uq.analysis.scores import Validation
from surrogate_uq.analysis.statistics.monte_carlo import BATCHES
from surrogate_uq.analysis.statistics.propagation import propagate
from surrogate_uq.core.estimate import Estimate
from surrogate_uq.core.messages import Guess, Level, number, percent
from surrogate_uq.core.packing import Packing
from surrogate_uq.core.progress import Progress
from surrogate_uq.core.runs import Runs
from surrogate_uq.fields.estimator import FieldSurrogate
from surrogate_uq.numerics.tensors import Array
from surrogate_uq.records import record
from surrogate_uq.studies.verdict import Finding, Verdict, guessed

_POINTS = 2048


@dataclass(frozen=True, eq=False)
class PooledScores:
    """A validation of fields, pooled over the points that vary."""

    validation: Validation

    @cached_property
    def _varying(self) -> tuple[Array, Array, Array]:
        """Errors, deviations from the mean and band membership, as (runs, points that vary)."""
        v = self.validation
        arrays = v.observed, v.mean, v.inside.astype(np.float64)
        observed, mean, inside = (each.reshape(len(v.rows), -1) for each in arrays)
        varies = np.ptp(observed, axis=0) > 0
        varies = varies if varies.any() else ~varies
        parts = mean - observed, observed - observed.mean(0), inside
        return parts[0][:, varies], parts[1][:, varies], parts[2][:, varies]

    @cached_property
    def run_errors(self) -> Array:
        return np.sqrt((self._varying[0] ** 2).mean(1))

    @cached_property
    def scores(self) -> dict[str, float]:
        """R² is the median over the points, so it does not depend on their units."""
        error, deviation, inside = self._varying
        unexplained = (error**2).sum(0) / np.maximum((deviation**2).sum(0), 1e-300)
        return {
            "runs": len(error),
            "rmse": float(self.run_errors.mean()),
            "r2": float(1 - np.median(unexplained)),
            "coverage": float(inside.mean()),
        }

    def findings(self, bands_were_set: bool) -> list[Finding]:
        scores = self.scores
        level: Level = (
            "good" if scores["r2"] >= 0.9 else "caution" if scores["r2"] >= 0.5 else "poor"
        )
        accuracy = (
            f"On {scores['runs']:,} held-out runs it explains {percent(max(scores['r2'], 0))} of "
            f"the variance at a typical point. A run's RMSE is {number(scores['rmse'], digits=2)} "
            f"on average, and {number(self.run_errors.max(), digits=2)} at worst."
        )
        bands = f"The 95% bands hold {percent(scores['coverage'])} of those runs' values"
        bands += "; their width was set on these runs." if bands_were_set else "."
        trust: Level = (
            "caution" if scores["coverage"] < 0.9 else "note" if bands_were_set else "good"
        )
        return [Finding(level, accuracy), Finding(trust, bands)]


def judge_fields(model: FieldSurrogate, guesses: tuple[Guess, ...] = ()) -> Verdict:
    """Check a field surrogate's accuracy and bands."""
    findings = [Finding("caution", "No runs were held out to test it.")]
    if model.validation_ is not None:
        findings = PooledScores(model.validation_).findings(bands_were_set=True)
    return Verdict([*findings, *guessed(guesses)], [])


@record("field_study")
@dataclass(frozen=True, eq=False, repr=False)
class FieldStudy:
    """Everything that `run_study` finds for a file of arrays.

    Attributes
    ----------
    verdict
        Whether to trust the predictions, and why.
    model
        The fitted `FieldSurrogate`, with its validation.
    mean, std
        Of the output, for inputs like the runs'. None until it is analysed, or with too few runs.
    source, packings, notes, guesses
        As in the `Runs` that were studied.
    """

    source: str
    notes: tuple[str, ...]
    packings: Mapping[str, Packing]
    model: FieldSurrogate
    guesses: tuple[Guess, ...] = ()
    mean: Estimate | None = None
    std: Estimate | None = None

    @classmethod
    def of(cls, runs: Runs, model: FieldSurrogate) -> Self:
        """The study of a fitted model, without its statistics."""
        return cls(runs.source, runs.notes, runs.packings, model, runs.guesses)

    def analysed(self, runs: Runs, progress: Progress) -> Self:
        """The study with its statistics."""
        model, seed, low = self.model, self.model.seed_, runs.low_fidelity
        progress("propagating the inputs", 0.0)
        if low is None:
            found = propagate(model, n=_POINTS, random_state=seed)
        elif len(runs.X) >= 2 * BATCHES:  # the cheap outputs are known at the runs' inputs alone
            found = propagate(model, runs.X, low_fidelity=low, random_state=seed)
        else:
            return self
        return replace(self, mean=found.mean, std=found.std)

    @cached_property
    def verdict(self) -> Verdict:
        return judge_fields(self.model, self.guesses)

    def __repr__(self) -> str:
        return f"FieldStudy({self.source!r}: {self.model.design_})"
