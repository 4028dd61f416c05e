"""A fitted field model, in the user's units.

    y = guess(x) + amplitude(x) · (coefficients(z(x)) @ modes + ξ(x) @ rest)

The guess comes from a low-fidelity model and from sweeps. The coefficients are a process on the
features z. ξ is standard normal, and `rest` holds patterns of what the modes cannot express.
"""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.core.expansion import BasisExpansion, ExpandedValues
from surrogate_uq.core.points import Points
from surrogate_uq.core.process import Draws, Process
from surrogate_uq.fields.features import Features
from surrogate_uq.fields.layout import FieldLayout
from surrogate_uq.fields.low_fidelity import LowFidelity
from surrogate_uq.fields.sweeps import Sweeps
from surrogate_uq.kernels.families import FAMILIES
from surrogate_uq.kernels.fourier import fourier_features
from surrogate_uq.numerics.mixture import Mixture
from surrogate_uq.numerics.tensors import map_rows, row_blocks
from surrogate_uq.records import record

_MIXED_OUTPUTS = 16  # with more outputs, a mixture is replaced by a Gaussian of the same moments
_BLOCK, _BLOCK_VALUES = 128, 2**20  # rows and output values evaluated together, to bound memory
_ROUGH_FREQUENCIES = 64  # Fourier features that make ξ a fixed, rough function of the input
_ERROR_PATHS = 64  # they stand for the covariance of an error that has no closed form
_ROUGHNESS = 5.0  # the spread of the features, in lengthscales of ξ


class Prepared(NamedTuple):
    z: Tensor  # (n, d)
    z_std: Tensor | None  # of the first features
    guess: Tensor | None  # (n, P), standardised
    amplitude: Tensor  # (n, 1)


@record("field_front")
@dataclass(frozen=True, eq=False)
class FrontEnd:
    """All that comes before the regression. It takes packed `Points`."""

    inputs: FieldLayout
    features: Features
    low_fidelity: LowFidelity | None = None
    sweeps: Sweeps | None = None

    def __call__(self, x: Tensor) -> Prepared:
        points = Points.unpacked(x, self.inputs.size, "low_fidelity")
        u, low = self.inputs.scaling.standardise(points.inputs), points.low_fidelity
        (z, z_std), guess, amplitude = self.features(u), None, x.new_ones(len(x), 1)
        if self.low_fidelity is not None:
            if low is None:
                raise ValueError("this analysis cannot use a model that has a low-fidelity part")
            guess = self.low_fidelity.guess(low)
            z = torch.cat([z, self.low_fidelity.scores(low)], 1)
        if self.sweeps is not None:
            guess, amplitude = self.sweeps(u, guess)
        return Prepared(z, z_std, guess, amplitude)


class FieldModel(Process):
    """What a `FieldSurrogate` holds: a `FieldProcess`, or a process built around one."""

    @property
    @abstractmethod
    def core(self) -> "FieldProcess":
        """The regression inside."""

    @property
    def block_rows(self) -> int:
        """The fewest rows worth evaluating together."""
        return min(max(_BLOCK_VALUES // self.core.outputs.size, 16), _BLOCK)

    def error_factor(self, x: Tensor, columns: list[int]) -> Tensor:
        """F, with FᵀF the covariance of the function's error at one point, in these columns."""
        values = self._some_paths.values(x[None])[:, 0, columns]
        return (values - values.mean(0)) / (len(values) - 1) ** 0.5

    @cached_property
    def _some_paths(self) -> Draws:
        return self.draw(_ERROR_PATHS, np.random.default_rng(0))


@dataclass(frozen=True, eq=False)
class Wrapper(FieldModel):
    """A model that changes what goes into another, or what comes out."""

    inner: FieldModel

    @property
    def core(self) -> "FieldProcess":
        return self.inner.core


@record("field_process")
@dataclass(frozen=True, eq=False)
class FieldProcess(FieldModel):
    front: FrontEnd
    outputs: FieldLayout
    coefficients: Process
    features_used: int  # the regression sees this many of the first features
    modes: Tensor  # (r, P), standardised
    rest: Tensor  # (q, P), standardised
    unresolved: float  # the share of the regression's noise that is error in the function
    noise_share: float = 0.0  # of the variance of `rest`
    spread: Tensor | float = 1.0  # (P,): multiplies every deviation from the mean

    @property
    def core(self) -> "FieldProcess":
        return self

    def prepare(self, x: Tensor) -> Prepared:
        at = self.front(x)
        return at._replace(z=at.z[:, : self.features_used])

    def _field(self, at: Prepared, coefficients: Tensor) -> Tensor:
        """(n, r) -> (n, P), in the user's units."""
        field = (at.amplitude * coefficients) @ self.modes
        return self.outputs.scaling.restore(field if at.guess is None else field.add_(at.guess))

    @cached_property
    def _deviation_scale(self) -> Tensor:
        return self.spread * self.outputs.scaling.scale

    def _latent_slopes(self, at: Prepared) -> Tensor:
        """(features, n, r): the change in the coefficients over each feature's own uncertainty."""
        if at.z_std is None:
            return at.z.new_zeros(0, len(at.z), len(self.modes))
        steps = torch.diag_embed(at.z_std).transpose(0, 1)
        steps = torch.nn.functional.pad(steps, (0, at.z.shape[1] - len(steps)))
        ahead, behind = (self.coefficients.mean((at.z + s).flatten(0, 1)) for s in (steps, -steps))
        return (ahead - behind).view(len(steps), len(at.z), -1) / 2

    def mean(self, x: Tensor) -> Tensor:
        def block(rows: Tensor) -> Tensor:
            at = self.prepare(rows)
            return self._field(at, self.coefficients.mean(at.z))

        return map_rows(block, x, self.outputs.size + x.shape[1], at_least=self.block_rows)

    @cached_property
    def _rest_variance(self) -> Tensor:
        return self.rest.square().sum(0)

    def _regression(self, z: Tensor, noise: bool) -> Mixture:
        found = self.coefficients.marginals(z, noise or self.unresolved == 1)
        if noise or self.unresolved in (0, 1):
            return found
        added = self.coefficients.marginals(z, True).variance - found.variance
        return found.with_noise(self.unresolved * added.clamp_min(0))

    def marginals(self, x: Tensor, noise: bool) -> Mixture:
        at = self.prepare(x)
        inner = self._regression(at.z, noise)
        if self.outputs.size > _MIXED_OUTPUTS:
            inner = Mixture(inner.mean[None], inner.variance[None])
        variances = inner.variances @ self.modes.square()
        variances += self._rest_variance * (1 if noise else 1 - self.noise_share)
        for slope in self._latent_slopes(at):
            variances += (slope @ self.modes).square()
        scale, means = at.amplitude * self._deviation_scale, self._field(at, inner.mean)[None]
        if len(inner.means) > 1:
            means = means + (inner.means - inner.mean) @ self.modes * scale
        return Mixture(means, variances * scale.square())

    def error_factor(self, x: Tensor, columns: list[int]) -> Tensor:
        at, modes = self.prepare(x[None]), self.modes[:, columns]
        std = self._regression(at.z, False).variance.sqrt()
        rest = self.rest[:, columns] * (1 - self.noise_share) ** 0.5
        factor = torch.cat([std.T * modes, self._latent_slopes(at)[:, 0] @ modes, rest])
        return factor * at.amplitude * self._deviation_scale[columns]

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        inner, scale = self.coefficients.draw(count, rng), self._deviation_scale
        d, r, q = self.features_used, len(self.modes), len(self.rest)
        rough = fourier_features(FAMILIES["rbf"], (_ROUGH_FREQUENCIES,), d, rng, self.modes)
        uncertain = d if self.front.features.uncertain else 0
        weights = rough.coefficients(count * (r + q + uncertain), rng)
        basis = torch.cat([self.modes, self.rest * (1 - self.noise_share) ** 0.5]) * scale

        def deviations(at: Prepared, centre: Tensor) -> Tensor:
            xi = rough.series(at.z * (_ROUGHNESS / d**0.5), weights).contiguous()
            for_modes, for_rest, for_latent = (
                xi.view(len(xi), count, -1).transpose(0, 1).split([r, q, uncertain], -1)
            )
            deviation = inner.values(at.z) - centre
            if self.unresolved:
                deviation = deviation + self.unresolved**0.5 * inner.noise_std(at.z) * for_modes
            if uncertain:
                slopes = self._latent_slopes(at)
                shocks = for_latent[..., : len(slopes)]
                deviation = deviation + torch.einsum("cnj,jnr->cnr", shocks, slopes)
            return torch.cat([deviation, for_rest], -1) * at.amplitude

        def expansion(x: Tensor) -> BasisExpansion:
            coefficients = x.new_empty(count, len(x), r + q)
            shift = x.new_empty(len(x), self.outputs.size)
            width = self.outputs.size + count * (r + q)
            for rows in row_blocks(x, width, at_least=2 * self.block_rows):
                at = self.prepare(x[rows])
                centre = self.coefficients.mean(at.z)
                coefficients[:, rows], shift[rows] = deviations(at, centre), self._field(at, centre)
            return BasisExpansion(coefficients, basis, shift, self.outputs.shape)

        def noise_std(x: Tensor) -> Tensor:
            def rows_std(rows: Tensor) -> Tensor:
                at, variance = self.prepare(rows), self._rest_variance * self.noise_share
                if self.unresolved < 1:
                    noise = inner.noise_std(at.z).square().mean(0).expand(-1, r)
                    variance = variance + (1 - self.unresolved) * noise @ self.modes.square()
                return variance.sqrt() * at.amplitude * scale

            return map_rows(rows_std, x, self.outputs.size, at_least=self.block_rows)[None]

        return Draws(ExpandedValues(expansion, r + q), noise_std)
