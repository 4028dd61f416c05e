"""Choosing observations one after another, from sampled functions at a set of points.

The samples' covariance estimates the posterior's. Observing a point takes a rank-one term from
it whatever the result turns out to be, so a whole batch is chosen without refitting, and each
choice makes its neighbours less attractive.

The samples need not be Gaussian. A few of them may deviate together, as when one component of a
mixture has a ridge that the others lack, and one observation then shows whether the ridge is real.
So the need at a point also falls by how much more the absolute deviations there correlate with
those at the observed point than they would for Gaussian samples.
"""

import numpy as np

from surrogate_uq.analysis.columns import moments, path_values
from surrogate_uq.analysis.design.pool import Pool
from surrogate_uq.analysis.design.request import Planned, Request
from surrogate_uq.numerics.sampling.proposal import resample
from surrogate_uq.numerics.tensors import Array

_CANDIDATES = 1024  # points of the pool among which runs are chosen; their covariance is formed
_PATHS = 512  # that estimate the covariance, to about 1 / √512 = 4% of the variances
_PATHS_PER_RUN = 3  # at least, as each chosen run lowers the rank of that covariance by one
_CANDIDATES_PER_RUN = 4  # at least, so that the last runs of a large batch still have a choice
_MOST_PLANNED = 1000  # pending and failed runs that are allowed for
# By chance, the best of a few hundred unrelated candidates has a squared correlation of about
# CHANCE / paths with anything. A cheap level would win on that alone, so it is taken off.
CHANCE, LEVEL_PATHS = 8.0, 2048
_EXHAUSTED = 1e-6  # a point with less than this share of its variance left is fully known


class Uncertainty:
    """What is still unknown about one output at m points.

    `samples` is (functions, m) and `noise` the variance of an observation at each point. The loss
    is Σᵢ needᵢ · (the share of point i's variance that remains) ^ `power`. With `influence`, it
    also counts the share that remains of the variance of Σᵢ influenceᵢ · fᵢ.
    """

    def __init__(
        self,
        samples: Array,
        noise: Array,
        need: Array,
        power: float = 1.0,
        influence: Array | None = None,
    ) -> None:
        deviations = samples - samples.mean(0)
        std = deviations.std(0)
        scale = np.where(std > 0, std, np.inf)
        deviations /= scale
        self.covariance = deviations.T @ deviations / len(samples)
        sizes = np.abs(deviations) - np.abs(deviations).mean(0)
        self._signed, self._sizes = deviations, sizes / np.where(sizes.any(0), sizes.std(0), np.inf)
        self.noise = noise / scale**2 + _EXHAUSTED / 10
        self.need, self.power, self.influence = need, power, None
        if influence is not None:
            variance = (weights := influence * std) @ self.covariance @ weights
            self.influence = weights * np.sqrt(need.sum() / variance) if variance > 0 else None

    def gains(self) -> Array:
        """How far the loss falls if each point is observed next."""
        variance = np.diag(self.covariance).clip(0)
        total = variance + self.noise
        needed = slice(int(np.flatnonzero(self.need).max(initial=0)) + 1)
        squares, need = np.square(self.covariance[:, needed]), self.need[needed]
        if self.power == 1:
            gain = squares @ need / total
        else:
            left = (variance[needed] - squares / total[:, None]).clip(0)
            gain = (variance[needed] ** self.power - left**self.power) @ need
        if self.influence is not None:
            gain += np.square(self.covariance @ self.influence) / total
        return np.where(variance > _EXHAUSTED, gain, 0)

    def loss(self) -> float:
        weights = self.influence
        of_sum = 0 if weights is None else weights @ self.covariance @ weights
        return float(np.diag(self.covariance).clip(0) ** self.power @ self.need + of_sum)

    def observe(self, point: int) -> None:
        signed, sizes = (a[:, point] @ a / len(a) for a in (self._signed, self._sizes))
        self.need = self.need * (1 - (sizes - signed**2).clip(0, 1))
        column = self.covariance[point]
        self.covariance -= np.outer(column, column / (abs(column[point]) + self.noise[point]))


def most_informative(request: Request, pool: Pool, rng: np.random.Generator) -> Planned:
    """Points of the pool and their levels. Each in turn lowers the loss most for its cost."""
    model, success = request.model, request.success(pool.X)
    need = pool.need * success[:, None]
    if not need.any():
        return request.at_finest(pool.X[:0])
    # Candidates are drawn where the need is, and weighted so that sums over them stay unbiased.
    density, count = np.sqrt(need.sum(1)), len(request.costs)
    size = max(_CANDIDATES, _CANDIDATES_PER_RUN * request.n) // count
    rows, repeats = np.unique(resample(density, size, rng), return_counts=True)
    offered = Planned(np.tile(pool.X[rows], (count, 1)), np.arange(count)[::-1].repeat(len(rows)))
    planned = request.pending.joined(request.failed).take(slice(_MOST_PLANNED))
    X, levels = offered.joined(planned)

    def padded(values: Array) -> Array:  # only the finest level is needed for its own sake
        return np.pad(values[rows] * repeats / density[rows], (0, len(X) - len(rows)))

    least = LEVEL_PATHS if request.finest else _PATHS
    paths = model.sample_paths(max(least, _PATHS_PER_RUN * (request.n + len(planned.X))), rng)
    values = np.empty((len(paths), len(X), len(pool.columns)))
    noise = np.empty(values.shape[1:])
    for place, level in enumerate(request.costs):
        own = levels == place
        values[:, own] = path_values(paths, X[own], pool.columns, level)
        noisy, plain = (moments(model, X[own], pool.columns, n, level)[1] for n in (True, False))
        noise[own] = (noisy - plain).clip(0)
    influence = None if pool.influence is None else padded(pool.influence)
    outputs = [
        Uncertainty(values[..., k], noise[:, k], padded(need[:, k]), pool.power, influence)
        for k in range(len(pool.columns))
    ]
    for point in range(len(offered.X), len(X)):
        for each in outputs:
            each.observe(point)

    worth = np.pad(np.tile(success[rows], count), (0, len(planned.X))) / request.prices[levels]
    runs = np.column_stack([X, levels])
    tried = set(map(tuple, np.column_stack(request.completed.joined(planned))))
    worth[[tuple(run) in tried for run in runs]] = 0  # discrete inputs and samples can repeat a run
    chosen: list[int] = []
    while (affordable := request.affordable(levels[chosen])).any():
        gains = np.sum([each.gains() for each in outputs], 0)
        if request.finest:
            chance = CHANCE / len(paths) * sum(each.loss() for each in outputs)
            gains[levels < request.finest] -= chance
        if (gains := gains * worth * affordable[levels]).max() <= 0:
            break
        chosen.append(int(gains.argmax()))
        worth[(runs[chosen[-1]] == runs).all(1)] = 0
        for each in outputs:
            each.observe(chosen[-1])
    return Planned(X[chosen], levels[chosen])
