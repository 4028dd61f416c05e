"""The coordinates in which a stack is optimised.

The bound is badly conditioned, and two things set that right. Each variational mean is scaled by
its own posterior variance, which is its inverse curvature. And each latent also moves along a few
smooth functions, because the layers on both sides can follow such a move at little cost, where
they resist the move of any one row.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Literal

import torch
from torch import Tensor

from surrogate_uq.models.deep.collapsed.layer import Gamma, Layer, layer_conditional
from surrogate_uq.models.deep.collapsed.psi import psi1, weighted
from surrogate_uq.models.deep.collapsed.stack import Stack, StackProblem
from surrogate_uq.models.deep.gaussian import Gaussian
from surrogate_uq.numerics.optimise.batched_lbfgs import Evaluation, Partition

Held = Literal["nothing", "noise", "latents"]

_LOG_SCALE = 2.0  # the inverse curvature in the logarithm of a variational variance


class Coordinates:
    """A stack as one unconstrained vector for each start, and the bound as a function of it."""

    def __init__(self, problem: StackProblem, stack: Stack, held: Held = "nothing") -> None:
        self.problem, self.held = problem, held
        self.counts = problem.counts(stack.latents)
        priors = problem.priors(len(stack.layers))
        # The optimal shape of q(β) does not depend on anything else.
        self.shapes = [p.precision.shape + n / 2 for p, n in zip(priors, self.counts, strict=True)]
        self.smooth = list(self._smooth_functions(stack))
        self.centres = [problem.ranks.mean(h.mean, 1)[:, None] for h in stack.latents]
        parts = list(self._parts(stack))
        self.layout = [part.shape[1:] for part in parts]
        self.start = torch.cat([part.flatten(1) for part in parts], 1)

    @cached_property
    def partition(self) -> Partition:
        """All ranks share every coordinate but the means and variances of their own rows."""
        own = [True, True, False] * len(self.smooth)
        own = [False] * (len(self.layout) - len(own)) + own
        places = torch.arange(self.start.shape[1], device=self.start.device)
        pieces = zip(self._pieces(places[None]), own, strict=True)
        shared = torch.cat([piece.flatten() for piece, private in pieces if not private])
        return Partition(self.problem.ranks, shared)

    def _pieces(self, vector: Tensor) -> Iterator[Tensor]:
        """Views of the vector, in the order and shapes of `_parts`."""
        pieces = vector.split([shape.numel() for shape in self.layout], 1)
        return (p.unflatten(1, shape) for p, shape in zip(pieces, self.layout, strict=True))

    def _smooth_functions(self, stack: Stack) -> Iterator[Tensor]:
        """(n, M) for each latent: whitened features of the layer that makes it, or of the top."""
        inputs = self.problem.inputs(stack.latents)
        for position in range(len(stack.latents)):
            above = max(position - (self.problem.x is None), 0)
            layer = stack.layers[above]
            cross = psi1(weighted(inputs[above], layer.weights), layer.inducing)
            yield layer_conditional(layer.inducing).features(cross)

    def _parts(self, stack: Stack) -> Iterator[Tensor]:
        for layer, count in zip(stack.layers, self.counts, strict=True):
            weights, scale, precision = layer.weights, layer.scale, layer.precision.mean
            yield from (layer.anchors, weights.mean, weights.variance.log(), scale.mean.log())
            # The optimal shape of q(σ) is near β times the count, so it is measured against that.
            yield from ((scale.shape / (precision * count)).log(), precision.log())
        for h, smooth in zip(stack.latents, self.smooth, strict=True):
            yield from (h.mean, h.variance.log())
            yield h.mean.new_zeros(len(smooth), smooth.shape[-1], h.mean.shape[-1])

    def stack(self, vector: Tensor, starts: Tensor | slice = slice(None)) -> Stack:
        parts, layers = self._pieces(vector), []
        for count, shape in zip(self.counts, self.shapes, strict=True):
            anchors, weights = next(parts), Gaussian(next(parts), next(parts).exp())
            scale, sharpness, precision = (next(parts).exp() for _ in range(3))
            posteriors = Gamma(scale, sharpness * precision * count), Gamma(precision, shape)
            layers.append(Layer(anchors, weights, *posteriors))
        latents = []
        for smooth in self.smooth:
            mean, variance = next(parts), next(parts).exp()
            latents.append(Gaussian(mean.baddbmm(smooth[starts], next(parts)), variance))
        return Stack(tuple(layers), tuple(latents))

    def _scales(self, stack: Stack, starts: Tensor) -> Iterator[Tensor | float]:
        """Rough inverse curvatures, in the order of `_parts`. Zero holds a coordinate still.

        Only their orders of magnitude matter: L-BFGS corrects them, and they move no optimum.
        """
        rows = self.problem.size
        for layer, count, shape in zip(stack.layers, self.counts, self.shapes, strict=True):
            size, squared = layer.anchors.shape[1], layer.weights.mean**2
            inducing_outputs = size * count / rows  # that each σ governs
            yield 0.02 * size / rows / (squared[:, None] + 0.1)
            yield layer.weights.variance + 0.2 * squared / inducing_outputs.sum()
            yield from (_LOG_SCALE, 1 / inducing_outputs, _LOG_SCALE)
            yield 0.0 if self.held == "noise" else 1 / shape
        free = float(self.held != "latents")
        smooth = 1e-3 if self.problem.x is None else 1e-2
        for h, centre in zip(stack.latents, self.centres, strict=True):
            yield from (free * h.variance, free * _LOG_SCALE)
            squares = (h.mean - centre[starts]).square().sum(1, keepdim=True)
            yield (
                free * smooth * self.problem.ranks.count / rows * squares
            )  # see `StackProblem.bound`

    def evaluate(self, vector: Tensor, starts: Tensor) -> Evaluation:
        """The negative bound, its gradient and its scales."""
        with torch.enable_grad():
            leaf = vector.detach().requires_grad_()
            stack = self.stack(leaf, starts)
            value = -self.problem.bound(stack)
            (gradient,) = torch.autograd.grad(value.sum(), leaf)
        with torch.no_grad():
            scale = torch.empty_like(vector)
            for piece, part in zip(self._pieces(scale), self._scales(stack, starts), strict=True):
                if isinstance(part, Tensor):
                    piece.copy_(part)
                else:
                    piece.fill_(part)
        return Evaluation(value.detach(), gradient, scale)
