"""How measurements scatter about a surrogate (Kennedy and O'Hagan, JRSS B 63, 2001).

    y = m(x, θ) + e(x, θ) + δ(x) + ε

m is the surrogate's mean and e its error, δ the simulator's discrepancy and ε the measurement
noise. The last three are Gaussian and integrated out. A cell is one output at one setting x.
Axes: c chains, N cells.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.analysis.limit_state import path_values
from surrogate_uq.analysis.measurements import Measurements
from surrogate_uq.analysis.space_filling import column_scales
from surrogate_uq.models.surrogate import Surrogate
from surrogate_uq.numerics.kernels import FAMILIES
from surrogate_uq.numerics.linalg import diagonal, log_determinant, solve_lower
from surrogate_uq.numerics.tensors import Array

# Log-normal priors as (median, standard deviation of the log). Amplitudes are relative to the
# output's spread over the training runs, and lengthscales to that of the measured controls.
_NOISE, _AMPLITUDE, _LENGTHSCALE = (0.05, 2.0), (0.2, 1.3), (2.0, 0.8)
_UNSEEN_NOISE = (0.05, 0.7)  # where the parameters can absorb every measurement
_FEWEST_FOR_OWN_LEVEL = 3  # measurements of each output; with fewer, the outputs share one level
_NUGGET = 1e-10
_PATHS = 256
_CORRELATION_VALUES = 2**19


@dataclass(frozen=True, eq=False)
class Cells:
    """The surrogate's view of some cells, as functions of the parameters, in the user's units."""

    model: Surrogate
    parameters: list[int]  # their columns among the model's inputs
    controls: Array  # (N, controls)
    outputs: np.ndarray  # (N,)

    @cached_property
    def _settings(self) -> tuple[Array, np.ndarray]:
        return np.unique(self.controls, axis=0, return_inverse=True)

    def inputs(self, theta: Array) -> Array:
        settings, d = self._settings[0], self.model.n_features_in_
        X = np.empty((len(theta), len(settings), d))
        X[..., self.parameters] = theta[:, None]
        X[..., np.delete(np.arange(d), self.parameters)] = settings
        return X.reshape(-1, d)

    def moments(self, theta: Array) -> tuple[Array, Array]:
        """m and the standard deviation of e, each (c, N)."""
        posterior = self.model.posterior(self.inputs(theta), noise=False)
        shape = len(theta), len(self._settings[0]), -1
        mean, std = (a.reshape(shape) for a in (posterior.mean, posterior.std))
        return mean[:, self._settings[1], self.outputs], std[:, self._settings[1], self.outputs]

    def correlation(self, theta: Array, seed: int) -> Callable[[Tensor], Tensor]:
        """That of e between the cells, as a function from (c, parameters) to (c, N, N).

        Sample paths give it at each row of `theta`. In between, it is their mean weighted by
        inverse distance, which keeps it positive semidefinite.
        """
        columns, column = np.unique(self.outputs, return_inverse=True)
        paths = self.model.sample_paths(_PATHS, seed)
        values = path_values(paths, self.inputs(theta), columns.tolist())
        errors = values.reshape(_PATHS, len(theta), -1, len(columns))[
            ..., self._settings[1], column
        ]
        errors = errors - errors.mean(0)
        errors /= np.where(np.ptp(errors, axis=0) > 0, errors.std(0), np.inf)
        tensor = self.model.points(self.model.X_train_[:1]).new_tensor
        by_anchor = tensor(errors).transpose(0, 1)
        matrices = by_anchor.mT @ by_anchor / _PATHS
        anchors, scale = tensor(theta), tensor(column_scales(theta))
        spacing = len(theta) ** (-2 / theta.shape[1])  # squared, between neighbouring anchors

        def at(points: Tensor) -> Tensor:
            squared = ((points[:, None] - anchors) / scale).square().sum(-1)
            return torch.tensordot((-3 * (squared + spacing).log()).softmax(1), matrices, 1)

        return at


@dataclass(frozen=True, eq=False)
class Misfit:
    """The Gaussian model of the measured cells, in units of each output's spread.

    Its own unknowns (noise levels, then amplitudes and lengthscales of δ) come as standard
    normal scores.
    """

    cells: Cells
    data: Measurements
    discrepancy: bool
    like: Tensor  # for its device
    correlation: Callable[[Tensor], Tensor] | None = None  # of e; see `correlated_at`

    @classmethod
    def of(cls, model: Surrogate, parameters: list[int], data: Measurements, bias: bool) -> Self:
        rows, outputs = np.nonzero(np.isfinite(data.values))
        cells = Cells(model, parameters, data.controls[rows], outputs)
        return cls(cells, data, bias, model.points(model.X_train_[:1]))

    def correlated_at(self, theta: Array, seed: int) -> Self:
        affordable = max(_CORRELATION_VALUES // len(self.measured) ** 2, 16)
        return replace(self, correlation=self.cells.correlation(theta[:affordable], seed))

    def tensor(self, values: np.ndarray) -> Tensor:
        return self.like.new_tensor(values)

    @cached_property
    def output_scales(self) -> Array:
        y = self.cells.model.y_train_.reshape(len(self.cells.model.y_train_), -1)
        return np.where(np.ptp(y, axis=0) > 0, y.std(0), np.abs(y[0]) + (y[0] == 0))

    @cached_property
    def groups(self) -> np.ndarray:
        """For each output, which noise level and amplitude it has; −1 if it has none."""
        counts = np.isfinite(self.data.values).sum(0)
        separate = counts[counts > 0].min() >= _FEWEST_FOR_OWN_LEVEL
        return np.where(counts > 0, separate * (np.cumsum(counts > 0) - 1), -1)

    @cached_property
    def sizes(self) -> list[int]:
        levels, d = int(self.groups.max()) + 1, len(self.data.control_names)
        learned = self.data.noise_std is None
        return [levels * learned, levels * self.discrepancy, d * self.discrepancy]

    def levels(self, scores: Tensor) -> list[Tensor]:
        """Noise levels, amplitudes and lengthscales; each is (c, its size)."""
        noise = _NOISE if len(self.cells.outputs) > len(self.cells.parameters) else _UNSEEN_NOISE
        pairs = zip(scores.split(self.sizes, -1), (noise, _AMPLITUDE, _LENGTHSCALE), strict=True)
        return [median * (width * part).exp() for part, (median, width) in pairs]

    def standardised(self, cells: Cells, theta: Array) -> tuple[Tensor, Tensor]:
        mean, std = cells.moments(theta)
        scales = self.output_scales[cells.outputs]
        return self.tensor(mean / scales), self.tensor(std / scales)

    @cached_property
    def measured(self) -> Tensor:
        return self.tensor((self.data.values / self.output_scales)[np.isfinite(self.data.values)])

    @cached_property
    def control_scales(self) -> Array:
        """The spread of each control in the measurements, or else in the training runs."""
        measured = column_scales(self.data.controls)
        trained = np.delete(column_scales(self.cells.model.X_train_), self.cells.parameters)
        return np.where(np.isfinite(measured), measured, trained)

    def noise_std(self, cells: Cells, scores: Tensor) -> Tensor:
        """Of ε, (c, N) or (N,). At new cells, known noise is the output's root mean square."""
        known, present = self.data.noise_std, np.isfinite(self.data.values)
        if known is None:
            return self._by_cell(self.levels(scores)[0], cells)
        known = known / self.output_scales
        if cells is self.cells:
            return self.tensor(known[present])
        typical = np.sqrt((known**2 * present).sum(0) / present.sum(0).clip(1))
        return self.tensor(typical[cells.outputs])

    def _by_cell(self, levels: Tensor, cells: Cells) -> Tensor:
        groups = self.groups[cells.outputs]
        return levels[:, groups.tolist()] * self.tensor(groups >= 0)

    def covariance(self, cells: Cells, std: Tensor, correlation: Tensor, scores: Tensor) -> Tensor:
        """Of e + δ, (c, N, N). δ is a Matérn 5/2 process for each output."""
        matrix = std[:, :, None] * correlation * std[:, None]
        if not self.discrepancy:
            return matrix
        _, amplitudes, lengthscales = self.levels(scores)
        x = self.tensor((cells.controls - self.data.controls[0]) / self.control_scales)
        x = x / (lengthscales[:, None] * math.sqrt(max(x.shape[1], 1)))
        same_output = self.tensor(cells.outputs[:, None] == cells.outputs)
        variance = self._by_cell(amplitudes, cells).square()[:, :, None]
        return matrix + variance * same_output * FAMILIES["matern52"](x, x)

    def with_noise(self, matrix: Tensor, scores: Tensor) -> Tensor:
        """The covariance of the measurements, from that of e + δ at the measured cells."""
        extra = self.noise_std(self.cells, scores).square() + _NUGGET * diagonal(matrix) + 1e-24
        return matrix + torch.diag_embed(extra)

    def of_measurements(self, theta: Tensor, std: Tensor, scores: Tensor) -> Tensor:
        """Their covariance, (c, N, N)."""
        assert self.correlation is not None
        matrix = self.covariance(self.cells, std, self.correlation(theta), scores)
        return self.with_noise(matrix, scores)

    def log_likelihood(self, theta: Tensor, mean: Tensor, std: Tensor, scores: Tensor) -> Tensor:
        """(c,), up to a constant. Its gradient needs no derivative of the factorisation."""
        matrix = self.of_measurements(theta, std, scores)
        residual = self.measured - mean
        with torch.no_grad():
            factor, failed = torch.linalg.cholesky_ex(matrix)
            white = solve_lower(factor, residual[..., None])
            value = -0.5 * (white.square().sum((1, 2)) + log_determinant(factor))
            value = value.where((failed == 0) & value.isfinite(), -torch.inf)
            if not residual.requires_grad:
                return value
            inverse = solve_lower(factor, torch.diag(torch.ones_like(self.measured)))
            alpha = inverse.mT @ white
            slope = 0.5 * (alpha * alpha.mT - inverse.mT @ inverse)
        linear = (slope * matrix).sum((1, 2)) - (alpha[..., 0] * residual).sum(1)
        return value + (linear - linear.detach())
