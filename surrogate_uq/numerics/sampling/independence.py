"""Markov chains whose proposals do not depend on where the chains are.

Each step draws several tries, picks one by its importance weight, and accepts or rejects it
(multiple-try Metropolis: Liu, Liang and Wong, JASA 95, 2000). With one try that is the independence
Metropolis-Hastings sampler. The target is invariant whatever the proposal: where the proposal is
too thin, chains stick and the diagnostics show it. All tries are evaluated as one batch, without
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


def accepts(log_ratio: Array, rng: np.random.Generator) -> np.ndarray:
    """The Metropolis decision: true with probability min(1, ratio)."""
    return log_ratio > -rng.exponential(size=len(log_ratio))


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
    if tries > 1:  # pick by weight, with Gumbel noise, and put the pick first
        order = np.argsort(-weights[offers] - rng.gumbel(size=offers.shape))
        offers = np.take_along_axis(offers, order, -1)
    unpicked = np.logaddexp.reduce(weights[offers[..., 1:]], -1)
    path = [np.arange(len(start))]
    with np.errstate(invalid="ignore"):  # from one impossible point to another
        for picked, others in zip(offers[..., 0], unpicked, strict=True):
            forward, back = np.logaddexp(others, weights[[picked, path[-1]]])
            path.append(np.where(accepts(forward - back, rng), picked, path[-1]))
    return points[np.stack(path, 1)], values[path[-1]]
