"""What runs are spent on, and how well a model knows it."""

from dataclasses import dataclass
from numbers import Real
from typing import Self

import numpy as np

from surrogate_uq.analysis.columns import (
    Output,
    column_name,
    gives_field,
    output_column,
    path_values,
    training_data,
    width,
)
from surrogate_uq.analysis.inputs import Inputs
from surrogate_uq.analysis.reliability.limit_state import threshold_and_sign
from surrogate_uq.analysis.reliability.probability import failure_probability
from surrogate_uq.analysis.statistics.propagation import propagate
from surrogate_uq.core.estimate import Estimate
from surrogate_uq.core.options import require_choice
from surrogate_uq.core.surrogate import Surrogate
from surrogate_uq.records import record

GOALS = ("accuracy", "mean", "std", "quantile", "probability")
_FIELD_COLUMNS = 64  # that stand for a whole field


@record("goal")
@dataclass(frozen=True)
class Goal:
    """Overall accuracy, or one statistic of one output."""

    name: str
    output: Output = None
    quantile: float | None = None
    above: float | None = None
    below: float | None = None

    @classmethod
    def of(
        cls,
        name: str | None,
        output: Output = None,
        quantile: float | None = None,
        above: float | None = None,
        below: float | None = None,
    ) -> Self:
        """Checked. Without `name`, a threshold or a quantile implies it."""
        threshold = above is not None or below is not None
        implied = "probability" if threshold else "accuracy" if quantile is None else "quantile"
        name = implied if name is None else name
        require_choice("goal", name, GOALS)
        if name == "probability":
            threshold_and_sign(above, below)
        elif threshold:
            raise ValueError(f"a threshold belongs to the goal 'probability', not to {name!r}")
        if name == "quantile":
            if not (isinstance(quantile, Real) and 0.001 <= float(quantile) <= 0.999):
                raise ValueError(f"quantile must be between 0.001 and 0.999, not {quantile!r}")
        elif quantile is not None:
            raise ValueError(f"quantile belongs to the goal 'quantile', not to {name!r}")
        return cls(name, output, quantile, above, below)

    @property
    def overall(self) -> bool:
        """Whether it is about all the outputs."""
        return self.name == "accuracy" and self.output is None

    def columns(self, model: Surrogate) -> list[int]:
        """The outputs that the goal is about. A whole field is sampled where it varies."""
        if not self.overall:
            return [output_column(model, self.output)]
        if not gives_field(model):
            return list(range(width(model)))
        ladder = training_data(model)[1].var(0).cumsum()
        rungs = (np.arange(_FIELD_COLUMNS) + 0.5) / _FIELD_COLUMNS * ladder[-1]
        return np.unique(np.searchsorted(ladder, rungs)).tolist()

    def label(self, model: Surrogate) -> str:
        """What `estimate` gives, in words."""
        subject = (
            ", ".join(model.output_names_)
            if self.overall
            else column_name(model, self.columns(model)[0])
        )
        if self.name == "probability":
            side = f"< {self.below:.12g}" if self.above is None else f"> {self.above:.12g}"
            return f"probability that {subject} {side}"
        if self.quantile is not None:
            return f"{100 * self.quantile:.6g}% quantile of {subject}"
        words = {"accuracy": "relative error", "mean": "mean", "std": "standard deviation"}
        return f"{words[self.name]} of {subject}"

    def estimate(self, model: Surrogate, inputs: Inputs, seed: int) -> Estimate:
        """The statistic. For accuracy, the RMS error that the model expects, over the spread."""
        columns = self.columns(model)
        if self.name == "probability":
            return failure_probability(
                model,
                inputs,
                above=self.above,
                below=self.below,
                output=self.output,
                random_state=seed,
            )
        if self.name == "accuracy":
            X = inputs.for_model(model).sample(2048, seed)
            values = path_values(model.sample_paths(128, seed), X, columns)
            spread = values.var(1).mean(0)
            squares = np.square(values - values.mean(0)).mean(1) / np.where(spread, spread, np.inf)
            return Estimate.from_draws(np.sqrt(squares.max(1)))
        found = propagate(model, inputs, random_state=seed)
        both = getattr(found, self.name) if self.quantile is None else found.quantile(self.quantile)
        return (
            both[np.unravel_index(columns[0], model.output_shape_)] if model.output_shape_ else both
        )
