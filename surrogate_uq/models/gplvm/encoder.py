"""The encoder, or back constraint: a smooth map from a layer's outputs to its inputs, in one pass.

A kernel regression on the training pairs gives the inputs roughly. The layer is linearised there,
and Bayes' rule for that linear model gives the variance and two closed-form corrections of the
mean. There is no search, so every row costs the same.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.kernels.families import FAMILIES
from surrogate_uq.models.deep.collapsed.fitted import FittedLayer
from surrogate_uq.models.deep.collapsed.layer import layer_conditional
from surrogate_uq.models.deep.collapsed.start import farthest_points
from surrogate_uq.models.deep.gaussian import Gaussian
from surrogate_uq.numerics.linalg import diagonal
from surrogate_uq.records import record

_KERNEL = FAMILIES["rbf"]
_MOST_ROWS, _CENTRES = 4000, 200  # of the regression, which need only be rough
_IN_USE = 0.1  # a weight counts if its squared mean exceeds this share of its variance
_FILL_SHARPNESS = 4  # gaps are filled from the centres; twice the least squared distance counts e⁻⁴
_TRUST = 10.0  # a correction is damped by a prior of this many times the error variance


def _regressions(
    outputs: Tensor, inputs: Tensor, centres: Tensor
) -> Iterator[tuple[float, Tensor, Tensor]]:
    """Sparse kernel ridge fits: each one's lengthscale, coefficients and leave-one-out errors."""
    typical = float(outputs.var(0, correction=0).sum().sqrt()) or 1.0
    for lengthscale in (typical / 2, typical, 2 * typical):
        conditional = layer_conditional(centres / lengthscale)
        features = conditional.features(_KERNEL(outputs / lengthscale, centres / lengthscale))
        values, vectors = torch.linalg.eigh(features.T @ features)
        rotated, unwhiten = features @ vectors, conditional.coefficients(vectors)
        pull, squares = rotated.T @ inputs, rotated.square()
        for ridge in (1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0):
            gain = 1 / (values[:, None] + ridge)
            errors = (inputs - rotated @ (gain * pull)) / (1 - squares @ gain).clamp_min(1e-12)
            yield lengthscale, unwhiten @ (gain * pull), errors


@record("encoder")
@dataclass(frozen=True, eq=False)
class Encoder:
    layer: FittedLayer
    centres: Tensor  # (K, D): well-spread training outputs
    lengthscale: float
    coefficients: Tensor  # (K, Q)
    error_variance: Tensor  # (Q): of the regression, when a row is left out

    @classmethod
    def fit(
        cls, layer: FittedLayer, inputs: Tensor, outputs: Tensor, rng: np.random.Generator
    ) -> Self:
        rows = rng.permutation(len(inputs))[:_MOST_ROWS].tolist()
        inputs, outputs = inputs[rows], outputs[rows]
        centres = farthest_points(
            outputs, torch.ones_like(outputs[:1]), min(_CENTRES, len(rows)), rng
        )[0]
        lengthscale, coefficients, errors = min(
            _regressions(outputs, inputs, centres),
            key=lambda fit: float((fit[2] * layer.weights.mean).norm(dim=1).mean()),
        )
        return cls(layer, centres, lengthscale, coefficients, errors.square().mean(0))

    @cached_property
    def _live(self) -> tuple[Tensor, FittedLayer]:
        """The dimensions whose weight differs from zero, and the layer on those alone."""
        layer, weights = self.layer, self.layer.weights
        live = weights.mean.square() > _IN_USE * weights.variance
        return live, replace(layer, anchors=layer.anchors[:, live], weights=weights[live])

    def __call__(self, y: Tensor) -> Gaussian:
        """q(H) for rows of outputs, which are NaN where missing."""
        live = self._live[0]
        q = Gaussian(y.new_zeros(len(y), len(live)), y.new_ones(len(y), len(live)))
        if live.any():
            q.mean[:, live], q.variance[:, live] = self._live_dimensions(y)
        return q

    def _live_dimensions(self, y: Tensor) -> tuple[Tensor, Tensor]:
        live, layer = self._live
        precision, missing = layer.precision.mean, y.isnan()
        if missing.any():
            distances = masked_distances(y, self.centres)
            closeness = -distances / distances.amin(1, keepdim=True).clamp_min(1e-12)
            y = torch.where(missing, (_FILL_SHARPNESS * closeness).softmax(1) @ self.centres, y)
            precision = (precision * ~missing)[:, None]
        h = (
            _KERNEL(y / self.lengthscale, self.centres / self.lengthscale)
            @ self.coefficients[:, live]
        )
        mean, slopes = layer.linearised(h)
        scaled = slopes * precision
        curvature = scaled @ slopes.mT
        variance = 1 / (1 + diagonal(curvature))
        diagonal(curvature).add_(1 + 1 / (_TRUST * self.error_variance[live] + 1e-6))

        def corrected(h: Tensor, mean: Tensor) -> Tensor:
            pull = ((y - mean)[:, None] @ scaled.mT)[:, 0] - h
            return h + torch.linalg.solve(curvature, pull)

        h = corrected(h, mean)
        return corrected(h, layer.typical(h)), variance


def masked_distances(y: Tensor, others: Tensor) -> Tensor:
    """(n, K): squared distances to complete rows, over the entries that each row of y has."""
    observed = (~y.isnan()).to(y.dtype)
    y = y.nan_to_num(0)
    crossed = torch.cat([observed, -2 * y], 1) @ torch.cat([others.square(), others], 1).T
    return (crossed + y.square().sum(1, keepdim=True)).clamp_min(0)
