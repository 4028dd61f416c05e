"""Finding the best design of a problem, or the designs of its Pareto front."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from surrogate_uq.analysis.columns import training_data
from surrogate_uq.analysis.optimisation.front import trace
from surrogate_uq.analysis.optimisation.problem import Problem, Response
from surrogate_uq.analysis.optimisation.scatter import Anchored, rough_criteria
from surrogate_uq.analysis.optimisation.search import Costs, Search, first_objective
from surrogate_uq.numerics.tensors import Array

ACTIVE = 1e-3  # the margin, in units of a criterion, within which it limits the design
_SURVEYED = 2048  # designs, with certain inputs
_SURVEYED_UNCERTAIN = 256  # each of these is tried in two dozen scenarios
_MOST_RUNS = 256  # of the best, among the surveyed designs
_SAMPLES = 2048  # for each estimate of the quantiles; a failure rate is then good to a few percent
_MOST_ROUNDS = 6
_SETTLED = 2e-3  # a move in the unit cube over which the anchors' error is negligible


class Solution(NamedTuple):
    point: Array
    values: Array  # of the criteria
    anchored: Anchored | None  # with uncertain inputs: the criteria near this point


class Solver:
    """A survey of the designs, from which any costs are minimised. `effort` scales its sizes."""

    def __init__(
        self, problem: Problem, response: Response, rng: Generator, effort: float = 1.0
    ) -> None:
        self.problem, self.response, self.rng, self.effort = problem, response, rng, effort
        criteria = rough_criteria(problem, response, rng)
        self.search = Search(problem.space, criteria, problem.objectives)
        count = int(effort * (_SURVEYED_UNCERTAIN if problem.is_uncertain else _SURVEYED))
        X, y = training_data(problem.model)
        best = np.argsort(self.search.ranks(problem.excess(y[:, problem.columns])))
        runs = problem.space.points(X[best[: min(count // 4, _MOST_RUNS)]])
        self.U, self.values = self.search.survey(runs, count, rng)

    def solve(self, costs: Costs = first_objective, starts: int = 2) -> Solution:
        """The best design or, if none is feasible, the least infeasible."""
        search = replace(self.search, costs=costs)
        point = search.solve(self.U, self.values, starts)
        values = search.criteria(point[None])
        self.U, self.values = np.vstack([self.U, point]), np.vstack([self.values, values])
        if not self.problem.is_uncertain:
            return Solution(point, values[0], None)
        sampled, count = [], int(self.effort * _SAMPLES)
        for _ in range(_MOST_ROUNDS):
            anchored = Anchored.at(self.problem, self.response, point, count, self.rng)
            sampled.append(Solution(point, anchored.values, anchored))
            search = replace(search, criteria=anchored.criteria(self.response))
            point = search.rescued(search.local(point))
            if np.abs(point - sampled[-1].point).max() < _SETTLED / self.effort**2:
                return Solution(point, search.criteria(point[None])[0], anchored)
        # It does not settle, and only what was sampled can be trusted.
        return sampled[search.ranks(np.array([each.values for each in sampled])).argmin()]

    def is_feasible(self, solution: Solution) -> bool:
        return not self.search.violation(solution.values[None]).any()

    def front(self, size: int) -> list[Solution]:
        """Up to `size` designs of the Pareto front; or else the least infeasible design."""
        k, solved = self.problem.objectives, list[Solution]()

        def solve(costs: Costs) -> Array | None:
            solved.append(self.solve(costs))
            return solved[-1].values[:k] if self.is_feasible(solved[-1]) else None

        kept = trace(solve, self.values[self.search.violation(self.values) == 0, :k], size)
        return [solved[place] for place in kept] or solved[:1]
