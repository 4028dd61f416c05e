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
from scipy.linalg import block_diag
from torch import Tensor

from surrogate_uq.analysis.calibration.measurements import Measurements
from surrogate_uq.analysis.calibration.reduction import Reduction
from surrogate_uq.analysis.columns import (
    as_inputs,
    gives_field,
    moments,
    path_values,
    training_data,
)
from surrogate_uq.analysis.space_filling import column_scales
from surrogate_uq.core.surrogate import Surrogate
from surrogate_uq.kernels.families import FAMILIES
from surrogate_uq.numerics.linalg import diagonal, identity_like, log_determinant, solve_lower
from surrogate_uq.numerics.tensors import Array, to_numpy

# Log-normal priors as (median, standard deviation of the log). Amplitudes are relative to the
# output's spread over the training runs, and lengthscales to that of the measured controls.
_NOISE, _AMPLITUDE, _LENGTHSCALE = (0.05, 2.0), (0.2, 1.3), (2.0, 0.8)
_UNSEEN_NOISE = (0.05, 0.7)  # where the parameters can absorb every measurement
_FEWEST_FOR_OWN_LEVEL = 3  # measurements of each output; with fewer, the outputs share one level
_NUGGET = 1e-10  # relative; it lets repeated, noise-free measurements be factorised
_PATHS = 256  # they give each correlation of e to about 1/√256
_CORRELATION_VALUES = 2**19  # numbers kept in the correlation matrices of e
_WORTH_REDUCING = 16, 0.7  # cells from which a skeleton is tried, and the share that it may keep
_MOST_WHOLE = 400  # cells; every evaluation of the likelihood factorises a matrix of this size
_SNAPSHOTS = 48, 96, 192  # of the mean, in turn; a skeleton has at most half as many cells
_ERROR_SNAPSHOTS = 8  # values of θ, and paths at each
_WAVES = 8  # in a snapshot of δ
# e and δ count as resolved if what is missed at one cell is this share of the mean's tolerance,
# which is for all the cells together: the rest is then lost in the noise.
_RANDOM_PARTS = 2.0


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

    @cached_property
    def _columns(self) -> tuple[np.ndarray, np.ndarray]:
        return np.unique(self.outputs, return_inverse=True)

    @property
    def places(self) -> Array:
        """What δ varies with: the controls and, in a field, the indices on its grid."""
        if not gives_field(self.model):
            return self.controls
        return np.column_stack(
            [self.controls, *np.unravel_index(self.outputs, self.model.output_shape_)]
        )

    @property
    def quantities(self) -> np.ndarray:
        """Which of the model's named outputs each cell is."""
        return self.outputs * (not gives_field(self.model))

    def inputs(self, theta: Array) -> Array:
        settings, d = self._settings[0], self.model.n_features_in_
        X = np.empty((len(theta), len(settings), d))
        X[..., self.parameters] = theta[:, None]
        X[..., np.delete(np.arange(d), self.parameters)] = settings
        return X.reshape(-1, d)

    def _at_cells(self, values: Array) -> Array:
        """(..., rows of `inputs`, distinct columns) -> (..., c, N)."""
        shape = *values.shape[:-2], -1, len(self._settings[0]), values.shape[-1]
        return values.reshape(shape)[..., self._settings[1], self._columns[1]]

    def take(self, kept: np.ndarray) -> Self:
        return replace(self, controls=self.controls[kept], outputs=self.outputs[kept])

    def mean(self, theta: Array) -> Array:
        """m, of shape (c, N)."""
        means = (self.model.predict(as_inputs(self.model, self.inputs(t[None]))) for t in theta)
        columns = self._columns[0]
        return self._at_cells(np.concatenate([m.reshape(len(m), -1)[:, columns] for m in means]))

    def errors(self, theta: Array, count: int, seed: int) -> Array:
        """Draws of e, of shape (count, c, N)."""
        paths = self.model.sample_paths(count, seed)
        values = self._at_cells(path_values(paths, self.inputs(theta), self._columns[0].tolist()))
        return values - values.mean(0)

    def moments(self, theta: Array) -> tuple[Array, Array]:
        """m and the standard deviation of e, each (c, N)."""
        mean, variance = moments(self.model, self.inputs(theta), self._columns[0].tolist())
        return self._at_cells(mean), np.sqrt(self._at_cells(variance))

    def correlation(self, theta: Array, seed: int) -> Callable[[Tensor], Tensor]:
        """That of e between the cells, as a function from (c, parameters) to (c, N, N).

        Sample paths give it at each row of `theta`. In between, it is their mean weighted by
        inverse distance, which keeps it positive semidefinite.
        """
        errors = self.errors(theta, _PATHS, seed)
        errors /= np.where(np.ptp(errors, axis=0) > 0, errors.std(0), np.inf)
        tensor = self.model.checked_inputs(self.model.X_train_[:1]).new_tensor
        by_node = tensor(errors).transpose(0, 1)
        matrices = by_node.mT @ by_node / _PATHS
        nodes, scale = tensor(theta), tensor(column_scales(theta))
        spacing = len(theta) ** (-2 / theta.shape[1])  # squared, between neighbouring nodes

        def at(points: Tensor) -> Tensor:
            squared = ((points[:, None] - nodes) / scale).square().sum(-1)
            return torch.tensordot((-3 * (squared + spacing).log()).softmax(1), matrices, 1)

        return at


@dataclass(frozen=True, eq=False)
class Misfit:
    """The Gaussian model of the measured cells, in units of each output's spread.

    Its own unknowns (noise levels, then amplitudes and lengthscales of δ) come as standard
    normal scores. If there are `reductions`, the cells that it `uses` are their skeletons.
    """

    cells: Cells
    data: Measurements
    discrepancy: bool
    like: Tensor  # for its device
    correlation: Callable[[Tensor], Tensor] | None = None  # of e; see `correlated_at`
    reductions: tuple[tuple[np.ndarray, Reduction], ...] = ()  # each with its cells

    @classmethod
    def of(cls, model: Surrogate, parameters: list[int], data: Measurements, bias: bool) -> Self:
        rows, outputs = np.nonzero(np.isfinite(data.values))
        cells = Cells(model, parameters, data.controls[rows], outputs)
        return cls(cells, data, bias, model.checked_inputs(model.X_train_[:1]))

    def correlated_at(self, theta: Array, seed: int) -> Self:
        affordable = max(_CORRELATION_VALUES // len(self.measured) ** 2, 16)
        return replace(self, correlation=self.uses.correlation(theta[:affordable], seed))

    def _random_snapshots(self, theta: Array, scores: Array, seed: int) -> Array:
        """Of e and of δ, standardised. Their squares add up to the variance."""
        rng, cells = np.random.default_rng(seed), self.cells
        errors = cells.errors(theta[:_ERROR_SNAPSHOTS], _ERROR_SNAPSHOTS, seed) / self.scales(cells)
        parts = [errors.reshape(-1, len(cells.outputs)) / _ERROR_SNAPSHOTS]
        if self.discrepancy:
            _, amplitudes, lengthscales = self.levels(self.tensor(scores))
            x = to_numpy(self._scaled_places(cells, lengthscales))
            # The spectrum of the Matérn 5/2 kernel is Student's t with five degrees of freedom.
            waves = rng.standard_normal((len(x), x.shape[2], _WAVES))
            waves /= np.sqrt(rng.chisquare(5, (len(x), 1, _WAVES)) / 5)
            bias = np.cos(x @ waves + rng.uniform(0, 2 * np.pi, (len(x), 1, _WAVES))).sum(2)
            size = to_numpy(self._by_cell(amplitudes, cells)) * (2 / _WAVES / len(x)) ** 0.5
            parts.append(bias * size)
        return np.concatenate(parts)

    def reduced_near(self, theta: Array, scores: Array, seed: int) -> Self:
        """With skeletons that serve for draws like these, if that saves work."""
        cells, whole = self.cells, replace(self, reductions=(), correlation=None)
        count, noise = len(cells.outputs), self._known_noise
        if count < _WORTH_REDUCING[0] or (noise is not None and not noise.all()):
            if count > _MOST_WHOLE:
                raise ValueError(f"over {_MOST_WHOLE} measured values need a noise above zero")
            return whole
        random = self._random_snapshots(theta, scores, seed) * _RANDOM_PARTS / count**0.5
        means, y = np.empty((0, count)), self._at_measured(self.data.values)
        outputs = [np.flatnonzero(cells.quantities == k) for k in np.unique(cells.quantities)]
        for wanted in _SNAPSHOTS:
            more = theta[len(means) : wanted]
            means = (
                np.concatenate([means, cells.mean(more) / self.scales(cells)])
                if len(more)
                else means
            )
            snapshots = np.concatenate([means / len(means) ** 0.5, random])
            found = [
                Reduction.of(
                    snapshots[:, own], y[own], None if noise is None else noise[own], wanted // 2
                )
                for own in outputs
            ]
            adequate = all(each.adequate for each in found)
            kept = sum(len(each.kept) for each in found)
            if adequate or kept > _WORTH_REDUCING[1] * count:
                break
        if count <= _MOST_WHOLE and not (adequate and kept <= _WORTH_REDUCING[1] * count):
            return whole
        return replace(whole, reductions=tuple(zip(outputs, found, strict=True)))

    @property
    def adequate(self) -> bool:
        """Whether the skeletons lose nothing that matters, near the draws that they are for."""
        return all(each.adequate for _, each in self.reductions)

    @cached_property
    def uses(self) -> Cells:
        if not self.reductions:
            return self.cells
        return self.cells.take(np.concatenate([own[each.kept] for own, each in self.reductions]))

    @cached_property
    def _of_estimates(self) -> list[Tensor]:
        """The covariances of the skeletons' estimates: from unit noise, and from truncation."""
        pairs = [(each.covariance, each.truncation) for _, each in self.reductions]
        return [self.tensor(block_diag(*blocks)) for blocks in zip(*pairs, strict=True)]

    def left_over(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        """Of what the skeletons leave, each (c,): its squares, and its noise's log determinant."""
        squares = determinant = scores.new_zeros(len(scores))
        for own, each in self.reductions:
            level = scores.new_ones(())
            if self.data.noise_std is None:
                level = self.levels(scores)[0][:, self._groups[self.cells.quantities[own[0]]]]
            squares = squares + each.squares / level**2
            determinant = determinant + 2 * each.spare * level.log()
        return squares, determinant

    def tensor(self, values: np.ndarray) -> Tensor:
        return self.like.new_tensor(values)

    @cached_property
    def _output_scales(self) -> Array:
        y = training_data(self.cells.model)[1]
        y = y.reshape(len(y), len(self.cells.model.output_names_), -1)
        size = np.abs(y[0]).max(1)
        return np.where(np.ptp(y, axis=0).any(1), np.sqrt(y.var(0).mean(1)), size + (size == 0))

    def scales(self, cells: Cells) -> Array:
        """The unit of each cell: its output's spread over the runs."""
        return self._output_scales[cells.quantities]

    @cached_property
    def _counts(self) -> np.ndarray:
        """The measurements of each output."""
        return np.bincount(self.cells.quantities, minlength=len(self._output_scales))

    @cached_property
    def _groups(self) -> np.ndarray:
        """For each output, which noise level and amplitude it has; −1 if it has none."""
        measured = self._counts > 0
        separate = self._counts[measured].min() >= _FEWEST_FOR_OWN_LEVEL
        return np.where(measured, separate * (np.cumsum(measured) - 1), -1)

    @cached_property
    def sizes(self) -> list[int]:
        levels, d = int(self._groups.max()) + 1, self.cells.places.shape[1]
        learned = self.data.noise_std is None
        return [levels * learned, levels * self.discrepancy, d * self.discrepancy]

    def by_output(self, levels: Tensor) -> dict[str, Array]:
        """Noise levels or amplitudes in the user's units, for the outputs that have one."""
        named = zip(self.cells.model.output_names_, self._groups, self._output_scales, strict=True)
        return {
            name: to_numpy(levels[:, group]) * scale
            for name, group, scale in named
            if group >= 0 and levels.shape[1]
        }

    def levels(self, scores: Tensor) -> list[Tensor]:
        """Noise levels, amplitudes and lengthscales; each is (c, its size)."""
        noise = _NOISE if len(self.cells.outputs) > len(self.cells.parameters) else _UNSEEN_NOISE
        pairs = zip(scores.split(self.sizes, -1), (noise, _AMPLITUDE, _LENGTHSCALE), strict=True)
        return [median * (width * part).exp() for part, (median, width) in pairs]

    def standardised(self, cells: Cells, theta: Array) -> tuple[Tensor, Tensor]:
        (mean, std), scales = cells.moments(theta), self.scales(cells)
        return self.tensor(mean / scales), self.tensor(std / scales)

    def _at_measured(self, table: Array) -> Array:
        return table[np.isfinite(self.data.values)] / self.scales(self.cells)

    @cached_property
    def measured(self) -> Tensor:
        if self.reductions:
            return self.tensor(np.concatenate([each.estimate for _, each in self.reductions]))
        return self.tensor(self._at_measured(self.data.values))

    @cached_property
    def _known_noise(self) -> Array | None:
        return None if self.data.noise_std is None else self._at_measured(self.data.noise_std)

    @cached_property
    def _place_scales(self) -> Array:
        """The spread of each control in the measurements, or else in the training runs."""
        model, measured = self.cells.model, column_scales(self.cells.places)
        trained = np.delete(column_scales(model.X_train_), self.cells.parameters)
        whole = np.r_[trained, np.divide(model.output_shape_, math.sqrt(12))][: len(measured)]
        return np.where(np.isfinite(measured), measured, whole)

    def noise_std(self, cells: Cells, scores: Tensor) -> Tensor:
        """Of ε, (c, N) or (N,). At new cells, known noise is the output's root mean square."""
        if (known := self._known_noise) is None:
            return self._by_cell(self.levels(scores)[0], cells)
        if cells is self.cells:
            return self.tensor(known)
        squares = np.bincount(self.cells.quantities, known**2, len(self._counts))
        return self.tensor(np.sqrt(squares / self._counts.clip(1))[cells.quantities])

    def _by_cell(self, levels: Tensor, cells: Cells) -> Tensor:
        groups = self._groups[cells.quantities]
        return levels[:, groups.tolist()] * self.tensor(groups >= 0)

    def _scaled_places(self, cells: Cells, lengthscales: Tensor) -> Tensor:
        x = self.tensor((cells.places - self.cells.places[0]) / self._place_scales)
        return x / (lengthscales[:, None] * math.sqrt(max(x.shape[1], 1)))

    def with_discrepancy(self, matrix: Tensor, cells: Cells, scores: Tensor) -> Tensor:
        """The covariance of e + δ from that of e. δ is a Matérn 5/2 process for each output."""
        if not self.discrepancy:
            return matrix
        _, amplitudes, lengthscales = self.levels(scores)
        x = self._scaled_places(cells, lengthscales)
        same_output = self.tensor(cells.quantities[:, None] == cells.quantities)
        variance = self._by_cell(amplitudes, cells).square()[:, :, None]
        return matrix + variance * same_output * FAMILIES["matern52"](x, x)

    def with_noise(self, matrix: Tensor, scores: Tensor) -> Tensor:
        """The covariance of the measurements, from that of e + δ at the cells that it uses."""
        nugget = _NUGGET * diagonal(matrix) + 1e-24
        if not self.reductions:
            return matrix + torch.diag_embed(self.noise_std(self.cells, scores).square() + nugget)
        noise, truncation = self._of_estimates
        if self.data.noise_std is None:
            noise = noise * self.noise_std(self.uses, scores).square()[..., None]
        return matrix + noise + truncation + torch.diag_embed(nugget)

    def error_covariance(self, theta: Tensor, std: Tensor) -> Tensor:
        """Of e, (c, N, N), at the cells whose correlation this misfit holds."""
        assert self.correlation is not None
        return std[:, :, None] * self.correlation(theta) * std[:, None]

    def of_measurements(self, error: Tensor, scores: Tensor) -> Tensor:
        """Their covariance, from that of e."""
        return self.with_noise(self.with_discrepancy(error, self.uses, scores), scores)

    def log_likelihood(self, theta: Tensor, mean: Tensor, std: Tensor, scores: Tensor) -> Tensor:
        """(c,), up to a constant. Its gradient needs no derivative of the factorisation."""
        matrix = self.of_measurements(self.error_covariance(theta, std), scores)
        residual, left_over = self.measured - mean, -0.5 * torch.add(*self.left_over(scores))
        with torch.no_grad():
            factor, failed = torch.linalg.cholesky_ex(matrix)
            white = solve_lower(factor, residual[..., None])
            value = -0.5 * (white.square().sum((1, 2)) + log_determinant(factor))
            value = value.where((failed == 0) & value.isfinite(), -torch.inf)
            if not residual.requires_grad:
                return value + left_over
            inverse = solve_lower(factor, identity_like(factor))
            alpha = inverse.mT @ white
            slope = 0.5 * (alpha * alpha.mT - inverse.mT @ inverse)
        linear = (slope * matrix).sum((1, 2)) - (alpha[..., 0] * residual).sum(1)
        return value + left_over + (linear - linear.detach())
