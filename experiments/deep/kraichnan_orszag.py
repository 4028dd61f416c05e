"""The Kraichnan-Orszag problem from 200 runs, with no and two hidden layers."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import surrogate_uq as suq
from experiments.deep.common import Outcome, collapsed, draw_posterior, score_table
from problems.kraichnan_orszag import END_TIME, KRAICHNAN_ORSZAG, modes
from problems.problem import Array
from surrogate_uq.report.page import Block, Chart, DataTable, Page, Section
from surrogate_uq.report.style import BLUE, GREY, ORANGE

PROBLEM = KRAICHNAN_ORSZAG
TIMES = np.linspace(0, END_TIME, 21)
REFERENCE_RUNS = 2**15
EARLIER = 8  # the index of a time at which y2 is still smooth in ξ1; by t = 10 it is a spike
BAND = 0.05
EDGES = np.linspace(-1.6, 1.6, 49)
REFERENCE = "Monte Carlo"


def slices(models: dict[str, suq.DeepGP], time: float, output: int) -> Chart:
    """y2 at `time`, which is this `output` of the models."""
    xi1, levels = np.linspace(-0.4, 0.4, 801), (-0.6, 0.0, 0.6)

    def draw(figure: Figure) -> None:
        grid = figure.subplots(len(models), len(levels), sharex=True, sharey="col")
        for row, (name, model) in zip(grid, models.items(), strict=True):
            for axes, xi2 in zip(row, levels, strict=True):
                X = np.c_[xi1, np.full_like(xi1, xi2)]
                draw_posterior(axes, xi1, model.posterior(X), output)
                axes.plot(xi1, modes(X, time)[:, 0, 1], color=ORANGE, lw=1, label="truth")
                axes.set_title(f"{name}, ξ2 = {xi2:g}")
        figure.supxlabel("ξ1", fontsize="medium")
        figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=3)

    return Chart(draw, f"Slices of y2 at t = {time:g} across the bifurcation at ξ1 = 0.", (9, 5.2))


def histograms(values: Array) -> Array:
    """(times, modes, bins): the density of values (draws, times, modes)."""
    counts = np.apply_along_axis(lambda column: np.histogram(column, EDGES)[0], 0, values)
    return np.moveaxis(counts, 0, -1) / len(values) / np.diff(EDGES)


def over_time(
    models: dict[str, suq.DeepGP], reference: Array
) -> tuple[list[Block], dict[str, object]]:
    shape = reference.shape[1:]
    truth = {"mean": reference.mean(0), "variance": reference.var(0)}
    moments, densities = {}, {REFERENCE: histograms(reference)}
    for name, model in models.items():
        statistics = suq.propagate(model, PROBLEM.inputs, n=2048, paths=64)
        moments[name] = {"mean": statistics.mean, "variance": statistics.variance}
        draws = model.sample_paths(16)(PROBLEM.sample(4096, seed=1))
        densities[name] = histograms(draws.reshape(-1, *shape))

    def draw_moments(figure: Figure) -> None:
        for row, kind in zip(figure.subplots(2, 3, sharex=True), truth, strict=True):
            for mode, axes in enumerate(row):
                for (name, found), colour in zip(moments.items(), (GREY, BLUE), strict=True):
                    parts = (found[kind].value, *found[kind].interval(0.95))
                    value, low, high = (part.reshape(shape)[:, mode] for part in parts)
                    axes.fill_between(TIMES, low, high, color=colour, alpha=0.3, lw=0)
                    axes.plot(TIMES, value, color=colour, label=name)
                axes.plot(TIMES, truth[kind][:, mode], ".", color=ORANGE, label=REFERENCE)
                axes.set(title=f"{kind.capitalize()} of y{mode + 1}", xlabel="t")
        figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=3)

    def draw_densities(figure: Figure) -> None:
        grid = figure.subplots(len(densities), 3, sharex=True, sharey=True)
        for row, (name, density) in zip(grid, densities.items(), strict=True):
            for mode, axes in enumerate(row):
                centres = (EDGES[1:] + EDGES[:-1]) / 2
                mesh = axes.pcolormesh(TIMES, centres, density[:, mode].T, vmax=2, rasterized=True)
                axes.set_title(f"y{mode + 1}, {name}")
        figure.supxlabel("t", fontsize="medium")
        figure.colorbar(mesh, ax=grid, label="Density", extend="max", shrink=0.6)

    rows = []
    for name, found in moments.items():
        errors = [np.abs(found[kind].value - truth[kind].ravel()).max() for kind in truth]
        distance = (np.abs(densities[name] - densities[REFERENCE]) @ np.diff(EDGES)).mean() / 2
        rows.append([name, *(f"{value:.4f}" for value in (*errors, distance))])
    header = ["Model", "Worst error of a mean", "Of a variance", "Mean distance of a density"]
    blocks: list[Block] = [
        f"One model predicts all three modes at {len(TIMES)} times. The reference is "
        f"{REFERENCE_RUNS:,} runs of the simulator.",
        Chart(draw_moments, "Moments over time, with the surrogates' 95% bands.", (9, 5.2)),
        Chart(draw_densities, "The density of each mode over time.", (9, 6.4)),
        DataTable(header, rows, "The distance is the total variation between histograms."),
    ]
    return blocks, {"times": TIMES, "moments": moments, "reference": truth, "densities": densities}


def run(data: Path | None = None) -> Outcome:
    X, y, X_test, y_test = PROBLEM.split(seed=0)
    final = {f"L = {layers}": collapsed(layers).fit(X, y) for layers in (0, 2)}
    X_band = X_test * [BAND, 1]
    tests = {"the square": (X_test, y_test), f"|ξ1| < {BAND}": (X_band, PROBLEM.simulate(X_band))}
    table = score_table(
        {f"{name}, on {where}": (final[name], *tests[where]) for where in tests for name in final}
    )
    history = modes(X, TIMES).reshape(len(X), -1)
    all_modes = {f"L = {layers}": collapsed(layers).fit(X, history) for layers in (0, 2)}
    blocks, results = over_time(all_modes, modes(PROBLEM.sample(REFERENCE_RUNS), TIMES))
    earlier = slices(all_modes, TIMES[EARLIER], 3 * EARLIER + 1)
    sections = [
        Section("The bifurcation", [earlier, slices(final, END_TIME, 0), table]),
        Section("Over time", blocks),
    ]
    return {"final": final, "all_modes": all_modes, **results}, Page(
        "Kraichnan-Orszag", __doc__, sections
    )
