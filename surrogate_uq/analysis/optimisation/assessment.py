"""What sample paths say of a design that has been found."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from surrogate_uq.analysis.columns import moments, path_values
from surrogate_uq.analysis.optimisation.problem import Criterion, Problem
from surrogate_uq.analysis.optimisation.scatter import (
    Scenarios,
    weighted_quantile,
)
from surrogate_uq.analysis.optimisation.solver import Solution
from surrogate_uq.analysis.statistics.monte_carlo import path_estimate
from surrogate_uq.core.estimate import Estimate
from surrogate_uq.core.paths import Paths
from surrogate_uq.numerics.tensors import Array


class Assessed(NamedTuple):
    """One criterion at one design."""

    mean: Estimate  # of its output
    excess: Estimate  # the criterion itself, with no caution added
    reliability: Estimate | None


def transformed(estimate: Estimate, line: Callable[[Array], Array], slope: float) -> Estimate:
    """The estimate of a linear function of the same number; `slope` is the size of its slope."""
    return replace(
        estimate,
        value=line(estimate.value),
        draws=line(estimate.draws),
        std=slope * estimate.std,
        monte_carlo_std=slope * estimate.monte_carlo_std,
    )


def _over_samples(criterion: Criterion, plain: Array, y: Array, weights: Array) -> Assessed:
    """From each path's outputs at `plain` samples, and at samples that have `weights`."""
    mean, level = path_estimate(lambda part: part.mean(1), plain), criterion.level
    both = np.stack(np.broadcast_arrays(criterion.excess(y), weights), -1)
    reliability = path_estimate(
        lambda part: 1 - ((part[..., 0] > 0) * part[..., 1]).mean(1), both, bounds=(0, 1)
    )
    if level is None:
        return Assessed(mean, transformed(mean, criterion.excess, 1 / criterion.scale), reliability)
    quantile = path_estimate(
        lambda part: weighted_quantile(part[..., 0], part[..., 1], level), both
    )
    return Assessed(mean, quantile, reliability)


def assess(problem: Problem, paths: Paths, solution: Solution) -> list[Assessed]:
    """Each criterion. Uncertain inputs take the samples that the search ended with."""
    point, _, anchored = solution
    if anchored is None:
        row = problem.rows(point[None])
        draws = path_values(paths, row, problem.columns)[:, 0].T
        exact = moments(problem.model, row, problem.columns)[0][0]
        means = [
            replace(Estimate.from_draws(d), value=v) for d, v in zip(draws, exact, strict=True)
        ]
        pairs = zip(means, problem.criteria, strict=True)
        return [
            Assessed(mean, transformed(mean, each.excess, 1 / each.scale), None)
            for mean, each in pairs
        ]

    def outputs(scores: Array) -> Array:
        rows = (tried := Scenarios.at(problem, scores)).rows(point[None])
        noise = tried.noise(problem.noise_std(rows)) if problem.is_noisy else 0
        return path_values(paths, rows, problem.columns) + noise

    plain, (scores, weights) = outputs(anchored.plain), anchored.tails
    y = plain if scores is anchored.plain else outputs(scores)
    return [
        _over_samples(each, plain[..., k], y[..., k], weights)
        for k, each in enumerate(problem.criteria)
    ]
