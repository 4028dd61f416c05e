"""Expectation propagation for a probit GP, for a batch of S kernels.

A run's sign is that of f(x) + ε, with f ~ GP(0, σ² k) and ε ~ N(0, 1). Each run's likelihood is
replaced by a Gaussian observation of f, its site (Rasmussen and Williams, 2006, section 3.6). A
deterministic simulator is the limit of a large σ, where Laplace's approximation fails and this one
does not. All sites are updated at once, from leave-one-out predictions.
"""

import math
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.kernels.ard import ArdModel
from surrogate_uq.models.exact.evidence import Evidence
from surrogate_uq.models.exact.solver import DenseSolver
from surrogate_uq.numerics.linalg import cholesky
from surrogate_uq.numerics.optimise.lbfgs import minimise
from surrogate_uq.numerics.random import normal
from surrogate_uq.numerics.sampling.proposal import resample
from surrogate_uq.numerics.tensors import to_numpy

_LOG_SIGNAL_PRIOR = (5.0, 4.0)  # of σ²: from outcomes that are mostly chance to a sharp boundary
_DAMPING = 0.7  # the share of each update that is taken; undamped parallel updates can oscillate
_MOST_SWEEPS, _SETTLED = 40, 1e-3  # it has converged when no run's probability moves by this
_LEAST_WEIGHT = 1e-6  # of a site far from the boundary; less would be lost in rounding
_TOLERANCE = 0.1  # the search stops on a gain in the log posterior below this
_DRAWS_PER_SETTING = 2


class Sites(NamedTuple):
    """Each is (S, n)."""

    values: Tensor
    variances: Tensor

    @classmethod
    def matching(cls, signs: Tensor, mean: Tensor, variance: Tensor) -> Self:
        """Those that match the moments of the likelihood times each cavity, N(mean, variance)."""
        spread = (1 + variance).sqrt()
        z = signs * mean / spread
        hazard = (-z.square() / 2 - torch.special.log_ndtr(z)).exp() / math.sqrt(2 * math.pi)
        weight = (hazard * (hazard + z)).clamp(_LEAST_WEIGHT, 1)
        return cls(mean + signs * spread / (hazard + z), (1 + variance) / weight - variance)

    def towards(self, other: Self) -> Self:
        old, new = (1 - _DAMPING) / self.variances, _DAMPING / other.variances
        return type(self)((old * self.values + new * other.values) / (old + new), 1 / (old + new))


class Approximation(NamedTuple):
    sites: Sites
    solver: DenseSolver  # of K + the sites' variances
    alpha: Tensor  # (S, n, 1)
    log_evidence: Tensor  # (S,)


def approximate(gram: Tensor, signs: Tensor, sites: Sites | None = None) -> Approximation:
    """For prior covariances (S, n, n) and signs of ±1, perhaps from the sites of a like kernel."""
    if sites is None:
        sites = Sites.matching(signs, 0 * gram[:, 0], gram.diagonal(dim1=1, dim2=2))
    before = torch.full_like(gram[:, 0], math.inf)
    for sweep in range(_MOST_SWEEPS):
        solver = DenseSolver(*cholesky(gram + torch.diag_embed(sites.variances)))
        alpha = solver.solve(sites.values[..., None])
        errors, totals = (each[..., 0] for each in solver.leave_one_out(alpha))
        mean, variance = sites.values - errors, (totals - sites.variances).clamp_min(0)
        log_chance = torch.special.log_ndtr(signs * mean / (1 + variance).sqrt())
        if sweep + 1 == _MOST_SWEEPS or (log_chance.exp() - before).abs().max() < _SETTLED:
            break
        sites, before = sites.towards(Sites.matching(signs, mean, variance)), log_chance.exp()
    gaussian = errors.square() / totals + totals.log() - sites.values * alpha[..., 0]
    log_evidence = (log_chance + gaussian / 2).sum(1) - solver.log_determinant() / 2
    return Approximation(sites, solver, alpha, log_evidence)


class ProbitEvidence:
    """The posterior density of (θ of the kernel, log σ²). It keeps its latest sites as a start."""

    def __init__(self, model: ArdModel, x: Tensor, signs: Tensor) -> None:
        self.model, self.x, self.signs = model, x, signs
        mean, std = x.new_tensor(_LOG_SIGNAL_PRIOR)[:, None]
        self.mean, self.std = torch.cat([model.prior_mean, mean]), torch.cat([model.prior_std, std])
        self.sites: Sites | None = None

    def _log_prior(self, vectors: Tensor) -> Tensor:
        return -((vectors - self.mean) / self.std).square().sum(-1) / 2

    def __call__(self, vector: Tensor) -> tuple[Tensor, Tensor]:
        """Its negative log and gradient. At a fixed point, the sites' own change adds nothing."""
        kernel, pullback = self.model.gram(vector[None, :-1], self.x)
        signal = vector[-1].exp()
        self.sites, solver, alpha, log_evidence = approximate(
            signal * kernel, self.signs, self.sites
        )
        back = solver.matrix_gradient(alpha, torch.ones_like(alpha[:, 0])) * (signal / 2)
        by_signal = (back * kernel).sum()[None]
        gradient = torch.cat([pullback(back)[0], by_signal]) + (vector - self.mean) / self.std**2
        return -log_evidence[0] - self._log_prior(vector), gradient

    def mode(self) -> Tensor:
        """The better of searches from a sharp boundary and from pure chance."""
        sharp, chance = self.mean - 1, self.mean.clone()
        chance[-1], found = 0, []
        for start in (chance, sharp):
            self.sites = None
            found.append(minimise(self, start, tolerance=_TOLERANCE, max_iterations=40))
        return min(found, key=lambda each: each.value).point

    def draws(self, mode: Tensor, count: int, rng: np.random.Generator) -> Tensor:
        """By truncated importance resampling (Ionides, 2008) of a Gaussian around the mode."""
        self.sites = None
        self(mode)
        assert self.sites is not None
        values, variances = (each[0] for each in self.sites)
        spread = Evidence(self.model, self.x, values, self.x[:, :0], variances).laplace_spread(mode)
        white = normal(rng, (_DRAWS_PER_SETTING * count, len(mode)), mode)
        vectors = mode + white @ spread.T
        gram = self.model.covariance(vectors[:, :-1]).matrix(self.x) * vectors[:, -1:, None].exp()
        start = Sites(*(each.expand(len(vectors), -1) for each in self.sites))
        log_target = approximate(gram, self.signs, start).log_evidence + self._log_prior(vectors)
        weights = to_numpy((log_target + white.square().sum(1) / 2).softmax(0))
        return vectors[resample(weights.clip(max=len(weights) ** -0.5), count, rng).tolist()]
