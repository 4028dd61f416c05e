"""The page of a calibration: the posterior, its corner plot, and its predictions."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from surrogate_uq.analysis.calibration.posterior import Calibration
from surrogate_uq.analysis.columns import gives_field
from surrogate_uq.core.marginals import is_continuous, with_density
from surrogate_uq.core.messages import Level
from surrogate_uq.fields.pointwise import PointwiseField
from surrogate_uq.report import sections
from surrogate_uq.report.charts import curve_with_band, thinned
from surrogate_uq.report.describe import page_for
from surrogate_uq.report.formats import estimate_table
from surrogate_uq.report.outputs import of_output
from surrogate_uq.report.page import Block, Callout, Chart, Page, Section
from surrogate_uq.report.style import BLUE, GREY, RED, SKY, panels

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_PARAMETERS = 6
_MOST_DOTS = 1500
_CROWD = 200  # measurements; more would hide the band, or one another


def _corner_chart(found: Calibration) -> Chart:
    names = list(found.parameters)[:_MOST_PARAMETERS]
    draws = [found.parameters[name].draws for name in names]

    def draw(figure: Figure) -> None:
        grid = figure.subplots(len(names), len(names), squeeze=False, sharex="col")
        for (i, j), axes in np.ndenumerate(grid):
            if j > i:
                axes.remove()
                continue
            if i == j:
                _, edges, _ = axes.hist(draws[i], 40, density=True, color=SKY)
                x = np.linspace(edges[0], edges[-1], 200)
                if is_continuous(prior := found.priors.marginals[names[i]]):
                    axes.plot(x, np.exp(with_density(prior).logpdf(x)), color=GREY, ls="--")
                axes.set_yticks([])
            else:
                x, y = (draws[k][:: -(-len(draws[k]) // _MOST_DOTS)] for k in (j, i))
                axes.scatter(x, y, 5, BLUE, alpha=0.3, lw=0, rasterized=True)
                axes.set_ylabel("" if j else names[i])
                axes.tick_params(labelleft=not j)
            axes.locator_params(axis="x", nbins=4)
            axes.set_xlabel(names[j] if i == len(names) - 1 else "")

    side = min(2.0 + 1.8 * len(names), 9.0)
    caption = "The posterior of each parameter, with its prior dashed, and of each pair."
    if len(found.parameters) > len(names):
        caption += f" The first {len(names)} are shown."
    return Chart(draw, caption, (side, 0.85 * side))


def _predictive_chart(found: Calibration) -> Chart:
    """Curves where one control varies; otherwise an interval for each measurement."""
    data, outputs = found.measurements, found.model.output_names_
    varying = np.flatnonzero(np.ptp(data.controls, axis=0))
    measured = [k for k in range(len(outputs)) if np.isfinite(data.values[:, k]).any()]
    shown = measured[: len(sections.charted(outputs))]

    points, size, layer = (80, 14, 3) if len(data.values) < _CROWD else (192, 1.5, 0)

    def curves(figure: Figure) -> None:
        grid = np.linspace(data.controls.min(0), data.controls.max(0), points)
        predicted = found.predict(grid)
        for axes, k in zip(panels(figure, len(shown), 3), shown, strict=True):
            curve_with_band(axes, grid[:, varying[0]], of_output(predicted, k, 1))
            axes.scatter(
                data.controls[:, varying[0]],
                data.values[:, k],
                size,
                RED,
                lw=0,
                zorder=layer,
                rasterized=not layer,
            )
            axes.set(xlabel=data.control_names[varying[0]], ylabel=outputs[k])

    def intervals(figure: Figure) -> None:
        rows = thinned(len(data.values), _CROWD)
        (axes,), predicted = panels(figure, 1), found.predict(data.controls[rows])
        values = data.values[rows]
        present = np.isfinite(values).T
        value, std, low, high = (
            np.broadcast_to(np.reshape(a, (-1, values.shape[1])), values.shape).T[present]
            for a in (predicted.value, predicted.std, *predicted.interval(0.95))
        )
        places, std = np.arange(1, len(value) + 1), np.where(std > 0, std, 1)
        axes.vlines(places, (low - value) / std, (high - value) / std, color=SKY, lw=4)
        axes.scatter(places, (values.T[present] - value) / std, 14, RED, zorder=3)
        axes.locator_params(axis="x", integer=True)
        axes.set(xlabel="measurement", ylabel="from the prediction, in standard deviations")

    caption = "The measurements (red) in the 95% intervals that the posterior predicts for them."
    if (
        len(varying) != 1
        or gives_field(found.model)
        or data.control_names[varying[0]] in found.model.levels_
    ):
        return Chart(intervals, caption)
    return Chart(curves, caption, (9 if len(shown) > 1 else 6.5, 3.4 * -(-len(shown) // 3)))


@page_for.register
def calibration_page(found: Calibration) -> Page:
    levels = {f"noise std of {name}": value for name, value in found.noise_std.items()}
    levels |= {f"discrepancy std of {name}": value for name, value in found.discrepancy_std.items()}
    points: list[tuple[Level, str]] = [("caution", notice) for notice in found.notices]
    blocks: list[Block] = [Callout("caution", "", points)] if points else []
    blocks += [
        estimate_table(found.parameters | levels),
        f"The chains converged: {found.diagnostics}.",
        _corner_chart(found),
    ]
    data = {
        "type": "Calibration",
        "parameters": found.parameters,
        "noise_std": found.noise_std,
        "discrepancy_std": found.discrepancy_std,
        "rhat": found.diagnostics.rhat,
        "ess": found.diagnostics.ess,
        "notes": found.notices,
    }
    count, model = np.isfinite(found.measurements.values).sum(), found.model
    runs = len((model.source_ if isinstance(model, PointwiseField) else model).X_train_)
    subtitle = f"From {count:,} measurements, through a surrogate on {runs:,} runs"
    parts = [Section("Posterior", blocks), Section("Predictions", [_predictive_chart(found)])]
    return Page("Calibration", subtitle, parts, data)
