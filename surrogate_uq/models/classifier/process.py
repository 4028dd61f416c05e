"""A classifier's latent function, and the probability that it gives."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy import special
from torch import Tensor

from surrogate_uq.core.process import Draws, Process
from surrogate_uq.kernels.covariance import Covariance
from surrogate_uq.models.exact.solver import DenseSolver
from surrogate_uq.models.matheron import PATH_WIDTH, updated_paths
from surrogate_uq.numerics.mixture import Mixture
from surrogate_uq.numerics.random import normal, permutation
from surrogate_uq.numerics.tensors import map_rows
from surrogate_uq.records import record

_NODES = 40  # equally likely values of each latent Gaussian; they reach its 1.25% tails
_LEAST_ROOM = 1e-300  # avoids 0 / 0 where the outcome is certain


def _probit(values: Tensor) -> Tensor:
    return torch.erfc(values * -(0.5**0.5)) / 2


def _expected_probit(f: Mixture) -> Tensor:
    return _probit(f.means / (1 + f.variances).sqrt()).mean(0)


@record("probit_latent")
@dataclass(frozen=True, eq=False)
class LatentProcess(Process):
    """f ~ GP(0, σ² k) given Gaussian sites, for S settings. An observation adds unit noise."""

    covariance: Covariance  # k
    x: Tensor  # (n, d)
    signal_variance: Tensor  # σ²: (S, 1, 1)
    values: Tensor  # of the sites: (S, n, 1)
    variances: Tensor  # of the sites, over σ²: (S, n)

    @cached_property
    def _solved(self) -> tuple[DenseSolver, Tensor]:
        solver = DenseSolver.of(self.covariance, self.x, self.variances)
        return solver, solver.solve(self.values)

    def marginals(self, x: Tensor, noise: bool) -> Mixture:
        (solver, alpha), to_data = self._solved, self.covariance.against(self.x)

        def block(points: Tensor) -> Tensor:
            cross = to_data(points)
            variance = solver.conditional_variance(self.covariance.diagonal(points), cross)
            return torch.cat([cross @ alpha, variance[..., None]], -1)

        both = map_rows(block, x, 2 * self.variances.numel(), dim=1, at_least=128)
        return Mixture(both[..., :1], both[..., 1:] * self.signal_variance + noise)

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        index = permutation(rng, len(self.values), self.x)[:count]
        covariance, signal = self.covariance.select(index), self.signal_variance[index].sqrt()
        prior = covariance.prior_paths(-(-count // len(index)), self.x, rng)
        at_data = map_rows(prior, self.x, len(index) * PATH_WIDTH, dim=1)
        at_data += self.variances[index, :, None].sqrt() * normal(rng, at_data.shape, at_data)
        update = self._solved[0].select(index).solve(self.values[index] - signal * at_data)
        unit = signal[:, 0] ** -2
        return updated_paths(covariance, prior, self.x, update, signal, lambda x: unit, count)


@record("probit_process")
@dataclass(frozen=True, eq=False)
class ProbitProcess(Process):
    """Φ(f): the probability that the `latent` function with its unit noise is positive."""

    latent: Process

    def mean(self, x: Tensor) -> Tensor:
        return _expected_probit(self.latent.marginals(x, False))

    def marginals(self, x: Tensor, noise: bool) -> Mixture:
        """Equally likely probabilities, drawn a little towards 0 or 1 to make their mean exact."""
        f = self.latent.marginals(x, False)
        nodes = x.new_tensor(special.ndtri((np.arange(_NODES) + 0.5) / _NODES))
        chances = _probit(f.means + nodes[:, None, None, None] * f.variances.sqrt()).flatten(0, 1)
        missing = _expected_probit(f) - chances.mean(0)
        room = torch.where(missing > 0, 1 - chances, chances)
        chances = chances + missing * room / room.mean(0).clamp_min(_LEAST_ROOM)
        return Mixture(chances, torch.zeros_like(chances))

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        latent = self.latent.draw(count, rng)
        return Draws(lambda x: _probit(latent.values(x)), lambda x: x.new_zeros(1, 1, 1))
