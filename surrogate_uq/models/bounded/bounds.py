"""Outputs with a lower or an upper bound, or both, as images of unbounded ones."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.numerics.capped_exp import HEADROOM, capped_exp
from surrogate_uq.numerics.mixture import Mixture
from surrogate_uq.numerics.tensors import row_blocks
from surrogate_uq.records import record

_LARGEST_EXPONENT = 150.0  # keeps variances finite however far a prediction extrapolates
_SCORES = np.linspace(-7, 7, 57)  # the trapezoid rule over these is a Gaussian expectation
_CRPS_LEVELS = 128  # quantiles of each component, which give the CRPS to about half a percent


@record("bounds")
@dataclass(frozen=True)
class Bounds:
    """A rising map from the real line onto (lower, upper): a log at one bound, a logit at two.

    A log turns linear at a distance of exp(`cap`) from its bound. Otherwise a wide band on the log
    would give a mean and a variance that come wholly from values which no run came near.
    """

    lower: float
    upper: float
    cap: float = _LARGEST_EXPONENT

    def _gap(self, y: Tensor) -> Tensor:
        return torch.minimum(y - self.lower, self.upper - y).clamp_min(0)

    def capped_beyond(self, y: Tensor) -> Self:
        """These bounds, with the cap some way past all of `y`."""
        return replace(self, cap=float(self._gap(y).max().log()) + HEADROOM)

    def unbound(self, y: Tensor) -> Tensor:
        """Infinite at and past the bounds."""
        if math.isfinite(self.upper - self.lower):
            return (y - self.lower).clamp_min(0).log() - (self.upper - y).clamp_min(0).log()
        gap, knee = self._gap(y), math.exp(self.cap)
        z = gap.clamp_max(knee).log() + (gap / knee - 1).clamp_min(0)
        return z if math.isinf(self.upper) else -z

    def bound(self, z: Tensor) -> Tensor:
        if math.isinf(self.upper):
            return self.lower + capped_exp(z, self.cap)
        if math.isinf(self.lower):
            return self.upper - capped_exp(-z, self.cap)
        return self.lower + (self.upper - self.lower) * z.sigmoid()

    def log_slope(self, y: Tensor) -> Tensor:
        """log d unbound / dy."""
        if math.isfinite(self.upper - self.lower):
            return (1 / (y - self.lower) + 1 / (self.upper - y)).log()
        return -self._gap(y).log().clamp_max(self.cap)


@dataclass(frozen=True, eq=False)
class BoundedMixture(Mixture):
    """The distribution of `bounds.bound(Z)`, where Z is the mixture of `means` and `variances`."""

    bounds: Bounds

    @property
    def _unbounded(self) -> Mixture:
        return Mixture(self.means, self.variances)

    @cached_property
    def _moments(self) -> tuple[Tensor, Tensor]:
        if (
            math.isinf(self.bounds.upper - self.bounds.lower)
            and self.bounds.cap == _LARGEST_EXPONENT
        ):
            return self._log_normal_moments()
        weights = np.exp(-0.5 * _SCORES**2)
        centre, stds = self.bounds.bound(self.means.mean(0)), self.variances.sqrt()
        first, second = torch.zeros_like(centre), torch.zeros_like(centre)
        for score, weight in zip(_SCORES, weights / weights.sum(), strict=True):
            offsets = self.bounds.bound(self.means + score * stds) - centre
            first += weight * offsets.mean(0)
            second += weight * offsets.square().mean(0)
        return centre + first, (second - first.square()).clamp_min(0)

    def _log_normal_moments(self) -> tuple[Tensor, Tensor]:
        """Without a cap, a wide component has most of its variance beyond any grid of scores."""
        lower, upper, variances = self.bounds.lower, self.bounds.upper, self.variances
        sign, edge = (1, lower) if upper == math.inf else (-1, upper)
        means = (sign * self.means + variances / 2).clamp_max(_LARGEST_EXPONENT).exp()
        gap = Mixture(means, means.square() * variances.clamp_max(_LARGEST_EXPONENT).expm1())
        return edge + sign * gap.mean, gap.variance

    @property
    def mean(self) -> Tensor:
        return self._moments[0]

    @property
    def variance(self) -> Tensor:
        return self._moments[1]

    def with_noise(self, variance: Tensor) -> Mixture:
        raise ValueError("noise must be True or False for a bounded output")

    def cdf(self, y: Tensor) -> Tensor:
        return self._unbounded.cdf(self.bounds.unbound(y))

    def log_prob(self, y: Tensor) -> Tensor:
        z = self.bounds.unbound(y)
        return torch.where(
            z.isinf(), -math.inf, self._unbounded.log_prob(z) + self.bounds.log_slope(y)
        )

    def quantile(self, q: float) -> Tensor:
        return self.bounds.bound(self._unbounded.quantile(q))

    def crps(self, y: Tensor) -> Tensor:
        """Of equally likely values of every component, which are sorted to give E|Y − Y′|."""
        levels = (np.arange(_CRPS_LEVELS) + 0.5) / _CRPS_LEVELS
        scores = torch.special.ndtri(y.new_tensor(levels))[:, None, None]

        def block(rows: slice) -> Tensor:
            z = self.means[:, None, rows] + scores * self.variances[:, None, rows].sqrt()
            errors = (self.bounds.bound(z.flatten(0, 1)) - y[rows]).sort(0).values
            ranks = y.new_tensor((np.arange(len(errors)) + 0.5) / len(errors))[:, None, None]
            return 2 * (errors * ((errors > 0).to(y.dtype) - ranks)).mean(0)

        return torch.cat(list(map(block, row_blocks(y, _CRPS_LEVELS * self.means[:, 0].numel()))))
