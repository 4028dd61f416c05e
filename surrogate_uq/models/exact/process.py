"""A Gaussian process conditioned exactly on its data, averaged over S hyperparameter draws."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from scipy import special
from torch import Tensor

from surrogate_uq.core.process import Draws, Process
from surrogate_uq.kernels.covariance import Covariance
from surrogate_uq.kernels.low_rank import NoiseShape
from surrogate_uq.models.exact.evidence import Evidence
from surrogate_uq.models.exact.hyperparameters import signal_draws
from surrogate_uq.models.exact.solver import NUGGET, DenseSolver
from surrogate_uq.models.matheron import PATH_WIDTH, updated_paths
from surrogate_uq.numerics.mixture import Mixture
from surrogate_uq.numerics.random import normal, permutation, strata
from surrogate_uq.numerics.tensors import Array, map_rows
from surrogate_uq.records import record

_LOG_AMPLITUDE_STD = 1.18  # one standard deviation multiplies the signal variance by about three
_FULL_AT_ROWS_PER_INPUT = 30  # on fewer runs, uncertain hyperparameters already widen the tails
_SHARED_AMPLITUDES = 4  # as many as the fewest chains that sampling runs
_PROBED_ROWS = 32  # enough to average a share between 0 and 1
_MIN_BLOCK = 128  # points per block: fewer would make the solves slow


def _standard_scores(levels: Array) -> Array:
    """Normal quantiles, scaled to unit variance however few they are."""
    scores = special.ndtri(levels)
    return scores / scores.std()


@record("exact_process")
@dataclass(frozen=True, eq=False)
class ExactProcess(Process):
    """One output: y = f(x) + ε, with f ~ GP(0, σ² k) and ε ~ N(0, σ² g)."""

    covariance: Covariance  # k
    x: Tensor  # (n, d)
    y: Tensor  # (n,)
    signal_variance: Tensor  # σ²: (S,)
    row_noise: Tensor  # g of each training row: (S, n)
    new_noise: Tensor  # g of a new observation: (S,)
    given_rows: Tensor | None = None  # for each row that the user gave, its row in x
    noise_shape: NoiseShape | None = None  # a factor on `new_noise` that varies with x
    shared_amplitude_std: float = 0.0  # of log c, where one draw serves every amplitude c
    counts: Tensor | None = None  # (n,): the replicates of which each y is the mean

    @classmethod
    def of(cls, evidence: Evidence, vectors: Tensor, rng: np.random.Generator) -> Self:
        """The process at S hyperparameter vectors. Given noise carries over as its mean."""
        signal = signal_draws(evidence, vectors, rng)
        noise = evidence.relative_noise(vectors)
        theta, typical, _ = evidence.split(vectors)
        shape = evidence.noise_shape(vectors)
        counts = evidence.replicates and evidence.replicates.counts
        new_noise = typical[:, 0] if shape or evidence.replicates else noise.mean(1)
        covariance, x, y = evidence.model.covariance(theta), evidence.x, evidence.y
        return cls(covariance, x, y, signal, noise, new_noise, noise_shape=shape, counts=counts)

    def with_amplitude_mixture(self, rng: np.random.Generator) -> Self:
        """The model in which f is multiplied by √c, for a log-normal amplitude c.

        A stationary kernel gives a function one amplitude everywhere, and the data then fix σ²
        closely. Real responses are calm in some places and wild in others, so the amplitude that
        holds near a new point stays uncertain. That is why c is not conditioned on the data. The
        noise keeps its absolute size.

        Each hyperparameter draw takes one quantile of c. A lone draw takes several, which share
        its factorisation, so that the distribution of c does not depend on the number of draws.
        """
        (rows, inputs), draws = self.x.shape, len(self.signal_variance)
        spread = _LOG_AMPLITUDE_STD * min(1, rows / (inputs * _FULL_AT_ROWS_PER_INPUT))
        if draws == 1:
            return replace(self, shared_amplitude_std=spread)
        factor = self.x.new_tensor(np.exp(spread * _standard_scores(strata(rng, draws))))
        return replace(
            self,
            signal_variance=self.signal_variance * factor,
            row_noise=self.row_noise / factor[:, None],
            new_noise=self.new_noise / factor,
        )

    @cached_property
    def _solver(self) -> DenseSolver:
        return DenseSolver.of(self.covariance, self.x, self.row_noise)

    @property
    def jitter(self) -> float:
        """The fraction added to the diagonal beyond the nugget, to make it positive definite."""
        return self._solver.jitter

    @cached_property
    def _alpha(self) -> Tensor:
        """(K + g)⁻¹ y: (S, n, 1)."""
        return self._solver.solve(self.y[:, None])

    @cached_property
    def _to_data(self) -> Callable[[Tensor], Tensor]:
        return self.covariance.against(self.x)

    def _noise_at(self, x: Tensor) -> Tensor:
        """g of new observations, broadcasting to (S, n)."""
        return self.new_noise[:, None] * (self.noise_shape(x) if self.noise_shape else 1)

    def noise_variance(self, x: Tensor) -> Tensor:
        """σ² g of new observations, broadcasting to (S, n, 1)."""
        return (self._noise_at(x) * self.signal_variance[:, None])[..., None]

    @cached_property
    def _shared_amplitudes(self) -> Tensor:
        """The factors cᵖ on a lone draw's posterior variance of f.

        p = ∂ log variance / ∂ log c is the share of the variance that is not due to noise in the
        data: 1 for exact data. It is averaged over leave-one-out predictions of a few rows.
        """
        rows, noise = torch.arange(len(self.y), device=self.y.device), self.row_noise[0]
        probed = rows[:: -(-len(rows) // _PROBED_ROWS)]
        columns = self._solver.solve((rows[:, None] == probed).to(self.y.dtype))[0]  # of A⁻¹
        total = 1 / columns[probed].diagonal()
        share = (total - noise @ (columns * total).square()) / (total - noise[probed])
        scores = _standard_scores((np.arange(_SHARED_AMPLITUDES) + 0.5) / _SHARED_AMPLITUDES)
        power = share.nan_to_num(0).clamp(0, 1).mean()
        return (power * self.shared_amplitude_std * self.y.new_tensor(scores)).exp()

    def _mixture(self, means: Tensor, of_function: Tensor, of_noise: Tensor) -> Mixture:
        """From means (S, n, 1), and the two parts of the variance relative to σ²."""
        if self.shared_amplitude_std:
            of_function = of_function * self._shared_amplitudes[:, None, None]
            means = means.expand_as(of_function)
        return Mixture(means, (of_function + of_noise) * self.signal_variance[:, None, None])

    def mean(self, x: Tensor) -> Tensor:
        def block(points: Tensor) -> Tensor:
            return self._to_data(points).bmm(self._alpha).mean(0)

        return map_rows(block, x, 2 * self.row_noise.numel(), at_least=16)

    def marginals(self, x: Tensor, noise: bool) -> Mixture:
        def block(points: Tensor) -> Tensor:
            cross, prior = self._to_data(points), self.covariance.diagonal(points)
            variance = self._solver.conditional_variance(prior, cross) + NUGGET * prior * noise
            return torch.stack([(cross @ self._alpha)[..., 0], variance], -1)

        both = map_rows(block, x, 2 * self.row_noise.numel(), dim=1, at_least=_MIN_BLOCK)
        return self._mixture(both[..., :1], both[..., 1:], self._noise_at(x)[..., None] * noise)

    def leave_one_out(self) -> Mixture:
        errors, variances = self._solver.leave_one_out(self._alpha)
        means, noise = self.y[:, None] - errors, self.row_noise[..., None]
        rows = slice(None) if self.given_rows is None else self.given_rows
        of_a_run = noise if self.counts is None else noise * self.counts[:, None]
        return self._mixture(means[:, rows], (variances - noise)[:, rows], of_a_run[:, rows])

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        """Matheron's rule: a prior path, plus the posterior mean of what it leaves unexplained."""
        index = permutation(rng, len(self.signal_variance), self.x)[:count]
        covariance, each = self.covariance.select(index), -(-count // len(index))
        prior = covariance.prior_paths(each, self.x, rng)
        signal = self.signal_variance[index, None, None].sqrt()
        noise = (NUGGET + self.jitter) * covariance.diagonal(self.x) + self.row_noise[index]
        at_data = map_rows(prior, self.x, len(index) * PATH_WIDTH, dim=1)
        at_data += noise[..., None].sqrt() * normal(rng, at_data.shape, at_data)
        if self.shared_amplitude_std:  # the paths take the amplitudes in turn
            turns = permutation(rng, _SHARED_AMPLITUDES, self.x).repeat(each)[:each]
            unscaled, scale = prior, self._shared_amplitudes[turns].sqrt()
            prior, at_data = lambda x: scale * unscaled(x), scale * at_data
        update = self._solver.select(index).solve(self.y[:, None] - signal * at_data)
        return updated_paths(
            covariance, prior, self.x, update, signal, lambda x: self._noise_at(x)[index], count
        )
