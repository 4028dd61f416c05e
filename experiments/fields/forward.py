"""Forward uncertainty quantification of the elliptic problem, against Monte Carlo."""

import numpy as np
from matplotlib.figure import Figure

import surrogate_uq as suq
from experiments.fields.common import FAMILIES, coverage, field_rmse, options
from experiments.publish import publish
from problems import elliptic
from surrogate_uq.report.charts import curve_with_band
from surrogate_uq.report.maps import Map, map_chart, prediction_maps
from surrogate_uq.report.page import Chart, DataTable, Page, Section
from surrogate_uq.report.style import GREY, panels

SAMPLES = 2048
POINTS = ((8, 32), (32, 32), (48, 0))


def main() -> None:
    given = options("elliptic_forward", __doc__, list(FAMILIES))
    problem = FAMILIES[given.fields]
    X, y, X_test, y_test = problem.split(given.seed)
    model = suq.FieldSurrogate(random_state=given.seed).fit(X, y)
    posterior = model.posterior(X_test)
    truth = elliptic.solve(problem.fields(2 * SAMPLES, seed=given.seed + 1))
    samples = problem.fields(SAMPLES, seed=given.seed + 2)
    found = {
        f"{SAMPLES:,} given samples": suq.propagate(model, samples),
        "The learned density": suq.propagate(model, n=SAMPLES),
    }

    summary = (
        f"{problem.description} From {len(X)} runs ({model.design_}), new fields have an RMSE of "
        f"{field_rmse(posterior.mean, y_test):.4f}, and the 95% bands hold "
        f"{coverage(posterior.interval(), y_test):.1%} of their values."
    )
    example = [
        Map("log k", X_test[0]),
        *prediction_maps(y_test[0], posterior.mean[0], posterior.std[0]),
    ]
    sections = [Section("Predictions", [summary, map_chart([example], "A new field.")])]
    rows, results = [], dict[str, object](model=model)
    moments = {"Mean": truth.mean(0), "Variance": truth.var(0, ddof=1)}
    for source, result in found.items():
        maps = []
        for (name, reference), estimate in zip(
            moments.items(), (result.mean, result.variance), strict=True
        ):
            inner = estimate[1:-1]
            error = np.sqrt(np.mean((inner.value - reference[1:-1]) ** 2))
            rows.append([source, name, f"{error:.1e}", f"{np.sqrt(np.mean(inner.std**2)):.1e}"])
            maps.append(prediction_maps(reference, estimate.value, estimate.std))
            results[f"{name} from {source.lower()}"] = estimate
        sections.append(Section(source, [map_chart(maps, "The mean (top) and the variance of T.")]))
    for name, own in (("Mean", y.mean(0)), ("Variance", y.var(0, ddof=1))):
        error = np.sqrt(np.mean((own - moments[name])[1:-1] ** 2))
        rows.append([f"The {len(X)} runs alone", name, f"{error:.1e}", ""])

    def densities(figure: Figure) -> None:
        for axes, point in zip(panels(figure, len(POINTS)), POINTS, strict=True):
            values = truth[:, point[0], point[1]]
            grid = np.linspace(values.min(), values.max(), 101)
            axes.hist(values, 40, density=True, color=GREY, alpha=0.3, label="Monte Carlo")
            curve_with_band(
                axes, grid, next(iter(found.values())).at(*point).density(grid), "Surrogate"
            )
            axes.set(xlabel=f"T at node {point}")
        axes.legend()

    caption = f"Root mean squares over the inner nodes. The reference is {len(truth):,} solves."
    table = DataTable(["Inputs", "Statistic", "Error", "Standard error"], rows, caption, 2)
    chart = Chart(densities, "Densities from the given samples, with 95% bands.", (9, 2.6))
    sections.append(Section("Against Monte Carlo", [table, chart]))
    publish(results, Page("The elliptic problem, forward", "", sections), given.out)


if __name__ == "__main__":
    main()
