"""Projecting new rows into a trained GP-LVM.

With the layers and their q(U) held fixed, the bound is a sum over rows. Each row's q(H) is then a
small problem of its own, over the entries that the row has.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from surrogate_uq.models.deep.collapsed.fitted import FittedLayer
from surrogate_uq.models.deep.collapsed.psi import packed_weights, psi2_traces, weighted
from surrogate_uq.models.deep.gaussian import Gaussian
from surrogate_uq.numerics.optimise.batched_lbfgs import Evaluation, minimise_each

Latents = tuple[Gaussian, ...]  # each (n, width), from the top down


@dataclass(frozen=True, eq=False)
class RowLikelihood:
    """E[log p(output | input)] of one layer, for each row."""

    layer: FittedLayer

    @cached_property
    def _matrices(self) -> Tensor:
        """(D, P): for each output, E[β σ²] (E[S²] - 1) as a linear function of a row's Ψ2."""
        layer, moments = self.layer, self.layer.moments()
        packed = packed_weights(layer.second_moments(), layer.inducing)
        return (moments.precision * moments.scale_squared)[:, None] * packed

    @cached_property
    def _total(self) -> Tensor:
        return self._matrices.sum(0)

    def weights(self, observed: Tensor) -> Tensor:
        """(n, P): the sum of those functions over each row's observed outputs."""
        return observed.to(self._matrices) @ self._matrices

    def __call__(
        self, inputs: Gaussian, outputs: Gaussian, missing: tuple[Tensor, Tensor, Tensor] | None
    ) -> Tensor:
        """`missing` is the mask of observed outputs, `weights`, and each row's place in those."""
        layer, moments = self.layer, self.layer.moments()
        z = weighted(inputs, layer.weights)
        squares = outputs.mean * (outputs.mean - 2 * layer.expected(inputs)) + outputs.variance
        terms = moments.log_precision - math.log(2 * math.pi)
        terms = terms - moments.precision * (squares + moments.scale_squared)
        if missing is None:
            return (terms.sum(1) - psi2_traces(z, layer.inducing, lambda _: self._total)) / 2
        observed, weights, places = missing
        traces = psi2_traces(z, layer.inducing, lambda block: weights[places[block]])
        return ((terms * observed).sum(1) - traces) / 2


def project(layers: tuple[FittedLayer, ...], y: Tensor, starts: list[Latents]) -> Latents:
    """Each row's best q(H) over searches from all `starts`. `y` is NaN where missing."""
    likelihoods = [RowLikelihood(layer) for layer in layers]
    widths = [layer.anchors.shape[1] for layer in layers]
    observed, targets = ~y.isnan(), y.nan_to_num(0)
    weights = None if observed.all() else likelihoods[-1].weights(observed)

    def unpack(vectors: Tensor) -> Latents:
        means, logs = (half.split(widths, 1) for half in vectors.chunk(2, 1))
        return tuple(Gaussian(mean, log.exp()) for mean, log in zip(means, logs, strict=True))

    def evaluate(vectors: Tensor, index: Tensor) -> Evaluation:
        rows = index % len(y)
        missing = None if weights is None else (observed[rows], weights, rows)
        with torch.enable_grad():
            leaf = vectors.detach().requires_grad_()
            latents = unpack(leaf)
            bound = likelihoods[-1](latents[-1], Gaussian.known(targets[rows]), missing)
            for likelihood, above, below in zip(likelihoods, latents, latents[1:], strict=False):
                bound = bound + likelihood(above, below, None) + below.entropy()
            value = latents[0].divergence_from_standard() - bound
            (gradient,) = torch.autograd.grad(value.sum(), leaf)
        variances = vectors.chunk(2, 1)[1].exp()
        scale = torch.cat([variances, torch.full_like(variances, 2)], 1)
        return Evaluation(value.detach(), gradient, scale)

    packed = [
        torch.cat([*(h.mean for h in start), *(h.variance.log() for h in start)], 1)
        for start in starts
    ]
    found = minimise_each(
        evaluate, torch.cat(packed), max_iterations=300, tolerance=1e-9, rounding=1e-2, memory=10
    )
    best = found.value.reshape(len(starts), -1).argmin(0)
    return unpack(found.point[best * len(y) + torch.arange(len(y), device=y.device)])
