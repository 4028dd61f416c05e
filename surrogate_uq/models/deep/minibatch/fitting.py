"""The deep GP for large data."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy import special
from torch import Tensor

from surrogate_uq.core.estimate import Estimate
from surrogate_uq.core.process import Draws, Process
from surrogate_uq.core.scaling import snap
from surrogate_uq.models.deep.collapsed.process import smoothed
from surrogate_uq.models.deep.minibatch.layer import FREQUENCIES, VariationalLayer
from surrogate_uq.models.deep.minibatch.training import (
    Training,
    start_layers,
    train_doubly_stochastic,
)
from surrogate_uq.models.exact.pilot import pilot_fit
from surrogate_uq.models.replicates import distinct_rows
from surrogate_uq.models.standardised import StandardData
from surrogate_uq.numerics.mixture import Mixture
from surrogate_uq.numerics.random import permutation, sobol_points
from surrogate_uq.numerics.tensors import map_rows
from surrogate_uq.records import record

_DRAWS = 32


@record("variational_deep_process")
@dataclass(frozen=True, eq=False)
class VariationalDeepProcess(Process):
    """Marginals mix the output layer's Gaussians over fixed quasi-random hidden draws."""

    layers: tuple[VariationalLayer, ...]
    noise_variance: Tensor  # (outputs,)
    seed: int

    @cached_property
    def _shocks(self) -> list[Tensor]:
        """For each hidden layer, (draws, 1, width) standard normals in opposite pairs."""
        rng, shocks = np.random.default_rng(self.seed), []
        for layer in self.layers[:-1]:
            half = special.ndtri(sobol_points(rng, _DRAWS // 2, len(layer.whitened_mean)))
            both = rng.permutation(np.r_[half, -half])
            shocks.append(layer.z.new_tensor(both / both.std(0))[:, None])
        return shocks

    def marginals(self, x: Tensor, noise: bool) -> Mixture:
        def block(points: Tensor) -> Tensor:
            h = points[None]
            for layer, shock in zip(self.layers, self._shocks, strict=False):
                mean, variance = layer.moments(h)
                h = mean + variance.sqrt() * shock
            return torch.stack(self.layers[-1].moments(h))

        mixture = smoothed(Mixture(*map_rows(block, x, _DRAWS * len(self.layers[-1].z), dim=2)))
        return mixture.with_noise(self.noise_variance * noise)

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        functions = [layer.paths(count, rng) for layer in self.layers]

        def block(h: Tensor) -> Tensor:
            for function in functions:
                h = function(h)
            return h

        width, std = count * (len(self.layers[-1].z) + FREQUENCIES), self.noise_variance.sqrt()
        return Draws(
            lambda x: map_rows(block, x, width, dim=1, at_least=16), lambda _: std.view(1, 1, -1)
        )


def minibatch_steps(rows: int) -> int:
    return min(max(rows // 5, 200), 2000)


def fit_minibatch(
    data: StandardData, widths: list[int], inducing: int, steps: int, rng: np.random.Generator
) -> tuple[VariationalDeepProcess, list[dict[str, Estimate]]]:
    """The process for all outputs, which share the hidden layers, and each one's noise."""
    rows = distinct_rows(data.x, data.y @ data.y.new_tensor(rng.uniform(1, 2, data.y.shape[1])))[0]
    rows = rows[permutation(rng, len(rows), rows)]
    x, y = snap(data.x[rows]), snap(data.y[rows])
    pilots = torch.stack([pilot_fit(x, column, rng).lengthscales for column in y.T[:4]])
    first = start_layers(x, y.shape[1], widths, inducing, pilots.amin(0), rng)
    layers, noise = train_doubly_stochastic(Training(x, y, first), steps, rng, data.checkpoint)
    stds = noise.sqrt() * data.output_scale
    estimates = [
        {"noise_std": Estimate.from_standard_error(s, s / math.sqrt(2 * len(x)))} for s in stds
    ]
    return VariationalDeepProcess(tuple(layers), noise, int(rng.integers(2**32))), estimates
