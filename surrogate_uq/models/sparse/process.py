"""A Gaussian process summarised by its values at inducing points."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.core.process import Draws, Process
from surrogate_uq.kernels.ard import ArdCovariance
from surrogate_uq.models.matheron import updated_paths
from surrogate_uq.models.sparse.conditional import InducingConditional, conditional_variance
from surrogate_uq.models.sparse.training import PRIOR_VARIANCE, inducing_conditional
from surrogate_uq.numerics.linalg import solve_lower, solve_upper
from surrogate_uq.numerics.mixture import Mixture
from surrogate_uq.numerics.random import normal
from surrogate_uq.numerics.tensors import map_rows
from surrogate_uq.records import record


@record("inducing_process")
@dataclass(frozen=True, eq=False)
class InducingProcess(Process):
    """One output: f ~ GP(0, σ² k), with f(z) = σ L v, L Lᵀ = k(z, z) and v ~ N(m, (C Cᵀ)⁻¹)."""

    covariance: ArdCovariance  # k, with one set of hyperparameters
    z: Tensor  # (M, d)
    whitened_mean: Tensor  # m: (M, 1)
    precision_factor: Tensor  # C: (M, M)
    signal_variance: Tensor  # σ²: ()
    noise_variance: Tensor  # ()

    @cached_property
    def _conditional(self) -> InducingConditional:
        return inducing_conditional(self.covariance, self.z)

    @property
    def jitter(self) -> float:
        """The fraction added to the diagonal of k(z, z)."""
        return self._conditional.jitter / PRIOR_VARIANCE

    @cached_property
    def _weights(self) -> Tensor:
        return self.signal_variance.sqrt() * self._conditional.coefficients(self.whitened_mean)

    def mean(self, x: Tensor) -> Tensor:
        return map_rows(lambda b: self.covariance(b, self.z)[0] @ self._weights, x, 2 * len(self.z))

    def marginals(self, x: Tensor, noise: bool) -> Mixture:
        def block(points: Tensor) -> Tensor:
            cross = self.covariance(points, self.z)[0]
            features = self._conditional.features(cross) / math.sqrt(PRIOR_VARIANCE)
            unit = conditional_variance(
                features, [solve_lower(self.precision_factor, features.T).T]
            )
            return torch.cat([cross @ self._weights, PRIOR_VARIANCE * unit], 1)

        both = map_rows(block, x, len(self.z), at_least=256)[None]
        variances = self.signal_variance * both[..., 1:] + self.noise_variance * noise
        return Mixture(both[..., :1], variances)

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        prior = self.covariance.prior_paths(count, self.z, rng)
        own = self._conditional.whitened(prior(self.z)[0], rng)
        v = self.whitened_mean + solve_upper(self.precision_factor, normal(rng, own.shape, own))
        signal = self.signal_variance.sqrt().view(1, 1, 1)
        update = signal * self._conditional.coefficients(v - own)
        noise = (self.noise_variance / self.signal_variance).view(1, 1)
        return updated_paths(self.covariance, prior, self.z, update, signal, lambda _: noise, count)
