"""Maximising the bound of a stack.

The bound is badly conditioned, and two things set that right. Each variational mean is scaled by
its own posterior variance, which is its inverse curvature. And each latent also moves along a few
smooth functions, because the layers on both sides can follow such a move at little cost, where
they resist the move of any one row.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor

from surrogate_uq.numerics.deep.layer import Gamma, Layer, prior_factor
from surrogate_uq.numerics.deep.psi import Gaussian, psi1, weighted
from surrogate_uq.numerics.deep.stack import Problem, Stack
from surrogate_uq.numerics.descent import STOPS, Evaluation, Minima, minimise_each
from surrogate_uq.numerics.linalg import solve_lower
from surrogate_uq.numerics.optimise import Stop, minimise, with_gradient

Optimiser = Literal["lbfgs", "cg"]
Held = Literal["nothing", "noise", "latents"]

T = dict(
    round=100,
    z=0.02,
    zf=0.1,
    w=0.2,
    s=1.0,
    f=1e-3,
    fs=1e-2,
    tol=1e-4,
    mem=20,
    ff=1e9,
    pat=25,
    hold=75,
)


class Coordinates:
    """A stack as one unconstrained vector for each start, and the bound as a function of it."""

    def __init__(self, problem: Problem, stack: Stack, held: Held = "nothing") -> None:
        self.problem, self.held = problem, held
        self.counts = problem.counts(stack.latents)
        priors = problem.priors(len(stack.layers))
        # The optimal shape of q(β) does not depend on anything else.
        self.shapes = [p.precision.shape + n / 2 for p, n in zip(priors, self.counts, strict=True)]
        self.smooth = list(self._smooth_functions(stack))
        parts = list(self._parts(stack))
        self.layout = [part.shape[1:] for part in parts]
        self.start = torch.cat([part.flatten(1) for part in parts], 1)

    def _smooth_functions(self, stack: Stack) -> Iterator[Tensor]:
        """(n, M) for each latent: whitened features of the layer that makes it, or of the top."""
        inputs = self.problem.inputs(stack.latents)
        for position in range(len(stack.latents)):
            above = max(position - (self.problem.x is None), 0)
            layer = stack.layers[above]
            features = psi1(weighted(inputs[above], layer.weights), layer.inducing)
            yield solve_lower(prior_factor(layer.inducing), features.mT).mT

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
        pieces = vector.split([shape.numel() for shape in self.layout], 1)
        parts = (p.unflatten(1, shape) for p, shape in zip(pieces, self.layout, strict=True))
        layers = []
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

    def _scales(self, stack: Stack) -> Iterator[Tensor | float]:
        """Rough inverse curvatures, in the order of `_parts`. Zero holds a coordinate still."""
        rows = len(self.problem.y)
        for layer, count, shape in zip(stack.layers, self.counts, self.shapes, strict=True):
            size, squared = layer.anchors.shape[1], layer.weights.mean**2
            share = rows / size / count  # one over the number of inducing outputs
            yield T["z"] * size / rows / (squared[:, None] + T["zf"])
            yield layer.weights.variance + T["w"] * squared / (1 / share).sum()
            yield from (2.0, T["s"] * share, 2.0, 0.0 if self.held == "noise" else 1 / shape)
        free = float(self.held != "latents")
        for h in stack.latents:
            yield from (free * h.variance, free * 2)
            yield (
                free
                * T["f" if self.problem.x is None else "fs"]
                * h.mean.var(1, keepdim=True, correction=0)
            )

    def evaluate(self, vector: Tensor, starts: Tensor) -> Evaluation:
        """The negative bound, its gradient and its scales."""
        with torch.enable_grad():
            leaf = vector.detach().requires_grad_()
            stack = self.stack(leaf, starts)
            value = -self.problem.bound(stack)
            (gradient,) = torch.autograd.grad(value.sum(), leaf)
        with torch.no_grad():
            scale = torch.empty_like(vector)
            pieces = scale.split([shape.numel() for shape in self.layout], 1)
            for piece, shape, part in zip(pieces, self.layout, self._scales(stack), strict=True):
                piece.unflatten(1, shape)[...] = part
        return Evaluation(value.detach(), gradient, scale)


def _conjugate_gradients(
    coordinates: Coordinates, index: Tensor, iterations: int, tolerance: float
) -> Minima:
    start = coordinates.start[index]
    unit = coordinates.evaluate(start, index).scale.sqrt()
    objective = with_gradient(
        lambda step: -coordinates.problem.bound(coordinates.stack(start + unit * step, index))[0]
    )
    found = minimise(
        objective,
        torch.zeros_like(start[0]),
        method="cg",
        max_iterations=iterations,
        tolerance=tolerance,
        patience=T["pat"],
    )
    outcome = index.new_tensor([[STOPS.index(found.stop)], [found.iterations]])
    return Minima(start + unit * found.point, start.new_tensor([found.value]), *outcome)


@dataclass(frozen=True)
class Trained:
    """The stack, and for each start its bound and why it stopped."""

    stack: Stack
    bounds: Tensor
    stops: list[Stop]
    iterations: int

    @property
    def ranking(self) -> list[int]:
        """The starts that did not fail, the highest bound first."""
        order = self.bounds.argsort(descending=True, stable=True)
        return order[self.bounds[order].isfinite()].tolist()


def improve(
    problem: Problem, stack: Stack, optimiser: Optimiser, iterations: int, held: Held = "nothing"
) -> Trained:
    """One run of the optimiser from each start."""
    coordinates = Coordinates(problem, stack, held)
    tolerance = T["tol"] * max(float(problem.observed.sum()), 500)
    if optimiser == "lbfgs":
        found = minimise_each(
            coordinates.evaluate,
            coordinates.start,
            max_iterations=iterations,
            tolerance=tolerance,
            patience=T["pat"],
            memory=T["mem"],
        )
    else:
        starts = torch.arange(len(coordinates.start), device=problem.y.device)[:, None]
        each = [_conjugate_gradients(coordinates, k, iterations, tolerance) for k in starts]
        found = Minima(*map(torch.cat, zip(*each, strict=True)))
    stops = [STOPS[k] for k in found.stop.tolist()]
    return Trained(coordinates.stack(found.point), -found.value, stops, int(found.iterations.max()))


def resume(
    problem: Problem, trained: Trained, optimiser: Optimiser, max_iterations: int
) -> Trained:
    """Go on in rounds, each with fresh smooth functions, until every start has stopped."""
    while (done := trained.iterations) < max_iterations and "iteration_limit" in trained.stops:
        more = improve(problem, trained.stack, optimiser, min(T["round"], max_iterations - done))
        trained = replace(more, iterations=done + more.iterations)
    return trained


def train(problem: Problem, stack: Stack, optimiser: Optimiser, max_iterations: int) -> Trained:
    """Hold the noise small until the latents have taken up the data's structure, then free it."""
    held = improve(problem, stack, optimiser, min(T["hold"], max_iterations // 3), "noise")
    if not held.ranking:
        raise torch.linalg.LinAlgError("the bound is not finite at any starting point")
    unfinished = replace(held, stops=["iteration_limit"] * len(held.stops))
    return resume(problem, unfinished, optimiser, max_iterations)
