"""A global trend, plus a residual that is kriged from each point's nearest runs."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from surrogate_uq.core.process import Draws, Process
from surrogate_uq.kernels.covariance import MEAN_VARIANCE
from surrogate_uq.kernels.families import FAMILIES
from surrogate_uq.kernels.fourier import fourier_features
from surrogate_uq.models.chaos.restrained import Restrained
from surrogate_uq.models.chaos.search import EXACT
from surrogate_uq.models.vecchia.local import Kriging, Sites, around, krige, nugget
from surrogate_uq.models.vecchia.neighbours import NeighbourSearch
from surrogate_uq.numerics.linalg import solve_upper
from surrogate_uq.numerics.mixture import Mixture
from surrogate_uq.numerics.random import normal, permutation
from surrogate_uq.numerics.tensors import map_rows, row_blocks
from surrogate_uq.records import record

_FREQUENCIES = 1024
_SEARCHED_TOGETHER = 2048  # points
_MOST_PATH_VALUES = 2**29  # paths times runs: 4 GiB


@record("neighbour_process")
@dataclass(frozen=True, eq=False)
class NeighbourProcess(Process):
    """One output: y = f(x) + ε near each point, with f ~ GP(0, c σ² k) and ε ~ N(0, g σ²).

    The signal variance σ² varies with x: it is `pooled` plus `own_share` of what the neighbours
    suggest. The amplitude c is one of a few equally likely values.
    """

    sites: Sites
    count: int  # of neighbours
    family: str  # k
    lengthscales: Tensor  # (d,)
    noise: Tensor  # g: ()
    pooled: Tensor  # ()
    own_share: Tensor  # ()
    amplitudes: Tensor  # c: (S,)

    @cached_property
    def _search(self) -> NeighbourSearch:
        return NeighbourSearch(self.sites.x / self.lengthscales)

    def _krige(self, x: Tensor, rows: Tensor) -> tuple[Kriging, Tensor]:
        """The kriging from the sites in `rows`, and σ²."""
        near = self.sites.take(rows)
        z = around(near, x, self.lengthscales)
        found = krige(FAMILIES[self.family](z, z), z, near, self.noise)
        return found, self.pooled + self.own_share * found.signal

    def _by_point(self, function: Callable[[Tensor, Tensor], Tensor], x: Tensor) -> Tensor:
        """`function` of some points and their neighbours' rows, with a row for each point."""

        def searched(points: Tensor) -> Tensor:
            rows = self._search.nearest(points / self.lengthscales, self.count)
            blocks = row_blocks(points, 4 * self.count**2)
            return torch.cat([function(points[each], rows[each]) for each in blocks])

        return map_rows(searched, x, self.count, at_least=_SEARCHED_TOGETHER)

    def _moments(self, x: Tensor, rows: Tensor) -> Tensor:
        found, signal = self._krige(x, rows)
        variance = found.variance * signal + EXACT**2
        return torch.stack([found.mean, variance, self.noise * signal], 1)

    def marginals(self, x: Tensor, noise: bool) -> Mixture:
        mean, variance, of_noise = self._by_point(self._moments, x).split(1, 1)
        variances = self.amplitudes[:, None, None] * variance + of_noise * noise
        return Mixture(mean.expand_as(variances), variances)

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        """Matheron's rule: the mean, plus the error of kriging a prior path from the neighbours."""
        sites, like = self.sites, self.lengthscales
        if count * len(sites.y) > _MOST_PATH_VALUES:
            raise ValueError(
                f"each path of a VecchiaGP holds a number for each of its {len(sites.y):,} runs, "
                f"so it draws at most {_MOST_PATH_VALUES // len(sites.y):,} paths, not {count:,}"
            )
        features = fourier_features(FAMILIES[self.family], (_FREQUENCIES,), len(like), rng, like)
        coefficients, level = features.coefficients(count, rng), normal(rng, (count,), like)
        turns = permutation(rng, len(self.amplitudes), like).repeat(count)[:count]

        def prior(x: Tensor) -> Tensor:
            return features.series(x / like, coefficients) + math.sqrt(MEAN_VARIANCE) * level

        at_sites = map_rows(prior, sites.x, _FREQUENCIES)
        noise_std = (self.noise / sites.counts + nugget(self.count)).sqrt()[:, None]
        for rows in row_blocks(at_sites, count):
            at_sites[rows] += noise_std[rows] * normal(rng, at_sites[rows].shape, like)

        def parts(x: Tensor, rows: Tensor) -> Tensor:
            found, signal = self._krige(x, rows)
            weights = solve_upper(found.factor[:, :-1, :-1], found.factor[:, -1, :-1, None])[..., 0]
            kriged = embedding_bag(rows, at_sites, mode="sum", per_sample_weights=weights)
            return torch.cat([found.mean[:, None], signal.sqrt()[:, None], kriged], 1)

        def values(x: Tensor) -> Tensor:
            mean, scale, kriged = self._by_point(parts, x).split([1, 1, count], 1)
            error = map_rows(prior, x, _FREQUENCIES) - kriged
            return (mean + scale * self.amplitudes[turns].sqrt() * error).T[..., None]

        return Draws(values, lambda x: self._by_point(self._moments, x)[None, :, 2:].sqrt())


@record("trend_and_neighbours")
@dataclass(frozen=True, eq=False)
class TrendAndNeighbours(Process):
    """The sum of a polynomial and a process that was fitted to its residuals.

    The trend's own variance takes all its residuals for noise. Where they are not, the neighbours
    correct its error, so only `noise_share` of that variance remains. All of it remains where the
    trend's leverage is high, as it is outside the runs.
    """

    trend: Restrained
    residual: NeighbourProcess
    noise_share: Tensor  # of the residuals' variance

    def _trend(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Its mean and variance, and the share of that variance which remains: each (n, 1)."""
        own = self.trend.marginals(x, False)
        leverage = own.variance / self.trend.noise_variances.mean()
        return (
            own.mean,
            own.variance,
            1 - (1 - self.noise_share) / (1 + leverage.clamp_max(1e3) ** 4),
        )

    def mean(self, x: Tensor) -> Tensor:
        return self.trend.mean(x) + self.residual.mean(x)

    def marginals(self, x: Tensor, noise: bool) -> Mixture:
        (mean, variance, share), local = self._trend(x), self.residual.marginals(x, noise)
        return Mixture(local.means + mean, local.variances + share * variance)

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        trend, local = self.trend.draw(count, rng), self.residual.draw(count, rng)

        def values(x: Tensor) -> Tensor:
            mean, _, share = self._trend(x)
            return local.values(x) + mean + share.sqrt() * (trend.values(x) - mean)

        return Draws(values, local.noise_std)
