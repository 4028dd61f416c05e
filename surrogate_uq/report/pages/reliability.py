"""The page of a failure probability."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from surrogate_uq.analysis.reliability.probability import FailureProbability, cautions
from surrogate_uq.analysis.space_filling import column_scales
from surrogate_uq.core.messages import number
from surrogate_uq.report.charts import scatter_chart
from surrogate_uq.report.describe import page_for
from surrogate_uq.report.page import Block, Callout, Chart, DataTable, Page, Section
from surrogate_uq.report.style import GREY, ORANGE, RED, SKY, panels

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_DRIVERS = 8


def failure_regions(found: FailureProbability) -> list[Chart]:
    """The failing inputs among the runs, in the two inputs where they are least usual."""
    if not len(found.failing):
        return []
    scores = (found.failing - np.median(found.runs, axis=0)) / column_scales(found.runs)
    moved = found.importance.value if found.importance else np.square(scores).mean(0)
    columns = np.argsort(-moved)[:2]
    clouds = {"failing": (found.failing, GREY), "runs": (found.runs, ORANGE)}
    caption = "Where failure is likeliest, in the inputs that it moves most."
    return [scatter_chart(found.input_names, columns, clouds, caption, found.columns)]


def _spread_chart(found: FailureProbability) -> Chart:
    def draw(figure: Figure) -> None:
        (axes,) = panels(figure, 1)
        low, high = found.interval(0.99)
        logarithmic = high > 10 * low > 0
        edges = (np.geomspace if logarithmic else np.linspace)(low, high, 31)
        axes.hist(found.draws, edges.tolist(), color=SKY)
        axes.axvline(found.value, color=RED)
        axes.set(xscale="log" if logarithmic else "linear", xlabel="probability", yticks=[])

    return Chart(draw, "The probabilities of the sampled functions, and their median.", (6, 2.8))


def driver_blocks(found: FailureProbability) -> list[Block]:
    """The inputs that drive failure, and where it happens."""
    if found.importance is None or len(found.input_names) < 2:
        return [*failure_regions(found)]
    low, high = found.importance.interval(0.95)
    rows = [
        [found.input_names[k], f"{found.importance.value[k]:.0%}", f"{low[k]:.0%} to {high[k]:.0%}"]
        for k in np.argsort(-found.importance.value)[:_MOST_DRIVERS]
    ]
    caption = "What drives failure: how far each input is from its usual values when a run fails."
    return [DataTable(["Input", "Share", "95% interval"], rows, caption), *failure_regions(found)]


def probability_data(found: FailureProbability) -> dict[str, Any]:
    """The results for `--json`."""
    return {
        "event": found.event,
        "probability": found,
        "noise": found.noise,
        "importance": found.importance,
        "extrapolating": found.extrapolating,
        "notes": [text for _, text in cautions(found)],
    }


def probability_in_words(found: FailureProbability) -> str:
    low, high = found.interval(0.95)
    return f"{number(found.value)}, with a 95% interval of {number(low)} to {number(high)}"


@page_for.register
def reliability_page(found: FailureProbability) -> Page:
    points, subject = cautions(found), "a single run" if found.noise else "the mean response"
    blocks: list[Block] = [
        Callout("caution" if points else "note", probability_in_words(found), points),
        f"The standard error is {number(found.surrogate_std, digits=2)} from the surrogate and "
        f"{number(found.monte_carlo_std, digits=2)} from sampling. Of its {len(found.runs):,} "
        f"runs, {found.runs_failing:,} fail.",
        *([_spread_chart(found)] if np.ptp(found.interval(0.95)) else []),
        *driver_blocks(found),
    ]
    data = {"type": "FailureProbability"} | probability_data(found)
    subtitle = f"That {found.event}, for {subject}"
    return Page("Failure probability", subtitle, [Section("Estimate", blocks)], data)
