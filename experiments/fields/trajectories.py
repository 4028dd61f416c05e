"""The three Kraichnan-Orszag modes over time, as one output."""

from functools import partial

import numpy as np
from matplotlib.figure import Figure

import surrogate_uq as suq
from experiments.fields.common import coverage, field_rmse, options
from experiments.publish import publish
from problems.kraichnan_orszag import END_TIME, KRAICHNAN_ORSZAG, modes
from problems.problem import Array
from surrogate_uq.report.charts import curve_with_band
from surrogate_uq.report.maps import index_chart, map_chart, prediction_maps
from surrogate_uq.report.page import Chart, Page, Section
from surrogate_uq.report.style import ORANGE, panels

TIMES = np.linspace(0, END_TIME, 101)


def against_truth(figure: Figure, estimate: suq.Estimate, truth: Array) -> None:
    for mode, axes in enumerate(panels(figure, 3)):
        curve_with_band(axes, TIMES, estimate[:, mode], "Surrogate")
        axes.plot(TIMES, truth[:, mode], "--", color=ORANGE, label="Monte Carlo")
        axes.set(title=f"y{mode + 1}", xlabel="t")
    axes.legend()


def main() -> None:
    given, problem = options("trajectories", __doc__), KRAICHNAN_ORSZAG
    X, new = problem.design(problem.usual_runs, given.seed), problem.sample(4096, given.seed)
    model = suq.FieldSurrogate(random_state=given.seed).fit(X, modes(X, TIMES))
    truth, posterior = modes(new, TIMES), model.posterior(new)
    found, indices = suq.propagate(model, problem.inputs), suq.sobol(model, problem.inputs)

    order = np.argsort(((posterior.mean - truth) ** 2).mean((1, 2)))
    shown = order[[len(order) // 2, len(order) * 99 // 100]]
    maps = [prediction_maps(truth[k], posterior.mean[k], posterior.std[k]) for k in shown]
    summary = (
        f"From {len(X)} runs, new trajectories have an RMSE of "
        f"{field_rmse(posterior.mean, truth):.3f}, "
        f"and the 95% bands hold {coverage(posterior.interval(), truth):.1%} of their values."
    )
    moments = [
        Chart(partial(against_truth, estimate=estimate, truth=true), caption, (9, 2.6))
        for estimate, true, caption in (
            (found.mean, truth.mean(0), "The mean, with its 95% band."),
            (found.variance, truth.var(0), "The variance, with its 95% band."),
        )
    ]
    caption = "The trajectories with the median error (top) and its 99th percentile, by time step."
    sections = [
        Section("Predictions", [summary, map_chart(maps, caption)]),
        Section("Statistics", moments),
        Section("Sensitivity", [index_chart(indices.names, indices.first, indices.total)]),
    ]
    results = {"model": model, "mean": found.mean, "variance": found.variance, "sobol": indices}
    publish(results, Page("Kraichnan-Orszag trajectories", "", sections), given.out)


if __name__ == "__main__":
    main()
