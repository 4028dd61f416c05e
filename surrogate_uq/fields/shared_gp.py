"""A Gaussian process for many output modes, in bands that each share one kernel."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.core.process import Draws, Process
from surrogate_uq.core.scaling import snap
from surrogate_uq.fields.shared_kernel import SharedEvidence, TiedModel, find_shared_mode
from surrogate_uq.models.exact.process import ExactProcess
from surrogate_uq.models.exact.solver import DenseSolver
from surrogate_uq.numerics.mixture import Mixture
from surrogate_uq.numerics.random import normal, permutation
from surrogate_uq.numerics.tensors import map_rows
from surrogate_uq.records import record

MOST_ROWS = 4000  # each band factorises a matrix of this size
_SEARCH_ROWS = 400  # the many modes of a band make up for few rows
_BASE_PATHS = 256  # their mixtures have the right variance to about √(2/256), or 9%


@record("mode_band")
@dataclass(frozen=True, eq=False)
class Band:
    """Mode k is k(z, Z) · weights[:, k], plus signal_std[k] times a copy of `unit`."""

    unit: ExactProcess  # of unit signal, conditioned on zeros
    weights: Tensor  # (n, modes)
    signal_std: Tensor  # (modes,)

    @classmethod
    def of(cls, z: Tensor, y: Tensor, ties: Tensor) -> Self:
        model, first = TiedModel(z, ties), slice(_SEARCH_ROWS)
        targets = snap(y[first] / y.square().mean().sqrt())
        evidence = SharedEvidence(model, snap(z[first]), targets, torch.ones_like(z[first, :1]))
        vector = find_shared_mode(evidence, ties.shape[1])
        covariance, noise = model.covariance(vector[None, :-1]), vector[-1:].exp()
        weights = DenseSolver.of(covariance, z, noise).solve(y)[0]
        unit = ExactProcess(
            covariance, z, 0 * y[:, 0], z.new_ones(1), noise.repeat(1, len(z)), noise
        )
        return cls(unit, weights, (weights * y).mean(0).clamp_min(0).sqrt())

    def mean(self, z: Tensor) -> Tensor:
        unit = self.unit
        return map_rows(lambda b: unit.covariance(b, unit.x)[0] @ self.weights, z, 2 * len(unit.x))

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        """All paths of all modes are random mixtures of a few paths of `unit`."""
        base = self.unit.draw(_BASE_PATHS, rng)
        mixing = normal(rng, (count, _BASE_PATHS, len(self.signal_std)), self.weights)
        mixing *= self.signal_std / math.sqrt(_BASE_PATHS)
        noise_std = self.signal_std * self.unit.new_noise.sqrt()
        return Draws(
            lambda z: self.mean(z) + base.values(z)[..., 0].T @ mixing, lambda z: noise_std
        )


@record("shared_gp")
@dataclass(frozen=True, eq=False)
class SharedGP(Process):
    bands: tuple[Band, ...]

    @classmethod
    def of(
        cls, z: Tensor, y: Tensor, ties: Tensor, starts: Sequence[int], rng: np.random.Generator
    ) -> Self:
        """`starts` are the modes at which a new band begins."""
        rows = permutation(rng, len(z), z)[:MOST_ROWS]
        parts = y[rows].tensor_split([start for start in starts if start < y.shape[1]], 1)
        return cls(tuple(Band.of(z[rows], part, ties) for part in parts))

    def mean(self, x: Tensor) -> Tensor:
        return torch.cat([band.mean(x) for band in self.bands], 1)

    def marginals(self, x: Tensor, noise: bool) -> Mixture:
        parts = [b.unit.marginals(x, noise).variances * b.signal_std.square() for b in self.bands]
        return Mixture(self.mean(x)[None], torch.cat(parts, -1))

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        parts = [band.draw(count, rng) for band in self.bands]
        return Draws(
            lambda x: torch.cat([part.values(x) for part in parts], -1),
            lambda x: torch.cat([part.noise_std(x) for part in parts])[None, None],
        )
