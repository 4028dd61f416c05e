"""The goal of finding the best design, or a Pareto front."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.random import Generator

from surrogate_uq.analysis import columns as table
from surrogate_uq.analysis.design.goals import Goal, make_goal
from surrogate_uq.analysis.design.greedy import CHANCE, LEVEL_PATHS, most_informative
from surrogate_uq.analysis.design.improvement import improving_runs
from surrogate_uq.analysis.design.pool import Pool
from surrogate_uq.analysis.design.request import Planned, Request
from surrogate_uq.analysis.design.start import varied_design
from surrogate_uq.analysis.inputs import Inputs
from surrogate_uq.analysis.optimisation.optimize import best_designs
from surrogate_uq.analysis.optimisation.problem import Problem
from surrogate_uq.analysis.optimisation.requirements import Requirements
from surrogate_uq.analysis.optimisation.results import Optimum, ParetoFront
from surrogate_uq.analysis.optimisation.solver import ACTIVE, Solution, Solver
from surrogate_uq.analysis.optimisation.space import DesignSpace
from surrogate_uq.analysis.space_filling import farthest
from surrogate_uq.core.estimate import Estimate
from surrogate_uq.core.surrogate import Surrogate
from surrogate_uq.numerics.random import RandomState
from surrogate_uq.numerics.tensors import Array
from surrogate_uq.records import record

_CAUTIONS = (0.0, -2.0)  # a robust optimum is sought as predicted, and as it may be at best
_EFFORT = 0.25  # of those searches, which only say where runs are needed
_FRONT = 5  # designs that stand for a robust front
_POOL_POINTS = 2048
_BINDING = 4.0  # standard deviations of the model within which a constraint may be active
_JITTER = 0.5  # in normal scores, around the anchors
_REFERENCE_RUNS = 10  # the worst of these first runs bounds a hypervolume, so that it stays put
_CHEAP_SHARE = 4  # runs of a batch, at most, for each fine run that it could pay for
_SPARE = 1024  # designs from which a batch is filled


@record("optimum_goal")
@dataclass(frozen=True)
class OptimumGoal(Goal):
    """Its estimate is the best attainable value, or the hypervolume of a front."""

    wanted: Requirements = field(kw_only=True)

    name = "optimum"

    def columns(self, model: Surrogate) -> list[int]:
        return [table.output_column(model, each.output) for each in self.wanted.objectives]

    def check(self, outputs: tuple[str, ...]) -> None:
        """Refuse, before any run is spent, what a model of these outputs would refuse."""
        for each in self.wanted.objectives:
            table.named_column(outputs, each.output)
        space = DesignSpace.of(self.wanted, self.wanted.inputs, outputs=outputs)
        space.sample(1, np.random.default_rng(0))
        for subject, *_ in self.wanted.on_outputs(outputs, space.sums):
            table.named_column(outputs, subject)

    def label(self, model: Surrogate) -> str:
        objectives, uncertain = self.wanted.objectives, self.wanted.uncertain is not None
        names = (table.column_name(model, column) for column in self.columns(model))
        words = [
            each.in_words(name, uncertain) for each, name in zip(objectives, names, strict=True)
        ]
        if len(words) > 1:
            return f"hypervolume of the front of {' and '.join(words)}"
        return f"{'largest' if objectives[0].maximise else 'least'} {words[0]}"

    def solved(self, model: Surrogate, seed: int) -> tuple[Optimum | ParetoFront, Estimate]:
        found = best_designs(model, self.wanted, seed=seed)
        if isinstance(found, Optimum):
            return found, found.attainable
        first = found.runs[:_REFERENCE_RUNS]
        return found, found.hypervolume(np.where(found.maximised, first.min(0), first.max(0)))

    def estimate(self, model: Surrogate, inputs: Inputs, seed: int) -> Estimate:
        return self.solved(model, seed)[1]

    def start(self, inputs: Inputs, n: int, method: str, random_state: RandomState) -> Array:
        """Design variables are spread over their ranges, and within any linear constraints."""
        space = DesignSpace.of(self.wanted, inputs)
        X = varied_design(inputs, n, method, self.wanted.needs_tails, random_state)
        own = np.isin(inputs.names, self.wanted.design.names)
        if space.sums:
            designs = space.designs(
                space.sample(max(_SPARE, n), np.random.default_rng(random_state))
            )
            return np.where(own, farthest(designs, designs[:0], n), X)
        return np.where(own, X.clip(space.low, space.high), X)

    def pool(self, model: Surrogate, inputs: Inputs | None, X: Array, rng: Generator) -> Pool:
        """With uncertain inputs: the scenarios that decide the criteria of the likely optima."""
        problem, found = Problem.of(model, self.wanted), list[Solution]()
        for caution in _CAUTIONS:
            solver = Solver(problem, problem.response(caution), rng, _EFFORT)
            found += solver.front(_FRONT) if problem.objectives > 1 else [solver.solve()]
        parts = [_decisive(problem, each, _POOL_POINTS // len(found), rng) for each in found]
        rows, need = map(np.vstack, zip(*parts, strict=True))
        return Pool(rows, problem.columns, need, power=0.5)

    def choose(
        self, request: Request, inputs: Inputs | None, X: Array, rng: Generator
    ) -> tuple[Planned, Array]:
        problem = Problem.of(request.model, self.wanted)
        if problem.is_uncertain:
            pool = self.pool(request.model, inputs, X, rng)
            return most_informative(request, pool, rng), pool.X
        spare = problem.rows(problem.space.sample(_SPARE, rng))
        pending = request.pending.X[request.pending.levels == request.finest]
        n = int(min(request.n, _CHEAP_SHARE * np.ceil(request.allowance / request.prices[-1])))
        runs = improving_runs(
            problem, n, pending, request.failed.X, lambda X: request.success(X, spare), rng
        )
        return _at_best_levels(request, problem, runs, rng), spare


def _decisive(
    problem: Problem, solution: Solution, count: int, rng: Generator
) -> tuple[Array, Array]:
    """Runs around the anchors of each criterion, and the doubt about that criterion at each.

    A constraint that holds beyond any doubt needs none.
    """
    point, values, anchored = solution
    assert anchored is not None
    size, rows = max(count // len(values), 1), []
    for anchors in anchored.rows:
        scores = np.resize(anchored.anchors.scores[anchors], (size, problem.dimensions))
        scores += _JITTER * rng.standard_normal(scores.shape)
        near = problem.space.variations(point[None], size // 4, rng)  # they show the slopes
        near = np.vstack([np.tile(point, (size - len(near), 1)), near])
        rows.append(problem.space.designs(near) + problem.shifts(scores))
    X = np.vstack(rows)
    std = np.sqrt(table.moments(problem.model, X, problem.columns)[1]) / problem.scales
    need = std * np.eye(len(values)).repeat(size, 0)
    binds = values + _BINDING * need.sum(0) / size > -ACTIVE
    return X, need * (binds | (np.arange(len(values)) < problem.objectives))


def _at_best_levels(request: Request, problem: Problem, X: Array, rng: Generator) -> Planned:
    """Each run at the level that, for its cost, resolves most of the finest one's variance."""
    shares = np.ones((len(X), len(request.costs)))
    if request.finest and len(X):
        paths = request.model.sample_paths(LEVEL_PATHS, rng)
        values = np.array([table.path_values(paths, X, problem.columns, k) for k in request.costs])
        values = (values - values.mean(1, keepdims=True)) / problem.scales
        noisy = [
            table.moments(request.model, X, problem.columns, True, k)[1] for k in request.costs
        ]
        observed = np.maximum(np.array(noisy) / problem.scales**2, values.var(1)).clip(1e-300)
        resolved = (np.square((values * values[-1]).mean(1)) / observed).sum(-1)
        shares = (resolved / values[-1].var(0).sum(-1).clip(1e-300)).T
        shares[:, :-1] -= CHANCE / LEVEL_PATHS
        for run, level in zip(*request.pending, strict=True):
            shares[(run == X).all(1), level] = 0
    levels: list[int] = []
    for share in shares:
        worth = share / request.prices * request.affordable(levels)
        if worth.max() <= 0:
            break
        levels.append(int(worth.argmax()))
    return Planned(X[: len(levels)], np.array(levels, dtype=np.intp))


def goal_and_inputs(inputs: Any, model: Surrogate | None, **options: Any) -> tuple[Goal, Any]:
    """The goal that a user's options describe, and the inputs of its runs."""
    given = {name: value for name, value in options.items() if value is not None}
    name, own = given.pop("goal", None), {"constraints", "uncertain", "reliability"}
    if not given.keys() & {"minimize", "maximize"}:
        if stray := sorted(given.keys() & own):
            raise ValueError(f"{stray[0]} belongs to an optimisation; give minimize or maximize")
        return make_goal(name, **given), inputs
    if stray := sorted(given.keys() & {"output", "above", "below"}) + ["goal"] * bool(name):
        raise ValueError(f"{stray[0]} belongs to another goal than minimize or maximize")
    wanted = Requirements.of(inputs, model, **given)
    return OptimumGoal(wanted=wanted), wanted.inputs_for(model) if model else wanted.inputs
