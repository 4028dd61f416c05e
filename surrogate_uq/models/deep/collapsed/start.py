"""Starting points: principal components layer by layer, from the data upwards."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from surrogate_uq.models.deep.collapsed.layer import Gamma, Layer
from surrogate_uq.models.deep.collapsed.stack import Stack, StackProblem
from surrogate_uq.models.deep.collapsed.training import Optimiser, improve
from surrogate_uq.models.deep.gaussian import Gaussian
from surrogate_uq.numerics.pca import principal_axes
from surrogate_uq.numerics.random import normal
from surrogate_uq.numerics.runtime.ranks import ALONE, Ranks

_PRETRAINING = 30  # iterations
_FILLING_PASSES = 3  # over the missing entries, for each further principal component
_LEAST_WEIGHT = 0.02  # relative to the largest; a dimension at zero would get no gradient
_NEGLIGIBLE = 1e-6  # a component with less than this share of the first one's spread is rounding
# A start has little noise, so that the latents take up the data's structure before noise can.
_LATENT_PRECISION, _OUTPUT_PRECISION = 300.0, 1000.0
# Starts of a regression take these in turn: the spread that the hidden layers share, and the length
# of the first layer's weights if there is no hidden layer.
_AMPLITUDES = (0.5, 1.0, 0.25, 2.0)
_SHALLOW_WEIGHTS = (2.0, 6.0, 0.7, 15.0)


def principal_components(
    values: Tensor, count: int, rng: np.random.Generator, ranks: Ranks = ALONE
) -> Gaussian:
    """Scores (n, count) of unit variance, and the variance that each explains.

    Missing entries are filled from the leading components. Scores past the rank are random.
    """
    missing, (own, total) = values.isnan(), ranks.span(len(values))
    centred = (values - ranks.mean(values)).nan_to_num(0)
    gaps = ranks.total(int(missing.sum()))
    for kept in range(1, min(count, values.shape[1] // 2) + 1) if gaps else ():
        for _ in range(_FILLING_PASSES):
            axes = principal_axes(centred, kept, ranks=ranks)
            centred = torch.where(missing, centred @ axes.T @ axes, centred)
    projected = centred @ principal_axes(centred, count, ranks=ranks).T
    singular = ranks.sum(projected.square().sum(0)).sqrt()
    kept = min(count, int((singular > _NEGLIGIBLE * singular[:1]).sum()))
    left = projected[:, :kept] / singular[:kept]
    scores = values.new_tensor(rng.standard_normal((total, count))[own])
    signs = ranks.sum((scores[:, :kept] * left).sum(0)).sign()  # a random sign for each
    scores[:, :kept] = left * signs * math.sqrt(total)
    return Gaussian(scores, pad(singular[:kept] ** 2 / total, (0, count - kept)))


def farthest_points(
    inputs: Tensor, weights: Tensor, count: int, rng: np.random.Generator, ranks: Ranks = ALONE
) -> Tensor:
    """(starts, count, Q): a random row of the inputs, then each the farthest from those before."""
    inputs, (own, total) = inputs.expand(len(weights), -1, -1), ranks.span(inputs.shape[-2])
    z, starts = inputs * weights[:, None], torch.arange(len(weights), device=inputs.device)
    numbers = torch.arange(own.start, own.stop, device=inputs.device)
    claims = (numbers == starts.new_tensor(rng.integers(total, size=len(z)))[:, None]).to(z.dtype)
    chosen, distance = [], z.new_full(z.shape[:2], torch.inf)
    for _ in range(count):
        strongest, row = claims.max(1)
        chosen.append(ranks.best(strongest, inputs[starts, row]))
        to_newest = (z - (chosen[-1] * weights)[:, None]).square().sum(-1)
        claims = distance = distance.minimum(to_newest)
    anchors = torch.stack(chosen, 1)
    return anchors + 1e-3 * normal(rng, anchors.shape, anchors)  # to separate repeated rows


def _layer(
    anchors: Tensor, weights: Tensor, scale: Tensor, precision: float, count: Tensor
) -> Layer:
    ones = weights.new_ones(len(weights), len(count))
    return Layer(
        anchors,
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
    unit = (weights.mean.abs() / weights.mean.abs().amax()).clamp_min(_LEAST_WEIGHT)
    layer = replace(
        layer,
        anchors=layer.anchors * unit,
        weights=Gaussian(weights.mean / unit, weights.variance / unit**2),
    )
    variance = (latent.variance * unit**2).clamp_max(1 / _LATENT_PRECISION)
    return Stack((layer,), (Gaussian(latent.mean * unit, variance),))


def latent_start(
    problem: StackProblem,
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
        components = principal_components(single.y, width, rng, problem.ranks)
        spread = components.variance.sqrt()
        weights = 0.7 * (spread / spread[0].clamp_min(1e-6)).clamp_min(_LEAST_WEIGHT)
        scores = components.mean[None]
        latent = Gaussian(scores, torch.full_like(scores, 1 / _LATENT_PRECISION))
        (count,) = single.counts((latent,))
        anchors = farthest_points(scores, weights[None], inducing, rng, problem.ranks)
        layer = _layer(anchors, weights[None], scores.new_ones(()), _LATENT_PRECISION, count)
        own = Stack((layer,), (latent,))
        if pretrain and len(widths) > 1:
            own = improve(single, own, pretrain, _PRETRAINING, "noise").stack
            own = improve(single, own, pretrain, 3 * _PRETRAINING).stack
        if len(stack.layers) + 1 < len(widths):
            own = _as_hidden(own)
        stack = Stack(own.layers + stack.layers, own.latents + stack.latents)
        single = replace(problem, y=own.latents[0].mean[0], shared_noise=True)
    return stack


def supervised_start(
    problem: StackProblem,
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
    x, y, ranks = problem.x, problem.y, problem.ranks
    assert x is not None
    amplitude = y.new_tensor(np.resize(_AMPLITUDES, (starts, 1))) / max(len(widths), 1)
    precision = problem.hidden_priors.precision.shape / problem.hidden_priors.precision.rate
    latents = []
    for width in widths:
        from_y = min(width, y.shape[1])
        sources = [
            principal_components(y, from_y, rng, ranks),
            principal_components(x, width - from_y, rng, ranks),
        ]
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
    layers = tuple(
        _layer(farthest_points(h.mean, w, inducing, rng, ranks), w, *own, count)
        for h, w, own, count in parts
    )
    stack = Stack(layers, tuple(latents))
    if pretrain and widths:
        stack = improve(problem, stack, pretrain, _PRETRAINING, "latents").stack
    return stack
