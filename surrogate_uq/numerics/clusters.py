"""A few points that cover a larger set."""

import numpy as np
from torch import Tensor

from surrogate_uq.numerics.random import permutation
from surrogate_uq.numerics.tensors import to_numpy

_POINTS_PER_CENTRE, _ITERATIONS = 10, 5  # enough to spread the centres, which need not be optimal


def cluster_centres(points: Tensor, count: int, rng: np.random.Generator) -> Tensor:
    """`count` rough k-means centres of distinct points, or all of them if there are no more."""
    from sklearn.cluster import KMeans  # slow to import, and most fits do not need it

    sample = points[permutation(rng, len(points), points)[: _POINTS_PER_CENTRE * count]]
    if len(sample) <= count:
        return sample
    values = to_numpy(sample)
    return points.new_tensor(
        KMeans(count, init=values[:count], max_iter=_ITERATIONS).fit(values).cluster_centers_
    )
