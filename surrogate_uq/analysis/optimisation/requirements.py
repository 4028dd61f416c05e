"""What a user asks of a design, checked and put in one form. It needs no model."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from scipy import stats

from surrogate_uq.analysis.inputs import Categorical, Inputs
from surrogate_uq.core.columns import Column, Columns
from surrogate_uq.core.marginals import quantiles
from surrogate_uq.core.messages import listing
from surrogate_uq.core.surrogate import Surrogate
from surrogate_uq.numerics.tensors import Array
from surrogate_uq.records import record

CONFIDENCE = 0.95
_RAREST = 1e-9  # of failures; normal scores much beyond it are lost in rounding
_BULK = np.array([0.01, 0.5, 0.99])


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _over_runs(column: Column, values: Array) -> Any:
    """The design variable that covers what the runs do."""
    if column.levels:
        return Categorical(column.levels)
    kind = int if column.kind == "integer" else float
    return kind(values.min()), kind(values.max())


def _one_of(values: Any) -> Any:
    """Numbers that keep their order and their distances, as the levels of a category do not."""
    return stats.rv_discrete(values=(values, np.full(len(values), 1 / len(values))))


def _variable(name: str, given: Any, column: Column | None) -> Any:
    """A design variable as a distribution, whose range or levels are the values allowed."""
    if isinstance(given, range):
        if not given:
            raise ValueError(f"the range of {name!r} is empty: {given}")
        return stats.randint(given.start, given.stop) if given.step == 1 else _one_of(given)
    pair = isinstance(given, list | tuple) and len(given) == 2 and all(map(_is_number, given))
    if pair and isinstance(given, list) and not (column and column.levels):
        raise ValueError(
            f"{name!r} is {given}: write the tuple {tuple(given)} for the range between them, or "
            f"Categorical({given}) for those two values alone"
        )
    if column and column.kind != "categorical" and isinstance(given, list | Categorical):
        (listed,) = Inputs({name: given}).marginals.values()
        if all(map(_is_number, listed.levels)):
            return _one_of(listed.codes[np.array(listed.probabilities) > 0])
    if not isinstance(given, tuple):
        return given
    if not (pair and math.isfinite(given[1] - given[0]) and given[0] <= given[1]):
        raise ValueError(f"the range of {name!r} must be (low, high), and finite; got {given!r}")
    low, high = given
    if low == high:
        return low
    if column and column.kind == "integer" and all(isinstance(end, Integral) for end in given):
        return stats.randint(low, high + 1)
    return stats.uniform(low, high - low)


def _design(design: Any, uncertain: Inputs | None, model: Surrogate | None) -> Inputs:
    if isinstance(design, Inputs):
        return Inputs(design.marginals)
    columns = model.columns_ if model else Columns(())
    if design is None and model:
        design = [name for name in columns.names if not uncertain or name not in uncertain.names]
    if isinstance(design, list | tuple) and all(isinstance(name, str) for name in design):
        design = dict.fromkeys(design)
    if not (isinstance(design, Mapping) and design):
        raise ValueError(
            "the design must be a dict with a range, levels or a value for each variable, as in "
            f"{{'width': (1.0, 4.0)}}; got {design!r:.60}"
        )
    variables = {}
    for name, given in design.items():
        column = columns[name] if name in columns.names else None
        if given is None and not (model and column):
            raise ValueError(f"{name!r} needs a range; it is none of {list(columns.names)!s:.200}")
        if given is None and model and column:
            given = _over_runs(column, model.X_train_[:, columns.names.index(name)])
        variables[name] = _variable(name, given, column)
    return Inputs(variables)


def _outputs(given: Any) -> tuple[Any, ...]:
    """A tuple of numbers is one place in a field."""
    several = isinstance(given, list) or (
        isinstance(given, tuple) and not all(isinstance(each, Integral) for each in given)
    )
    return () if given is None else tuple(given) if several else (given,)


def _limits(subject: Any, given: Any) -> tuple[Any, float, float]:
    pair = isinstance(given, list | tuple) and len(given) == 2
    if pair and all(end is None or _is_number(end) for end in given):
        lower = -math.inf if given[0] is None else float(given[0])
        upper = math.inf if given[1] is None else float(given[1])
        if lower <= upper and (math.isfinite(lower) or math.isfinite(upper)):
            return subject, lower, upper
    raise ValueError(
        f"the constraint on {subject!r} must be (lower, upper), with None for an open end, as in "
        f"(None, 250); got {given!r}"
    )


def _require_probability(name: str, value: Any) -> None:
    if not (_is_number(value) and 0.5 <= value <= 1 - _RAREST):
        raise ValueError(f"{name} must be from 0.5 to 1 - 1e-9, such as 0.99, not {value!r}")


@record("objective")
@dataclass(frozen=True)
class Objective:
    """An output to make small, or large. With uncertain inputs: its mean, or this `quantile`."""

    output: Any
    maximise: bool = False
    quantile: float | None = None

    def __post_init__(self) -> None:
        if self.quantile is None:
            return
        if not (_is_number(self.quantile) and _RAREST <= self.quantile <= 1 - _RAREST):
            raise ValueError(f"quantile must be between 0 and 1, not {self.quantile!r}")
        if (self.level or 0) < 0.5:
            raise ValueError(
                f"the {self.quantile:g} quantile of {self.output!r} is its lucky side; to guard "
                f"against the other, give quantile={{{self.output!r}: {1 - self.quantile:.9g}}}"
            )

    @property
    def level(self) -> float | None:
        """The probability of doing at least as well as the quantile."""
        return self.quantile and (1 - self.quantile if self.maximise else self.quantile)

    def in_words(self, name: str, uncertain: bool) -> str:
        if self.quantile is not None:
            return f"{100 * self.quantile:.9g}% quantile of {name}"
        return f"mean of {name}" if uncertain else name


@record("design_requirements")
@dataclass(frozen=True, eq=False)
class Requirements:
    """The arguments of `optimize`. An `uncertain` input that is in `design` too is a tolerance."""

    design: Inputs
    objectives: tuple[Objective, ...]
    constraints: tuple[tuple[Any, float, float], ...] = ()  # subject, lower, upper
    uncertain: Inputs | None = None
    reliability: float | None = None
    confidence: float = CONFIDENCE

    @classmethod
    def of(
        cls,
        design: Any,
        model: Surrogate | None = None,
        *,
        minimize: Any = None,
        maximize: Any = None,
        constraints: Any = None,
        uncertain: Any = None,
        quantile: Any = None,
        reliability: float | None = None,
        confidence: float = CONFIDENCE,
    ) -> Self:
        """With a `model`, design variables take their kinds and default ranges from its runs."""
        senses = [(each, False) for each in _outputs(minimize)]
        senses += [(each, True) for each in _outputs(maximize)]
        if not senses:
            raise ValueError("name the output to optimise, with minimize= or maximize=")
        outputs = [output for output, _ in senses]
        levels = quantile if isinstance(quantile, Mapping) else dict.fromkeys(outputs, quantile)
        if len(set(outputs)) < len(outputs) or not set(levels) <= set(outputs):
            raise ValueError(
                f"each objective is named once, and only objectives have a quantile; got {outputs}"
            )
        if not isinstance(constraints, Mapping | None):
            raise ValueError(
                f"constraints must be a dict such as {{'stress': (None, 250)}}, not {constraints!r}"
            )
        if not isinstance(uncertain, Mapping | Inputs | None):
            raise ValueError("the uncertain inputs need a distribution each, in a dict or Inputs")
        if isinstance(uncertain, Mapping):
            uncertain = Inputs(uncertain) if uncertain else None
        return cls(
            _design(design, uncertain, model),
            tuple(Objective(output, high, levels.get(output)) for output, high in senses),
            tuple(_limits(*each) for each in (constraints or {}).items()),
            uncertain,
            reliability,
            confidence,
        )

    def __post_init__(self) -> None:
        _require_probability("confidence", self.confidence)
        if self.reliability is not None:
            _require_probability("reliability", self.reliability)
            if not self.constraints:
                raise ValueError("reliability is that of the constraints, and there are none")
        for name, marginal in self._uncertain.items():
            if name in self.design.names:
                self._check_tolerance(name, marginal)

    @property
    def _uncertain(self) -> Mapping[str, Any]:
        return self.uncertain.marginals if self.uncertain else {}

    def _check_tolerance(self, name: str, marginal: Any) -> None:
        """A whole distribution of the input, added to its design value, would go unnoticed."""
        low, middle, high = quantiles(marginal, _BULK)
        span = np.ptp(quantiles(self.design.marginals[name], _BULK))
        if self.design.columns[name].is_text or abs(middle) > high - low or 0 < span <= high - low:
            raise ValueError(
                f"{name!r} is both a design variable and an uncertain input, so its distribution "
                "is a tolerance, which is added to its value. That must lie around zero and be "
                f"narrower than its range, as in stats.norm(0, 0.1); got {low:.3g} to {high:.3g}"
            )

    @cached_property
    def inputs(self) -> Inputs:
        """Every input of a run: the design variables, and then the other, uncertain ones."""
        others = [name for name in self._uncertain if name not in self.design.names]
        marginals = {**self.design.marginals, **{name: self._uncertain[name] for name in others}}
        if not (others and self.uncertain and self.uncertain.correlation is not None):
            return Inputs(marginals)
        places, matrix = list(map(self.uncertain.names.index, others)), np.eye(len(marginals))
        matrix[-len(others) :, -len(others) :] = self.uncertain.correlation[np.ix_(places, places)]
        return Inputs(marginals, matrix)

    @property
    def needs_tails(self) -> bool:
        """Whether rare values of the uncertain inputs decide the design."""
        return any([self.reliability, *(each.quantile for each in self.objectives)])

    def on_outputs(
        self, outputs: Collection[str], sums: Collection[str]
    ) -> list[tuple[Any, float, float]]:
        """The constraints that are not on `sums` of design variables."""
        others = [each for each in self.constraints if each[0] not in sums]
        for subject, lower, upper in others:
            if isinstance(subject, str) and subject not in outputs:
                raise ValueError(
                    f"a constraint is on one of the outputs {list(outputs)!s:.200}, or on a sum of "
                    f"design variables such as '2*a + b'; got {subject!r}"
                )
            if lower == upper:
                raise ValueError(f"no model can promise {subject} = {lower:g}; give it a band")
        return others

    def inputs_for(self, model: Surrogate) -> Inputs:
        """`inputs`, in the model's order and codes."""
        missing = [name for name in model.input_names_ if name not in self.inputs.names]
        if missing and len(self.inputs.names) < len(model.input_names_):
            raise ValueError(
                f"the model also takes {listing(missing)}: give each a range or a value in the "
                "design, or a distribution among the uncertain inputs"
            )
        return self.inputs.for_model(model)
