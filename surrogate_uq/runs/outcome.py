"""What a campaign found. `surrogate-uq run` saves it as campaign.h5."""

from dataclasses import dataclass, field

from surrogate_uq.analysis.design.goals import Goal
from surrogate_uq.analysis.inputs import Inputs
from surrogate_uq.core.estimate import Estimate
from surrogate_uq.core.messages import Guess
from surrogate_uq.core.surrogate import Surrogate
from surrogate_uq.core.units import Units
from surrogate_uq.numerics.tensors import Array
from surrogate_uq.records import record


@record("campaign_outcome")
@dataclass(frozen=True, eq=False, repr=False)
class Outcome:
    """The completed runs are the model's training data, in the order in which they were planned."""

    goal: Goal
    estimate: Estimate
    stop: str  # "tolerance", "budget" or "unfinished"
    runs: int  # spent, failed ones included
    budget: int
    tolerance: float | None  # the half-width that the interval was to reach, in its own units
    history: Array  # (steps, 4): runs spent, the estimate, and the ends of its 95% interval
    model: Surrogate
    inputs: Inputs
    start: int  # how many of the model's runs were not chosen by it
    failed: Array  # the inputs of the failed runs
    failures: dict[int, str]  # what went wrong, by run
    units: Units = field(default_factory=Units)  # as the tables of runs stated them
    guesses: tuple[Guess, ...] = ()  # about values that may mark failed runs

    def __repr__(self) -> str:
        label = self.goal.label(self.model)
        return f"Outcome({label}: {self.estimate!r} after {self.runs} runs)"
