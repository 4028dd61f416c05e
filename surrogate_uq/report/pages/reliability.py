"""The page of a failure probability."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from surrogate_uq.analysis.reliability.probability import FailureProbability
from surrogate_uq.analysis.space_filling import column_scales
from surrogate_uq.core.messages import Level, number, percent
from surrogate_uq.report.charts import scatter_chart
from surrogate_uq.report.describe import page_for
from surrogate_uq.report.page import Block, Callout, Chart, Page, Section
from surrogate_uq.report.style import GREY, ORANGE, RED, SKY, panels

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def cautions(found: FailureProbability) -> list[tuple[Level, str]]:
    """What would make the probability less sure than its interval says."""
    points: list[tuple[Level, str]] = []
    if not found.runs_failing:
        sentence = "No run is past the threshold, so this rests on extrapolation; add runs near it."
        points.append(("caution", sentence))
    if found.extrapolating > 0.25:
        share = percent(found.extrapolating)
        points.append(("caution", f"Of the failing inputs, {share} lie outside the runs."))
    return points


def failure_regions(found: FailureProbability) -> list[Chart]:
    """The failing inputs among the runs, in the two inputs where they are least usual."""
    if not len(found.failing):
        return []
    scores = (found.failing - np.median(found.runs, axis=0)) / column_scales(found.runs)
    columns = np.argsort(-np.square(scores).mean(0))[:2]
    clouds = {"past the threshold": (found.failing, GREY), "runs": (found.runs, ORANGE)}
    caption = "Where failure is likeliest, in the inputs that it moves most."
    return [scatter_chart(found.input_names, columns, clouds, caption)]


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


@page_for.register
def reliability_page(found: FailureProbability) -> Page:
    event = f"{found.output} {'>' if found.above else '<'} {found.threshold:.12g}"
    low, high = found.interval(0.95)
    headline = f"{number(found.value)}, with a 95% interval of {number(low)} to {number(high)}"
    points = cautions(found)
    blocks: list[Block] = [
        Callout("caution" if points else "note", headline, points),
        f"The standard error is {number(found.surrogate_std, digits=2)} from the surrogate and "
        f"{number(found.monte_carlo_std, digits=2)} from sampling. Of its {len(found.runs):,} "
        f"runs, {found.runs_failing:,} are past the threshold.",
        *([_spread_chart(found)] if high > low else []),
        *failure_regions(found),
    ]
    data = {"type": "FailureProbability", "event": event, "probability": found}
    data |= {"extrapolating": found.extrapolating, "notes": [text for _, text in points]}
    return Page("Failure probability", f"That {event}", [Section("Estimate", blocks)], data)
