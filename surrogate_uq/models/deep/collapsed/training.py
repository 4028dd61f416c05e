"""Maximising the bound of a stack."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
from torch import Tensor

from surrogate_uq.models.deep.collapsed.coordinates import Coordinates, Held
from surrogate_uq.models.deep.collapsed.stack import Stack, StackProblem
from surrogate_uq.numerics.optimise.batched_lbfgs import STOPS, Minima, minimise_each
from surrogate_uq.numerics.optimise.lbfgs import Stop, minimise, with_gradient
from surrogate_uq.numerics.runtime.capture import captured

Optimiser = Literal["lbfgs", "cg"]

_HELD_ITERATIONS, _ROUND = 75, 100  # with the noise held, and then between new smooth functions
_PATIENCE = 25  # iterations that together must gain the tolerance
_TOLERANCE, _FEWEST_VALUES = 1e-4, 500  # nats for each observed value, of at least this many


def _conjugate_gradients(
    coordinates: Coordinates, index: Tensor, iterations: int, tolerance: float
) -> Minima:
    start = coordinates.start[index]
    unit = coordinates.evaluate(start, index).scale.sqrt()
    objective = with_gradient(
        lambda step: -coordinates.problem.bound(coordinates.stack(start + unit * step, index))[0]
    )
    found = minimise(
        objective,
        torch.zeros_like(start[0]),
        method="cg",
        max_iterations=iterations,
        tolerance=tolerance,
        patience=_PATIENCE,
    )
    outcome = index.new_tensor([[STOPS.index(found.stop)], [found.iterations]])
    return Minima(start + unit * found.point, start.new_tensor([found.value]), *outcome)


@dataclass(frozen=True)
class Trained:
    """The stack, and for each start its bound and why it stopped."""

    stack: Stack
    bounds: Tensor
    stops: list[Stop]
    iterations: int

    @property
    def ranking(self) -> list[int]:
        """The starts that did not fail, the highest bound first."""
        order = self.bounds.argsort(descending=True, stable=True)
        return order[self.bounds[order].isfinite()].tolist()

    def attributes(self, start: int) -> dict[str, Any]:
        """How training ended for one start, under the estimators' names."""
        bound, stop = float(self.bounds[start]), self.stops[start]
        return {"bound_": bound, "stop_reason_": stop, "n_iter_": self.iterations}


def _search(coordinates: Coordinates, optimiser: Optimiser, iterations: int) -> Minima:
    problem, start = coordinates.problem, coordinates.start
    tolerance = _TOLERANCE * max(float(problem.column_counts.sum()), _FEWEST_VALUES)
    if optimiser == "cg":
        if not problem.ranks.alone:
            raise ValueError("optimizer='cg' runs in one process only; use 'lbfgs'")
        starts = torch.arange(len(start), device=start.device)[:, None]
        each = [_conjugate_gradients(coordinates, k, iterations, tolerance) for k in starts]
        return Minima(*map(torch.cat, zip(*each, strict=True)))
    return minimise_each(
        captured(coordinates.evaluate) if problem.ranks.alone else coordinates.evaluate,
        start,
        max_iterations=iterations,
        tolerance=tolerance,
        patience=_PATIENCE,
        partition=coordinates.partition,
        checkpoint=problem.checkpoint,
    )


def improve(
    problem: StackProblem,
    stack: Stack,
    optimiser: Optimiser,
    iterations: int,
    held: Held = "nothing",
) -> Trained:
    """One run of the optimiser from each start."""
    coordinates = Coordinates(problem, stack, held)
    found = Minima(*problem.checkpoint.once(lambda: _search(coordinates, optimiser, iterations)))
    stops = [STOPS[k] for k in found.stop.tolist()]
    return Trained(coordinates.stack(found.point), -found.value, stops, int(found.iterations.max()))


def resume(
    problem: StackProblem, trained: Trained, optimiser: Optimiser, max_iterations: int
) -> Trained:
    """Go on in rounds, each with fresh smooth functions, until every start has stopped."""
    while (done := trained.iterations) < max_iterations and "iteration_limit" in trained.stops:
        more = improve(problem, trained.stack, optimiser, min(_ROUND, max_iterations - done))
        trained = replace(more, iterations=done + more.iterations)
    return trained


def train(
    problem: StackProblem, stack: Stack, optimiser: Optimiser, max_iterations: int
) -> Trained:
    """Hold the noise small until the latents have taken up the data's structure, then free it."""
    held = improve(problem, stack, optimiser, min(_HELD_ITERATIONS, max_iterations // 3), "noise")
    if not held.ranking:
        raise FloatingPointError("the bound is not finite at any starting point")
    unfinished = replace(held, stops=["iteration_limit"] * len(held.stops))
    return resume(problem, unfinished, optimiser, max_iterations)
