"""Pareto fronts of objectives that are all minimised: dominance, coverage and hypervolume."""

import math
from collections.abc import Callable
from itertools import combinations

import numpy as np
from numpy.random import Generator
from scipy import special
from scipy.spatial import KDTree

from surrogate_uq.analysis.optimisation.search import Costs
from surrogate_uq.analysis.optimisation.space import Mask
from surrogate_uq.numerics.random import sobol_points
from surrogate_uq.numerics.tensors import Array

_TIE_BREAK = 1e-3  # the weight of the sum of the objectives, which rules out weakly optimal points
_SAME = 1e-4  # of the front's extent, within which two of its points are one


def undominated(values: Array) -> Mask:
    """The rows that no other equals or beats in every column; of equal rows, the first."""
    keep = np.ones(len(values), dtype=bool)
    for row in np.argsort(values.sum(1), kind="stable"):
        if keep[row]:
            keep &= (values < values[row]).any(1)
            keep[row] = True
    return keep


def extent(front: Array) -> Array:
    """Of each objective along the front, and one where it has none."""
    return np.where((span := np.ptp(front, axis=0)) > _SAME, span, 1)


def beyond(target: Array, span: Array) -> Costs:
    """The costs whose minimum is the front's point on the diagonal through `target`."""

    def costs(values: Array) -> Array:
        gaps = (values[:, : len(target)] - target) / span
        return gaps + _TIE_BREAK * gaps.sum(1, keepdims=True)

    return costs


def _weighted(weights: Array) -> Costs:
    return lambda values: values[:, : len(weights)] @ weights[:, None]


def trace(solve: Callable[[Costs], Array | None], surveyed: Array, size: int) -> list[int]:
    """Call `solve` up to `size` times, and say which calls found the front, along its length.

    `solve` minimises some costs, and gives the objectives there, or None if it is infeasible. The
    ends come first. Each later target lies in the widest gap: between two points that were found,
    or at one of `surveyed`, the objectives of feasible designs.
    """
    k, surveyed = surveyed.shape[1], surveyed[undominated(surveyed)]
    results = [solve(_weighted(weights)) for weights in np.eye(k) + _TIE_BREAK / 10]
    targets: list[Array] = []
    while (found := [each for each in results if each is not None]) and len(results) < size:
        known = np.vstack([*found, surveyed])
        span = extent(known := known[undominated(known)])
        options = np.vstack([known, *((a + b) / 2 for a, b in combinations(found, 2))])
        across = (np.eye(k) - 1 / k) / span[:, None]  # distances at right angles to the diagonal
        gaps = KDTree(np.array(found + targets) @ across).query(options @ across)[0]
        if gaps.max() < _SAME:
            break
        targets.append(options[gaps.argmax()])
        results.append(solve(beyond(targets[-1], span)))
    if not found:
        return []
    calls, values = np.flatnonzero([each is not None for each in results]), np.array(found)
    keep = undominated(np.round(values / extent(values) / _SAME))
    return calls[keep][np.argsort(values[keep, 0])].tolist()


def directions(count: int, objectives: int, rng: Generator) -> Array:
    """Unit vectors with no negative part, evenly spread."""
    vectors = special.ndtri((1 + sobol_points(rng, count, objectives)) / 2)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def reach(gains: Array, along: Array) -> Array:
    """What a point adds to the hypervolume along directions, which broadcast against `gains`.

    `gains` are its distances from the reference point, by objective in the last axis. The
    hypervolume is the mean, over all directions, of the largest reach of any point (Deng and
    Zhang, 2019): the volume of the dominated region in polar coordinates.
    """
    k = gains.shape[-1]
    radius = np.minimum.reduce([gains[..., j] / along[..., j] for j in range(k)]).clip(0)
    return radius**k * (math.pi ** (k / 2) / math.gamma(k / 2 + 1) / 2**k)
