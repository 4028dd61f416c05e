"""One-dimensional regression, on a draw from a GP whose hyperparameters are known."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from experiments.deep.common import Outcome, collapsed, draw_posterior
from problems.problem import Array
from surrogate_uq.report.formats import interval, plus_minus
from surrogate_uq.report.page import Chart, DataTable, Page, Section
from surrogate_uq.report.style import BLUE, GREY, ORANGE, panels

TRUTH = {"weight": 1.0, "signal_std": 2.0, "noise_std": 0.3}
REPEATS = 40
GRID = np.linspace(0, 12, 300)


def draw_data(runs: int, seed: int) -> tuple[Array, Array, Array]:
    """Inputs, noisy outputs, and the function on `GRID`."""
    rng = np.random.default_rng(seed)
    kernel = TRUTH["signal_std"] ** 2 * np.exp(
        -0.5 * (TRUTH["weight"] * (GRID[:, None] - GRID)) ** 2
    )
    function = np.linalg.cholesky(kernel + 1e-9 * np.eye(len(GRID))) @ rng.standard_normal(
        len(GRID)
    )
    rows = rng.choice(len(GRID), runs, replace=False)
    return (
        GRID[rows, None],
        function[rows] + TRUTH["noise_std"] * rng.standard_normal(runs),
        function,
    )


def coverage() -> dict[str, int]:
    """In how many of `REPEATS` fresh data sets each 95% interval holds the true value."""
    fits = [collapsed(0).fit(*draw_data(50, seed)[:2]).hyperparameters_ for seed in range(REPEATS)]
    ends = {name: np.array([np.ravel(fit[name].interval()) for fit in fits]) for name in TRUTH}
    return {k: int(np.sum((ends[k][:, 0] < v) & (v < ends[k][:, 1]))) for k, v in TRUTH.items()}


def run(data: Path | None = None) -> Outcome:
    X, y, function = draw_data(50, seed=0)
    model = collapsed(0).fit(X, y)
    found = model.hyperparameters_ | {"weight": model.hyperparameters_["weight"][0]}

    def fit(figure: Figure) -> None:
        (axes,) = panels(figure, 1)
        draw_posterior(axes, GRID, model.posterior(GRID[:, None], noise=False))
        axes.plot(GRID, function, "--", color=GREY, label="truth")
        axes.plot(X[:, 0], y, ".", color=ORANGE, label="observations")
        axes.set(xlabel="x", ylabel="y")
        figure.legend(loc="outside upper center", ncols=4)

    def posteriors(figure: Figure) -> None:
        for axes, (name, value) in zip(panels(figure, 3), TRUTH.items(), strict=True):
            axes.hist(found[name].draws, 25, density=True, color=BLUE)
            axes.axvline(value, color=ORANGE)
            axes.set(xlabel=name, yticks=[])

    held = coverage()
    caption = (
        "The true weight is about 3.5 per standard deviation of x, far out in its N(0, 1) prior, "
        "which pulls the weight's intervals low."
    )
    header = [
        "Hyperparameter",
        "Truth",
        "Estimate",
        "95% interval",
        f"Holds, of {REPEATS} data sets",
    ]
    rows = [
        [k, f"{v:g}", plus_minus(found[k]), interval(found[k]), str(held[k])]
        for k, v in TRUTH.items()
    ]
    sections = [
        Section("Fit", [Chart(fit, "The function's posterior, without hidden layers.")]),
        Section(
            "Hyperparameters",
            [
                Chart(posteriors, "Posteriors, with the true values in orange.", (9, 2.4)),
                DataTable(header, rows, caption),
            ],
        ),
    ]
    return {"model": model}, Page("Regression in one dimension", __doc__, sections)
