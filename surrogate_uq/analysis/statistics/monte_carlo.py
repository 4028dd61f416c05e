"""Statistics of sample paths, with the surrogate's and the Monte Carlo error kept apart.

Each path gives one value of a statistic; their spread is the surrogate's share of the error.
The points come in independent batches; the spread between batches gives the Monte Carlo share.
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from surrogate_uq.core.estimate import Estimate, student_nodes
from surrogate_uq.core.expansion import BasisExpansion
from surrogate_uq.core.options import require_count
from surrogate_uq.core.paths import MOST_PLAIN_OUTPUTS, Paths
from surrogate_uq.core.surrogate import Surrogate
from surrogate_uq.numerics.random import RandomState, resolve_seed, sobol_points
from surrogate_uq.numerics.tensors import Array, to_numpy

BATCHES = 8  # more would estimate the Monte Carlo error better, but make each less evenly spread
PATHS = 128  # their standard deviation is then good to about 6%
MOST_VALUES = 2**25  # path values that an analysis holds by default: 256 MB
_FEWEST_POINTS = 512  # by default, even if they take more than that

PathValues = Array | BasisExpansion  # of shape (paths, points, ...)


def draw_paths(
    model: Surrogate, count: int | None, random_state: RandomState
) -> tuple[Paths, np.random.Generator, int]:
    """The sample paths of an analysis, the generator for its points, and the seed of both."""
    if count is None:  # half as many for a field, as each statistic keeps a field for each path
        outputs = math.prod(getattr(model, "output_shape_", ()))
        count = PATHS if outputs <= MOST_PLAIN_OUTPUTS else PATHS // 2
    require_count("paths", count, minimum=2)
    seed = resolve_seed(random_state)
    rng = np.random.default_rng(seed)
    return model.sample_paths(count, rng), rng, seed


def affordable_points(wanted: int, values_per_point: int) -> int:
    """The power of two up to `wanted` that keeps the path values within MOST_VALUES."""
    return 2 ** (max(min(wanted, MOST_VALUES // values_per_point), _FEWEST_POINTS).bit_length() - 1)


def batched_unit_points(rng: np.random.Generator, count: int, dimensions: int) -> Array:
    """At least `count` points in the unit cube: BATCHES scrambled Sobol sets, one after another."""
    size = -(-count // BATCHES)
    return np.concatenate([sobol_points(rng, size, dimensions) for _ in range(BATCHES)])


def batches(values: BasisExpansion) -> list[tuple[BasisExpansion, float]]:
    """The batches of points, each with its size over the mean size."""
    points = values.shape[1]
    sizes = [len(part) for part in np.array_split(np.arange(points), BATCHES)]
    return [
        (values.part(slice(None), slice(start, stop)), (stop - start) * BATCHES / points)
        for start, stop in pairwise(np.cumsum([0, *sizes]).tolist())
    ]


def batch_means(values: BasisExpansion) -> Array:
    """(paths, BATCHES, ...), which replace the points wherever only their mean counts."""
    centre = values.mean()
    means = [weight * (part - centre).mean().outputs() for part, weight in batches(values)]
    total = to_numpy(centre.outputs()) + np.concatenate(list(map(to_numpy, means)), 1)
    return total.reshape(len(total), BATCHES, *values.output_shape)


def products(a: PathValues, b: PathValues) -> Array:
    """a · b at each point. Of expansions it is the means of the batches, as in `batch_means`."""
    if isinstance(a, np.ndarray):
        return a * np.asarray(b)
    assert isinstance(b, BasisExpansion)
    pairs = zip(batches(a), batches(b), strict=True)
    means = [w * to_numpy(p.mean_product(p if a is b else q)) for (p, w), (q, _) in pairs]
    return np.stack(means, 1).reshape(-1, BATCHES, *a.output_shape)


def _by_path_and_batch(statistic: Callable[[Array], Array], values: PathValues) -> list[Array]:
    """The statistic of each path, and the Monte Carlo error that its batches show."""
    if isinstance(values, BasisExpansion):
        blocks = [_by_path_and_batch(statistic, block) for block in values.output_blocks()]
        joined = [np.concatenate(parts, -1) for parts in zip(*blocks, strict=True)]
        return [each.reshape(*each.shape[:-1], *values.output_shape) for each in joined]
    by_batch = np.stack([statistic(part) for part in np.array_split(values, BATCHES, axis=1)])
    return [statistic(values), np.sqrt(by_batch.var(0, ddof=1).mean(0) / BATCHES)]


def path_estimate(
    statistic: Callable[[Array], Array],
    values: PathValues,
    *,
    bounds: tuple[float, float] = (-np.inf, np.inf),
    resolution: float = 0.0,
    labels: Sequence[str] | None = None,
    points_per_run: float = 0.0,
) -> Estimate:
    """An Estimate of `statistic`, which maps (paths, points, ...) to (paths, ...).

    `resolution` is the least Monte Carlo error to claim. If the points come from a density that
    was learned from a few runs, it has the sampling error of those: give `points_per_run`.
    """
    by_path, sampling = _by_path_and_batch(statistic, values)
    sampling = np.maximum(sampling, resolution)
    of_inputs = sampling * math.sqrt(1 + points_per_run)
    nodes = np.random.default_rng(0).permutation(student_nodes(len(by_path), BATCHES - 1))
    return Estimate(
        value=by_path.mean(0).clip(*bounds),
        std=np.hypot(by_path.std(0, ddof=1), of_inputs),
        draws=(by_path + np.multiply.outer(nodes, of_inputs)).clip(*bounds),
        monte_carlo_std=sampling,
        labels=None if labels is None else tuple(labels),
    )
