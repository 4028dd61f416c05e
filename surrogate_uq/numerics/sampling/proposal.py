"""Mixtures of Gaussians placed on a cloud of points, to draw more points like them."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import special
from scipy.cluster.vq import kmeans2

from surrogate_uq.numerics.tensors import Array


def log_standard_normal(points: Array) -> Array:
    """The log density of N(0, I), less its constant."""
    return -0.5 * np.square(points).sum(1)


def resample(weights: Array, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` indices in proportion to `weights`, by systematic resampling."""
    ladder = np.cumsum(weights)
    return np.searchsorted(ladder, (np.arange(count) + rng.random()) / count * ladder[-1])


def clusters(points: Array, counts: tuple[int, ...], rng: np.random.Generator) -> list[Array]:
    """The points of each cluster, for a k-means split into each of `counts` parts."""
    distinct, groups = np.unique(points, axis=0), []
    for count in counts:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # of an empty cluster
            labels = kmeans2(points, rng.permutation(distinct)[:count], minit="matrix")[1]
        groups += [points[labels == label] for label in np.unique(labels)]
    return groups


@dataclass(frozen=True, eq=False)
class Proposal:
    """Σₖ weightₖ · N(meanₖ, Lₖ Lₖᵀ), in d dimensions."""

    weights: Array  # (k,), summing to one
    means: Array  # (k, d)
    factors: Array  # L: (k, d, d), lower triangular

    @classmethod
    def of(cls, components: list[tuple[float, Array, Array]]) -> Self:
        """From (relative weight, mean, factor) triples."""
        weights, means, factors = (np.array(part) for part in zip(*components, strict=True))
        return cls(weights / weights.sum(), means, factors)

    def from_unit_cube(self, points: Array) -> Array:
        """Uniform points (n, 1 + d), carried to the mixture. Column 0 picks the component."""
        chosen = np.searchsorted(np.cumsum(self.weights)[:-1], points[:, 0])
        result = special.ndtri(points[:, 1:])
        for k in np.unique(chosen):
            result[chosen == k] = self.means[k] + result[chosen == k] @ self.factors[k].T
        return result

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return self.from_unit_cube(rng.uniform(1e-16, 1, (count, 1 + self.means.shape[1])))

    @cached_property
    def _whiteners(self) -> Array:
        return np.asarray(np.linalg.inv(self.factors), dtype=np.float64)

    def log_density(self, points: Array) -> Array:
        """Less the same constant as `log_standard_normal`."""
        parts = zip(np.log(self.weights), self.means, self._whiteners, strict=True)
        terms = [
            weight + np.log(np.diag(white)).sum() + log_standard_normal((points - mean) @ white.T)
            for weight, mean, white in parts
        ]
        return np.logaddexp.reduce(terms, axis=0)
