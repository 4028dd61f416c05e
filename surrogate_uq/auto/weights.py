"""From candidates' held-out predictions to how much each of them counts."""

import math
from collections.abc import Mapping, Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from scipy import special

from surrogate_uq.analysis.scores import Validation
from surrogate_uq.numerics.mixture import Mixture
from surrogate_uq.numerics.tensors import Array, to_numpy

_WEIGHT_STEPS = 8  # weights are tried in multiples of one over this
_RESAMPLES = 64
_LEAST_WEIGHT = 0.15  # a member with less would gain little, and cost as much as any other
_MOST_RUNS = 1000  # of those held out; more would not change weights this coarse
_LEVEL = 0.95
_MOST_WIDTH = 4.0  # bands that are further out than this fail at a few places, not everywhere


Weights = dict[str, float]  # positive, summing to one, the largest first


class Choice(NamedTuple):
    weights: Weights
    width: float = 1.0  # the factor on the bands


def relative_crps(validation: Validation) -> Array:
    """For each run, summed over outputs in units of their spread."""
    spread = validation.observed.std(0)
    scores = validation.pointwise_crps / np.where(spread > 0, spread, np.inf)
    return np.nan_to_num(scores.reshape(len(scores), -1).sum(1), nan=np.inf)


def choose(comparison: Mapping[str, Validation]) -> Weights:
    """The lowest CRPS, if it beats the first candidate by a standard error; else the first."""
    scores = {name: relative_crps(validation) for name, validation in comparison.items()}
    first, lowest = next(iter(scores)), min(scores, key=lambda name: scores[name].mean())
    gain = scores[first] - scores[lowest]
    return {lowest if gain.mean() > gain.std() / np.sqrt(len(gain)) else first: 1.0}


def _gaussian_crps(errors: Array, std: Array) -> Array:
    z = errors / std
    of_error = z * special.erf(z / math.sqrt(2)) + math.sqrt(2 / math.pi) * np.exp(-0.5 * z**2)
    return std * (of_error - 1 / math.sqrt(math.pi))


def stack(comparison: Mapping[str, Validation]) -> Weights:
    """The blend of one output's candidates with the lowest held-out CRPS.

    The best weights are averaged over Bayesian bootstraps of the runs, so that few runs give an
    even blend. Blends are scored as Gaussians, with the moments that `blended` gives them.
    """
    finite = {name: v for name, v in comparison.items() if np.isfinite(v.mean + v.std).all()}
    names, observed = list(finite), next(iter(comparison.values())).observed.ravel()
    spread, rng = observed.std(), np.random.default_rng(0)
    if not (finite and spread > 0):
        return {next(iter(comparison)): 1.0}
    rows = rng.permutation(observed.argsort())[:_MOST_RUNS]  # whatever the order of the table
    errors = np.array([(observed - v.mean.ravel())[rows] for v in finite.values()]) / spread
    stds = np.array([v.std.ravel()[rows] for v in finite.values()]) / spread
    picks = combinations_with_replacement(range(len(names)), _WEIGHT_STEPS)
    grid = np.array([np.bincount(each, minlength=len(names)) for each in picks]) / _WEIGHT_STEPS
    variances = grid**2 @ stds**2 / (grid**2).sum(1, keepdims=True)
    crps = _gaussian_crps(grid @ errors, np.sqrt(variances).clip(np.finfo(float).eps))
    resampled = crps @ rng.dirichlet(np.ones(len(rows)), _RESAMPLES).T
    weights = grid[resampled.argmin(0)].mean(0)
    weights[weights < min(_LEAST_WEIGHT, weights.max())] = 0
    return {names[k]: float(weights[k] / weights.sum()) for k in np.argsort(-weights) if weights[k]}


def needed_width(predictions: Sequence[Mixture], observed: Sequence[Array]) -> float:
    """The least factor, from 1 up, at which the 95% bands hold 95% within half a standard error."""
    factors = []
    for prediction, y in zip(predictions, observed, strict=True):
        ends = prediction.quantile((1 - _LEVEL) / 2), prediction.quantile((1 + _LEVEL) / 2)
        mean, low, high = (to_numpy(each).ravel() for each in (prediction.mean, *ends))
        error = y.ravel() - mean
        reach = np.where(error > 0, high - mean, mean - low)
        factors.append(np.divide(np.abs(error), reach, out=np.zeros_like(error), where=reach > 0))
    needed = np.concatenate(factors)
    level = _LEVEL - 0.5 * math.sqrt(_LEVEL * (1 - _LEVEL) / len(needed))
    return float(np.clip(np.quantile(needed, level, method="lower"), 1, _MOST_WIDTH))
