"""A trained GP-LVM on standardised data: the ways into its latent space and out of it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.models.deep.collapsed.fitted import FittedLayer, fitted_layers
from surrogate_uq.models.deep.collapsed.stack import Stack, StackProblem
from surrogate_uq.models.deep.gaussian import Gaussian
from surrogate_uq.models.gplvm.completion import Completer
from surrogate_uq.models.gplvm.encoder import Encoder, masked_distances
from surrogate_uq.models.gplvm.projection import Latents, project
from surrogate_uq.numerics.distances import squared_distance
from surrogate_uq.numerics.random import normal
from surrogate_uq.numerics.tensors import map_rows, row_blocks
from surrogate_uq.records import record

_NEIGHBOUR_STARTS = 2  # of a projection, in case the encoder lands on the wrong fold
_NEIGHBOURS_OF_A_SAMPLE = 6


def _in_blocks(function: Callable[[Tensor], Latents], y: Tensor, width: int) -> Latents:
    blocks = [function(y[rows]) for rows in row_blocks(y, width, at_least=256)]
    return tuple(
        Gaussian(torch.cat([h.mean for h in parts]), torch.cat([h.variance for h in parts]))
        for parts in zip(*blocks, strict=True)
    )


@record("latent_space")
@dataclass(frozen=True, eq=False)
class LatentSpace:
    """One encoder, with its layer, and one q(H) of the training rows, from the top down."""

    encoders: tuple[Encoder, ...]
    latents: Latents
    rows: Tensor  # the training rows, with any missing entries reconstructed

    @classmethod
    def of(cls, problem: StackProblem, stack: Stack, rng: np.random.Generator) -> Self:
        """Of a trained stack. Many ranks all keep the same sample of the training rows."""
        layers, sample = fitted_layers(problem, stack), problem.ranks.sample
        latents = tuple(Gaussian(sample(h.mean), sample(h.variance)) for h in stack.latents)
        y = sample(problem.y)
        complete = torch.where(y.isnan(), layers[-1].expected(latents[-1]), y)
        means = [*(h.mean for h in latents), complete]
        pairs = zip(layers, means, means[1:], strict=False)
        return cls(tuple(Encoder.fit(*pair, rng) for pair in pairs), latents, complete)

    @property
    def layers(self) -> tuple[FittedLayer, ...]:
        return tuple(encoder.layer for encoder in self.encoders)

    @cached_property
    def _reconstructions(self) -> Tensor:
        return self.layers[-1].expected(self.latents[-1])

    @cached_property
    def completer(self) -> Completer:
        residuals = self.rows - self._reconstructions
        return Completer(self.layers[-1], self.latents[-1].mean, self.rows, residuals)

    def nearest_rows(self, y: Tensor, count: int) -> Tensor:
        """(count, n): the training rows whose reconstructions best match the entries that y has."""
        known = self._reconstructions
        count = min(count, len(known))
        return map_rows(
            lambda rows: masked_distances(rows, known).topk(count, largest=False).indices,
            y,
            len(known),
        ).T

    def _encode(self, y: Tensor) -> Latents:
        latents: Latents = ()
        for encoder in reversed(self.encoders):
            latents = (encoder(latents[0].mean if latents else y), *latents)
        return latents

    def encode(self, y: Tensor) -> Latents:
        """q(H) of new rows in one pass."""
        bottom = self.encoders[-1]
        return _in_blocks(self._encode, y, max(len(bottom.centres), y.shape[1]))

    def project(self, y: Tensor) -> Latents:
        """q(H) of new rows by optimisation, from the encoder and from the nearest training rows."""

        def block(rows: Tensor) -> Latents:
            neighbours = self.nearest_rows(rows, _NEIGHBOUR_STARTS)
            starts = [tuple(h[chosen] for h in self.latents) for chosen in neighbours]
            return project(self.layers, rows, [self._encode(rows), *starts])

        return _in_blocks(block, y, width=len(self.layers[-1].anchors) ** 2 // 16)

    def sample(self, count: int, rng: np.random.Generator) -> Tensor:
        """(count, Q) points from the density of the training rows in the top latent space.

        The density has one Gaussian for each row: the row's own q(H), stretched towards its
        nearest neighbours so that it fills the gaps along the data without leaving them.
        """
        top = self.latents[0]
        z = top.mean * self.layers[0].weights.mean
        size = min(_NEIGHBOURS_OF_A_SAMPLE + 1, len(z))
        rows = torch.as_tensor(rng.integers(len(z), size=count), device=z.device)
        neighbours = map_rows(
            lambda block: squared_distance(block, z).topk(size, largest=False).indices,
            z[rows],
            len(z),
        )
        towards = top.mean[neighbours] - top.mean[rows, None]
        along = (normal(rng, (count, size, 1), z) * towards).sum(1) / (2 * math.sqrt(size))
        return top.mean[rows] + along + top.variance[rows].sqrt() * normal(rng, along.shape, z)
