"""Doubly stochastic variational training of a deep GP (Salimbeni and Deisenroth, 2017).

Each hidden layer is its input plus a GP. One draw for each row of a minibatch passes through the
layers. The output layer's q takes natural-gradient steps, and everything else Adam steps.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.models.deep.gaussian import Gaussian
from surrogate_uq.models.deep.minibatch.layer import VariationalLayer
from surrogate_uq.numerics.clusters import cluster_centres
from surrogate_uq.numerics.linalg import identity_like, solve_upper
from surrogate_uq.numerics.optimise.adam import Adam
from surrogate_uq.numerics.pca import principal_axes
from surrogate_uq.numerics.random import normal
from surrogate_uq.numerics.runtime.capture import captured
from surrogate_uq.numerics.runtime.checkpoint import NO_CHECKPOINT, Checkpoint

_BATCH_ROWS = 512
_NATURAL_STEP, _ADAM_STEP = 0.1, 0.03
_HIDDEN_SIGNAL, _HIDDEN_SPREAD = 0.3, 0.02  # at the start: σ, and the spread of q(v)
_FIRST_LOG_NOISE, _NOISE_FLOOR = -2.0, 1e-5  # of the standardised outputs' noise variance
_CLUSTERED_ROWS = 20_000  # inducing points are placed among this many; the rows are shuffled
_ROUND = 100  # steps whose random numbers go to the device together


class Natural(NamedTuple):
    """The output layer's q(v) = N(precision⁻¹ shift, precision⁻¹), for each output."""

    precision: Tensor  # (outputs, M, M)
    shift: Tensor  # (outputs, M, 1)


def start_layers(
    x: Tensor,
    outputs: int,
    widths: list[int],
    inducing: int,
    lengthscales: Tensor,
    rng: np.random.Generator,
) -> list[VariationalLayer]:
    """Hidden layers that pass on the scaled inputs, or their leading principal components."""

    def layer(family: str, projection: Tensor, signal: float, at: Tensor) -> VariationalLayer:
        mean = x.new_zeros(projection.shape[1], len(at))
        spread = torch.full_like(mean, _HIDDEN_SPREAD)
        return VariationalLayer(family, projection, scale, x.new_tensor(signal), at, mean, spread)

    z = cluster_centres(x[:_CLUSTERED_ROWS].unique(dim=0), 2 * inducing, rng)
    scale = lengthscales.clamp(0.5, 5 * math.sqrt(x.shape[1]))
    layers = []
    for width in widths:
        projection = torch.eye(z.shape[1], width, dtype=z.dtype, device=z.device)
        if width < z.shape[1]:
            axes = principal_axes(z / scale, width).T
            projection[:, : axes.shape[1]] = axes / scale[:, None] * scale.min()
        layers.append(layer("rbf", projection, _HIDDEN_SIGNAL, z[:inducing]))
        if width != z.shape[1]:
            scale = scale.min().expand(width).clone()
        z = z @ projection
    return [*layers, layer("matern52", z.new_zeros(z.shape[1], outputs), 1.0, z)]


@dataclass(frozen=True, eq=False)
class Training:
    """Standardised rows in random order, and the layers from which training starts.

    What Adam moves is one vector. Positive values are in logs, so that a step suits any scale.
    """

    x: Tensor
    y: Tensor
    first: list[VariationalLayer]

    def _parts(self) -> Iterator[Tensor]:
        for layer in self.first:
            yield from (layer.lengthscales.log(), layer.signal_std.log(), layer.z)
            if layer is not self.first[-1]:
                yield from (layer.whitened_mean, layer.whitened_root.log())
        yield torch.full_like(self.y[0], _FIRST_LOG_NOISE)

    @cached_property
    def _layout(self) -> list[torch.Size]:
        return [part.shape for part in self._parts()]

    def start(self) -> tuple[Adam, Natural]:
        mean = self.first[-1].whitened_mean
        prior = Natural(identity_like(mean).repeat(len(mean), 1, 1), mean[..., None])
        return Adam.at(torch.cat([part.flatten() for part in self._parts()])), prior

    def model(self, vector: Tensor, natural: Natural) -> tuple[list[VariationalLayer], Tensor]:
        """The layers, and each output's noise variance."""
        pieces = vector.split([shape.numel() for shape in self._layout])
        parts = (piece.view(shape) for piece, shape in zip(pieces, self._layout, strict=True))
        layers = []
        for layer in self.first:
            lengthscales, signal, z = next(parts).exp(), next(parts).exp(), next(parts)
            if layer is not self.first[-1]:
                mean, root = next(parts), next(parts).exp()
            else:
                factor = torch.linalg.cholesky_ex(natural.precision).L
                root = solve_upper(factor, identity_like(factor))
                mean = (root @ (root.mT @ natural.shift))[..., 0]
            moved = replace(layer, lengthscales=lengthscales, signal_std=signal, z=z)
            layers.append(replace(moved, whitened_mean=mean, whitened_root=root))
        return layers, next(parts).exp() + _NOISE_FLOOR

    def energy(
        self, vector: Tensor, natural: Natural, rows: Tensor, shocks: Tensor
    ) -> tuple[Tensor, Natural]:
        """The negative bound for each row, and the output layer's q that the batch would choose.

        Constants, and the KL term of that q, are left out. `shocks` are standard normal,
        (rows, the hidden widths summed).
        """
        (*hidden, last), noise = self.model(vector, natural)
        h, y, divergence = self.x[rows], self.y[rows], vector.new_zeros(())
        widths = [len(layer.whitened_mean) for layer in hidden]
        for layer, shock in zip(hidden, shocks.split(widths, 1), strict=True):
            mean, variance = layer.moments(h)
            h = torch.addcmul(mean, variance.sqrt(), shock)
            q = Gaussian(layer.whitened_mean.flatten(), layer.whitened_root.square().flatten())
            divergence = divergence + q.divergence_from_standard()
        features = last.features(h)
        mean, variance = last.moments(h, features)
        misfit = 0.5 * (noise.log() + ((y - mean).square() + variance) / noise)
        with torch.no_grad():  # the noise is Gaussian, so the best q has a closed form
            gain = (len(self.x) / len(rows) * last.signal_std / noise)[:, None, None]
            gram = features.T @ features
            precision = torch.addcmul(identity_like(gram), gain * last.signal_std, gram)
            best = Natural(precision, gain * (y.T @ features)[..., None])
        return misfit.mean(0).sum() + divergence / len(self.x), best

    def step(
        self, shocks: Tensor, pace: Tensor, adam: Adam, natural: Natural
    ) -> tuple[Adam, Natural]:
        """One step on the next rows in turn, of `pace` times the full length."""
        offsets = torch.arange(len(shocks), device=shocks.device)
        rows = (adam.steps.long() * len(shocks) + offsets) % len(self.x)
        with torch.enable_grad():
            leaf = adam.point.detach().requires_grad_()
            energy, best = self.energy(leaf, natural, rows, shocks)
            (gradient,) = torch.autograd.grad(energy, leaf)
        towards = zip(natural, best, strict=True)
        natural = Natural(*(now.lerp(goal, pace * _NATURAL_STEP) for now, goal in towards))
        return adam.stepped(gradient, pace * _ADAM_STEP), natural


def train_doubly_stochastic(
    training: Training,
    steps: int,
    rng: np.random.Generator,
    checkpoint: Checkpoint = NO_CHECKPOINT,
) -> tuple[list[VariationalLayer], Tensor]:
    """The trained layers, and each output's noise variance."""
    x, step = training.x, captured(training.step)
    shape = min(len(x), _BATCH_ROWS), sum(len(h.whitened_mean) for h in training.first[:-1])
    # Full steps, which then shrink almost to zero over the last 40% to average out the batches.
    paces = x.new_tensor(np.minimum(1, 2.5 * (1.01 - np.arange(steps) / steps)))
    rounds = paces.split(_ROUND)

    def advance(number: int, state: tuple[Adam, Natural]) -> tuple[Adam, Natural]:
        some = rounds[number]
        for shocks, pace in zip(normal(rng, (len(some), *shape), x), some, strict=True):
            state = step(shocks, pace, *state)
        return state

    adam, natural = checkpoint.loop(advance, training.start(), len(rounds), rng)
    return training.model(adam.point, natural)
