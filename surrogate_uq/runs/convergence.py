"""The estimate of a campaign's goal after each batch, and whether it is sure enough to stop."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from surrogate_uq.analysis.design.goals import Goal
from surrogate_uq.core.surrogate import Surrogate
from surrogate_uq.runs.outcome import Outcome
from surrogate_uq.runs.planner import Planner
from surrogate_uq.runs.state import CampaignState


@dataclass(frozen=True)
class Tolerance:
    """The error that a goal's estimate may have: the larger of the two, if both are given."""

    absolute: float | None
    relative: float | None

    def at(self, value: float) -> float | None:
        return max(self.absolute or 0, (self.relative or 0) * abs(value)) or None

    def met(self, goal: Goal, step: Mapping[str, Any]) -> bool:
        """An interval of no width comes from runs that were all equal, and proves nothing."""
        width = step["upper"] - step["lower"]
        error = goal.error(step["lower"], step["upper"])
        informed = step["varies"] and width > 0 and step["value"] != 0
        return informed and error <= (self.at(step["value"]) or 0)


def assess(
    state: CampaignState,
    planner: Planner,
    model: Surrogate,
    tolerance: Tolerance,
    budget: int | None,
) -> Outcome:
    """Estimate the goal, and add that to the campaign's history."""
    goal, runs, spent = planner.goal, state.known, len(state.results)
    estimate = goal.estimate(model, planner.inputs, planner.seed)
    label, (lower, upper) = goal.label(model), estimate.interval(0.95)
    step = {
        "goal": label,
        "runs": spent,
        "value": float(estimate.value),
        "lower": float(lower),
        "upper": float(upper),
        "varies": bool(np.ptp(runs.y[:, goal.columns(model)], axis=0).any()),
    }
    steps = [s for s in state.plan["steps"] if s["goal"] == label and s["runs"] < spent] + [step]
    state.plan["steps"] = steps
    state.plan.setdefault("start", len(state.completed))
    state.save()
    reached = len(steps) > 1 and all(tolerance.met(goal, s) for s in steps[-2:])
    results = state.judged
    return Outcome(
        goal=goal,
        estimate=estimate,
        stop="tolerance" if reached else "budget" if budget and spent >= budget else "unfinished",
        runs=spent,
        budget=budget or len(state),
        tolerance=tolerance.at(float(estimate.value)),
        history=np.array([[s[k] for k in ("runs", "value", "lower", "upper")] for s in steps]),
        model=model,
        inputs=planner.inputs,
        start=len(runs.y) - len(state.completed) + state.plan["start"],
        failed=runs.failed,
        failures={run: f"{results[run].status}: {results[run].reason}" for run in state.failed},
        units=runs.units,
        guesses=runs.guesses,
    )
