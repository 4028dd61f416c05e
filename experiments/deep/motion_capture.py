"""Walking, as 59 joint angles: its cycle, a newly generated walk, and hidden channels."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import surrogate_uq as suq
from experiments.deep.common import Outcome, imputation_scores
from problems.manifolds import MOCAP_CREDIT, hide_half, motion_capture
from problems.problem import Array
from surrogate_uq.report.layer_charts import draw_latent_points
from surrogate_uq.report.page import Chart, DataTable, Page, Section
from surrogate_uq.report.pages.gplvm import gplvm_page
from surrogate_uq.report.style import BLUE, GREY, ORANGE, SKY, panels

TRIALS, NEW_TRIAL = ("07_01", "07_02", "07_09"), "07_10"
SHOWN = {"rfemur_0": "Right hip", "rtibia_0": "Right knee", "lhumerus_0": "Left shoulder"}
FRAME_RATE = 120
HARMONICS = np.arange(6)


def waves(phase: Array) -> Array:
    angles = 2 * np.pi * np.outer(phase, HARMONICS)
    return np.c_[np.cos(angles), np.sin(angles[:, 1:])]


def cycle(track: Array, relevance: Array) -> tuple[float, Array]:
    """The period, in frames, and Fourier coefficients of the loop that best fits a latent track."""
    frames, fits = np.arange(len(track)), []
    for period in np.arange(0.75 * FRAME_RATE, 1.5 * FRAME_RATE, 0.5):
        coefficients = np.linalg.lstsq(waves(frames / period), track)[0].astype(np.float64)
        misfit = np.square((waves(frames / period) @ coefficients - track) * relevance).sum()
        fits.append((misfit, float(period), coefficients))
    return min(fits, key=lambda fit: fit[0])[1:]


def new_walk(model: suq.GPLVM, real: Array) -> tuple[list[Chart], dict[str, Array]]:
    """Four strides around the loop of the first trial, at a pace that quickens by a third."""
    period, coefficients = cycle(model.embedding_[: len(real)], model.relevance_)
    pace = np.linspace(1, 4 / 3, round(4 * period * 6 / 7)) / period
    track = waves(np.cumsum(pace)) @ coefficients
    lifted = model.lift(track)
    walk, (low, high) = model.lift(track, noise=False).sample(1)[0], lifted.interval(0.95)

    def draw_loop(figure: Figure) -> None:
        for axes, pair in zip(panels(figure, 2), [(0, 1), (0, 2)], strict=True):
            draw_latent_points(axes, model, pair)
            axes.plot(*track[:, pair].T, color=ORANGE)

    def draw_angles(figure: Figure) -> None:
        seconds = np.arange(len(walk)) / FRAME_RATE
        for axes, (name, title) in zip(
            panels(figure, 3, 1, sharex=True), SHOWN.items(), strict=True
        ):
            k = model.column_names_.index(name)
            axes.fill_between(seconds, low[:, k], high[:, k], color=SKY, alpha=0.5, lw=0)
            axes.plot(seconds, walk[:, k], color=BLUE, label="generated")
            axes.plot(seconds[: len(real)], real[:, k], "--", color=GREY, label="recorded")
            axes.set_ylabel(f"{title} (°)")
        axes.set_xlabel("Seconds")
        figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=2)

    charts = [
        Chart(draw_loop, f"The walking cycle, of {period / FRAME_RATE:.2f} s, over the frames."),
        Chart(draw_angles, "A new walk that speeds up, lifted from that loop.", (9, 5)),
    ]
    return charts, {"track": track, "walk": walk}


def run(data: Path | None = None) -> Outcome:
    frames = motion_capture(TRIALS, data)
    held_out = np.random.default_rng(0).random(len(frames)) < 0.15
    train = frames[~held_out]
    imputer = suq.GPLVM(9).fit(train)
    tests = {
        "Held-out frames": frames[held_out],
        "Another trial": motion_capture([NEW_TRIAL], data),
    }
    rows = []
    for name, test in tests.items():
        hidden = hide_half(test.to_numpy())
        scores = imputation_scores(
            imputer.impute(hidden), train.to_numpy(), hidden, test.to_numpy()
        )
        rows += [[name, *score] for score in scores]
    header = ["Frames", "Method", "Standardised RMSE", "RMSE (°)", "95% band holds"]
    caption = "A pooled imputer also learns from the half-hidden frames; the others do not."

    model = suq.GPLVM(9).fit(frames)
    charts, generated = new_walk(model, frames.loc[TRIALS[0]].to_numpy())
    sections = [
        Section("A new walk", charts),
        Section("Half of the channels hidden", [DataTable(header, rows, caption, 2)]),
        *gplvm_page(model, frames.index).sections,
    ]
    return {"model": model, **generated}, Page(
        "Motion capture", f"{__doc__} {MOCAP_CREDIT}", sections
    )
