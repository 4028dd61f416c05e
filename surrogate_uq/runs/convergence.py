"""The estimate of a campaign's goal after each batch, and whether it is sure enough to stop."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from surrogate_uq.analysis.design.goals import Goal
from surrogate_uq.analysis.design.optimum import OptimumGoal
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
    budget: float | None,
) -> Outcome:
    """Estimate the goal, and add that to the campaign's history."""
    goal, runs, spent = planner.goal, state.known, len(state.results)
    if isinstance(goal, OptimumGoal):
        optimum, estimate = goal.solved(model, planner.seed)
    else:
        optimum, estimate = None, goal.estimate(model, planner.inputs, planner.seed)
    label, (lower, upper) = goal.label(model), estimate.interval(0.95)
    step: dict[str, Any] = {
        "goal": label,
        "runs": spent,
        "value": float(estimate.value),
        "lower": float(lower),
        "upper": float(upper),
        "varies": bool(np.ptp(runs.y[:, goal.columns(model)], axis=0).any()),
    }
    step["varies"] &= optimum is None or optimum.feasible
    steps = [s for s in state.plan["steps"] if s["goal"] == label and s["runs"] < spent] + [step]
    state.plan["steps"] = steps
    own = int(planner.counts(state.X(state.completed))[-1])  # of the model's training runs
    state.plan.setdefault("start", own)
    state.save()
    reached = len(steps) > 1 and all(tolerance.met(goal, s) for s in steps[-2:])
    results, counts = state.judged, planner.counts(state.X(list(state.results)))
    ended = budget and not planner.affords_more(budget - float(counts @ planner.prices))
    levels = zip(planner.costs, planner.costs.values(), map(int, counts), strict=True)
    return Outcome(
        goal=goal,
        estimate=estimate,
        stop="tolerance" if reached else "budget" if ended else "unfinished",
        runs=spent,
        budget=budget or planner.run_costs(state, state.planned).sum().item(),
        tolerance=tolerance.at(float(estimate.value)),
        history=np.array([[s[k] for k in ("runs", "value", "lower", "upper")] for s in steps]),
        model=model,
        inputs=planner.inputs,
        start=len(model.X_train_) - own + state.plan["start"],
        failed=planner.split(runs.failed).X,
        failures={run: f"{results[run].status}: {results[run].reason}" for run in state.failed},
        units=runs.units,
        guesses=runs.guesses,
        optimum=optimum,
        levels=tuple(levels) if planner.has_levels else (),
    )
