"""What sample paths say of a design that has been found, on samples that the search never saw."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from surrogate_uq.analysis.columns import moments, path_values
from surrogate_uq.analysis.optimisation.problem import Criterion, Problem
from surrogate_uq.analysis.optimisation.scatter import (
    Scenarios,
    plain_scores,
    tail_proposal,
    weighted_quantile,
)
from surrogate_uq.analysis.reliability.limit_state import weighted_scores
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


def assess(
    problem: Problem, paths: Paths, point: Array, count: int, rng: Generator
) -> list[Assessed]:
    """Each criterion, from `count` samples of any uncertain inputs."""
    if not problem.is_uncertain:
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
        return path_values(paths, rows, problem.columns) + tried.noise(rows)

    tails = problem.wanted.needs_tails
    plain = outputs(plain_scores(problem, count // 4 if tails else count, rng))
    y, weights = plain, np.ones(plain.shape[1])
    if tails:
        proposal = tail_proposal(problem, problem.response(), point, rng)
        scores, weights = weighted_scores(proposal, count, rng)
        y = outputs(scores)
    return [
        _over_samples(each, plain[..., k], y[..., k], weights)
        for k, each in enumerate(problem.criteria)
    ]
