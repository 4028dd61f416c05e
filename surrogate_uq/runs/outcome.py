"""What a campaign found. `surrogate-uq run` saves it as campaign.h5."""

from dataclasses import dataclass, field
from typing import Any

from surrogate_uq.analysis.design.goals import Goal
from surrogate_uq.analysis.inputs import Inputs
from surrogate_uq.analysis.optimisation.results import Optimum, ParetoFront
from surrogate_uq.core.estimate import Estimate
from surrogate_uq.core.messages import Guess
from surrogate_uq.core.result import Result
from surrogate_uq.core.surrogate import Surrogate
from surrogate_uq.core.units import Units
from surrogate_uq.numerics.tensors import Array
from surrogate_uq.records import record


@record("campaign_outcome")
@dataclass(frozen=True, eq=False, repr=False)
class Outcome(Result):
    """What a campaign has found. The completed runs are the model's training data, in order.

    Attributes
    ----------
    goal, estimate
        What the runs were for, and its value with its uncertainty.
    stop
        "tolerance", "budget" or "unfinished".
    runs, budget
        The runs spent, failed ones included, and the most that may be; with fidelities, the most
        that they may cost.
    tolerance
        The half-width that the interval was to reach, in its own units.
    history
        Of shape (steps, 4): runs spent, the estimate, and the ends of its 95% interval.
    model, inputs, start
        The surrogate, the input distributions, and how many of the model's runs it did not choose.
    failed, failures
        The inputs of the failed runs, and what went wrong in each, by number.
    units, guesses
        What the tables of runs stated, and the decisions about them.
    optimum
        For an optimisation, what `optimize` finds on the model.
    levels
        With fidelities, for each level from the coarsest: its label, its cost and its runs.
    """

    goal: Goal
    estimate: Estimate
    stop: str
    runs: int
    budget: float
    tolerance: float | None
    history: Array
    model: Surrogate
    inputs: Inputs
    start: int
    failed: Array
    failures: dict[int, str]
    units: Units = field(default_factory=Units)
    guesses: tuple[Guess, ...] = ()
    optimum: Optimum | ParetoFront | None = None
    levels: tuple[tuple[Any, float, int], ...] = ()

    @property
    def cost(self) -> float:
        """Of the runs spent. Without fidelities, each costs 1."""
        return sum(cost * runs for _, cost, runs in self.levels) if self.levels else self.runs

    def __repr__(self) -> str:
        label = self.goal.label(self.model)
        return f"Outcome({label}: {self.estimate!r} after {self.runs} runs)"
