"""Importance samples of the inputs, and whether each sampled function fails at them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from scipy import special
from torch import Tensor

from surrogate_uq.analysis.columns import as_inputs, path_values
from surrogate_uq.analysis.reliability.limit_state import (
    COMMON,
    LimitState,
    around,
    in_stds,
    weighted,
    weighted_scores,
)
from surrogate_uq.analysis.statistics.monte_carlo import BATCHES, batched_unit_points
from surrogate_uq.core.paths import Paths
from surrogate_uq.core.points import Points
from surrogate_uq.numerics.sampling.proposal import Proposal, resample
from surrogate_uq.numerics.sampling.subset import SMALLEST_PROBABILITY
from surrogate_uq.numerics.tensors import Array, map_rows, to_numpy

_PILOT_POINTS, _CLOUD = 2048, 1024  # drawn, and resampled from those, to refine the proposal
_FEWEST_POINTS, _MOST_POINTS = 2**12, 2**15
_SHARE_OF_SPREAD = 0.4  # a Monte Carlo error this small beside the surrogate's adds 8% to it
_SHARE_OF_VALUE = 0.01  # and one this small beside the probability matters to nobody
_CERTAIN = 8.0  # standard deviations from the threshold, past which paths are not consulted


class FailureSample(NamedTuple):
    """Point i belongs to the independent batch i mod BATCHES."""

    scores: Array  # the points as independent standard normal scores: (n, d)
    X: Array
    weights: Array  # (n,)
    mean: Array  # of the margin at each point
    std: Array
    chances: Array  # that each function fails at each point: (paths, n)

    @property
    def mostly_fails(self) -> bool:
        return bool(self.weights @ (self.mean > 0) > self.weights.sum() / 2)

    def probabilities(self) -> tuple[Array, Array]:
        """Each function's probability of failure, and its Monte Carlo error.

        The smaller of the two events is the one that is counted, so that a sure failure gives 1.
        """
        mostly = self.mostly_fails
        terms = np.abs(mostly - self.chances) * self.weights
        by_batch = terms.reshape(len(terms), -1, BATCHES).mean(1)
        floor = 1 / len(self.X) if mostly else SMALLEST_PROBABILITY
        sampling = np.maximum(by_batch.std(1, ddof=1) / np.sqrt(BATCHES), floor)
        return np.abs(mostly - by_batch.mean(1)), sampling

    @property
    def is_enough(self) -> bool:
        by_path, sampling = self.probabilities()
        low, median, high = np.quantile(by_path, special.ndtr([-1, 0, 1]))
        allowed = max(_SHARE_OF_SPREAD * (high - low) / 2, _SHARE_OF_VALUE * median)
        return bool(np.median(sampling) <= max(allowed, SMALLEST_PROBABILITY))


def _refined(state: LimitState, proposal: Proposal, rng: np.random.Generator) -> Proposal:
    """One cross-entropy step, which shares the draws among failure regions by their weight."""
    scores, weights = weighted_scores(proposal, _PILOT_POINTS, rng)
    index = state.reliability_index(state.points(scores))
    targets = [weights * (index > 0), weights * special.ndtr(index)]
    clouds = [scores[resample(target, _CLOUD, rng)] for target in targets if target.any()]
    return around(clouds, rng) if clouds and targets[0].mean() < COMMON else proposal


def _chances(state: LimitState, paths: Paths, X: Array, rng: np.random.Generator) -> Array:
    """Gaussian scatter is integrated exactly. Any other kind is drawn."""
    draws, column, threshold = paths.draws, state.column, state.threshold
    x, width = state.model.pack(Points(as_inputs(state.model, X))), len(paths) * paths.width

    def at_each(function: Callable[[Tensor], Tensor]) -> Array:
        def block(points: Tensor) -> Tensor:
            found = function(points)
            return found[..., min(column, found.shape[-1] - 1)].expand(len(paths), len(points))

        with torch.no_grad():
            return to_numpy(map_rows(block, x, width, dim=1, at_least=64))

    if state.noise and draws.observer is not None:
        return np.heaviside(
            state.sign * (at_each(lambda at: draws.observe(at, rng)) - threshold), 0
        )
    margin = state.sign * (path_values(paths, X, [column])[..., 0] - threshold)
    return special.ndtr(in_stds(margin, at_each(draws.noise_std) if state.noise else 0 * margin))


def sample_failures(
    state: LimitState, paths: int, points: int | None, rng: np.random.Generator
) -> FailureSample:
    """At this many `points`, or at ever more until the Monte Carlo error no longer matters."""
    proposal = _refined(state, state.search(rng), rng)
    functions, columns = state.model.sample_paths(paths, rng), 1 + len(state.inputs.names)
    unit = batched_unit_points(rng, points or _MOST_POINTS, columns)
    unit = unit.reshape(BATCHES, -1, columns).swapaxes(0, 1).reshape(-1, columns)

    def evaluated(rows: Array) -> FailureSample:
        scores, weights = weighted(proposal, rows)
        mean, std = state.margin(X := state.points(scores))
        chances = np.tile(1.0 * (mean > 0), (paths, 1))
        if (unsure := np.abs(mean) < _CERTAIN * std).any():
            chances[:, unsure] = _chances(state, functions, X[unsure], rng)
        return FailureSample(scores, X, weights, mean, std, chances)

    sample = evaluated(unit if points else unit[:_FEWEST_POINTS])
    while len(sample.X) < len(unit) and not sample.is_enough:
        more = evaluated(unit[len(sample.X) : 2 * len(sample.X)])
        by_point = map(np.concatenate, zip(sample[:-1], more[:-1], strict=True))
        sample = FailureSample._make([*by_point, np.hstack([sample.chances, more.chances])])
    return sample
