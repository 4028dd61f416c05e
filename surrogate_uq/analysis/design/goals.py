"""What runs are spent on: a class for each goal, which estimates it and says where runs help."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator

from surrogate_uq.analysis import columns as table
from surrogate_uq.analysis.columns import Output
from surrogate_uq.analysis.design.greedy import most_informative
from surrogate_uq.analysis.design.pool import Pool, expected_errors, near_threshold
from surrogate_uq.analysis.design.request import Planned, Request
from surrogate_uq.analysis.design.start import varied_design
from surrogate_uq.analysis.inputs import Inputs
from surrogate_uq.analysis.reliability.limit_state import threshold_and_sign
from surrogate_uq.analysis.reliability.probability import failure_probability
from surrogate_uq.analysis.statistics.propagation import propagate
from surrogate_uq.core.estimate import Estimate
from surrogate_uq.core.options import require_choice
from surrogate_uq.core.surrogate import Surrogate
from surrogate_uq.numerics.random import RandomState
from surrogate_uq.numerics.tensors import Array
from surrogate_uq.records import record

_FIELD_COLUMNS = 64  # places at which the accuracy of a whole field is judged
_MOST_OUTPUTS = 8  # the least accurate ones choose the runs; each costs a covariance matrix
_ERROR_POINTS, _ERROR_PATHS = 2048, 128  # for an RMS error, which needs only a digit or two


@dataclass(frozen=True)
class Goal(ABC):
    """A number that runs are meant to pin down. Campaign folders store its `label`."""

    output: Output = None

    name: ClassVar[str]  # what users pass as `goal`
    is_error: ClassVar[bool] = False  # the estimate is itself an error, which should be small
    needs_tails: ClassVar[bool] = False  # a first design should reach far into the inputs' tails

    @abstractmethod
    def label(self, model: Surrogate) -> str:
        """What `estimate` gives, in words."""

    @abstractmethod
    def estimate(self, model: Surrogate, inputs: Inputs, seed: int) -> Estimate:
        """The number, with its uncertainty."""

    @abstractmethod
    def pool(self, model: Surrogate, inputs: Inputs | None, X: Array, rng: Generator) -> Pool:
        """Where runs would help. `X` are samples of the inputs, whose distribution may be None."""

    def start(self, inputs: Inputs, n: int, method: str, random_state: RandomState) -> Array:
        """A first design."""
        return varied_design(inputs, n, method, self.needs_tails, random_state)

    def choose(
        self, request: Request, inputs: Inputs | None, X: Array, rng: Generator
    ) -> tuple[Planned, Array]:
        """The runs that help most, and points to fill the batch from if those are too few."""
        pool = self.pool(request.model, inputs, X, rng)
        return most_informative(request, pool, rng), pool.X

    @property
    def overall(self) -> bool:
        """Whether it is about all the outputs."""
        return False

    def columns(self, model: Surrogate) -> list[int]:
        """The outputs that it is about."""
        return [table.output_column(model, self.output)]

    def error(self, lower: Any, upper: Any) -> Any:
        """What a tolerance is compared with, given the ends of the estimate's interval."""
        return upper if self.is_error else (upper - lower) / 2

    def _subject(self, model: Surrogate) -> str:
        if self.overall:
            return ", ".join(model.output_names_)
        return table.column_name(model, *self.columns(model))

    def _own_output(self, model: Surrogate, statistic: Estimate) -> Estimate:
        shape, (column,) = model.output_shape_, self.columns(model)
        return statistic[np.unravel_index(column, shape)] if shape else statistic


@record("accuracy_goal")
class AccuracyGoal(Goal):
    """The RMS error that the model expects, over the output's spread; of several, the largest."""

    name, is_error = "accuracy", True

    @property
    def overall(self) -> bool:
        return self.output is None

    def columns(self, model: Surrogate) -> list[int]:
        if not self.overall:
            return super().columns(model)
        if not table.gives_field(model):
            return list(range(table.width(model)))
        # A field's places are sampled in proportion to their variance over the runs.
        cumulative = table.training_data(model)[1].var(0).cumsum()
        levels = (np.arange(_FIELD_COLUMNS) + 0.5) / _FIELD_COLUMNS * cumulative[-1]
        return np.unique(np.searchsorted(cumulative, levels)).tolist()

    def label(self, model: Surrogate) -> str:
        return f"relative error of {self._subject(model)}"

    def estimate(self, model: Surrogate, inputs: Inputs, seed: int) -> Estimate:
        X = inputs.for_model(model).sample(_ERROR_POINTS, seed)
        values = table.path_values(model.sample_paths(_ERROR_PATHS, seed), X, self.columns(model))
        spread = values.var(1).mean(0)
        squares = np.square(values - values.mean(0)).mean(1) / np.where(spread, spread, np.inf)
        return Estimate.from_draws(np.sqrt(squares.max(1)))

    def pool(self, model: Surrogate, inputs: Inputs | None, X: Array, rng: Generator) -> Pool:
        columns = self.columns(model)
        _, _, need = expected_errors(model, X, columns)
        worst = np.argsort(-need.sum(0))[:_MOST_OUTPUTS]
        return Pool(X, [columns[k] for k in worst], need[:, worst])


@record("mean_goal")
class MeanGoal(Goal):
    name = "mean"

    def label(self, model: Surrogate) -> str:
        return f"mean of {self._subject(model)}"

    def estimate(self, model: Surrogate, inputs: Inputs, seed: int) -> Estimate:
        return self._own_output(model, propagate(model, inputs, random_state=seed).mean)

    def pool(self, model: Surrogate, inputs: Inputs | None, X: Array, rng: Generator) -> Pool:
        columns = self.columns(model)
        _, _, need = expected_errors(model, X, columns)
        return Pool(X, columns, need, influence=np.ones(len(X)))


@record("std_goal")
class StdGoal(Goal):
    name = "std"

    def label(self, model: Surrogate) -> str:
        return f"standard deviation of {self._subject(model)}"

    def estimate(self, model: Surrogate, inputs: Inputs, seed: int) -> Estimate:
        return self._own_output(model, propagate(model, inputs, random_state=seed).std)

    def pool(self, model: Surrogate, inputs: Inputs | None, X: Array, rng: Generator) -> Pool:
        columns = self.columns(model)
        mean, variance, need = expected_errors(model, X, columns)
        centred = mean - mean.mean()
        return Pool(X, columns, need * (centred**2 + variance), influence=centred[:, 0])


@record("quantile_goal")
@dataclass(frozen=True)
class QuantileGoal(Goal):
    quantile: Any = None

    name = "quantile"

    def __post_init__(self) -> None:
        if not (isinstance(self.quantile, Real) and 0.001 <= float(self.quantile) <= 0.999):
            raise ValueError(f"quantile must be between 0.001 and 0.999, not {self.quantile!r}")

    def label(self, model: Surrogate) -> str:
        return f"{100 * self.quantile:.6g}% quantile of {self._subject(model)}"

    def estimate(self, model: Surrogate, inputs: Inputs, seed: int) -> Estimate:
        found = propagate(model, inputs, random_state=seed)
        return self._own_output(model, found.quantile(self.quantile))

    def pool(self, model: Surrogate, inputs: Inputs | None, X: Array, rng: Generator) -> Pool:
        columns = self.columns(model)
        level = float(np.quantile(table.moments(model, X, columns)[0], self.quantile))
        limit = level, 1 if self.quantile > 0.5 else -1
        return near_threshold(model, inputs, X, columns[0], limit, rng)


@record("probability_goal")
@dataclass(frozen=True)
class ProbabilityGoal(Goal):
    above: float | None = None
    below: float | None = None

    name, needs_tails = "probability", True

    def __post_init__(self) -> None:
        threshold_and_sign(self.above, self.below)

    def label(self, model: Surrogate) -> str:
        side = f"< {self.below:.12g}" if self.above is None else f"> {self.above:.12g}"
        return f"probability that {self._subject(model)} {side}"

    def estimate(self, model: Surrogate, inputs: Inputs, seed: int) -> Estimate:
        return failure_probability(
            model, inputs, above=self.above, below=self.below, output=self.output, random_state=seed
        )

    def pool(self, model: Surrogate, inputs: Inputs | None, X: Array, rng: Generator) -> Pool:
        limit = threshold_and_sign(self.above, self.below)
        return near_threshold(model, inputs, X, self.columns(model)[0], limit, rng)


GOALS: dict[str, type[Goal]] = {
    kind.name: kind for kind in (AccuracyGoal, MeanGoal, StdGoal, QuantileGoal, ProbabilityGoal)
}


@record("goal")  # format 1 stores every goal as these arguments
def make_goal(
    name: str | None,
    output: Output = None,
    quantile: float | None = None,
    above: float | None = None,
    below: float | None = None,
) -> Goal:
    """The goal that a user's options describe. Without `name`, the other options imply it."""
    options = {"above": above, "below": below, "quantile": quantile}
    given = {option: value for option, value in options.items() if value is not None}
    for option in given:
        owner = (QuantileGoal if option == "quantile" else ProbabilityGoal).name
        name = owner if name is None else name
        if name != owner:
            raise ValueError(f"{option} belongs to the goal {owner!r}, not to {name!r}")
    name = AccuracyGoal.name if name is None else name
    require_choice("goal", name, GOALS)
    return GOALS[name](output, **given)
