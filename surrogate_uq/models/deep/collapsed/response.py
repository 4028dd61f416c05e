"""Realistic widths for the posteriors of W and σ, by linear response.

q(W) and q(σ) are independent of q(U), so they say how well W and σ would be known if U were.
That can be a hundred times too narrow: a larger σ with a smaller U is the same function. The
curvature of the collapsed bound lets U follow, and it is what the reported intervals use.
"""

from dataclasses import replace

import torch
from torch import Tensor

from surrogate_uq.models.deep.collapsed.layer import Gamma, Layer, layer_bound
from surrogate_uq.models.deep.collapsed.stack import Stack, StackProblem
from surrogate_uq.models.deep.gaussian import Gaussian
from surrogate_uq.numerics.optimise.lbfgs import with_gradient

_STEP = 1e-2  # of the finite differences, relative to each parameter


def _moved(layer: Layer, shift: Tensor) -> Layer:
    """`shift` holds changes to E[W], then to log E[σ]."""
    width = layer.weights.mean.shape[-1]
    return replace(
        layer,
        weights=replace(layer.weights, mean=layer.weights.mean + shift[:width]),
        scale=replace(layer.scale, mean=layer.scale.mean * shift[width:].exp()),
    )


def _variances(problem: StackProblem, stack: Stack, index: int) -> Tensor:
    """The diagonal of the inverse curvature in one layer's E[W] and log E[σ], given the latents."""
    layer = stack.layers[index]
    priors = problem.priors(len(stack.layers))[index]
    data = problem.connections(stack.latents)[index]
    gradient = with_gradient(lambda shift: -layer_bound(_moved(layer, shift), priors, data))
    weights, outputs = layer.weights, layer.scale.mean.shape[-1]
    width = len(weights.mean)
    steps = _STEP * (weights.mean.abs() + weights.variance.sqrt())
    steps = torch.cat([steps, steps.new_full((outputs,), _STEP)])

    def column(shift: Tensor) -> Tensor:
        (change,) = problem.ranks.averaged(gradient(shift)[1] - gradient(-shift)[1])
        return change / (2 * shift.max())

    # The outputs' σ do not interact, so one move of them all gives their block.
    moves = steps.diag()
    curvature = column(moves[width:].sum(0)).diag()
    for k in range(width):
        curvature[k] = curvature[:, k] = column(moves[k])
    values, vectors = torch.linalg.eigh(curvature.nan_to_num(0))
    return vectors.square() @ (1 / values.clamp_min(1))  # no wider than the priors


def widened(problem: StackProblem, stack: Stack) -> list[Layer]:
    """The layers of one start, with q(W) and q(σ) at least as wide as the response."""
    layers, indices = [], range(len(stack.layers))
    variances = problem.checkpoint.once(lambda: [_variances(problem, stack, k) for k in indices])
    for layer, own in zip(stack.layers, variances, strict=True):
        weights, scale = layer.weights, layer.scale
        of_weights, of_scale = own.tensor_split([len(weights.mean)])
        layers.append(
            replace(
                layer,
                weights=Gaussian(weights.mean, weights.variance.maximum(of_weights)),
                scale=Gamma(scale.mean, scale.shape.minimum(1 / of_scale)),
            )
        )
    return layers
