"""Minimising criteria over a design space: a survey of the whole, and SLSQP from its best points.

Gradients are finite differences, evaluated in one call with the point itself. For a few variables
that costs little more than one row, and it works on every model.
"""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from numpy.random import Generator
from scipy.optimize import minimize

from surrogate_uq.analysis.optimisation.space import DesignSpace, Mask
from surrogate_uq.numerics.tensors import Array

Criteria = Callable[[Array], Array]  # from points (m, inputs) to (m, objectives + constraints)
Costs = Callable[[Array], Array]  # from criteria to the numbers of which the largest is minimised

_STEP = 1e-4  # of the finite differences; a posterior's rounding error would swamp a shorter one
_MARGIN = 1e-6  # inside each constraint, so that SLSQP's own tolerance does not cross it
_TOLERANCE = 1e-8
_STILL = 2  # evaluations running that move less than a step, after which a descent has settled
_INFEASIBLE = 1e12  # added to a violation, to rank it after every feasible design
_PENALTY = 3.0  # on the violation of a start, which SLSQP will remove
_APART = 0.2  # in some coordinate of the cube, for two starts to count as different
_RETRIED_NEIGHBOURS = 3  # whose real variables are optimised anew
_GENERATIONS, _PARENTS = 3, 8


def first_objective(values: Array) -> Array:
    return values[:, :1]


@dataclass(frozen=True, eq=False)
class Search:
    """The first `objectives` of the criteria are objectives. The others must not exceed zero."""

    space: DesignSpace
    criteria: Criteria
    objectives: int
    costs: Costs = first_objective
    evaluations: int = 60  # the most that one descent makes

    def violation(self, values: Array) -> Array:
        return values[:, self.objectives :].max(1, initial=0)

    def ranks(self, values: Array) -> Array:
        """The cost of a feasible design. Others come after all of those, by their violation."""
        violation = self.violation(values)
        ranks = np.where(violation > 0, _INFEASIBLE * (1 + violation), self.costs(values).max(1))
        return np.nan_to_num(ranks, nan=np.inf)

    def least_violation(self) -> Self:
        """The search for the design that comes nearest to meeting the constraints."""
        first = self.objectives
        return replace(self, objectives=2**31, costs=lambda values: values[:, first:])

    def best(self, U: Array) -> Array:
        return U[self.ranks(self.criteria(U)).argmin()]

    def starts(self, U: Array, values: Array, count: int) -> Array:
        """The most promising points that lie apart from each other."""
        promise = self.costs(values).max(1) + _PENALTY * self.violation(values)
        left, chosen = U[np.argsort(promise)], list[Array]()
        while len(left) and len(chosen) < count:
            chosen.append(left[0])
            gaps = np.abs(left - left[0])
            left = left[np.where(self.space.unordered, gaps > 0, gaps > _APART).any(1)]
        return np.array(chosen)

    def survey(self, known: Array, count: int, rng: Generator) -> tuple[Array, Array]:
        """About `count` points and their criteria: half anywhere, and half near the best."""
        U = np.vstack([self.space.repaired(known), self.space.sample(count // 2, rng)])
        values = self.criteria(U)
        for _ in range(_GENERATIONS):
            parents = self.starts(U, values, _PARENTS)
            if len(new := self.space.variations(parents, count // (2 * _GENERATIONS), rng)):
                U, values = np.vstack([U, new]), np.vstack([values, self.criteria(new)])
        return U, values

    def solve(self, U: Array, values: Array, starts: int) -> Array:
        """The best design, or else the least infeasible, from a survey."""
        found = [U[self.ranks(values).argmin()], *map(self.local, self.starts(U, values, starts))]
        return self.rescued(self.best(np.array(found)))

    def rescued(self, point: Array) -> Array:
        """SLSQP ends anywhere if its linearised constraints conflict; then seek feasibility."""
        if not self.violation(self.criteria(point[None])).any():
            return point
        nearest = self.least_violation().local(point)
        return self.best(np.array([point, nearest, self.local(nearest)]))

    def local(self, point: Array) -> Array:
        """A local optimum in all the variables, and no worse than `point`."""
        if not self.space.values:
            return self.polished(point)
        point = self.best(np.array([point, self._rounded(point)]))
        while len(others := self.space.neighbours(point)):
            values = self.criteria(others)
            promise = self.costs(values).max(1) + _PENALTY * self.violation(values)
            retried = map(self.polished, others[np.argsort(promise)[:_RETRIED_NEIGHBOURS]])
            U = np.array([point, others[self.ranks(values).argmin()], *retried])
            ranks = self.ranks(self.criteria(U))
            if not ranks.min() < ranks[0] - _MARGIN * max(abs(ranks[0]), 1):
                break
            point = U[ranks.argmin()]
        return point

    def _rounded(self, start: Array) -> Array:
        """Treat the ordered variables as real, and then round them one at a time."""
        free = self.space.real | (self.space.discrete & ~self.space.unordered)
        point = self._descend(start, free)
        for k in np.flatnonzero(free & self.space.discrete).tolist():
            free[k], half = False, 0.5 / len(self.space.values[k]) - _STEP**2
            options = np.tile(point, (2, 1))
            options[:, k] = self.space.snapped(options + np.array([[-half], [half]]))[:, k]
            ends = np.array([self._descend(each, free) for each in np.unique(options, axis=0)])
            excess = self.space.sum_excess(self.space.designs(ends)).max((1, 2), initial=0)
            point = self.best(ends[excess <= excess.min() + _MARGIN])
        return next(iter(self.space.repaired(point[None])), start)

    def polished(self, point: Array) -> Array:
        """A local optimum in the real variables alone, and no worse than `point`."""
        end = self.space.repaired(self._descend(point, self.space.real)[None])
        return end[0] if len(end) else point

    def _descend(self, start: Array, free: Mask) -> Array:
        return _Descent(self, start, free).best() if free.any() else start


class _Settled(Exception):
    """Ends SLSQP, whose own tests are too fine for finite differences to pass."""


class _Descent:
    """SLSQP on the free coordinates and a bound t: minimise t, with every cost below it."""

    def __init__(self, search: Search, start: Array, free: Mask) -> None:
        self.search, self.start, self.free = search, start, free
        self.visited: list[tuple[float, float, Array]] = []  # the excess of the sums, the rank
        self.key, self.parts, self.still = b"", list[Array](), 0

    def best(self) -> Array:
        """The best point that it visits."""
        space, size = self.search.space, int(self.free.sum())
        edges = np.array(
            [0.5 / len(space.values.get(k, ())) if d else 0 for k, d in enumerate(space.discrete)]
        )
        cost = self.search.costs(self.search.criteria(self.start[None])).max()
        with contextlib.suppress(_Settled):
            minimize(
                lambda z: (z[-1], np.eye(size + 1)[-1]),
                np.append(self.start[self.free], cost),
                jac=True,
                method="SLSQP",
                bounds=[*((edge, 1 - edge) for edge in edges[self.free]), (None, None)],
                constraints=[
                    {"type": kind, "fun": partial(self._part, k), "jac": partial(self._part, k + 1)}
                    for kind, k in (("ineq", 0), ("eq", 2))
                ],
                options={"maxiter": self.search.evaluations, "ftol": _TOLERANCE},
            )
        return min(self.visited, key=lambda each: each[:2])[2] if self.visited else self.start

    def _part(self, index: int, z: Array) -> Array:
        """The inequalities, their Jacobian, the equalities, or theirs."""
        if z.tobytes() != self.key:
            self.key, self.parts = z.tobytes(), self._linearised(z[:-1].clip(0, 1), z[-1])
        return self.parts[index]

    def _linearised(self, point: Array, t: float) -> list[Array]:
        search, space = self.search, self.search.space
        if len(self.visited) >= search.evaluations or self.still >= _STILL or np.isnan(point).any():
            raise _Settled
        steps = np.where(point > 0.5, -_STEP, _STEP)
        U = np.tile(self.start, (len(point) + 1, 1))
        U[:, self.free] = point + np.vstack([0 * steps, np.diag(steps)])
        values, sums = search.criteria(U), space.sum_excess(space.designs(U))
        moved = np.abs(U[0] - self.visited[-1][2]).max() if self.visited else 1
        self.still = self.still + 1 if moved < _STEP else 0
        self.visited.append((sums[0].max(initial=_MARGIN), search.ranks(values[:1])[0], U[0]))

        equal, costs = space.limits[0] == space.limits[1], search.costs(values)
        bounds = values[:, search.objectives :] + _MARGIN
        rows = -np.hstack([costs - t, bounds, sums[:, np.isfinite(space.limits) & ~equal]])
        parts = []
        for each, with_t in (rows, costs.shape[1]), (sums[:, 1, equal], 0):
            slopes = (each[1:] - each[0]).T / steps
            parts += [each[0], np.column_stack([slopes, np.arange(len(slopes)) < with_t])]
        return parts
