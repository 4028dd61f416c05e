"""Training a sparse GP with known inputs: by its collapsed bound, or on minibatches.

One output. The parameter vector is (θ, log σ², log g, Z), where σ² is the signal variance, g the
noise variance relative to it, and Z the M inducing inputs.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.kernels.ard import ArdCovariance, ArdModel
from surrogate_uq.kernels.covariance import MEAN_VARIANCE, Covariance
from surrogate_uq.models.sparse.collapsed_bound import Collapsed, Moments, Statistics, collapse
from surrogate_uq.models.sparse.conditional import InducingConditional
from surrogate_uq.numerics.linalg import LinAlgError, cholesky, diagonal, inverse, solve_lower
from surrogate_uq.numerics.optimise.adam import Adam
from surrogate_uq.numerics.optimise.batched_lbfgs import Evaluation, Partition, minimise_each
from surrogate_uq.numerics.optimise.lbfgs import with_gradient
from surrogate_uq.numerics.runtime.checkpoint import NO_CHECKPOINT, Checkpoint
from surrogate_uq.numerics.runtime.ranks import ALONE, Ranks
from surrogate_uq.numerics.tensors import row_blocks

PRIOR_VARIANCE = 1 + MEAN_VARIANCE  # of an ArdCovariance; `collapse` wants it to be one
JITTER = 1e-11
_LBFGS_ITERATIONS, _PATIENCE, _TOLERANCE = 72, 8, 1e-3  # the last in nats for each row
_HYPERPARAMETER_SCALE = 0.04  # beside an inducing input's: all rows feel each, so it is stiffer
_PART_ROWS = 2**17  # of a rank, between chances to checkpoint a pass over the rows
_STEPS, _BATCH_ROWS = 120, 1024
_ADAM_RATES = (0.1, 0.03)  # of the hyperparameters, and of the inducing inputs
_NATURAL_STEP = 0.1


def inducing_conditional(covariance: Covariance, z: Tensor) -> InducingConditional:
    """With as little jitter as will do, because exact data need every digit of Kuu."""
    matrix = covariance(z, z)[0]
    factor, extra = cholesky(matrix + torch.diag(JITTER * diagonal(matrix)))
    return InducingConditional(factor, PRIOR_VARIANCE * (JITTER + extra))


class SparseLayer(NamedTuple):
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
        blocks = list(row_blocks(x, len(self.z), at_least=2048)) or [slice(0)]
        parts = (
            Statistics.of_known_inputs(self.factor, self.cross(x[b]), y[b, None]) for b in blocks
        )
        return reduce(add, parts)


@dataclass(frozen=True, eq=False)
class SparseProblem:
    """`x` and `y` are this rank's rows, in random order."""

    model: ArdModel
    x: Tensor
    y: Tensor
    ranks: Ranks = ALONE
    checkpoint: Checkpoint = NO_CHECKPOINT

    @cached_property
    def size(self) -> int:
        """The rows of all ranks."""
        return self.ranks.total(len(self.y))

    @property
    def hyperparameter_count(self) -> int:
        return len(self.model.prior_mean) + 2

    @property
    def noise_floor(self) -> float:
        """The least g at which rounding in Ψ2 leaves the bound meaningful."""
        return max(1e-10, 1e-14 * self.size)

    def sample(self, size: int) -> Self:
        """The problem on no more than `size` rows, of which each rank has its share."""
        own = self.ranks.share(len(self.y), size)
        return replace(self, x=self.x[:own], y=self.y[:own], checkpoint=NO_CHECKPOINT)

    def layer(self, vector: Tensor) -> SparseLayer:
        k = self.hyperparameter_count
        theta = vector[: k - 2]
        covariance = self.model.covariance(theta[None])
        z = vector[k:].view(-1, self.x.shape[1])
        factor = inducing_conditional(covariance, z).factor * math.sqrt(PRIOR_VARIANCE)
        log_prior = -0.5 * ((theta - self.model.prior_mean) / self.model.prior_std).square().sum()
        return SparseLayer(covariance, z, factor, self._moments(vector), log_prior)

    def _moments(self, vector: Tensor) -> Moments:
        k = self.hyperparameter_count
        signal, noise = vector[k - 2 : k].exp()
        precision = 1 / (signal * (noise + self.noise_floor))
        return Moments.of_point((PRIOR_VARIANCE * signal).sqrt(), precision)

    def energy(self, vector: Tensor) -> Tensor:
        """The negative collapsed bound, with the prior on θ."""
        layer = self.layer(vector)
        statistics = layer.statistics(self.x, self.y).summed(self.ranks, self.size)
        return -collapse(statistics, layer.moments).bound - layer.log_prior

    def _one_pass(self, layer: SparseLayer) -> Statistics:
        """The statistics of all rows, in parts."""
        parts = math.ceil(self.size / self.ranks.count / _PART_ROWS)
        x, y = self.x.tensor_split(parts), self.y.tensor_split(parts)

        def advance(part: int, so_far: Statistics) -> Statistics:
            return so_far + layer.statistics(x[part], y[part])

        own = self.checkpoint.loop(advance, _no_statistics(layer.z), parts)
        return own.summed(self.ranks, self.size)

    def with_best_variances(self, vector: Tensor) -> tuple[Tensor, Collapsed]:
        """The vector with the σ² and g that maximise the bound, for one pass over the rows.

        In the eigenvectors of Ψ2 the bound costs O(M) for each g, and σ² has a closed form.
        """
        statistics = self._one_pass(self.layer(vector))
        values, vectors = torch.linalg.eigh(statistics.psi2)
        values, n = values.clamp_min(0), self.size
        noise = vector.new_tensor(np.geomspace(2 * self.noise_floor, 1e4, 1000))[:, None]
        ratio = PRIOR_VARIANCE / noise
        explained = ((statistics.phi.T @ vectors).square() / (values + 1 / ratio)).sum(1, True)
        residual = (statistics.squares - explained).clamp_min(1e-15 * n)
        cost = n * residual.log() + (ratio * values).log1p().sum(1, True)
        best = (cost + ratio * (n - values.sum()).clamp_min(0)).argmin()
        k, tuned = self.hyperparameter_count, vector.clone()
        tuned[k - 2] = (residual[best, 0] / (n * noise[best, 0])).log()
        tuned[k - 1] = (noise[best, 0] - self.noise_floor).log()
        tuned = self.ranks.first(tuned)
        return tuned, collapse(statistics, self._moments(tuned))


def _no_statistics(z: Tensor) -> Statistics:
    size = len(z)
    return Statistics(*(z.new_zeros(shape) for shape in ((), (), (size, 1), (size, size))))


def train_collapsed(problem: SparseProblem, start: Tensor) -> Tensor:
    """L-BFGS on the collapsed bound, over all the rows."""
    scale, energy = torch.full_like(start, 1 / problem.size), with_gradient(problem.energy)
    scale[: problem.hyperparameter_count] *= _HYPERPARAMETER_SCALE

    def evaluate(points: Tensor, _: Tensor) -> Evaluation:
        try:
            value, gradient = energy(points[0])
        except LinAlgError:  # of Kuu, which is the same on every rank
            value, gradient = start.new_tensor(torch.nan), scale
        return Evaluation(value[None], gradient[None], scale[None])

    found = minimise_each(
        evaluate,
        start[None],
        max_iterations=_LBFGS_ITERATIONS,
        tolerance=_TOLERANCE * problem.size,
        patience=_PATIENCE,
        partition=Partition(problem.ranks),
        checkpoint=problem.checkpoint,
    )
    return found.point[0]


def train_minibatch(problem: SparseProblem, start: Tensor, rng: np.random.Generator) -> Tensor:
    """Natural-gradient steps on q(V), alternating with Adam steps on everything else.

    With Gaussian noise the natural parameters of q(V) are linear in the statistics, so a natural
    step of length γ is a running average of the batches' statistics (Hensman et al., 2013). Each
    Adam step uses a batch that q(V) has not yet seen, so the two do not fit each other's noise.
    Each rank supplies its share of every batch.
    """
    ranks, n, k = problem.ranks, problem.size, problem.hyperparameter_count
    size, share = min(_BATCH_ROWS, n), ranks.share(len(problem.y), _BATCH_ROWS)
    rng, rates = ranks.own_generator(rng), torch.full_like(start, _ADAM_RATES[1])
    rates[:k] = _ADAM_RATES[0]

    def advance(step: int, state: tuple[Adam, Statistics]) -> tuple[Adam, Statistics]:
        adam, running = state
        rows = rng.choice(len(problem.y), share, replace=False).tolist()
        x, y = problem.x[rows], problem.y[rows, None]
        with torch.enable_grad():
            point = adam.point.detach().requires_grad_()
            layer = problem.layer(point)
            features = solve_lower(layer.factor, layer.cross(x))
            gradient = torch.zeros_like(point)
            if step:
                energy = n / size * _batch_energy(layer, running, features, y)
                (gradient,) = torch.autograd.grad(energy - layer.log_prior / ranks.count, point)
        gradient, *sums = ranks.sums(gradient, *Statistics.of_features(features.detach(), y)[1:])
        if step:  # the rate rises for ten steps, and falls to zero over the second half
            adam = adam.stepped(gradient, min(1.0, 2 * (1 - step / _STEPS), step / 10) * rates)
        length = max(_NATURAL_STEP, size / n, 1 / (step + 1))
        batch = Statistics(size, *sums).weighted(n / size)
        return adam, running.weighted(1 - length) + batch.weighted(length)

    state = Adam.at(start), _no_statistics(start[k:].view(-1, problem.x.shape[1]))
    return ranks.first(problem.checkpoint.loop(advance, state, _STEPS, rng)[0].point)


def _batch_energy(layer: SparseLayer, running: Statistics, features: Tensor, y: Tensor) -> Tensor:
    """A scalar with the gradient of the batch's negative expected log likelihood, at fixed q(V)."""
    scale, _, precision, log_precision = layer.moments
    with torch.no_grad():
        q = collapse(running, layer.moments)
        shrinkage = -inverse(q.factor)  # I − Cov[V]
        diagonal(shrinkage).add_(1)
        pull = shrinkage @ features
    explained = (features * pull).sum()
    explained = 2 * explained - explained.detach()  # `pull` depends on the features too
    squares = (y - scale * features.T @ q.mean).square().sum() + scale**2 * (len(y) - explained)
    return 0.5 * (precision * squares - len(y) * log_precision)
