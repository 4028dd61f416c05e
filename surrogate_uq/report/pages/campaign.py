"""The report of a campaign: its estimate, how that converged, and where the runs went."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

import numpy as np
from scipy import stats

from surrogate_uq.analysis.reliability.probability import FailureProbability, cautions
from surrogate_uq.core.messages import Level, number
from surrogate_uq.report import sections
from surrogate_uq.report.charts import scatter_chart
from surrogate_uq.report.describe import page_for
from surrogate_uq.report.formats import interval
from surrogate_uq.report.page import Block, Callout, Chart, DataTable, Page, Section
from surrogate_uq.report.pages import optimum
from surrogate_uq.report.pages.reliability import failure_regions
from surrogate_uq.report.style import BLUE, GREY, ORANGE, RED, SKY, panels
from surrogate_uq.runs.outcome import Outcome
from surrogate_uq.studies.verdict import guessed

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_FAILURES = 20


def _verdict(outcome: Outcome, label: str) -> Callout:
    estimate = outcome.estimate
    spent = f"{outcome.runs} of {outcome.budget:g} runs"
    if outcome.levels:
        spent = f"{outcome.runs} runs, at a cost of {outcome.cost:g} of {outcome.budget:g},"
    stop: tuple[Level, str] = ("note", f"{spent} have a result.")
    if outcome.stop == "tolerance":
        stop = "good", f"The tolerance was reached after {spent.rstrip(',')}."
    elif outcome.stop == "budget" and outcome.tolerance:
        stop = "caution", "The budget ran out before the tolerance was met twice running."
    points = [stop, *(cautions(estimate) if isinstance(estimate, FailureProbability) else [])]
    if len(outcome.failed):
        sentence = "runs failed. Where they did, the estimate rests on the surrogate's guess."
        points.append(("caution", f"{len(outcome.failed)} {sentence}"))
    for level, text in guessed(outcome.guesses):  # a study file has keys for the options of `fit`
        points.append((level, re.sub(r"--(\w+)-value=(\S*\d)", r"\1_values = [\2]", text)))
    if outcome.goal.is_error:
        sentence = "This is the RMS error that the model expects, over the output's spread"
        points.append(("note", f"{sentence}; `surrogate-uq fit runs.csv` cross-validates it."))
    value = number(float(estimate.value), float(estimate.std))
    level = "caution" if any(kind == "caution" for kind, _ in points) else stop[0]
    if outcome.optimum is not None:
        own = optimum.verdict(outcome.optimum)
        level = level if own.level == "good" else own.level
        return Callout(level, own.headline, [*own.points, *points])
    return Callout(level, f"The {label} is {value} (95% interval {interval(estimate)}).", points)


def _convergence_chart(outcome: Outcome) -> Chart:
    runs, value, lower, upper = outcome.history.T
    accuracy = outcome.goal.is_error

    def draw(figure: Figure) -> None:
        left, right = panels(figure, 2)
        left.vlines(runs, lower, upper, color=SKY, lw=4)
        left.plot(runs, value, "o-", color=BLUE, ms=4)
        if value.min() > 0 and upper.max() > 10 * value.min():
            left.set_yscale("log")
        left.set(xlabel="runs", title="Estimate and 95% interval")
        error = outcome.goal.error(lower, upper)
        right.plot(runs, error, "o-", color=BLUE, ms=4)
        if outcome.tolerance:
            right.axhline(outcome.tolerance, color=GREY, ls="--", label="tolerance")
            right.legend()
        right.set_yscale("log" if error.min() > 0 else "linear")
        right.set(xlabel="runs", title="Its upper end" if accuracy else "Half its width")
        for axes in (left, right):
            axes.locator_params(axis="x", integer=True)

    return Chart(draw, "The estimate after each batch of runs.", (9, 3.2))


def _design_chart(outcome: Outcome) -> Chart:
    start, chosen = np.split(outcome.model.X_train_, [outcome.start])
    usual = outcome.inputs.sample(256)
    departure = stats.ks_2samp(outcome.model.X_train_, usual, method="asymp").statistic
    clouds = {"start": (start, SKY), "chosen": (chosen, ORANGE), "failed": (outcome.failed, RED)}
    caption = "The runs, in the inputs where they depart most from the input distributions."
    names = list(map(outcome.units.label, outcome.inputs.names))
    return scatter_chart(names, np.argsort(-departure)[:2], clouds, caption, outcome.model.columns_)


@page_for.register
def campaign_page(outcome: Outcome) -> Page:
    model, estimate = outcome.model, outcome.estimate
    label = outcome.goal.label(model)
    verdict = _verdict(outcome, label)
    steps = [
        [f"{runs:.0f}", *(number(x, min((high - low) / 4, abs(x))) for x in (value, low, high))]
        for runs, value, low, high in outcome.history
    ]
    history = DataTable(["Runs", "Estimate", "Lower", "Upper"], steps, text_columns=0)
    runs: list[Block] = [_design_chart(outcome)]
    if isinstance(estimate, FailureProbability):
        runs += failure_regions(estimate)
    if outcome.levels:
        rows = [[str(k), f"{cost:g}", str(n), f"{cost * n:g}"] for k, cost, n in outcome.levels]
        caption = "The estimate and the figure are about the last, finest level."
        runs.append(DataTable(["Level", "Cost of a run", "Runs", "Cost"], rows, caption))
    if outcome.failures:
        rows = [[str(run), why] for run, why in outcome.failures.items()][:_MOST_FAILURES]
        caption = f"{len(rows)} of {len(outcome.failures)} failed runs. Their logs are under runs/."
        runs.append(DataTable(["Run", "Failure"], rows, caption, text_columns=2))
    data = {
        "type": "Campaign",
        "goal": label,
        "estimate": estimate,
        "stop": outcome.stop,
        "runs": outcome.runs,
        "failures": {str(run): why for run, why in outcome.failures.items()},
        "notes": [text for _, text in verdict.points],
        "history": dict(zip(("runs", "value", "lower", "upper"), outcome.history.T, strict=True)),
    }
    if outcome.levels:
        keys = "level", "cost", "runs"
        data |= {
            "cost": outcome.cost,
            "levels": [dict(zip(keys, each, strict=True)) for each in outcome.levels],
        }
    parts = [Section("Result", [verdict])]
    if outcome.optimum is not None:
        data["optimum"] = optimum.result_data(outcome.optimum)
        parts += optimum.result_sections(outcome.optimum, outcome.units.label)
    parts += [
        Section("Convergence", [_convergence_chart(outcome), history]),
        Section("Runs", runs),
        sections.model_section(model),
    ]
    units = f"; {stated}" if (stated := outcome.units.in_words()) else ""
    return Page("Campaign", f"For the {label}{units}", parts, data)
