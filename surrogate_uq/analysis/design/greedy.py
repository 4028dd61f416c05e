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

from surrogate_uq.numerics.tensors import Array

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
        if self.power == 1:
            gain = np.square(self.covariance) @ self.need / total
        else:
            left = (variance - np.square(self.covariance) / total[:, None]).clip(0)
            gain = (variance**self.power - left**self.power) @ self.need
        if self.influence is not None:
            gain += np.square(self.covariance @ self.influence) / total
        return np.where(variance > _EXHAUSTED, gain, 0)

    def observe(self, point: int) -> None:
        signed, sizes = (a[:, point] @ a / len(a) for a in (self._signed, self._sizes))
        self.need = self.need * (1 - (sizes - signed**2).clip(0, 1))
        column = self.covariance[point]
        self.covariance -= np.outer(column, column / (abs(column[point]) + self.noise[point]))
