"""A first design, which has no model to go by."""

from itertools import pairwise

import numpy as np
from numpy.random import Generator
from scipy import special

from surrogate_uq.analysis.design.request import ROUNDING, Planned
from surrogate_uq.analysis.inputs import Categorical, Inputs
from surrogate_uq.analysis.space_filling import coded_design
from surrogate_uq.core.marginals import quantiles
from surrogate_uq.numerics.random import RandomState
from surrogate_uq.numerics.sampling.proposal import resample
from surrogate_uq.numerics.tensors import Array

_SCORES = np.linspace(-7, 7, 2801)  # at which an input's rare values are looked for
_RARE_SHARE = 0.25  # of its runs in an even design, which even the rarest level gets
_FEWEST_AT_LEVEL = 4  # runs, to learn how a level follows the one below it
_COARSE_RUNS_PER_INPUT = 20  # in a start; a model chooses any more better


def _lacking(marginal: object, x: Array, rng: Generator) -> Array:
    """The values that the runs `x` of one input need more of, for a model to learn its effect."""
    if isinstance(marginal, Categorical):
        codes = marginal.codes[np.array(marginal.probabilities) > 0]
        least = min(max(2, round(_RARE_SHARE * len(x) / len(codes))), len(x) // len(codes))
        return np.repeat(codes, (least - (x == codes[:, None]).sum(1)).clip(0))
    values = quantiles(marginal, special.ndtr(_SCORES))
    weights = np.exp(-0.5 * _SCORES**2) * (np.isfinite(values) & (values != np.median(x)))
    least = min(max(2, round(_RARE_SHARE * len(x) / 2)), len(x) // 2)
    count = least - int((x != np.median(x)).sum())
    return values[resample(weights, count, rng)] if count > 0 and weights.any() else x[:0]


def varied_design(
    inputs: Inputs, n: int, method: str, tails: bool, random_state: RandomState
) -> Array:
    """A space-filling design in which every input varies, however rarely it does in service."""
    X = coded_design(inputs, n, method, tails=tails, random_state=random_state)
    rng = np.random.default_rng(random_state)
    for marginal, x in zip(inputs.marginals.values(), X.T, strict=True):
        for value in _lacking(marginal, x, rng):
            values, counts = np.unique(x, return_counts=True)
            x[rng.choice(np.flatnonzero(x == values[counts.argmax()]))] = value
    return X


def level_counts(prices: Array, n: int) -> Array:
    """`n` runs shared among the levels in inverse proportion to the roots of their costs."""
    least = min(_FEWEST_AT_LEVEL, n // len(prices))
    shares = n * prices**-0.5 / (prices**-0.5).sum()
    counts = np.maximum(shares.round(), least)
    while counts.sum() != n:
        counts[counts.argmax()] += np.sign(n - counts.sum())
    return counts


def affordable_counts(prices: Array, allowance: float, inputs: int) -> Array:
    """The `level_counts` that an allowance pays for, but enough to fit a model."""
    n = _FEWEST_AT_LEVEL * len(prices)
    most = _COARSE_RUNS_PER_INPUT * inputs
    while (more := level_counts(prices, n + 1)).min() <= most:
        if np.minimum(more, most) @ prices > allowance * ROUNDING:
            break
        n += 1
    return np.minimum(level_counts(prices, n), most)


def nested(designs: list[Array]) -> Planned:
    """A design for each level, whose nearest runs give way to those of the next finer level.

    Runs of two levels at the same inputs show the difference between them directly.
    """
    for coarse, fine in reversed(list(pairwise(designs))):
        shared = min(len(fine), len(coarse))
        scale = np.where(np.ptp(coarse, axis=0) > 0, np.ptp(coarse, axis=0), np.inf)
        left = list(range(len(coarse)))
        for run in fine[:shared]:
            coarse[left.pop(int(np.square((coarse[left] - run) / scale).sum(1).argmin()))] = run
    sizes = list(map(len, designs))
    return Planned(np.vstack(designs), np.repeat(np.arange(len(designs)), sizes))
