"""Curves on their own axis: held-out runs in their bands, statistics, and Sobol indices."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from surrogate_uq.report.charts import curve_with_band, short_label, thinned
from surrogate_uq.report.page import Chart
from surrogate_uq.report.style import BLUE, ORANGE, PALE, RED, SKY, panels

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from surrogate_uq.analysis.statistics.sensitivity import SobolIndices
    from surrogate_uq.core.estimate import Estimate
    from surrogate_uq.numerics.tensors import Array
    from surrogate_uq.studies.field_verdict import PooledScores

_MOST_RUNS, _MOST_INPUTS = 40, 6
_BAND = 1.96
_QUIET = 1e-4  # of the largest variance: below it, shares of the variance mean nothing


class Abscissa(NamedTuple):
    t: Array
    label: str

    def mark(self, axes: Axes, y: str) -> None:
        """The axis is logarithmic if the points are spread evenly over decades."""
        low, high = self.t.min(), self.t.max()
        decades = 0 < 30 * low < high and np.median(self.t) < 3 * np.sqrt(low * high)
        axes.set(xscale="log" if decades else "linear", xlim=(low, high))
        axes.set(xlabel=short_label(self.label), ylabel=short_label(y))


def held_out_chart(x: Abscissa, name: str, pooled: PooledScores) -> Chart:
    v, order = pooled.validation, np.argsort(pooled.run_errors)
    shown = {"Least error": order[0], "Median error": order[len(order) // 2], "Largest": order[-1]}

    def draw(figure: Figure) -> None:
        grid = figure.subplots(2, 3, sharex=True, sharey="row", height_ratios=(3, 2))
        for (top, below), (title, k) in zip(grid.T, shown.items(), strict=True):
            mean, band = v.mean[k], _BAND * v.std[k]
            top.fill_between(x.t, mean - band, mean + band, color=SKY, alpha=0.5, lw=0)
            top.plot(x.t, mean, color=BLUE, lw=1.6)
            top.plot(x.t, v.observed[k], color=RED, lw=1, ls=(0, (3, 2)))
            below.fill_between(x.t, -band, band, color=SKY, alpha=0.5, lw=0)
            below.plot(x.t, v.observed[k] - mean, color=RED, lw=1)
            top.set_title(f"{title}: run {v.rows[k] + 1}")
            x.mark(below, "")
        grid[0, 0].set_ylabel(short_label(name))
        grid[1, 0].set_ylabel("run less prediction")

    caption = f"Held-out runs of {name} (red), and their predictions (blue) with 95% bands."
    return Chart(draw, caption, (9, 4.4))


def statistics_chart(
    x: Abscissa,
    name: str,
    runs: Array,
    mean: Estimate,
    std: Estimate,
    levels: Mapping[str, Estimate],
) -> Chart:
    def draw(figure: Figure) -> None:
        left, right = figure.subplots(1, 2, width_ratios=(3, 2))
        left.plot(x.t, runs[thinned(len(runs), _MOST_RUNS)].T, color=PALE, lw=0.7, zorder=0)
        for k, quantile in enumerate(levels.values()):
            left.fill_between(x.t, *quantile.interval(0.95), color=ORANGE, alpha=0.3, lw=0)
            label = "" if k else f"quantiles: {', '.join(levels)}"
            left.plot(x.t, quantile.value, color=ORANGE, lw=1, label=label)
        curve_with_band(left, x.t, mean, "mean")
        curve_with_band(right, x.t, std)
        x.mark(left, name)
        x.mark(right, "standard deviation")
        right.set_ylim(0, None)
        figure.legend(loc="outside upper left", ncols=2)

    return Chart(draw, f"The statistics of {name} with their 95% intervals, over the runs (grey).")


def index_chart(x: Abscissa, name: str, indices: SobolIndices, std: Array) -> Chart:
    variance = std**2
    order = np.argsort(-np.nan_to_num(indices.total.value * variance).sum(1))[:_MOST_INPUTS]
    seen = np.where(variance > _QUIET * np.nanmax(variance), 1, np.nan)

    def draw(figure: Figure) -> None:
        both = panels(figure, 2, sharey=True)
        for axes, index in zip(both, (indices.first, indices.total), strict=True):
            low, high = (each.clip(0, 1) * seen for each in index.interval(0.95))
            for k in order:
                label = short_label(indices.names[k]) if axes is both[0] else ""
                (line,) = axes.plot(x.t, index.value[k] * seen, lw=1.2, label=label)
                axes.fill_between(x.t, low[k], high[k], color=line.get_color(), alpha=0.2, lw=0)
            x.mark(axes, "share of the variance" * (axes is both[0]))
            axes.set_ylim(0, 1.02)
        both[0].set_title("Alone (first order)")
        both[1].set_title("With its interactions (total)")
        figure.legend(loc="outside upper center", ncols=_MOST_INPUTS)

    return Chart(draw, f"The Sobol indices of {name}, wherever it varies, with 95% intervals.")
