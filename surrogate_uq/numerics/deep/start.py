"""Starting points: principal components layer by layer, from the data upwards."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.numerics.deep.layer import Gamma, Layer
from surrogate_uq.numerics.deep.psi import Gaussian
from surrogate_uq.numerics.deep.stack import Problem, Stack
from surrogate_uq.numerics.deep.training import Optimiser, improve
from surrogate_uq.numerics.random import normal

_PRETRAINING = 30  # iterations
# A start has little noise, so that the latents take up the data's structure before noise can.
_LATENT_PRECISION, _OUTPUT_PRECISION = 300.0, 1000.0
# Starts of a regression take these in turn: the spread that the hidden layers share, and the length
# of the first layer's weights if there is no hidden layer.
_AMPLITUDES = (0.5, 1.0, 0.25, 2.0)
_SHALLOW_WEIGHTS = (2.0, 6.0, 0.7, 15.0)


def principal_components(values: Tensor, count: int, rng: np.random.Generator) -> Gaussian:
    """Scores (n, count) of unit variance, and the variance that each explains.

    Missing entries are filled from the leading components. Scores past the rank are random.
    """
    missing = values.isnan()
    centred = (values - values.nanmean(0)).nan_to_num(0)
    for rank in range(1, min(count, values.shape[1] // 2) + 1) if missing.any() else ():
        for _ in range(3):
            axes = torch.linalg.svd(centred, full_matrices=False).Vh[:rank]
            centred = torch.where(missing, centred @ axes.T @ axes, centred)
    left, singular, _ = torch.linalg.svd(centred, full_matrices=False)
    rank = min(count, int((singular > 1e-6 * singular[0]).sum()))
    scores, variance = normal(rng, (len(values), count), values), values.new_zeros(count)
    signs = (scores[:, :rank] * left[:, :rank]).sum(0).sign()  # the same with any LAPACK
    scores[:, :rank] = left[:, :rank] * signs * math.sqrt(len(values))
    variance[:rank] = singular[:rank] ** 2 / len(values)
    return Gaussian(scores, variance)


def spread_anchors(inputs: Tensor, weights: Tensor, count: int, rng: np.random.Generator) -> Tensor:
    """(starts, count, Q): rows of the inputs, each the farthest from those before it."""
    inputs = inputs.expand(len(weights), -1, -1)
    z, starts = inputs * weights[:, None], torch.arange(len(weights), device=inputs.device)
    chosen = [starts.new_tensor(rng.integers(z.shape[1], size=len(z)))]
    distance = z.new_full(z.shape[:2], torch.inf)
    for _ in range(count - 1):
        distance = distance.minimum((z - z[starts, chosen[-1], None]).square().sum(-1))
        chosen.append(distance.argmax(1))
    anchors = inputs.take_along_dim(torch.stack(chosen, 1)[..., None], 1)
    return anchors + 1e-3 * normal(rng, anchors.shape, anchors)  # repeated rows must part


def _layer(
    inputs: Tensor,
    weights: Tensor,
    scale: Tensor,
    precision: float,
    count: Tensor,
    inducing: int,
    rng: np.random.Generator,
) -> Layer:
    ones = weights.new_ones(len(weights), len(count))
    return Layer(
        spread_anchors(inputs, weights, inducing, rng),
        Gaussian(weights, 1e-4 * weights**2),
        Gamma(scale * ones, precision * count * ones),
        Gamma(precision * ones, count / 2),
    )


def _as_hidden(single: Stack) -> Stack:
    """A one-layer GP-LVM with its latent in units that suit the output of another layer.

    That layer has one noise for all dimensions, so each is scaled by how much it matters.
    """
    (layer,), (latent,) = single
    weights = layer.weights
    unit = (weights.mean.abs() / weights.mean.abs().amax()).clamp_min(0.02)
    layer = replace(
        layer,
        anchors=layer.anchors * unit,
        weights=Gaussian(weights.mean / unit, weights.variance / unit**2),
    )
    variance = (latent.variance * unit**2).clamp_max(1 / _LATENT_PRECISION)
    return Stack((layer,), (Gaussian(latent.mean * unit, variance),))


def latent_start(
    problem: Problem,
    widths: list[int],
    inducing: int,
    pretrain: Optimiser | None,
    rng: np.random.Generator,
) -> Stack:
    """A GP-LVM whose latents have these `widths`, from the top down.

    With `pretrain`, each layer is briefly fitted alone before the one above it is started.
    """
    stack, single = Stack((), ()), problem
    for width in reversed(widths):
        components = principal_components(single.y, width, rng)
        spread = components.variance.sqrt()
        weights = 0.7 * (spread / spread[0].clamp_min(1e-6)).clamp_min(0.02)
        scores = components.mean[None]
        latent = Gaussian(scores, torch.full_like(scores, 1 / _LATENT_PRECISION))
        (count,) = single.counts((latent,))
        layer = _layer(
            scores, weights[None], scores.new_ones(()), _LATENT_PRECISION, count, inducing, rng
        )
        own = Stack((layer,), (latent,))
        if pretrain and len(widths) > 1:
            own = improve(single, own, pretrain, _PRETRAINING, "noise").stack
            own = improve(single, own, pretrain, 3 * _PRETRAINING).stack
        if len(stack.layers) + 1 < len(widths):
            own = _as_hidden(own)
        stack = Stack(own.layers + stack.layers, own.latents + stack.latents)
        single = Problem(None, own.latents[0].mean[0])
    return stack


def supervised_start(
    problem: Problem,
    widths: list[int],
    inducing: int,
    starts: int,
    pretrain: Optimiser | None,
    rng: np.random.Generator,
) -> Stack:
    """Deep GPs whose hidden layers hold the principal components of y, then those of x.

    The starts differ in how far those stand above the hidden noise. With `pretrain`, each layer
    is then fitted between its fixed inputs and outputs.
    """
    x, y = problem.x, problem.y
    assert x is not None
    amplitude = y.new_tensor(np.resize(_AMPLITUDES, (starts, 1))) / max(len(widths), 1)
    precision = problem.hidden_priors.precision.shape / problem.hidden_priors.precision.rate
    latents = []
    for width in widths:
        from_y = min(width, y.shape[1])
        sources = principal_components(y, from_y, rng), principal_components(x, width - from_y, rng)
        mean = amplitude[..., None] * torch.cat([source.mean for source in sources], 1)
        latents.append(Gaussian(mean, torch.full_like(mean, 1 / precision)))

    length = y.new_tensor(np.resize(2.0 if widths else _SHALLOW_WEIGHTS, (starts, 1)))
    on_x = (length / math.sqrt(x.shape[1])).expand(-1, x.shape[1])
    weights = [on_x]
    for width in widths:
        on_h = (1 / math.sqrt(width) / amplitude).expand(-1, width)
        weights.append(torch.cat([on_x, on_h], 1) if problem.connect_inputs else on_h)
    noise = [(amplitude, precision)] * len(widths) + [(y.new_ones(()), _OUTPUT_PRECISION)]
    parts = zip(
        problem.inputs(tuple(latents)), weights, noise, problem.counts(tuple(latents)), strict=True
    )
    layers = tuple(_layer(h.mean, w, *own, count, inducing, rng) for h, w, own, count in parts)
    stack = Stack(layers, tuple(latents))
    if pretrain and widths:
        stack = improve(problem, stack, pretrain, _PRETRAINING, "latents").stack
    return stack
