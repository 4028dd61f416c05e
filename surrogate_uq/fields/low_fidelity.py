"""A cheap model's output as the first guess at the real one."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from scipy.interpolate import make_interp_spline
from torch import Tensor

from surrogate_uq.fields.features import PrincipalScores
from surrogate_uq.fields.layout import FieldLayout, along
from surrogate_uq.kernels.families import FAMILIES
from surrogate_uq.numerics.linalg import cholesky, diagonal, log_determinant, solve_lower
from surrogate_uq.records import record

_FEATURES = 12  # principal scores of the cheap output, few enough for a lengthscale each
_LENGTHSCALES = (1e-3, 0.5, 2.0, 8.0, 32.0)  # in units of the inputs' overall spread
_MOST_ROWS = 256  # enough for one gain in each channel


def _interpolators(
    low: FieldLayout, outputs: FieldLayout, like: Tensor
) -> tuple[Tensor | None, ...] | None:
    """For each axis, None or a cubic spline onto the output's points. The ends coincide."""
    if low.size == outputs.size == 1:
        return ()
    if len(low.shape) != len(outputs.shape):
        return None
    matrices: list[Tensor | None] = []
    for axis, (old, new) in enumerate(zip(low.shape, outputs.shape, strict=True)):
        if old == new:
            matrices.append(None)
        elif axis in outputs.grid_axes and old > 1:
            spline = make_interp_spline(np.linspace(0, 1, old), np.eye(old), k=min(3, old - 1))
            matrices.append(like.new_tensor(spline(np.linspace(0, 1, new))))
        else:
            return None
    return tuple(matrices)


def _gains(z: Tensor, guess: Tensor, y: Tensor) -> Tensor:
    """ρ for each channel of (n, channels, values) arrays, in y = ρ · guess + δ(z).

    Least squares would take the part of δ that resembles the guess for a change of scale. This is
    generalised least squares, with the most likely of a few smoothnesses for δ.
    """
    z = z / (z.var(0, correction=0).sum().sqrt() + 1e-300)
    costs, gains = [], []
    for lengthscale in _LENGTHSCALES:
        matrix = FAMILIES["matern52"](z / lengthscale, z / lengthscale) + 1
        diagonal(matrix).add_(1e-8)
        factor = cholesky(matrix)[0]
        a, b = (solve_lower(factor, each.flatten(1)).view(y.shape) for each in (guess, y))
        gains.append((a * b).sum((0, 2)) / a.square().sum((0, 2)).clamp_min(1e-300))
        left = (b - gains[-1][:, None] * a).square().sum((0, 2))
        costs.append(len(z) * left.clamp_min(1e-20).log() + log_determinant(factor))
    return torch.stack(gains).gather(0, torch.stack(costs).argmin(0, keepdim=True))[0]


@record("low_fidelity")
@dataclass(frozen=True, eq=False)
class LowFidelity:
    """Its leading scores are features of the regression, whatever its shape.

    If it can be interpolated to the output's grid, the model learns the output less ρ times it.
    """

    layout: FieldLayout
    features: PrincipalScores
    interpolators: tuple[Tensor | None, ...] | None
    gain: Tensor | None = None  # (P,): ρ, into the output's standardised units

    @classmethod
    def of(
        cls, low: Tensor, shape: tuple[int, ...], outputs: FieldLayout, z: Tensor, y: Tensor
    ) -> Self:
        """From the runs' cheap outputs, input features `z` and standardised outputs `y`."""
        layout = FieldLayout.of(low, shape)
        features = PrincipalScores.of(layout.scaling.standardise(low), _FEATURES, 1e-4)
        model = cls(layout, features, _interpolators(layout, outputs, low))
        if model.interpolators is None:
            return model
        rows, by_channel = slice(_MOST_ROWS), (-1, outputs.channels, math.prod(outputs.grid))
        guess, target = (
            outputs.arranged(each).reshape(by_channel)
            for each in (model._interpolated(low[rows]), y[rows])
        )
        gains = _gains(z[rows], guess, target)[None, :, None].expand_as(target[:1])
        return replace(model, gain=outputs.flat(gains)[0] * outputs.scaling.varies)

    def _interpolated(self, low: Tensor) -> Tensor:
        values = (low - self.layout.scaling.offset).view(-1, *self.layout.shape)
        for axis, matrix in enumerate(self.interpolators or ()):
            values = values if matrix is None else along(values, [matrix], axis + 1)
        return values.reshape(len(low), -1)

    def guess(self, low: Tensor) -> Tensor | None:
        return None if self.gain is None else self._interpolated(low) * self.gain

    def scores(self, low: Tensor) -> Tensor:
        return self.features(self.layout.scaling.standardise(low))[0]
