"""A fitted model as a graph that has been checked against it, with what a target says about it."""

import math
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from surrogate_uq import __version__
from surrogate_uq.analysis.slices import held_point
from surrogate_uq.core.columns import Columns
from surrogate_uq.core.points import Points
from surrogate_uq.core.surrogate import Surrogate
from surrogate_uq.core.units import Units
from surrogate_uq.exports.graph import Graph, Value
from surrogate_uq.exports.runtime import Evaluator, Node
from surrogate_uq.exports.tracing import trace
from surrogate_uq.fields.coordinates import Coordinates
from surrogate_uq.numerics.tensors import Array

MAKER = "surrogate_uq export"  # every target carries this, by which it is known and may be replaced
AGREEMENT = 1e-6  # of an output's spread
_AT_RUNS, _BETWEEN_RUNS, _BEYOND_RUNS = 3, 9, 4  # check points
_ROUNDING_MARGIN = 10  # times the model's own rounding error, which is measured at few points


class Checks(NamedTuple):
    """The library's answers at some points, and how far rounding may take a target from them."""

    x: Array  # (n, d)
    mean: Array  # (n, outputs), as are the next two
    std: Array
    tolerance: Array
    extrapolating: NDArray[np.bool_]

    def plain(self) -> dict[str, object]:
        return {key: value.tolist() for key, value in self._asdict().items()}


def _check_points(model: Surrogate) -> Array:
    """Some runs, mixtures of runs, and mixtures that have one input beyond all the runs."""
    rng, runs = np.random.default_rng(0), model.X_train_
    count, columns = _BETWEEN_RUNS + _BEYOND_RUNS, np.arange(runs.shape[1])
    first, second = runs[rng.integers(len(runs), size=(2, count, len(columns))), columns]
    numeric = ~model.columns_.categorical
    mixed = first + numeric * rng.random(first.shape) * (second - first)
    for row, k in zip(mixed[-_BEYOND_RUNS:], rng.permutation(columns[numeric]), strict=False):
        row[k] = runs[:, k].max() + 0.25 * np.ptp(runs[:, k])
    return np.concatenate([runs[rng.permutation(len(runs))[:_AT_RUNS]], mixed])


def _checks(model: Surrogate) -> Checks:
    def answers(x: Array) -> Array:
        return np.reshape(model.predict(x, return_std=True), (2, len(x), -1))

    x = _check_points(model)
    mean, std = found = answers(x)
    # A nearly singular model moves by more than `AGREEMENT` when the last digits of x do.
    size = np.minimum(np.abs(x), np.ptp(model.X_train_, axis=0))
    nudged = x + 1e-15 * size * ~model.columns_.categorical
    rounding = np.abs(answers(nudged) - found).max((0, 1)) + np.spacing(np.abs(mean))
    spread = np.nanstd(model.y_train_.reshape(len(model.X_train_), -1), axis=0)
    if len(model.output_names_) < len(spread):  # a field is one output
        spread = np.nanmax(spread)
    tolerance = np.maximum(AGREEMENT * np.maximum(spread, std), _ROUNDING_MARGIN * rounding)
    return Checks(x, mean, std, tolerance, model.extrapolating(x))


def _valid(graph: Graph, columns: Columns) -> Value:
    """Whether the point is finite, with a known level of each categorical input."""
    x = graph.input
    tests = [graph.reduce("min", graph.map("lt", graph.map("abs", x), math.inf))]
    for k in np.flatnonzero(columns.categorical):
        tests.append(graph.reduce("max", graph.map("eq", x[k], columns[int(k)].codes)))
    return reduce(lambda a, b: graph.map("min", a, b), tests)


@dataclass(frozen=True, eq=False)
class Predictor:
    """`mean`, `std` and `extrapolating` are the positions of those results among `nodes`."""

    nodes: list[Node]
    mean: int
    std: int
    extrapolating: int
    checks: Checks
    model: Surrogate
    units: Units

    @classmethod
    def of(cls, model: Surrogate, units: Units) -> Self:
        """Trace a fitted model, or refuse it."""
        refusal = f"this {type(model).__name__} cannot be exported"
        if model.X_train_.ndim > 2:
            raise ValueError(f"{refusal}: its inputs are fields")

        def predict(x: Tensor) -> list[Tensor]:
            packed = model._with_extras(x, Points(x)).packed() if model.extras else x
            std = model.process_.marginals(packed, True).variance.sqrt()
            return [model.process_.mean(packed), std, model.outside(x)]

        graph = Graph(model.X_train_.shape[1])
        try:
            checks = _checks(model)
            values = trace(graph, predict, model.checked_inputs(checks.x[:1]))
        except (ValueError, RuntimeError) as error:
            raise ValueError(f"{refusal}: {error}") from error
        valid = _valid(graph, model.columns_)
        results = [
            graph.result(graph.map("where", valid, value, otherwise))
            for value, otherwise in zip(values, (math.nan, math.nan, 1), strict=True)
        ]
        nodes, results = graph.pruned(results)
        mean, std, outside = Evaluator(nodes, results)(checks.x)
        errors = np.abs([mean - checks.mean, std - checks.std])
        if not (errors <= checks.tolerance).all() or (outside[:, 0] != checks.extrapolating).any():
            raise ValueError(f"{refusal}: its traced operations do not reproduce its predictions")
        return cls(nodes, results[0], results[1], results[2], checks, model, units)

    @property
    def columns(self) -> Columns:
        return self.model.columns_

    @property
    def output_names(self) -> tuple[str, ...]:
        """One for each value of the flat `mean`. Those of a field are numbered."""
        names, shape = self.model.output_names_, self.model.output_shape_
        if len(names) == math.prod(shape):
            return names
        return tuple(f"{names[0]}[{','.join(map(str, index))}]" for index in np.ndindex(shape))

    @property
    def coordinates(self) -> Coordinates | None:
        """Where the values of a curve or a field lie."""
        return getattr(self.model, "coordinates_", None)

    @property
    def start(self) -> Array:
        """A typical point, at which sliders and simulations start."""
        return held_point(self.model)

    @property
    def about(self) -> str:
        """A sentence that holds no user's text, and so is safe in a comment."""
        return f"Written by {MAKER} {__version__}, from {len(self.model.X_train_):,} runs."

    def description(self) -> dict[str, Any]:
        """The inputs and the outputs, as plain data."""
        names = (*self.columns.names, *self.model.output_names_)
        where = self.coordinates
        along = zip(where.names, where.axes or where.points.T, strict=True) if where else ()
        return {
            "inputs": list(map(str, self.columns.names)),
            "levels": {str(name): list(levels) for name, levels in self.columns.levels.items()},
            "outputs": list(self.output_names),
            "output_shape": list(self.model.output_shape_),
            "coordinates": {name: values.tolist() for name, values in along},
            "units": {str(k): self.units.columns[k] for k in names if k in self.units.columns},
        }
