"""A proposal fitted to a cloud of posterior points, which can follow a thin, curved ridge.

Axes: c points, k coordinates.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from torch import Tensor

from surrogate_uq.numerics.sampling.proposal import Proposal, clusters
from surrogate_uq.numerics.sampling.ridge_coordinates import Residuals, Straightening
from surrogate_uq.numerics.tensors import Array, to_numpy

_WIDE_SHARE = 0.05  # of one component twice as wide as the cloud, which covers the tails
_SPLIT_SHARES = (0.2, 0.25, 0.4)  # of the cloud whole, in three clusters, and in many small ones
_POINTS_PER_COORDINATE = 12  # in a small cluster: enough to estimate its covariance


def _covariance_within(groups: list[Array]) -> Array:
    centred = np.concatenate([group - group.mean(0) for group in groups])
    covariance = centred.T @ centred / len(centred)
    return covariance + np.diag(1e-9 * np.diag(covariance) + 1e-24)


def _mixture_like(cloud: Array, rng: np.random.Generator) -> tuple[Proposal, Array]:
    """A mixture that resembles the cloud, with wider tails; and a small cluster's covariance.

    The small clusters follow curves and lumps. One with few points borrows the covariance of the
    others. Components are widened less in more dimensions, where extra width wastes more draws.
    """
    k, whole = cloud.shape[1], _covariance_within([cloud])
    components = [(_WIDE_SHARE, cloud.mean(0), 2 * np.linalg.cholesky(whole))]
    many = int(np.clip(len(cloud) // (_POINTS_PER_COORDINATE * k), 4, 64))
    for share, count in zip(_SPLIT_SHARES, (1, 3, many), strict=True):
        groups = clusters(cloud, (count,), rng)
        within = _covariance_within(groups)
        for group in groups:
            own = _covariance_within([group]) + within * min(k**2 / len(group) ** 1.5, 1)
            factor = (1 + 0.3 / k**0.5) * np.linalg.cholesky(own)
            weight = share * len(group) / len(cloud)
            components.append((weight, group.mean(0), factor))
            if count == 3:
                components.append((weight / 2, group.mean(0), (1 + 1.5 / k**0.5) * factor))
    return Proposal.of(components), within


@dataclass(frozen=True, eq=False)
class RidgeProposal:
    """A mixture fitted to the points and, given residuals, one fitted where the ridge is round."""

    plain: Proposal
    local_covariance: Array  # that of one of its small clusters
    ridge: tuple[Straightening, Proposal] | None
    share: float = 0.7  # of the draws that follow the ridge

    @classmethod
    def of(cls, cloud: Tensor, residuals: Residuals | None, rng: np.random.Generator) -> Self:
        ridge = None
        if residuals is not None:
            straightening = Straightening(residuals, cloud)
            ridge = straightening, _mixture_like(to_numpy(straightening.cloud), rng)[0]
        return cls(*_mixture_like(to_numpy(cloud), rng), ridge)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """NaN marks a draw that could not be carried back from the ridge's coordinates."""
        points, chosen = self.plain.draw(count, rng), rng.random(count) < self.share
        if self.ridge is not None and chosen.any():
            straightening, mixture = self.ridge
            straight = straightening.cloud.new_tensor(mixture.draw(int(chosen.sum()), rng))
            points[chosen] = to_numpy(straightening.inverse(straight))
        return points

    def _parts(self, points: Array) -> Array:
        """The log of each mixture's part of the density, (1 or 2, c)."""
        plain = self.plain.log_density(points)
        if self.ridge is None:
            return plain[None]
        straightening, mixture = self.ridge
        straight, volume = map(to_numpy, straightening(straightening.cloud.new_tensor(points)))
        shares = np.log([[1 - self.share], [self.share]])
        return np.stack([plain, mixture.log_density(straight) + volume]) + shares

    def log_density(self, points: Array) -> Array:
        return np.logaddexp.reduce(self._parts(points))

    def balanced(self, points: Array) -> Self:
        """With the shares in which the two mixtures account for these posterior points."""
        parts = self._parts(points)
        share = np.exp(parts[-1] - np.logaddexp.reduce(parts)).mean()
        return replace(self, share=float(share.clip(0.1, 0.9)))
