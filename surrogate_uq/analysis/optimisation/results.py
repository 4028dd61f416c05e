"""What `optimize` returns."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from surrogate_uq.analysis.columns import plain_rows
from surrogate_uq.analysis.optimisation.front import directions, reach
from surrogate_uq.core.columns import Columns
from surrogate_uq.core.estimate import Estimate, student_nodes
from surrogate_uq.core.result import Result
from surrogate_uq.numerics.tensors import Array
from surrogate_uq.records import record

_RESOLUTION = 1e-4  # of a variable's range: the step of the search's finite differences
_DIRECTIONS = 2048  # over which a hypervolume is averaged; it is then good to about 0.1%


@record("constraint_status")
@dataclass(frozen=True, eq=False)
class ConstraintStatus:
    """One constraint at the design. For a front, what varies has an entry for each design.

    Attributes
    ----------
    subject, lower, upper
        The output or the sum of design variables, and its limits, which may be infinite.
    value : Estimate
        The subject's value, or its mean over the uncertain inputs.
    margin : Estimate
        Its distance inside the limits; with a required reliability, that of its quantile.
    reliability : Estimate or None
        With uncertain inputs, the probability that a run is within the limits.
    probability
        By the model's doubt, the probability that the margin is not negative.
    met, active
        Whether it holds with the required confidence, and whether it limits the design.
    """

    subject: str
    lower: float
    upper: float
    value: Estimate
    margin: Estimate
    reliability: Estimate | None
    probability: Any
    met: Any
    active: Any

    def __str__(self) -> str:
        if self.lower == self.upper:
            return f"{self.subject} = {self.upper:.9g}"
        if np.isinf(self.upper):
            return f"{self.subject} ≥ {self.lower:.9g}"
        return (
            f"{self.lower:.9g} ≤ " * bool(self.lower > -np.inf)
            + f"{self.subject} ≤ {self.upper:.9g}"
        )


@dataclass(frozen=True, eq=False, repr=False)
class Designs(Result):
    """What one optimum and a front share.

    Attributes
    ----------
    objectives, outputs, maximised
        What each objective is, in words; its output; and whether more of it is better.
    columns, x
        The design variables, and their values with codes for levels.
    bounds : ndarray of shape (2, variables)
        The ends of their ranges.
    value : Estimate
        Of the objectives, at the design.
    feasible : bool
        Whether every constraint holds with the required confidence. If not, the design is the one
        that comes nearest, and `notices` name the constraints.
    probability_feasible
        By the model's doubt, the probability that all of them hold together.
    constraints : tuple of ConstraintStatus
    reliability, confidence
        What was required.
    runs, runs_allowed, runs_feasible
        The objectives' outputs in each of the model's runs; whether it is a design that could be
        chosen, which with uncertain inputs none is; and whether its outputs are within the limits.
    notices : tuple of str
        What should be known before the design is used.
    seed : int
    """

    objectives: tuple[str, ...]
    outputs: tuple[str, ...]
    maximised: tuple[bool, ...]
    columns: Columns
    x: Array
    bounds: Array
    value: Estimate
    feasible: bool
    probability_feasible: Any
    constraints: tuple[ConstraintStatus, ...]
    reliability: float | None
    confidence: float
    runs: Array
    runs_allowed: NDArray[np.bool_]
    runs_feasible: NDArray[np.bool_]
    notices: tuple[str, ...]
    seed: int

    @property
    def active(self) -> tuple[str, ...]:
        """The subjects of the constraints that limit the design, or any design of a front."""
        return tuple(each.subject for each in self.constraints if np.any(each.active))

    def to_frame(self) -> Any:
        """Tabulate the designs.

        Returns
        -------
        DataFrame
            A row for each design: its variables, each objective with the `lower` and `upper` ends
            of its 95% interval, and `probability_feasible`.
        """
        frame = self.columns.frame(np.atleast_2d(self.x))
        parts = np.reshape([self.value.value, *self.value.interval()], (3, len(frame), -1))
        for name, (value, lower, upper) in zip(
            self.objectives, parts.transpose(2, 0, 1), strict=True
        ):
            frame[name], frame[f"{name} lower"], frame[f"{name} upper"] = value, lower, upper
        return frame.assign(probability_feasible=self.probability_feasible)


@record("optimum")
@dataclass(frozen=True, eq=False, repr=False)
class Optimum(Designs):
    """The best design for one objective. It has the attributes of `Designs`, and these.

    Attributes
    ----------
    design : dict
        Each design variable's value.
    attainable : Estimate
        The objective at the true optimum, wherever that lies. Its distance from `value` is what
        more runs may gain.
    alternatives : ndarray of shape (functions, variables)
        The optimum of each of a few functions from the posterior.
    location : Estimate
        Their spread, by numeric variable, around the design.
    level_probabilities : dict
        For each categorical variable, the share of them that have each level.
    """

    attainable: Estimate
    alternatives: Array

    @property
    def design(self) -> dict[str, Any]:
        return plain_rows(self.columns, self.x[None])[0]

    @property
    def location(self) -> Estimate:
        numeric = np.array([not column.is_text for column in self.columns])
        x, draws = self.x[numeric], self.alternatives[:, numeric]
        real = np.array([column.kind == "real" for column in self.columns])
        error = (_RESOLUTION * np.ptp(self.bounds, axis=0) * real)[numeric]
        draws = draws + np.outer(student_nodes(len(draws), np.inf), error)
        draws = draws.clip(*self.bounds[:, numeric])
        spread = np.sqrt(np.square(draws - x).mean(0))
        names = tuple(np.compress(numeric, self.columns.names).tolist())
        return Estimate(x, spread, draws, np.minimum(error, spread), labels=names)

    @property
    def level_probabilities(self) -> dict[str, dict[Any, float]]:
        return {
            column.name: dict(
                zip(column.levels, (x == column.codes[:, None]).mean(1).tolist(), strict=True)
            )
            for column, x in zip(self.columns, self.alternatives.T, strict=True)
            if column.kind == "categorical"
        }

    def __repr__(self) -> str:
        values = (
            f"{k}={v:.6g}" if type(v) is float else f"{k}={v!r}" for k, v in self.design.items()
        )
        found = f"{self.objectives[0]} {self.value!r} at {', '.join(values)}"
        return f"Optimum({found}{'' if self.feasible else '; INFEASIBLE: ' + self.notices[0]})"


@record("pareto_front")
@dataclass(frozen=True, eq=False, repr=False)
class ParetoFront(Designs):
    """Designs of which none is better than another in every objective.

    It has the attributes of `Designs`, with one more, leading axis on `x`, `value` and
    `probability_feasible`. The draws of `value` are joint, so each is a front.

    Attributes
    ----------
    design : DataFrame
        One design in each row, in the order of the first objective, best first.
    """

    @property
    def design(self) -> Any:
        return self.columns.frame(self.x)

    def hypervolume(self, reference: Any) -> Estimate:
        """The volume of the objectives' space that the designs dominate.

        Parameters
        ----------
        reference : array_like
            The worst value of interest of each objective.

        Returns
        -------
        Estimate
        """
        if np.shape(reference) != (k := len(self.objectives),):
            raise ValueError(f"reference needs a value for each of {self.objectives}: {reference}")
        gains = np.where(self.maximised, 1, -1) * (self.value.draws - reference) * self.feasible
        span = gains.mean(0).max(0)
        span = np.where(span > 0, span, 1)
        along = directions(_DIRECTIONS, k, np.random.default_rng(self.seed))[:, None]
        volumes = [reach(each / span, along).max(1).mean() for each in gains]
        return Estimate.from_draws(np.array(volumes) * span.prod())

    def __len__(self) -> int:
        return len(self.x)

    def __repr__(self) -> str:
        found = f"{len(self)} designs for {' and '.join(self.objectives)}"
        return f"ParetoFront({found if self.feasible else 'INFEASIBLE: ' + self.notices[0]})"
