"""Logarithms of positive inputs and outputs, and indicators for the levels of categories."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.core.columns import Columns
from surrogate_uq.core.expansion import ExpandedValues
from surrogate_uq.core.process import Draws, Process
from surrogate_uq.fields.architectures import SHORT_INPUT, Architecture
from surrogate_uq.fields.bands import FoldFit
from surrogate_uq.fields.data import TrainingFields
from surrogate_uq.fields.layout import FieldLayout
from surrogate_uq.fields.process import FieldModel, Wrapper
from surrogate_uq.models.bounded.bounds import BoundedMixture, Bounds
from surrogate_uq.numerics.mixture import Mixture
from surrogate_uq.records import record

_FLOOR = 1e-3  # of the smallest run: what lower values, zero and negative ones included, count as
_LEAST_LOG_STD = 0.1  # over a narrower range, the logarithm is as good as a line
_LARGEST_LOG = 300.0


def favours_logs(layout: FieldLayout, values: Tensor) -> Tensor:
    """(size,): the varying values of positive channels that look more Gaussian as logarithms."""
    varies = layout.arranged(layout.scaling.varies[None]).reshape(1, layout.channels, -1)
    plain = layout.arranged(values).reshape(-1, *varies.shape[1:]).where(varies, torch.nan)
    logs = plain.clamp_min(1e-300).log()

    def spread(each: Tensor) -> Tensor:
        return (each - each.mean(0)).square().mean(0).log().nanmean(1) / 2

    likelier = spread(plain) > spread(logs) + logs.nanmean((0, 2))  # the last is the Jacobian
    wide = (logs - logs.mean(0)).square().nanmean((0, 2)) > _LEAST_LOG_STD**2
    chosen = likelier & wide & ~(plain <= 0).any(2).any(0)
    return layout.flat(chosen[:, None] & varies)[0]


@record("input_coding")
@dataclass(frozen=True, eq=False)
class InputCoding:
    """From the user's flat inputs to the columns that an architecture sees."""

    floors: Tensor  # (d,): positive for the inputs whose logarithm is taken, and otherwise zero
    source: Tensor  # (D,): the input behind each column
    levels: Tensor  # (D,): the code that a column indicates, or NaN if it holds the number

    @classmethod
    def of(cls, x: Tensor, logged: Tensor, columns: Columns | None) -> Self:
        codes = [c.codes if c.kind == "categorical" else [np.nan] for c in columns or ()]
        codes = codes or [[np.nan]] * x.shape[1]
        source = np.repeat(np.arange(len(codes)), list(map(len, codes)))
        floors = torch.where(logged, _FLOOR * x.amin(0), 0)
        return cls(floors, x.new_tensor(source).long(), x.new_tensor(np.concatenate(codes)))

    @property
    def has_levels(self) -> bool:
        return not bool(self.levels.isnan().all())

    def __call__(self, x: Tensor) -> Tensor:
        """Columns after the inputs' own, which hold low-fidelity outputs, stay as they are."""
        own, logged = x[:, : len(self.floors)], self.floors > 0
        own = torch.where(logged, torch.where(logged, own.maximum(self.floors), 1).log(), own)
        own = own[:, self.source]
        own = torch.where(self.levels.isnan(), own, (own == self.levels).to(own.dtype))
        return torch.cat([own, x[:, len(self.floors) :]], 1)

    def decode(self, coded: Tensor) -> Tensor:
        """The inputs nearest to these columns, which lie along the last axis."""
        if self.has_levels:
            parts = coded.split(self.source.bincount().tolist(), -1)
            levels = self.levels.split([part.shape[-1] for part in parts])
            chosen = (
                part[..., 0] if codes.isnan().all() else codes[part.argmax(-1)]
                for part, codes in zip(parts, levels, strict=True)
            )
            coded = torch.stack(list(chosen), -1)
        return torch.where(self.floors > 0, coded.clamp_max(_LARGEST_LOG).exp(), coded)

    def applied(self, runs: TrainingFields) -> TrainingFields:
        x = self(runs.points.inputs)
        layout = FieldLayout.of(x, runs.inputs.shape) if not self.has_levels else None
        layout = layout or replace(runs.inputs, shape=(x.shape[1],), grid_axes=()).rescaled(x)
        return replace(runs, points=runs.points._replace(inputs=x), inputs=layout)


def input_codings(runs: TrainingFields, columns: Columns | None) -> list[InputCoding | None]:
    """The plain one, None if it changes nothing; then one with logarithms, if they look apt."""
    x = runs.points.inputs
    if columns is not None and (runs.inputs.size <= SHORT_INPUT or columns.levels):
        logged = x.new_tensor([column.scale == "log" for column in columns]) > 0
    else:
        logged = favours_logs(runs.inputs, x)
    plain = InputCoding.of(x, logged & False, columns)
    with_logs = [InputCoding.of(x, logged, columns)] if logged.any() else []
    return [plain if plain.has_levels else None, *with_logs]


@record("coded_inputs")
@dataclass(frozen=True, eq=False)
class CodedInputs(Wrapper):
    coding: InputCoding

    def marginals(self, x: Tensor, noise: bool) -> Mixture:
        return self.inner.marginals(self.coding(x), noise)

    def mean(self, x: Tensor) -> Tensor:
        return self.inner.mean(self.coding(x))

    def error_factor(self, x: Tensor, columns: list[int]) -> Tensor:
        return self.inner.error_factor(self.coding(x[None])[0], columns)

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        inner, code = self.inner.draw(count, rng), self.coding
        values: Callable[[Tensor], Tensor] = lambda x: inner.values(code(x))  # noqa: E731
        if isinstance(expanded := inner.values, ExpandedValues):
            values = ExpandedValues(lambda x: expanded.expansion(code(x)), expanded.rank)
        observer = inner.observer and (lambda x, rng: inner.observe(code(x), rng))
        return Draws(values, lambda x: inner.noise_std(code(x)), observer)


class _LogNormal(BoundedMixture):
    def with_noise(self, variance: Tensor) -> Mixture:
        return Mixture(self.mean[None], (self.variance + variance)[None])


def _exponential(logs: Mixture) -> Mixture:
    return _LogNormal(logs.means, logs.variances, Bounds(0.0, np.inf))


def _exp_where(logged: Tensor, logs: Mixture) -> Mixture:
    """If only some columns are logarithms, the result is the Gaussian with the right moments."""
    positive = _exponential(logs)
    if logged.all():
        return positive
    pairs = (positive.mean, logs.mean), (positive.variance, logs.variance)
    return Mixture(*(torch.where(logged, *pair)[None] for pair in pairs))


@record("exponentiated")
@dataclass(frozen=True, eq=False)
class Exponentiated(Process):
    """The outputs of `inner`, some of which are logarithms."""

    inner: Process
    logged: Tensor  # (outputs,)

    def marginals(self, x: Tensor, noise: bool) -> Mixture:
        return _exp_where(self.logged, self.inner.marginals(x, noise))

    def _exp(self, values: Tensor) -> Tensor:
        return torch.where(self.logged, values.clamp_max(_LARGEST_LOG).exp(), values)

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        inner = self.inner.draw(count, rng)

        def noise_std(x: Tensor) -> Tensor:
            return inner.noise_std(x) * torch.where(self.logged, self._exp(inner.values(x)), 1)

        return Draws(
            lambda x: self._exp(inner.values(x)),
            noise_std,
            lambda x, rng: self._exp(inner.observe(x, rng)),
        )


@record("exponentiated_field")
@dataclass(frozen=True, eq=False)
class ExponentiatedField(Exponentiated, Wrapper):
    inner: FieldModel


@dataclass(frozen=True, eq=False)
class OnLogOutputs:
    handicap: ClassVar[float] = 1.25

    inner: Architecture
    logged: Tensor

    @classmethod
    def apt(cls, inner: Architecture, runs: TrainingFields) -> list[Self]:
        """Itself, if some channel favours logarithms. Positive constants may as well join in."""
        logged = favours_logs(runs.outputs, runs.y)
        if runs.low_shape is not None or not logged.any():
            return []
        constants = ~runs.outputs.scaling.varies & (runs.y[0] > 0)
        return [cls(inner, logged | constants if (logged | constants).all() else logged)]

    @property
    def name(self) -> str:
        return f"{self.inner.name}, with log outputs"

    def _logs(self, runs: TrainingFields) -> TrainingFields:
        y = torch.where(self.logged, runs.y.log(), runs.y)
        return replace(runs, y=y, outputs=runs.outputs.rescaled(y))

    def fit(self, runs: TrainingFields, rng: np.random.Generator) -> ExponentiatedField:
        return ExponentiatedField(self.inner.fit(self._logs(runs), rng), self.logged)

    def calibrated(
        self, process: ExponentiatedField, fits: list[FoldFit], runs: TrainingFields
    ) -> tuple[ExponentiatedField, Mixture]:
        inner = [fit._replace(process=fit.process.inner) for fit in fits]
        found, logs = self.inner.calibrated(process.core, inner, self._logs(runs))
        return replace(process, inner=found), _exp_where(self.logged, logs)
