"""Blocks about results that have a value at every point of a field."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from surrogate_uq.analysis.scores import Validation
from surrogate_uq.core.estimate import Estimate
from surrogate_uq.core.messages import Level, number, percent
from surrogate_uq.numerics.tensors import Array
from surrogate_uq.report.formats import estimate_table
from surrogate_uq.report.maps import Map, map_chart, prediction_maps
from surrogate_uq.report.page import Block, Callout, DataTable

_HEADLINES: dict[Level, str] = {
    "good": "The surrogate predicts held-out runs well.",
    "caution": "The surrogate shows the trends, but single predictions are rough.",
    "poor": "The surrogate explains little of the output. It needs more runs or other inputs.",
}


@dataclass(frozen=True, eq=False)
class HeldOut:
    """A validation, pooled over the points that vary."""

    validation: Validation
    blank: NDArray[np.bool_]  # of one output's shape: points outside the domain

    def _fields(self, values: Array) -> Array:
        return np.where(self.blank, np.nan, values.reshape(-1, *self.blank.shape))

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
    def _run_errors(self) -> Array:
        return np.sqrt((self._varying[0] ** 2).mean(1))

    @cached_property
    def scores(self) -> dict[str, float]:
        """R² is the median over the points, so it does not depend on their units."""
        error, deviation, inside = self._varying
        unexplained = (error**2).sum(0) / np.maximum((deviation**2).sum(0), 1e-300)
        return {
            "runs": len(error),
            "rmse": float(self._run_errors.mean()),
            "r2": float(1 - np.median(unexplained)),
            "coverage": float(inside.mean()),
        }

    def verdict(self, bands_were_set: bool = False) -> Callout:
        scores = self.scores
        level: Level = (
            "good" if scores["r2"] >= 0.9 else "caution" if scores["r2"] >= 0.5 else "poor"
        )
        accuracy = (
            f"On {scores['runs']:,} held-out runs it explains {percent(max(scores['r2'], 0))} of "
            f"the variance at a typical point. A run's RMSE is {number(scores['rmse'], digits=2)} "
            f"on average, and {number(self._run_errors.max(), digits=2)} at worst."
        )
        bands = f"The 95% bands hold {percent(scores['coverage'])} of those runs' values"
        bands += "; their width was set on these runs." if bands_were_set else "."
        trust: Level = (
            "caution" if scores["coverage"] < 0.9 else "note" if bands_were_set else "good"
        )
        return Callout(level, _HEADLINES[level], [(level, accuracy), (trust, bands)])

    def charts(self, X: Array | None = None) -> list[Block]:
        v, order = self.validation, np.argsort(self._run_errors)
        truth, mean, std = map(self._fields, (v.observed, v.mean, v.std))
        rows = [
            ([] if X is None else [Map(f"Input of run {v.rows[k]}", X[v.rows[k]])])
            + prediction_maps(truth[k], mean[k], std[k])
            for k in (order[len(order) // 2], order[-1])
        ]
        inside = self._fields(v.inside.astype(np.float64))
        pooled = [
            Map("Spread of the output", truth.std(0), "size"),
            Map("RMSE", np.sqrt(((mean - truth) ** 2).mean(0)), "size"),
            Map("Predicted std", np.sqrt((std**2).mean(0)), "size"),
            Map("Share outside the band", 1 - inside.mean(0), "size", np.array([0, 0.25])),
        ]
        return [
            map_chart(rows, "The held-out runs with the median error (top) and the largest."),
            map_chart([pooled], "Over all held-out runs, at each point."),
        ]


def statistics_table(mean: Estimate, std: Estimate) -> DataTable:
    """The statistics at the point that varies most."""
    index = tuple(map(int, np.unravel_index(np.argmax(std.value), np.shape(std.value))))
    caption = f"At {list(index)}, the point that varies most." if index else ""
    pair = {"Mean": mean, "Standard deviation": std}
    return estimate_table({k: v[index] if index else v for k, v in pair.items()}, caption=caption)
