"""Frames of a video of one face: its latent space, new faces, and hidden pixels."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import surrogate_uq as suq
from experiments.deep.common import Outcome
from problems.manifolds import FACE_SHAPE, frey_faces, hide_half
from problems.problem import Array
from surrogate_uq.report.page import Chart, Page, Section
from surrogate_uq.report.pages.gplvm import gplvm_page

SHOWN = 12
HELD_OUT = 200


def gallery(rows: Mapping[str, Array], caption: str) -> Chart:
    def draw(figure: Figure) -> None:
        for axes, (name, faces) in zip(
            figure.subplots(len(rows), squeeze=False).flat, rows.items(), strict=True
        ):
            strip = np.hstack(list(faces[:SHOWN].reshape(-1, *FACE_SHAPE)))
            axes.imshow(strip, cmap="gray", vmin=0, vmax=255)
            axes.set(xticks=[], yticks=[], ylabel=name)

    return Chart(draw, caption, (9, 1.1 * len(rows)))


def run(data: Path | None = None) -> Outcome:
    frames = frey_faces(data)
    test = np.random.default_rng(0).permutation(len(frames))[:HELD_OUT]
    model = suq.GPLVM(16, max_iter=300).fit(np.delete(frames, test, 0))
    truth, hidden = frames[test], hide_half(frames[test])
    filled = model.impute(hidden)
    errors = (filled.mean - truth)[np.isnan(hidden)]
    inside = (np.abs(filled.cdf(truth) - 0.5) <= 0.475)[np.isnan(hidden)]

    centre, sweep = np.median(model.embedding_, 0), np.linspace(0.03, 0.97, SHOWN)
    along = {}
    for k in range(3):
        points = np.tile(centre, (SHOWN, 1))
        points[:, k] = np.quantile(model.embedding_[:, k], sweep)
        along[f"z{k}"] = model.inverse_transform(points)
    new = model.sample(SHOWN, noise=False)
    lifted = [
        gallery(along, "Moving along each of the three most relevant dimensions."),
        gallery({"new": new}, "Faces drawn from the learned latent density."),
    ]
    caption = (
        f"Held-out frames with half of their pixels hidden. Over {HELD_OUT} frames the RMSE is "
        f"{np.sqrt(np.mean(errors**2)):.1f} grey levels; the 95% band holds {inside.mean():.1%}."
    )
    restored = gallery({"given": hidden, "imputed": filled.mean, "true": truth}, caption)
    sections = [Section("Lifted faces", lifted), Section("Hidden pixels", [restored])]
    credit = "Data: Frey, Colmenarez and Huang, CVPR 1998."
    page = Page("Faces", f"{__doc__} {credit}", [*sections, *gplvm_page(model).sections[:2]])
    return {"model": model, "new": new}, page
