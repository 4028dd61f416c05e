"""Five faces of a cube: a surface with creases, for a shallow and a deep GP-LVM."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import surrogate_uq as suq
from experiments.deep.common import Outcome, reconstruction_error
from problems.manifolds import open_box
from surrogate_uq.report.page import Block, Chart, DataTable, Page, Section
from surrogate_uq.report.pages.gplvm import gplvm_page
from surrogate_uq.report.style import BLUE


def run(data: Path | None = None) -> Outcome:
    (points, faces), (new, _) = open_box(500), open_box(300, seed=1)
    models = {
        "Shallow": suq.GPLVM(2, n_inducing=60).fit(points),
        "One hidden layer": suq.GPLVM(2, 1, n_inducing=60, hidden_width=3).fit(points),
    }
    samples = {name: model.sample(1500) for name, model in models.items()}

    def draw(figure: Figure) -> None:
        for k, (name, cloud) in enumerate({"Data": points, **samples}.items(), 1):
            axes = figure.add_subplot(1, 3, k, projection="3d")
            axes.plot(*cloud.T, ".", ms=1.8, color=BLUE, alpha=0.6, rasterized=True)
            axes.view_init(62, -70)
            axes.set(title=name, xticks=[-1, 1], yticks=[-1, 1], zticks=[-1, 1])

    rows = []
    for name, model in models.items():
        x, y, z = samples[name].T
        off_surface = np.abs(np.max([np.abs(x), np.abs(y), -z], 0) - 1)
        error = reconstruction_error(model, model.transform(new), new)
        rows.append([name, f"{model.bound_:.0f}", f"{error:.3f}", f"{np.median(off_surface):.3f}"])
    header = ["Model", "Bound", "Error on new points", "Median distance of samples from the box"]
    blocks: list[Block] = [
        Chart(draw, "The data, and new points from each model."),
        DataTable(header, rows),
    ]
    sections = [Section("Generated points", blocks)]
    for name, model in models.items():
        sections.append(Section(name, gplvm_page(model, faces).sections[0].blocks))
    return {**models, "samples": samples}, Page("The open box", __doc__, sections)
