"""A trained layer with its q(U): what prediction, sampling and projection need."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.kernels.families import FAMILIES
from surrogate_uq.kernels.fourier import fourier_features
from surrogate_uq.models.deep.collapsed.layer import (
    Connection,
    Layer,
    LayerHyperparameters,
    layer_conditional,
    layer_statistics,
)
from surrogate_uq.models.deep.collapsed.psi import psi1, weighted
from surrogate_uq.models.deep.collapsed.stack import Stack, StackProblem
from surrogate_uq.models.deep.gaussian import Gaussian
from surrogate_uq.models.sparse.collapsed_bound import collapse_each
from surrogate_uq.models.sparse.conditional import (
    InducingConditional,
    diagonal_conditional_variance,
)
from surrogate_uq.numerics.random import normal
from surrogate_uq.records import record

_KERNEL = FAMILIES["rbf"]
FREQUENCIES = 48  # of each path; every path has its own, so together they have the right covariance


@record("fitted_layer")
@dataclass(frozen=True, eq=False)
class FittedLayer(Layer):
    """Output d has whitened inducing outputs N(mean[:, d], Q diag(spread[:, d]) Qᵀ).

    Q is `basis[group[d]]`. There is one group unless training entries were missing.
    """

    mean: Tensor  # (M, D)
    spread: Tensor  # (M, D)
    basis: Tensor  # (G, M, M)
    group: Tensor  # (D)

    @classmethod
    def of(cls, layer: Layer, connection: Connection) -> Self:
        parts = [collapse_each(*part) for part in layer_statistics(layer, connection)]
        mean = torch.cat([each for part in parts for each in part.mean], 1)
        spread = torch.cat([e for part in parts for e in part.spread.expand_as(part.mean)], 1)
        group = torch.zeros_like(mean[0], dtype=torch.long)
        if groups := [columns for batch in connection.groups for columns in batch.columns]:
            order = torch.cat(groups).argsort()
            mean, spread = mean[:, order], spread[:, order]
            for index, columns in enumerate(groups):
                group[columns] = index
        q_u = mean, spread, torch.cat([part.basis for part in parts]), group
        return cls(layer.anchors, layer.weights, layer.scale, layer.precision, *q_u)

    @property
    def outputs(self) -> int:
        return self.mean.shape[1]

    @cached_property
    def _conditional(self) -> InducingConditional:
        return layer_conditional(self.inducing)

    @cached_property
    def coefficients(self) -> Tensor:
        """(M, D): Kuu⁻¹ E[U], so that E[S(z)] = k(z, Zu) @ coefficients."""
        return self._conditional.coefficients(self.mean)

    @cached_property
    def _rotations(self) -> list[tuple[Tensor, Tensor]]:
        """For each group, its outputs and L⁻ᵀ Q."""
        rotations = self._conditional.coefficients(self.basis)
        return [((self.group == g).nonzero()[:, 0], each) for g, each in enumerate(rotations)]

    def second_moments(self) -> Tensor:
        """(D, M, M): for each output, the A for which E[S(z)²] = 1 + k(z, Zu) A k(Zu, z)."""
        mean = self.coefficients.T
        matrices = mean[:, :, None] * mean[:, None, :]
        for columns, rotation in self._rotations:
            matrices[columns] -= (rotation * (1 - self.spread.T[columns, None])) @ rotation.T
        return matrices

    @cached_property
    def _slope_coefficients(self) -> Tensor:
        """(M, Q·D): the coefficients of the mean of F, times each of W·Zu."""
        pulls = self.inducing * self.weights.mean
        return (pulls[:, :, None] * (self.scale.mean * self.coefficients)[:, None]).flatten(1)

    def typical(self, h: Tensor) -> Tensor:
        """(n, D): the mean of F at the mean hyperparameters."""
        return _KERNEL(h * self.weights.mean, self.inducing) @ (self.scale.mean * self.coefficients)

    def linearised(self, h: Tensor) -> tuple[Tensor, Tensor]:
        """`typical`, and its slopes (n, Q, D)."""
        mean, z = self.typical(h), h * self.weights.mean
        sums = (_KERNEL(z, self.inducing) @ self._slope_coefficients).unflatten(
            1, (-1, self.outputs)
        )
        return mean, sums.addcmul_((z * self.weights.mean)[:, :, None], mean[:, None], value=-1)

    def expected(self, inputs: Gaussian) -> Tensor:
        """(n, D): the mean of F, averaged over uncertain inputs and hyperparameters."""
        cross = psi1(weighted(inputs, self.weights), self.inducing)
        return self.scale.mean * (cross @ self.coefficients)

    def conditional(self, h: Tensor, draw: LayerHyperparameters, spread: bool = True) -> Gaussian:
        """F at inputs (..., C, n, Q) with U integrated out; its mean alone without `spread`."""
        cross = _KERNEL(h * draw.weights, self.inducing)
        mean = draw.scale * (cross @ self.coefficients)
        if not spread:
            return Gaussian.known(mean)
        variance = torch.empty_like(mean)
        for (
            columns,
            rotation,
        ) in self._rotations:  # in the basis Q, the entries of V are independent
            squares = (cross @ rotation).square_()
            variance[..., columns] = diagonal_conditional_variance(squares, self.spread[:, columns])
        return Gaussian(mean, draw.scale**2 * variance)

    def paths(
        self, draw: LayerHyperparameters, rng: np.random.Generator
    ) -> Callable[[Tensor], Tensor]:
        """C functions from (..., C, n, Q) to (..., C, n, D): prior draws, moved to meet U."""
        count, inducing = len(draw.weights), self.inducing
        features = fourier_features(_KERNEL, (count, FREQUENCIES), inducing.shape[1], rng, inducing)
        amplitudes = features.coefficients(self.outputs, rng)
        own = self._conditional.whitened(features.series(inducing, amplitudes), rng)
        correction = self._conditional.coefficients(self.mean - own)
        shocks = self.spread.sqrt() * normal(rng, own.shape, own)
        for columns, rotation in self._rotations:
            correction[..., columns] += rotation @ shocks[..., columns]

        def values(h: Tensor) -> Tensor:
            z = h * draw.weights
            return draw.scale * (features.series(z, amplitudes) + _KERNEL(z, inducing) @ correction)

        return values


def fitted_layers(problem: StackProblem, stack: Stack) -> tuple[FittedLayer, ...]:
    """The layers of a stack that has no axis of starts."""
    return tuple(map(FittedLayer.of, stack.layers, problem.connections(stack.latents)))
