"""The missing entries of a row, given the rest and a trained GP-LVM.

The layer's own noise is white, but real residuals are not: columns err together, and a row errs as
its neighbours in the latent space do. A new row may also be further from the manifold than any
training row was. So each row gets several linear Gaussian explanations,

    y = centre + ξ @ factors + e,    ξ ~ N(0, τ I),    e ~ N(0, τ diag(spread)),

from the layer linearised at a few likely sites, each with every kind of residual in `_KINDS`. They
are conditioned on the observed entries and weighted by how well they explain them. The row's own
scale τ has an inverse Gamma prior, so a row that is fitted badly gets wide intervals.

Axes: n rows, D columns, R factors.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.models.deep.collapsed.fitted import FittedLayer
from surrogate_uq.models.deep.collapsed.layer import LayerHyperparameters
from surrogate_uq.models.deep.gaussian import Gaussian
from surrogate_uq.numerics.distances import squared_distance
from surrogate_uq.numerics.linalg import diagonal, log_determinant, solve_lower, solve_upper
from surrogate_uq.numerics.pca import principal_axes
from surrogate_uq.numerics.random import normal


class _Kind(NamedTuple):
    """How much of each source of error an explanation allows."""

    copied: float  # of the neighbours' mean residual, added to the centre
    local: float  # of the neighbours' residual covariance
    shared: float  # of all rows' residual covariance
    white: float  # of the layer's noise
    novel: float  # of the data's own covariance


# A coarse grid of levels, from a row like the training rows to one unlike any.
_KINDS = (
    _Kind(0.0, 0.0, 0.0, 1.0, 0.0),
    _Kind(0.7, 1.0, 0.2, 0.2, 0.0),
    _Kind(0.7, 1.0, 0.5, 0.5, 0.003),
    _Kind(0.5, 1.0, 1.0, 1.0, 0.03),
    _Kind(0.0, 1.0, 1.0, 1.0, 0.3),
)
_NEIGHBOURS, _RANK = 12, 20  # the ranks of the local covariance, and of those of all rows
_SCALE_DOF = 4  # of the prior on τ: few, so that a row's own misfit soon decides it
_TEMPERING = 0.5  # none of the explanations is exact, so their log likelihoods are halved


class Explanation(NamedTuple):
    """One explanation of each row, conditioned on its observed entries."""

    log_weight: Tensor  # (n)
    mean: Tensor  # (n, D)
    factors: Tensor  # (n, R, D)
    spread: Tensor  # (n, D)

    @classmethod
    def of(cls, y: Tensor, centre: Tensor, factors: Tensor, spread: Tensor) -> "Explanation":
        observed = ~y.isnan()
        precision, residual = observed / spread, (y - centre).nan_to_num(0)
        scaled = factors * precision[:, None]
        curvature = scaled @ factors.mT
        diagonal(curvature).add_(1)
        lower = torch.linalg.cholesky(curvature)
        pull = solve_lower(lower, scaled @ residual[..., None])
        shocks = solve_upper(lower, pull)
        shift = (shocks * factors).sum(1)
        misfit = (precision * (residual - shift) ** 2).sum(1) + shocks.square().sum((1, 2))
        squares, dof = _SCALE_DOF + misfit, _SCALE_DOF + observed.sum(1)
        volume = log_determinant(lower) + (spread.log() * observed).sum(1)
        scale = (squares / dof)[:, None]
        return cls(
            -0.5 * _TEMPERING * (volume + dof * squares.log()),
            centre + shift,
            solve_lower(lower, factors) * scale[..., None].sqrt(),
            spread * scale,
        )

    @property
    def variance(self) -> Tensor:
        return self.spread + self.factors.square().sum(1)

    def sample(self, count: int, rng: np.random.Generator) -> Tensor:
        """(count, n, D)."""
        shocks = normal(rng, (len(self.mean), count, self.factors.shape[1]), self.mean)
        white = self.spread.sqrt() * normal(rng, (count, *self.mean.shape), self.mean)
        return self.mean + (shocks @ self.factors).transpose(0, 1) + white


def _leading_factors(rows: Tensor) -> Tensor:
    """Factors F for which FᵀF is the best low-rank fit to the rows' second moments."""
    axes = principal_axes(rows, _RANK)
    return (axes @ rows.T).square().mean(1, keepdim=True).sqrt() * axes


@dataclass(frozen=True, eq=False)
class Completer:
    """The last layer, with the training rows' places in its input and what it leaves of them."""

    layer: FittedLayer
    places: Tensor  # (training rows, Q)
    rows: Tensor  # (training rows, D)
    residuals: Tensor  # (training rows, D)

    @cached_property
    def _noise(self) -> Tensor:
        return 1 / self.layer.precision.mean

    @cached_property
    def _shared(self) -> Tensor:
        return _leading_factors(self.residuals / self._noise.sqrt()) * self._noise.sqrt()

    @cached_property
    def _novel(self) -> Tensor:
        return _leading_factors(self.rows)

    @property
    def width(self) -> int:
        """Working values for one row."""
        rank = self.places.shape[1] + _NEIGHBOURS + 2 * _RANK
        return max(rank * max(rank, self.rows.shape[1]), len(self.rows))

    def _at(self, y: Tensor, site: Gaussian) -> Iterator[Explanation]:
        layer, weights = self.layer, self.layer.weights.mean
        centre, slopes = layer.linearised(site.mean)
        typical = LayerHyperparameters(weights, layer.scale.mean, self._noise)
        uncertainty = layer.conditional(site.mean, typical).variance
        distances = squared_distance(site.mean * weights, self.places * weights)
        nearest = distances.topk(min(_NEIGHBOURS, len(self.places)), largest=False).indices
        shares = 1 / y.new_ones(nearest.shape[1], 1).cumsum(0)
        shares, local = shares / shares.sum(), self.residuals[nearest]
        reach = (self.places[nearest] - site.mean[:, None]).square().mean(1) + site.variance
        for kind in _KINDS:
            sources = (
                (2 * reach[..., None], slopes),
                (kind.local * shares, local),
                (y.new_tensor(kind.shared), self._shared.expand(len(y), -1, -1)),
                (y.new_tensor(kind.novel), self._novel.expand(len(y), -1, -1)),
            )
            factors = torch.cat([size.sqrt() * each for size, each in sources if size.any()], 1)
            spread = kind.white * self._noise + uncertainty + kind.novel / 2
            yield Explanation.of(y, centre + kind.copied * (shares * local).sum(1), factors, spread)

    def explanations(self, y: Tensor, sites: list[Gaussian]) -> Iterator[Explanation]:
        """Those at each of the `sites`, then one that takes the data to be a single Gaussian."""
        empty = y.isnan().all(1)
        for site in sites:
            for each in self._at(y, site):
                # A site was picked from all the rows, and nothing picks one for an empty row.
                prior = -_TEMPERING * math.log(len(self.rows))
                yield each._replace(log_weight=(each.log_weight + prior).where(~empty, -math.inf))
        rest = (self.rows.square().mean(0) - self._novel.square().sum(0)).maximum(self._noise)
        yield Explanation.of(y, torch.zeros_like(y), self._novel.expand(len(y), -1, -1), rest)
