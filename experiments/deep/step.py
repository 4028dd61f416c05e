"""A unit step from 30 runs, with no, one and two hidden layers."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from experiments.deep.common import Outcome, collapsed, draw_posterior, score_table
from problems.step import STEP
from surrogate_uq.report.page import Chart, Page, Section
from surrogate_uq.report.style import GREY, ORANGE, panels


def run(data: Path | None = None) -> Outcome:
    X, y, X_test, y_test = STEP.split(seed=0)
    models = {f"L = {layers}": collapsed(layers).fit(X, y) for layers in range(3)}
    models["L = 2, free hidden noise"] = collapsed(2, free_hidden_noise=True).fit(X, y)
    gap = np.array([X[y == 0].max(), X[y == 1].min()])

    def fits(figure: Figure, reach: float, paths: int) -> None:
        grid = np.linspace(-reach, reach, 500)
        for axes, (name, model) in zip(panels(figure, 4, sharey=True), models.items(), strict=True):
            draw_posterior(axes, grid, model.posterior(grid[:, None]))
            if paths:
                axes.plot(grid, model.sample_paths(paths)(grid[:, None]).T, color=GREY, lw=0.5)
            axes.plot(X[:, 0], y, ".", color=ORANGE)
            axes.set(title=name, xlabel="x", xlim=(-reach, reach))

    def densities(figure: Figure) -> None:
        values = np.linspace(-0.5, 1.5, 300)
        for axes, (name, model) in zip(panels(figure, 4), models.items(), strict=True):
            posterior = model.posterior(np.full((len(values), 1), gap.mean()))
            axes.plot(values, np.exp(posterior.log_prob(values)))
            axes.set(title=name, xlabel="y", ylim=(0, None))

    blocks = [
        Chart(lambda f: fits(f, 1.0, 0), "The runs, the mean and the 95% band.", (9, 2.8)),
        Chart(lambda f: fits(f, 0.12, 12), "Near the jump, with sample paths.", (9, 2.8)),
        Chart(densities, "The predicted density halfway between the two nearest runs.", (9, 2.4)),
    ]
    table = score_table({name: (model, X_test, y_test) for name, model in models.items()})
    return models, Page("The step", __doc__, [Section("Fits", blocks), Section("Scores", [table])])
