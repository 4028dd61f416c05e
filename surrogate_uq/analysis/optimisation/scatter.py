"""Criteria over the uncertain inputs: a rough form to search with, and an exact one near a design.

A quantile far in a tail takes thousands of importance samples, too many for each step of a search.
So it is sampled at one design, and a few anchors, samples at which the excess is near the quantile,
tell how it moves with the design. The search and the sampling alternate until they agree, as in
sequential optimisation and reliability assessment (Du and Chen, 2004), but with no linearised
limit state.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator
from scipy import special

from surrogate_uq.analysis.optimisation.problem import Problem, Response
from surrogate_uq.analysis.optimisation.search import Criteria
from surrogate_uq.analysis.reliability.limit_state import around, weighted_scores
from surrogate_uq.analysis.statistics.monte_carlo import BATCHES, batched_unit_points
from surrogate_uq.numerics.random import sobol_points
from surrogate_uq.numerics.sampling.proposal import Proposal, resample
from surrogate_uq.numerics.tensors import Array

_ROUGH_POINTS = 24  # at least; with exact first and second moments, they integrate any quadratic
_ANCHORS = 8  # for each quantile
_PILOT_POINTS, _ELITE, _CLOUD = 512, 32, 128  # drawn, kept and resampled in a cross-entropy step
_MOST_STEPS = 8  # each goes about one standard deviation further
_LEAST_WIDTH = 1e-3  # of a tail, in units of the criterion; discrete inputs can leave it none


def balanced_scores(problem: Problem, rng: Generator) -> Array:
    """A few normal scores in opposite pairs, whose covariance is exactly the identity."""
    d = problem.dimensions
    half = special.ndtri(sobol_points(rng, max(_ROUGH_POINTS // 2, d), d))
    left, _, right = np.linalg.svd(half, full_matrices=False)
    half = np.sqrt(len(half)) * left @ right
    return np.vstack([half, -half])


def plain_scores(problem: Problem, count: int, rng: Generator) -> Array:
    return special.ndtri(batched_unit_points(rng, count, problem.dimensions))


def weighted_quantile(values: Array, weights: Array, level: float) -> Array:
    """Along the last axis, for importance weights whose mean would be one."""
    order = np.argsort(-values, axis=-1)
    passed = np.take_along_axis(np.broadcast_to(weights, values.shape), order, -1).cumsum(-1)
    place = (passed < (1 - level) * values.shape[-1]).sum(-1, keepdims=True)
    chosen = np.take_along_axis(order, place.clip(max=values.shape[-1] - 1), -1)
    return np.take_along_axis(values, chosen, -1)[..., 0]


class Scenarios(NamedTuple):
    """Values of the uncertain inputs and of the noise, at which designs are tried."""

    problem: Problem
    scores: Array
    shifts: Array

    @classmethod
    def at(cls, problem: Problem, scores: Array) -> Self:
        return cls(problem, scores, problem.shifts(scores))

    def rows(self, U: Array) -> Array:
        """Every scenario of the first design, then of the second, and so on."""
        return (self.problem.space.designs(U)[:, None] + self.shifts).reshape(-1, U.shape[1])

    def noise(self, std: Array) -> Array:
        """What a noise of this size adds at `rows`."""
        scores = self.scores[:, -1] if self.problem.is_noisy else 0.0
        return std * np.resize(scores, len(std))[:, None]

    def excess(self, response: Response, U: Array) -> Array:
        """(designs, scenarios, criteria), with the doubt added."""
        y, doubt, std = response(self.rows(U))
        return (self.problem.excess(y + self.noise(std)) + doubt).reshape(len(U), -1, y.shape[1])


def rough_criteria(problem: Problem, response: Response, rng: Generator) -> Criteria:
    """Quantiles as if the excess were normal. Without uncertain inputs, the criteria themselves."""
    certain = np.zeros((1, problem.dimensions))
    tried = Scenarios.at(
        problem, balanced_scores(problem, rng) if problem.is_uncertain else certain
    )
    reach = special.ndtri([each.level or 0.5 for each in problem.criteria])

    def criteria(U: Array) -> Array:
        excess = tried.excess(response, U)
        return excess.mean(1) + reach * excess.std(1)

    return criteria


def tail_proposal(problem: Problem, response: Response, point: Array, rng: Generator) -> Proposal:
    """An importance density for the tail of every quantile, by the cross-entropy method."""
    levels = {k: each.level for k, each in enumerate(problem.criteria) if each.level}
    proposal = around([np.zeros((1, problem.dimensions))], rng)
    for _ in range(_MOST_STEPS if levels else 0):
        scores, weights = weighted_scores(
            proposal, max(_PILOT_POINTS, 4 * _ELITE * len(levels)), rng
        )
        excess = Scenarios.at(problem, scores).excess(response, point[None])[0]
        clouds, arrived = [], True
        for k, level in levels.items():
            wanted, elite = (
                weighted_quantile(excess[:, k], weights, level),
                np.sort(excess[:, k])[-_ELITE],
            )
            clouds.append(
                scores[resample(weights * (excess[:, k] >= min(wanted, elite)), _CLOUD, rng)]
            )
            arrived &= bool(wanted <= elite)
        proposal = around(clouds, rng)
        if arrived:
            break
    return proposal


@dataclass(frozen=True, eq=False)
class Anchored:
    """The criteria near one design, at which they were sampled to be `values`.

    A mean moves as the mean of its anchors. A tail whose excess over the quantile is exponential,
    with mean τ (`widths`), has its quantile moved by τ log mean exp(change of each anchor / τ).
    So with two ways to fail, gains in one do not make up for losses in the other.
    """

    values: Array  # (criteria,)
    anchors: Scenarios
    rows: tuple[slice, ...]  # of each criterion's anchors
    widths: Array  # (criteria,)
    excess: Array  # (anchors, criteria), at that design
    plain: Array  # the scores from which means were estimated
    tails: tuple[Array, Array]  # the scores and weights from which quantiles were

    @classmethod
    def at(
        cls, problem: Problem, response: Response, point: Array, count: int, rng: Generator
    ) -> Self:
        """From `count` samples. The sampling error counts against a design, as the doubt does."""

        def tried(scores: Array) -> Array:
            return Scenarios.at(problem, scores).excess(response, point[None])[0]

        levels = [each.level for each in problem.criteria]
        values, widths, anchors = np.zeros(len(levels)), np.zeros(len(levels)), []
        plain = scores = plain_scores(problem, count // 4 if any(levels) else count, rng)
        weights = np.ones(len(scores))
        if None in levels:
            means = tried(plain).reshape(BATCHES, -1, len(levels)).mean(1)
            cautions = [each.caution for each in problem.criteria]
            values = means.mean(0) + means.std(0, ddof=1) / np.sqrt(BATCHES) * cautions
            anchors.append(balanced_scores(problem, rng))
        rows = [slice(sum(map(len, anchors)))] * len(levels)
        if any(levels):
            proposal = tail_proposal(problem, response, point, rng)
            scores, weights = weighted_scores(proposal, count, rng)
            for k, (excess, level) in enumerate(zip(tried(scores).T, levels, strict=True)):
                if level is None:
                    continue
                quantile = weighted_quantile(excess, weights, level)
                batches = weighted_quantile(
                    excess.reshape(BATCHES, -1), weights.reshape(BATCHES, -1), level
                )
                error = batches.std(ddof=1) / np.sqrt(BATCHES)
                values[k] = quantile + problem.criteria[k].caution * error
                beyond, tail = excess - quantile, weights * (excess >= quantile)
                widths[k] = max(tail @ beyond / tail.sum(), _LEAST_WIDTH)
                near = weights * np.exp(-0.5 * np.square(2 * beyond / widths[k]))
                first = sum(map(len, anchors))
                rows[k] = slice(first, first + _ANCHORS)
                anchors.append(scores[_representatives(scores, near, rng)])
        chosen = Scenarios.at(problem, np.vstack(anchors))
        here = chosen.excess(response, point[None])[0]
        return cls(values, chosen, tuple(rows), widths, here, plain, (scores, weights))

    def criteria(self, response: Response) -> Criteria:
        def moved(U: Array) -> Array:
            changes, columns = self.anchors.excess(response, U) - self.excess, []
            for k, (rows, width) in enumerate(zip(self.rows, self.widths, strict=True)):
                change = changes[:, rows, k]
                if width:
                    columns.append(width * special.logsumexp(change / width, 1, 1 / _ANCHORS))
                else:
                    columns.append(change.mean(1))
            return self.values + np.column_stack(columns)

        return moved


def _representatives(scores: Array, weights: Array, rng: Generator) -> np.ndarray:
    """Samples whose running mean follows the weighted mean (herding), so that few are enough."""
    drawn = resample(weights, _CLOUD, rng)
    offsets = scores[drawn] - weights @ scores / weights.sum()
    total, chosen = np.zeros(scores.shape[1]), list[int]()
    for _ in range(_ANCHORS):
        gaps = np.square(total + offsets).sum(1)
        gaps[chosen] = np.inf
        chosen.append(int(gaps.argmin()))
        total += offsets[chosen[-1]]
    return drawn[chosen]
