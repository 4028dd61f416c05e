"""Independent Metropolis-Hastings proposals, fitted to a cloud of points from a posterior.

The prior is N(0, I). Axes: c points, k coordinates.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from torch import Tensor

from surrogate_uq.numerics.sampling.proposal import Proposal, clusters
from surrogate_uq.numerics.sampling.ridge_coordinates import Residuals, Straightening
from surrogate_uq.numerics.tensors import Array, to_numpy

LogDensity = Callable[[Array], Array]  # (c, k) -> (c,), up to a constant


class StandIn(NamedTuple):
    """A cheap, smooth imitation of a likelihood."""

    log_likelihood: Callable[[Tensor], Tensor]  # (c, k) -> (c,), differentiable
    residuals: Residuals


def log_prior(z: Array) -> Array:
    return -0.5 * np.square(z).sum(1)


def _spread(groups: list[Array]) -> Array:
    """The covariance within the groups."""
    centred = np.concatenate([group - group.mean(0) for group in groups])
    covariance = centred.T @ centred / len(centred)
    return covariance + np.diag(1e-9 * np.diag(covariance) + 1e-24)


def _mixture_like(cloud: Array, rng: np.random.Generator) -> tuple[Proposal, Array]:
    """A mixture that resembles the cloud, with wider tails; and the covariance of one cluster."""
    k, whole = cloud.shape[1], _spread([cloud])
    components = [(0.05, cloud.mean(0), 2 * np.linalg.cholesky(whole))]
    # The many small clusters follow curves and lumps.
    for share, count in ((0.2, 1), (0.25, 3), (0.4, int(np.clip(len(cloud) // (12 * k), 4, 64)))):
        groups = clusters(cloud, (count,), rng)
        within = _spread(groups)
        for group in groups:
            own = _spread([group]) + within * min(k**2 / len(group) ** 1.5, 1)
            factor = (1 + 0.3 / k**0.5) * np.linalg.cholesky(own)
            weight = share * len(group) / len(cloud)
            components.append((weight, group.mean(0), factor))
            if count == 3:
                components.append((weight / 2, group.mean(0), (1 + 1.5 / k**0.5) * factor))
    return Proposal.of(components), within


def accepts(log_ratio: Array, rng: np.random.Generator) -> np.ndarray:
    return log_ratio > -rng.exponential(size=len(log_ratio))


def _draws(proposal: Proposal, count: int, rng: np.random.Generator) -> Array:
    return proposal.from_unit_cube(rng.uniform(1e-16, 1, (count, 1 + proposal.means.shape[1])))


@dataclass(frozen=True, eq=False)
class Jumps:
    """A mixture fitted to the points and, if they lie on a ridge, one to their straight forms."""

    plain: Proposal
    spread: Array  # the covariance of one of its small clusters
    ridge: tuple[Straightening, Proposal] | None
    share: float = 0.7  # of the draws that follow the ridge

    @classmethod
    def of(cls, cloud: Tensor, residuals: Residuals | None, rng: np.random.Generator) -> Self:
        ridge = None
        if residuals is not None:
            straightening = Straightening(residuals, cloud)
            ridge = straightening, _mixture_like(to_numpy(straightening.cloud), rng)[0]
        return cls(*_mixture_like(to_numpy(cloud), rng), ridge)

    def _draw(self, count: int, rng: np.random.Generator) -> Array:
        """NaN marks a proposal that has no point."""
        points, chosen = _draws(self.plain, count, rng), rng.random(count) < self.share
        if self.ridge is not None and chosen.any():
            straightening, mixture = self.ridge
            straight = straightening.cloud.new_tensor(_draws(mixture, int(chosen.sum()), rng))
            points[chosen] = to_numpy(straightening.inverse(straight))
        return points

    def _log_densities(self, points: Array) -> Array:
        """The part of each mixture, (1 or 2, c)."""
        plain = self.plain.log_density(points)
        if self.ridge is None:
            return plain[None]
        straightening, mixture = self.ridge
        straight, volume = map(to_numpy, straightening(straightening.cloud.new_tensor(points)))
        shares = np.log([[1 - self.share], [self.share]])
        return np.stack([plain, mixture.log_density(straight) + volume]) + shares

    def balanced(self, points: Array) -> Self:
        """With the shares in which the two mixtures account for these posterior points."""
        parts = self._log_densities(points)
        share = np.exp(parts[-1] - np.logaddexp.reduce(parts)).mean()
        return replace(self, share=float(share.clip(0.1, 0.9)))

    def run(
        self, z: Array, values: Array, target: LogDensity, count: int, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """`count` jumps of a chain from each of the points `z`, where `target` has `values`.

        Return the points (c, 1 + count, k), `z` first, and the values at the last. No proposal
        depends on the chain, so all are evaluated at once.
        """
        proposed = self._draw(count * len(z), rng)
        exists = np.isfinite(proposed).all(1)
        points = np.vstack([z, proposed[exists]])
        values = np.r_[values, target(proposed[exists]) if exists.any() else []]
        weights = values - np.logaddexp.reduce(self._log_densities(points))
        offers = np.where(exists, len(z) - 1 + exists.cumsum(), -1).reshape(count, -1)
        places = [np.arange(len(z))]
        for offer in offers:
            moves = (offer >= 0) & accepts(weights[offer] - weights[places[-1]], rng)
            places.append(np.where(moves, offer, places[-1]))
        return points[np.stack(places, 1)], values[places[-1]]
