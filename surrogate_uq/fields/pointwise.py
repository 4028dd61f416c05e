"""A model of fields as one of numbers, whose last inputs are the coordinates.

Tables of predictions and of measurements have that form. Rows that share their other inputs cost
one field, if they are next to each other.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.core.process import Draws, Process
from surrogate_uq.core.surrogate import Surrogate
from surrogate_uq.fields.coordinates import Coordinates
from surrogate_uq.fields.interpolation import Stencil
from surrogate_uq.numerics.mixture import Mixture
from surrogate_uq.numerics.random import RandomState
from surrogate_uq.numerics.tensors import row_blocks, to_numpy
from surrogate_uq.records import record

_PLACES = 16  # of each run, which stand for it as training data


@record("pointwise_process")
@dataclass(frozen=True, eq=False)
class PointwiseProcess(Process):
    fields: Process
    coordinates: Coordinates
    channels: int

    @property
    def block_rows(self) -> int:
        return 2**15

    def _near(
        self, x: Tensor, evaluate: Callable[[Tensor], Tensor], copies: int
    ) -> tuple[Stencil, Tensor]:
        """`evaluate` gives (copies, rows, values), and this (copies, n, neighbours, channels)."""
        inputs, places = x.tensor_split([-len(self.coordinates.names)], 1)
        places = to_numpy(places)
        distinct, which = np.unique(
            places[:, 0] if places.shape[1] == 1 else places, axis=0, return_inverse=True
        )
        stencil = Stencil.of(self.coordinates, distinct.reshape(len(distinct), -1), x).take(which)
        first = torch.nn.functional.pad((inputs[1:] != inputs[:-1]).any(1), (1, 0), value=True)
        owner, starts, parts = first.cumsum(0) - 1, [*first.nonzero()[:, 0].tolist(), len(x)], []
        inputs, width = inputs[first], copies * self.channels * int(np.prod(self.coordinates.shape))
        for block in row_blocks(inputs, width, at_least=16):
            rows = slice(starts[block.start], starts[min(block.stop, len(inputs))])
            values = evaluate(inputs[block]).unflatten(-1, (-1, self.channels))
            parts.append(values[:, owner[rows, None] - block.start, stencil.index[rows]])
        return stencil, torch.cat(parts, 1)

    def marginals(self, x: Tensor, noise: bool) -> Mixture:
        def moments(rows: Tensor) -> Tensor:
            found = self.fields.marginals(rows, noise)
            return torch.stack([found.mean, found.variance])

        stencil, near = self._near(x, moments, 2)
        return stencil.marginals(*near)

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        inner, shocks = self.fields.draw(count, rng), rng.standard_normal((count, 1, 1))

        def values(x: Tensor) -> Tensor:
            stencil, near = self._near(x, inner.values, count)
            return stencil.values(near) + x.new_tensor(shocks) * stencil.error(near)

        return Draws(values, lambda x: self._near(x, inner.noise_std, count)[1].mean(-2))


@record("pointwise_field")
class PointwiseField(Surrogate):
    """It is made from a fitted `FieldSurrogate`, and is not fitted itself."""

    source_: Any
    process_: PointwiseProcess

    def __init__(self, device: str | torch.device = "cpu", random_state: RandomState = 0) -> None:
        self.device, self.random_state = device, random_state

    @classmethod
    def of(cls, source: Any, where: Coordinates) -> Self:
        model, names, runs = cls(source.device, source.seed_), source.channel_names, source.X_train_
        if shared := set(source.input_names_) & set(where.names):
            raise ValueError(f"{min(shared)!r} names both an input and a coordinate")
        some = np.linspace(0, len(where.points) - 1, _PLACES).round().astype(int)
        y = source.y_train_.reshape(len(runs), -1, len(names))[:, some].reshape(-1, len(names))
        model.X_train_ = np.c_[runs.repeat(_PLACES, 0), np.tile(where.points[some], (len(runs), 1))]
        model.y_train_ = y if len(names) > 1 else y[:, 0]
        model.input_names_, model.output_names_ = (*source.input_names_, *where.names), names
        model.feature_names_in_ = np.array(model.input_names_, dtype=object)
        model.n_features_in_, model.output_shape_ = (
            model.X_train_.shape[1],
            model.y_train_.shape[1:],
        )
        model.source_, model.seed_, model.levels_ = source, source.seed_, dict(source.levels_)
        model.hyperparameters_, model.notices_ = {}, []
        model.process_ = PointwiseProcess(source.process_, where, len(names))
        return model

    def _fit(self, x: Tensor, y: Tensor, rng: np.random.Generator) -> Process:
        raise TypeError("fit a FieldSurrogate, and call its `pointwise`")

    def outside(self, x: Tensor) -> Tensor:
        inputs, which = x[:, : self.source_.n_features_in_].unique_consecutive(
            dim=0, return_inverse=True
        )
        return self.source_.outside(inputs)[which]
