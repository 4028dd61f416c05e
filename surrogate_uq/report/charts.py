"""The figures of a surrogate's report, each for one output."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from surrogate_uq.analysis.failure_region import FailureRegion
from surrogate_uq.analysis.scores import Validation
from surrogate_uq.core.estimate import Estimate
from surrogate_uq.core.surrogate import Surrogate
from surrogate_uq.numerics.tensors import Array
from surrogate_uq.report.page import Chart
from surrogate_uq.report.style import BLUE, GREY, INK, ORANGE, PALE, RED, SKY, panels
from surrogate_uq.studies.study import OutputStatistics

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_ERROR_BARS = 400
_MOST_POINTS = 5000
_MOST_PANELS = 12
_MOST_BARS = 20


def short_label(name: str, width: int = 28) -> str:
    return name if len(name) <= width else f"{name[: width - 8]}…{name[-7:]}"


def thinned(count: int, most: int = _MOST_POINTS) -> NDArray[np.intp]:
    """A fixed random subset: every k-th row of a factorial design would miss whole levels."""
    return np.sort(np.random.default_rng(0).permutation(count)[:most])


def _dots(axes: Axes, x: Array, y: Array, crowd: int, colour: str, label: str) -> None:
    crowded = crowd > _MOST_ERROR_BARS
    size, alpha = (6, 0.45) if crowded else (13, 0.85)
    axes.scatter(x, y, size, colour, alpha=alpha, lw=0, label=label, rasterized=crowded, zorder=3)


def curve_with_band(axes: Axes, x: Array, curve: Estimate, label: str = "") -> None:
    """Draw an estimated curve inside its 95% band."""
    axes.fill_between(x, *curve.interval(0.95), color=SKY, alpha=0.4, lw=0)
    axes.plot(x, curve.value, color=BLUE, label=label)


def validation_chart(name: str, validation: Validation) -> Chart:
    """Parity beside calibration."""
    runs = len(validation.rows)

    def parity(axes: Axes) -> None:
        shown = thinned(runs)
        observed, mean = validation.observed[shown], validation.mean[shown]
        inside = validation.inside[shown]
        if runs <= _MOST_ERROR_BARS:
            reach = 2 * validation.std
            axes.vlines(observed, mean - reach, mean + reach, SKY, lw=0.8, alpha=0.7)
        _dots(axes, observed[inside], mean[inside], runs, BLUE, "inside its 95% band")
        _dots(axes, observed[~inside], mean[~inside], runs, RED, "outside")
        ends = [observed.min(), observed.max()]
        axes.plot(ends, ends, color=GREY, lw=0.8)
        axes.set(
            title="Parity", xlabel=f"Observed {short_label(name)}", ylabel="Predicted when held out"
        )
        axes.legend(loc="upper left", handletextpad=0.1)

    def calibration(axes: Axes) -> None:
        claimed = np.linspace(0.005, 0.995, 100)
        held = np.searchsorted(np.sort(np.abs(2 * validation.pit - 1)), claimed, "right") / runs
        low, high = np.divide(stats.binom.interval(0.95, runs, claimed), runs)
        axes.fill_between(100 * claimed, 100 * low, 100 * high, color=PALE, label="by chance")
        axes.plot([0, 100], [0, 100], color=GREY, lw=0.8)
        axes.plot(100 * claimed, 100 * held, color=BLUE, label="this surrogate")
        axes.set(title="Calibration", xlabel="Band (%)", ylabel="Held-out runs inside it (%)")
        axes.legend(loc="lower right")

    def draw(figure: Figure) -> None:
        left, right = panels(figure, 2)
        parity(left)
        calibration(right)

    bars = ", with bars of two standard deviations" * (runs <= _MOST_ERROR_BARS)
    return Chart(
        draw,
        f"Left: {name} as predicted by a model that had not seen the run{bars}. Right: honest "
        "bands follow the diagonal. Below it they are too narrow, and above it too wide.",
        (9, 3.9),
    )


def fit_chart(model: Surrogate, column: int, label: Callable[[str], str] = str) -> Chart:
    """One output of a model of one input, over its runs. `label` adds units to names."""
    name, x = label(model.output_names_[column]), model.X_train_[:, 0]

    def draw(figure: Figure) -> None:
        (axes,) = panels(figure, 1)
        grid = np.linspace(x.min(), x.max(), 300)
        posterior = model.posterior(grid[:, None], noise=False)
        mean, low, high, y = (
            values.reshape(len(values), -1)[:, column]
            for values in (posterior.mean, *posterior.interval(0.95), model.y_train_)
        )
        axes.fill_between(grid, low, high, color=SKY, alpha=0.4, lw=0)
        axes.plot(grid, mean, color=BLUE)
        shown = thinned(len(y))
        _dots(axes, x[shown], y[shown], len(y), ORANGE, "runs")
        axes.set(xlabel=short_label(label(model.input_names_[0])), ylabel=short_label(name))

    return Chart(draw, f"The runs, and the surrogate for {name} with the function's 95% band.")


def effects_chart(
    name: str, curves: Mapping[str, tuple[Array, Estimate]], runs: Mapping[str, Array], caption: str
) -> Chart:
    """One panel for each input, the strongest first. `runs` gives the values that were run."""
    varied = [key for key, (grid, _) in curves.items() if np.ptp(grid) > 0] or list(curves)
    order = sorted(varied, key=lambda key: -np.ptp(curves[key][1].value))[:_MOST_PANELS]
    columns = 3 if len(order) in (5, 6, 9) else 4
    rows = -(-len(order) // columns)

    def draw(figure: Figure) -> None:
        for axes, key in zip(panels(figure, len(order), columns, sharey=True), order, strict=True):
            curve_with_band(axes, *curves[key])
            if key in runs:
                ticks = np.unique(runs[key][thinned(len(runs[key]), 200)])
                below = axes.get_xaxis_transform()
                axes.vlines(ticks, 0, 0.035, GREY, lw=0.5, alpha=0.7, transform=below)
            axes.set_xlabel(short_label(key, 24))
            axes.locator_params(nbins=4)
            axes.margins(y=0.1)
            axes.grid(axis="y")
        figure.supylabel(short_label(name, 32), fontsize="medium")

    caption += " Bands are 95% intervals." + " Ticks mark the runs." * bool(runs)
    if len(order) < len(varied):
        caption += f" The strongest {len(order)} of {len(varied)} inputs are shown."
    return Chart(draw, caption, (9 if len(order) > 1 else 6, 2.2 * rows + 0.6 * (rows == 1)))


def distribution_chart(name: str, statistics: OutputStatistics, observed: Array | None) -> Chart:
    """The output's density, over a histogram of the runs if they are given."""

    def draw(figure: Figure) -> None:
        (axes,) = panels(figure, 1)
        if observed is not None:
            bins = int(np.clip(1.5 * len(observed) ** 0.5, 8, 60))
            axes.hist(observed, bins, density=True, color=PALE, label="the runs in the table")
        curve_with_band(axes, statistics.grid, statistics.density, "under the input distributions")
        axes.axvline(float(statistics.mean), color=ORANGE, lw=1.2, label="its mean")
        axes.set(xlabel=short_label(name, 60), ylabel="Probability density", ylim=(0, None))
        figure.legend(loc="outside upper center", ncols=3)

    caption = f"The distribution of {name}, smoothed, with a 95% band for the surrogate's error."
    return Chart(draw, caption, (9, 3.2))


def sobol_chart(name: str, inputs: Sequence[str], first: Estimate, total: Estimate) -> Chart:
    """Paired bars with intervals, the largest total on top."""
    order = np.argsort(-total.value, kind="stable")[:_MOST_BARS]
    places = np.arange(len(order))

    def draw(figure: Figure) -> None:
        (axes,) = panels(figure, 1)
        for index, shift, colour, label in (
            (first, -0.19, BLUE, "alone (first order)"),
            (total, 0.19, SKY, "with its interactions (total)"),
        ):
            low, high = index.interval(0.95)
            axes.barh(places + shift, index.value[order], 0.36, color=colour, label=label)
            axes.hlines(places + shift, low[order], high[order], INK, lw=1.1)
        axes.set_yticks(places, [short_label(inputs[k]) for k in order])
        axes.set(xlabel=f"Share of the variance of {short_label(name)}", xlim=(0, None))
        axes.invert_yaxis()
        axes.grid(axis="x")
        figure.legend(loc="outside upper center", ncols=2)

    caption = f"Sobol indices of {name}, with 95% intervals."
    if len(order) < len(inputs):
        caption += f" The largest {len(order)} of {len(inputs)} are shown."
    return Chart(draw, caption, (9, 1.2 + 0.33 * len(order)))


def failure_chart(
    names: Sequence[str], completed: Array, failed: Array, region: FailureRegion | None
) -> Chart:
    """Failed runs among the others, in the two inputs that separate them most."""
    separation = stats.ks_2samp(completed, failed, method="asymp").statistic
    if region is not None:
        separation = separation + (np.isfinite(region.lower) | np.isfinite(region.upper))
    clouds = {"completed": (completed, SKY), "failed": (failed, RED)}
    caption = "Where runs failed, in the inputs that separate them most."
    return scatter_chart(names, np.argsort(-separation)[:2], clouds, caption)


def scatter_chart(
    names: Sequence[str],
    columns: NDArray[np.intp],
    clouds: Mapping[str, tuple[Array, str]],
    caption: str,
) -> Chart:
    """Labelled sets of inputs with their colours, in one or two columns. Red ones are crosses."""
    columns = np.sort(columns)

    def draw(figure: Figure) -> None:
        (axes,) = panels(figure, 1)
        for height, (label, (X, colour)) in enumerate(clouds.items()):
            x, *rest = X[thinned(len(X))][:, columns].T
            y = rest[0] if rest else np.full(len(x), height)
            if len(x) and colour == RED:
                axes.scatter(x, y, 26, RED, marker="x", lw=1.2, label=label, zorder=4)
            elif len(x):
                _dots(axes, x, y, len(X), colour, label)
        axes.set_xlabel(short_label(names[columns[0]]))
        if len(columns) > 1:
            axes.set_ylabel(short_label(names[columns[1]]))
        else:
            axes.set_yticks([])
        figure.legend(loc="outside upper center", ncols=len(clouds))

    return Chart(draw, caption, (6, 3.8))
