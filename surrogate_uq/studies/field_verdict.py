"""How well a field surrogate predicted its held-out runs, pooled over their points."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
import torch

from surrogate_uq.analysis.scores import Validation
from surrogate_uq.core.messages import Level, number, percent
from surrogate_uq.fields.estimator import FieldSurrogate
from surrogate_uq.fields.layout import FieldLayout
from surrogate_uq.numerics.tensors import Array
from surrogate_uq.studies.verdict import Finding

_FEW_RUNS = 10  # with fewer, neither the error nor the width of the bands is well known


@dataclass(frozen=True, eq=False)
class PooledScores:
    """A validation of fields, pooled over the points that vary. NaN marks where a run has none."""

    validation: Validation
    one_quantity: bool = False  # whether all the points have the same units

    @cached_property
    def _varying(self) -> list[np.ma.MaskedArray]:
        """Errors, deviations from the mean and band membership, as (runs, points that vary)."""
        v = self.validation
        gaps = np.isnan(v.observed).reshape(len(v.rows), -1)
        observed, mean, inside = (
            np.ma.array(each.reshape(gaps.shape), mask=gaps, dtype=np.float64)
            for each in (np.nan_to_num(v.observed), v.mean, v.inside)
        )
        varies = (observed.max(0) > observed.min(0)).filled(False)
        varies = varies if varies.any() else ~varies
        return [each[:, varies] for each in (mean - observed, observed - observed.mean(0), inside)]

    @cached_property
    def run_errors(self) -> Array:
        return np.sqrt((self._varying[0] ** 2).mean(1).filled(0))

    @cached_property
    def scores(self) -> dict[str, float]:
        """Over several quantities R² is the median of the points, which ignores their units."""
        error, deviation, inside = self._varying
        axis = None if self.one_quantity else 0
        unexplained = (error**2).sum(axis) / np.maximum((deviation**2).sum(axis), 1e-300)
        return {
            "runs": len(error),
            "rmse": float(self.run_errors.mean()),
            "r2": float(1 - np.ma.median(unexplained)),
            "coverage": float(inside.mean()),
        }

    def findings(self, bands_were_set: bool, tolerance: float | None = None) -> list[Finding]:
        scores = self.scores
        level: Level = (
            "good" if scores["r2"] >= 0.9 else "caution" if scores["r2"] >= 0.5 else "poor"
        )
        accuracy = (
            f"On {scores['runs']:,} held-out runs it explains {percent(max(scores['r2'], 0))} of "
            f"the variance {'between runs' if self.one_quantity else 'at a typical point'}. A "
            f"run's RMSE is {number(scores['rmse'], digits=2)} on average, and "
            f"{number(self.run_errors.max(), digits=2)} at worst."
        )
        if tolerance is not None:
            within = float((np.abs(self._varying[0]).max(1) <= tolerance).mean())
            level = "good" if within >= 0.95 else "caution" if within >= 0.8 else "poor"
            accuracy += f" {percent(within)} of them stay within {tolerance:g} at every point."
        bands = f"The 95% bands hold {percent(scores['coverage'])} of those runs' values"
        bands += "; their width was set on these runs." if bands_were_set else "."
        trust: Level = (
            "caution" if scores["coverage"] < 0.9 else "note" if bands_were_set else "good"
        )
        return [Finding(level, accuracy), Finding(trust, bands)]


def scores_by_output(model: FieldSurrogate) -> dict[str, PooledScores]:
    """With coordinates, each channel is scored on its own."""
    validation, where = model.validation_, model.coordinates_
    if validation is None:
        return {}
    if where is None:
        y = torch.from_numpy(model.y_train_.reshape(len(model.y_train_), -1))
        alike = FieldLayout.of(y, model.output_shape_).channels == 1
        # A model from an archive of format 1 has no `held_out_`, and keeps the scores that it had.
        return {"y": PooledScores(validation, alike and model.held_out_ is not None)}
    shape = len(validation.rows), *where.shape, -1
    arrays = {f.name: getattr(validation, f.name) for f in fields(validation)}
    arrays = {n: a for n, a in arrays.items() if np.shape(a) == validation.observed.shape}
    return {
        name: PooledScores(
            replace(validation, **{n: a.reshape(shape)[..., k] for n, a in arrays.items()}), True
        )
        for k, name in enumerate(model.channel_names)
    }


def judge_predictions(model: FieldSurrogate, tolerance: Mapping[str, float]) -> Iterator[Finding]:
    by_output = scores_by_output(model)
    if not by_output:
        yield Finding("caution", "No runs were held out to test it.")
    for name, pooled in by_output.items():
        allowed = (
            tolerance.get(name) if model.coordinates_ else min(tolerance.values(), default=None)
        )
        for level, text in pooled.findings(True, allowed):
            yield Finding(level, f"{name}: {text}" if len(by_output) > 1 else text)
    if by_output and (count := len(model.X_train_)) < _FEW_RUNS:
        yield Finding("caution", f"With only {count} runs, these scores and the bands are rough.")
