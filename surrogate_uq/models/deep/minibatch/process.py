"""Predictions and sample paths through the layers of a minibatch deep GP."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy import special
from torch import Tensor

from surrogate_uq.core.process import Draws, Process
from surrogate_uq.models.deep.collapsed.process import smoothed
from surrogate_uq.models.deep.minibatch.layer import FREQUENCIES, VariationalLayer
from surrogate_uq.numerics.mixture import Mixture
from surrogate_uq.numerics.random import sobol_points
from surrogate_uq.numerics.tensors import map_rows
from surrogate_uq.records import record

_DRAWS = 32  # of the hidden values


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
