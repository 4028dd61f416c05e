"""Training a sparse GP with known inputs: by its collapsed bound, or on minibatches.

One output. The parameter vector is (θ, log σ², log g, Z), where σ² is the signal variance, g the
noise variance relative to it, and Z the M inducing inputs.
"""

import math
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.numerics.ard import ArdCovariance, ArdModel
from surrogate_uq.numerics.collapsed import Collapsed, Moments, Statistics, collapse
from surrogate_uq.numerics.covariance import MEAN_VARIANCE, Covariance
from surrogate_uq.numerics.linalg import cholesky, diagonal, solve_lower
from surrogate_uq.numerics.optimise import minimise, with_gradient
from surrogate_uq.numerics.tensors import row_blocks

PRIOR_VARIANCE = 1 + MEAN_VARIANCE  # of an ArdCovariance; `collapse` wants it to be one
JITTER = 1e-11
_LBFGS_ITERATIONS = 60
_STEPS, _BATCH_ROWS = 120, 1024
_ADAM_RATES = (0.1, 0.03)  # of the hyperparameters, and of the inducing inputs
_NATURAL_STEP = 0.1


def inducing_factor(covariance: Covariance, z: Tensor) -> tuple[Tensor, float]:
    """L with L Lᵀ = Kuu plus jitter, and that jitter as a fraction of the diagonal."""
    matrix = covariance(z, z)[0]
    factor, extra = cholesky(matrix + torch.diag(JITTER * diagonal(matrix)))
    return factor, JITTER + extra


class Layer(NamedTuple):
    """A sparse GP at one parameter vector."""

    covariance: ArdCovariance
    z: Tensor
    factor: Tensor  # such that solving Kuf with it gives features of unit prior variance
    moments: Moments
    log_prior: Tensor

    def cross(self, x: Tensor) -> Tensor:
        """Kuf."""
        return self.covariance.matrix(x, self.z)[0].T

    def statistics(self, x: Tensor, y: Tensor) -> Statistics:
        blocks = row_blocks(x, len(self.z), at_least=2048)
        parts = (
            Statistics.of_known_inputs(self.factor, self.cross(x[b]), y[b, None]) for b in blocks
        )
        return reduce(add, parts)


@dataclass(frozen=True, eq=False)
class SparseProblem:
    model: ArdModel
    x: Tensor
    y: Tensor

    @property
    def hyperparameter_count(self) -> int:
        return len(self.model.prior_mean) + 2

    @property
    def noise_floor(self) -> float:
        """The least g at which rounding in Ψ2 leaves the bound meaningful."""
        return max(1e-10, 1e-14 * len(self.y))

    def rows(self, index: slice) -> Self:
        return replace(self, x=self.x[index], y=self.y[index])

    def layer(self, vector: Tensor) -> Layer:
        k = self.hyperparameter_count
        theta, (log_signal, log_noise) = vector[: k - 2], vector[k - 2 : k]
        covariance = self.model.covariance(theta[None])
        z = vector[k:].view(-1, self.x.shape[1])
        factor = inducing_factor(covariance, z)[0] * math.sqrt(PRIOR_VARIANCE)
        signal = log_signal.exp()
        precision = 1 / (signal * (log_noise.exp() + self.noise_floor))
        moments = Moments.of_point((PRIOR_VARIANCE * signal).sqrt(), precision)
        log_prior = -0.5 * ((theta - self.model.prior_mean) / self.model.prior_std).square().sum()
        return Layer(covariance, z, factor, moments, log_prior)

    def energy(self, vector: Tensor) -> Tensor:
        """The negative collapsed bound, with the prior on θ."""
        layer = self.layer(vector)
        return -collapse(layer.statistics(self.x, self.y), layer.moments).bound - layer.log_prior

    def with_best_variances(self, vector: Tensor) -> tuple[Tensor, Collapsed]:
        """The vector with the σ² and g that maximise the bound, for one pass over the rows.

        In the eigenvectors of Ψ2 the bound costs O(M) for each g, and σ² has a closed form.
        """
        statistics = self.layer(vector).statistics(self.x, self.y)
        values, vectors = torch.linalg.eigh(statistics.psi2)
        values, n = values.clamp_min(0), len(self.y)
        noise = vector.new_tensor(np.geomspace(2 * self.noise_floor, 1e4, 1000))[:, None]
        ratio = PRIOR_VARIANCE / noise
        explained = ((statistics.phi.T @ vectors).square() / (values + 1 / ratio)).sum(1, True)
        residual = (statistics.squares - explained).clamp_min(1e-15 * n)
        cost = n * residual.log() + (ratio * values).log1p().sum(1, True)
        best = (cost + ratio * (n - values.sum()).clamp_min(0)).argmin()
        k, tuned = self.hyperparameter_count, vector.clone()
        tuned[k - 2] = (residual[best, 0] / (n * noise[best, 0])).log()
        tuned[k - 1] = (noise[best, 0] - self.noise_floor).log()
        return tuned, collapse(statistics, self.layer(tuned).moments)


def train_collapsed(problem: SparseProblem, start: Tensor) -> Tensor:
    """L-BFGS on the collapsed bound, over all the rows."""
    scale = torch.ones_like(start)
    scale[: problem.hyperparameter_count] = 0.2  # each is felt by all rows, and so is stiffer
    found = minimise(
        with_gradient(lambda step: problem.energy(start + scale * step)),
        torch.zeros_like(start),
        max_iterations=_LBFGS_ITERATIONS,
        tolerance=1e-3 * len(problem.y),
        patience=5,
    )
    return start + scale * found.point


def train_minibatch(problem: SparseProblem, start: Tensor, rng: np.random.Generator) -> Tensor:
    """Natural-gradient steps on q(V), alternating with Adam steps on everything else.

    With Gaussian noise the natural parameters of q(V) are linear in the statistics, so a natural
    step of length γ is a running average of the batches' statistics (Hensman et al., 2013). Each
    Adam step uses a batch that q(V) has not yet seen, so the two do not fit each other's noise.
    """
    n, k = len(problem.y), problem.hyperparameter_count
    hyper, z = start[:k].clone().requires_grad_(), start[k:].clone().requires_grad_()
    adam = torch.optim.Adam([{"params": [hyper]}, {"params": [z]}], betas=(0.9, 0.99))
    running: Statistics | None = None
    for step in range(_STEPS):
        rows = rng.choice(n, min(_BATCH_ROWS, n), replace=False).tolist()
        x, y = problem.x[rows], problem.y[rows, None]
        with torch.enable_grad():
            layer = problem.layer(torch.cat([hyper, z]))
            features = solve_lower(layer.factor, layer.cross(x))
            plain = features.detach()
            batch = Statistics(len(y), y.square().sum(), plain @ y, plain @ plain.T)
            batch = _weighted(batch, n / len(y))
            if running is not None:
                energy = _batch_energy(layer, running, batch, features, y) - layer.log_prior
                adam.zero_grad()
                energy.backward()
                for group, rate in zip(adam.param_groups, _ADAM_RATES, strict=True):
                    group["lr"] = rate * min(1.0, 2 * (1 - step / _STEPS), step / 10)
                adam.step()
        length = max(_NATURAL_STEP, len(y) / n, 1 / (step + 1))
        running = _weighted(running or batch, 1 - length) + _weighted(batch, length)
    return torch.cat([hyper, z]).detach()


def _weighted(statistics: Statistics, weight: float) -> Statistics:
    return Statistics(*(weight * part for part in vars(statistics).values()))


def _batch_energy(
    layer: Layer, running: Statistics, batch: Statistics, features: Tensor, y: Tensor
) -> Tensor:
    """A scalar with the gradient of the batch's negative expected log likelihood, at fixed q(V)."""
    scale, _, precision, log_precision = layer.moments
    with torch.no_grad():
        q = collapse(running, layer.moments)
        shrinkage = -torch.cholesky_inverse(q.factor)  # I − Cov[V]
        diagonal(shrinkage).add_(1)
        pull = shrinkage @ features
    weight = batch.rows / len(y)
    explained = (features * pull).sum()
    explained = 2 * explained - explained.detach()  # `pull` depends on the features too
    squares = (y - scale * features.T @ q.mean).square().sum() + scale**2 * (len(y) - explained)
    return 0.5 * weight * (precision * squares - len(y) * log_precision)
