"""From candidates' held-out predictions to how much each of them counts."""

import math
from collections.abc import Mapping
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from scipy import special

from surrogate_uq.analysis.scores import Validation
from surrogate_uq.numerics.tensors import Array

_WEIGHT_STEPS = 8  # weights are tried in multiples of one over this
_RESAMPLES = 64
_LEAST_WEIGHT = 0.15  # a member with less would gain little, and cost as much as any other
_MOST_RUNS = 1000  # of those held out; more would not change weights this coarse
_LEVEL = 0.95
_MOST_WIDTH = 4.0  # bands that are further out than this fail at a few places, not everywhere


class Choice(NamedTuple):
    weights: dict[str, float]  # positive, summing to one, the largest first
    width: float = 1.0  # the factor on the bands


def relative_crps(validation: Validation) -> Array:
    """For each run, summed over outputs in units of their spread."""
    spread = validation.observed.std(0)
    scores = validation.pointwise_crps / np.where(spread > 0, spread, np.inf)
    return np.nan_to_num(scores.reshape(len(scores), -1).sum(1), nan=np.inf)


def choose(comparison: Mapping[str, Validation]) -> Choice:
    """The lowest CRPS, if it beats the first candidate by a standard error; else the first."""
    scores = {name: relative_crps(validation) for name, validation in comparison.items()}
    first, lowest = next(iter(scores)), min(scores, key=lambda name: scores[name].mean())
    gain = scores[first] - scores[lowest]
    return Choice({lowest if gain.mean() > gain.std() / np.sqrt(len(gain)) else first: 1.0})


def _blend_errors(weights: Array, errors: Array, stds: Array) -> tuple[Array, Array]:
    """The standardised error and the standard deviation of each blend at each run."""
    squares = weights**2
    std = np.sqrt(squares @ stds**2 / squares.sum(-1, keepdims=True)).clip(np.finfo(float).eps)
    return weights @ errors / std, std


def stack(comparison: Mapping[str, Validation]) -> Choice:
    """The blend of one output's candidates with the lowest held-out CRPS, and its width.

    The best weights are averaged over Bayesian bootstraps of the runs, so that few runs give an
    even blend. The width is the least at which the bands hold 95%, within a standard error.
    """
    names, first = list(comparison), next(iter(comparison.values()))
    spread, rng = first.observed.std(), np.random.default_rng(0)
    if not spread > 0:
        return Choice({names[0]: 1.0})
    errors = np.array([(v.observed - v.mean).ravel() / spread for v in comparison.values()])
    stds = np.array([v.std.ravel() / spread for v in comparison.values()])
    picks = combinations_with_replacement(range(len(names)), _WEIGHT_STEPS)
    grid = np.array([np.bincount(each, minlength=len(names)) for each in picks]) / _WEIGHT_STEPS
    rows = rng.permutation(len(first.rows))[:_MOST_RUNS]
    z, std = _blend_errors(grid, errors[:, rows], stds[:, rows])
    crps = std * (z * special.erf(z / math.sqrt(2)) + math.sqrt(2 / math.pi) * np.exp(-0.5 * z**2))
    crps -= std / math.sqrt(math.pi)
    resampled = crps @ rng.dirichlet(np.ones(len(rows)), _RESAMPLES).T
    weights = grid[resampled.argmin(0)].mean(0)
    weights[weights < min(_LEAST_WEIGHT, weights.max())] = 0
    weights /= weights.sum()

    z = _blend_errors(weights, errors, stds)[0]
    level = _LEVEL - math.sqrt(_LEVEL * (1 - _LEVEL) / len(z))
    needed = np.quantile(np.abs(z), level, method="lower") / special.ndtri((1 + _LEVEL) / 2)
    members = {names[k]: float(weights[k]) for k in np.argsort(-weights) if weights[k]}
    return Choice(members, float(np.clip(needed, 1, _MOST_WIDTH)))
