"""Standardising columns, and undoing it for posteriors and paths."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.core.process import Draws, Process
from surrogate_uq.numerics.mixture import Mixture
from surrogate_uq.numerics.runtime.ranks import ALONE, Ranks
from surrogate_uq.records import record


@record("column_scaling")
@dataclass(frozen=True, eq=False)
class Scaling:
    """value = offset + scale · standard, for each column. A constant column has scale zero."""

    offset: Tensor
    scale: Tensor

    @classmethod
    def of(cls, columns: Tensor, ranks: Ranks = ALONE) -> Self:
        """The mean and standard deviation of each column, ignoring NaN."""
        # A value of the column is subtracted first, so that a constant stays exact.
        first = ranks.max(columns.nanmedian(0).values.nan_to_num(-torch.inf))
        offset = first + ranks.mean(columns - first)
        scale = ranks.mean((columns - offset).square()).sqrt()
        rounding = 2 * torch.finfo(columns.dtype).eps * offset.abs()
        return cls(offset, torch.where(scale > rounding, scale, 0))

    @cached_property
    def varies(self) -> Tensor:
        return self.scale > 0

    @cached_property
    def inverse_scale(self) -> Tensor:
        return torch.where(self.varies, 1 / self.scale, 0)

    def standardise(self, values: Tensor) -> Tensor:
        return (values - self.offset) * self.inverse_scale

    def restore(self, standard: Tensor) -> Tensor:
        return torch.addcmul(self.offset, standard, self.scale)

    def restore_mixture(self, mixture: Mixture) -> Mixture:
        return Mixture(self.restore(mixture.means), mixture.variances * self.scale.square())


def snap(standard: Tensor) -> Tensor:
    """Standardised values on a grid of 2⁻²⁴, for searches and samplers to work on.

    A change of units alters the last bits of the data, and a long search amplifies that.
    """
    return (standard * 2**24).round() / 2**24


@record("rescaled_process")
@dataclass(frozen=True, eq=False)
class Rescaled(Process):
    """A process on standardised inputs and standardised varying outputs, in the user's units."""

    process: Process
    inputs: Scaling
    outputs: Scaling

    @cached_property
    def _source(self) -> Tensor | slice:
        """The column of `process` behind each output. For a constant, any column will do."""
        varies = self.outputs.varies
        return slice(None) if varies.all() else (varies.cumsum(0) - 1).clamp_min(0)

    def _restore(self, inner: Mixture) -> Mixture:
        spread = Mixture(inner.means[..., self._source], inner.variances[..., self._source])
        return self.outputs.restore_mixture(spread)

    def marginals(self, x: Tensor, noise: bool) -> Mixture:
        return self._restore(self.process.marginals(self.inputs.standardise(x), noise))

    def mean(self, x: Tensor) -> Tensor:
        return self.outputs.restore(self.process.mean(self.inputs.standardise(x))[:, self._source])

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        inner = self.process.draw(count, rng)

        def values(x: Tensor) -> Tensor:
            return self.outputs.restore(inner.values(self.inputs.standardise(x))[..., self._source])

        def noise_std(x: Tensor) -> Tensor:
            std = inner.noise_std(self.inputs.standardise(x))
            return (std if std.shape[-1] == 1 else std[..., self._source]) * self.outputs.scale

        def observe(x: Tensor, rng: np.random.Generator) -> Tensor:
            observed = inner.observe(self.inputs.standardise(x), rng)
            return self.outputs.restore(observed[..., self._source])

        return Draws(values, noise_std, observe if inner.observer else None)

    def leave_one_out(self) -> Mixture | None:
        inner = self.process.leave_one_out()
        return inner and self._restore(inner)
