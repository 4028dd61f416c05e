"""Markov chains whose proposals do not depend on where the chains are.

With one try a step, this is the independence Metropolis-Hastings sampler. With several, each step
picks among them and the current point by importance weight (iterated sampling importance
resampling). Either leaves the target invariant whatever the proposal: where the proposal is too
thin, chains stick and the diagnostics show it. All tries are evaluated as one batch, without
gradients. Axes: c chains, k coordinates.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from surrogate_uq.numerics.tensors import Array

LogDensity = Callable[[Array], Array]  # (n, k) -> (n,), up to a constant


class IndependentProposal(Protocol):
    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """(count, k). A row of NaN is a draw that failed, and is rejected."""

    def log_density(self, points: Array) -> Array:
        """Up to a constant."""


def independence_chains(
    target: LogDensity,
    proposal: IndependentProposal,
    start: Array,
    values: Array,
    steps: int,
    rng: np.random.Generator,
    tries: int = 1,
) -> tuple[Array, Array]:
    """Run a chain from each row of `start`, where `target` has `values`.

    Returns the paths, (c, 1 + steps, k) with `start` first, and the values at their ends.
    """
    drawn = proposal.draw(steps * len(start) * tries, rng)
    exists = np.isfinite(drawn).all(1)
    points = np.vstack([start, drawn[exists]])
    values = np.r_[values, target(drawn[exists]) if exists.any() else []]
    # Failed draws get the index −1, where the log weight is −∞.
    offers = np.where(exists, len(start) - 1 + exists.cumsum(), -1).reshape(steps, -1, tries)
    weights = np.r_[values - proposal.log_density(points), -np.inf]
    weights[~np.isfinite(weights)] = -np.inf
    # Each step takes the largest noisy log weight. Gumbel noise picks in proportion to the weights;
    # exponential noise on the try alone is the Metropolis rule.
    shape = steps, len(start), 1 + tries
    noises = rng.gumbel(size=shape) if tries > 1 else rng.exponential(size=offers.shape) * [0, 1]
    path = [np.arange(len(start))]
    for offer, noise in zip(offers, noises, strict=True):
        options = np.column_stack([path[-1], offer])
        path.append(options[path[0], (weights[options] + noise).argmax(1)])
    return points[np.stack(path, 1)], values[path[-1]]
