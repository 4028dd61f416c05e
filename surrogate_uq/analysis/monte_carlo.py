"""Statistics of sample paths, with the surrogate's and the Monte Carlo error kept apart.

Each path gives one value of a statistic; their spread is the surrogate's share of the error.
The points come in independent batches; the spread between batches gives the Monte Carlo share.
"""

from collections.abc import Callable, Sequence

import numpy as np

from surrogate_uq.models.estimate import Estimate, student_nodes
from surrogate_uq.numerics.random import sobol_points
from surrogate_uq.numerics.tensors import Array

BATCHES = 8
PATHS = 128
MOST_VALUES = 2**25  # path values that an analysis holds by default


def affordable_points(wanted: int, values_per_point: int) -> int:
    """The power of two up to `wanted` that keeps the path values within MOST_VALUES."""
    return 2 ** (max(min(wanted, MOST_VALUES // values_per_point), 512).bit_length() - 1)


def batched_unit_points(rng: np.random.Generator, count: int, dimensions: int) -> Array:
    """At least `count` points in the unit cube: BATCHES scrambled Sobol sets, one after another."""
    size = -(-count // BATCHES)
    return np.concatenate([sobol_points(rng, size, dimensions) for _ in range(BATCHES)])


def path_estimate(
    statistic: Callable[[Array], Array],
    values: Array,
    *,
    bounds: tuple[float, float] = (-np.inf, np.inf),
    resolution: float = 0.0,
    labels: Sequence[str] | None = None,
) -> Estimate:
    """An Estimate of `statistic`, which maps (paths, points, ...) to (paths, ...).

    `resolution` is the least Monte Carlo error to claim.
    """
    by_path = statistic(values)
    by_batch = np.stack([statistic(part) for part in np.array_split(values, BATCHES, axis=1)])
    sampling = np.maximum(np.sqrt(by_batch.var(0, ddof=1).mean(0) / BATCHES), resolution)
    nodes = np.random.default_rng(0).permutation(student_nodes(len(values), BATCHES - 1))
    return Estimate(
        value=by_path.mean(0).clip(*bounds),
        std=np.hypot(by_path.std(0, ddof=1), sampling),
        draws=(by_path + np.multiply.outer(nodes, sampling)).clip(*bounds),
        monte_carlo_std=sampling,
        labels=None if labels is None else tuple(labels),
    )
