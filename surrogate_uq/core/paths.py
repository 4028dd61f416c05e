"""Functions drawn from a fitted model."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.core.expansion import BasisExpansion, ExpandedValues
from surrogate_uq.core.points import Points
from surrogate_uq.core.process import Draws
from surrogate_uq.numerics.tensors import Array, to_numpy
from surrogate_uq.records import record

if TYPE_CHECKING:
    from surrogate_uq.core.surrogate import Surrogate

MOST_PLAIN_OUTPUTS = 32  # more outputs than this are treated as one field


@record("paths")
@record("derivative_paths")  # some archives hold this name; the outer one is written
@dataclass(frozen=True, eq=False, repr=False)
class Paths:
    """`count` functions that answer consistently wherever and however often they are evaluated."""

    model: "Surrogate"  # a snapshot: fitting the original again does not change the paths
    count: int
    seed: int

    @cached_property
    def draws(self) -> Draws:
        """The functions on (n, d) tensors, without validation."""
        with torch.no_grad():
            return self.model.process_.draw(self.count, np.random.default_rng(self.seed))

    def __call__(self, X: Any, *, order: Any = None, low_fidelity: Any = None) -> Any:
        """Values of shape (count, n, *output shape). `known` may hold `low_fidelity` outputs.

        A tensor gives a tensor, differentiable with respect to `X`; anything else gives an array.
        """
        x = self.model.pack(Points(X, order, low_fidelity))
        values = self.draws.values(x).reshape(self.count, len(x), *self.model.output_shape_)
        return values if isinstance(X, Tensor) else to_numpy(values)

    @property
    def _expanded(self) -> ExpandedValues | None:
        values, outputs = self.draws.values, math.prod(self.model.output_shape_)
        if isinstance(values, ExpandedValues) and outputs > max(MOST_PLAIN_OUTPUTS, values.rank):
            return values
        return None

    @property
    def width(self) -> int:
        """The numbers that `compact` holds for each path and point."""
        return self._expanded.rank if self._expanded else math.prod(self.model.output_shape_)

    def compact(self, x: Tensor) -> Array | BasisExpansion:
        """The values at checked points; of a large field, as an expansion in place of an array."""
        if self._expanded:
            return self._expanded.expansion(x)
        return to_numpy(self.draws.values(x)).reshape(self.count, len(x), *self.model.output_shape_)

    def __len__(self) -> int:
        return self.count

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "draws"}

    def __repr__(self) -> str:
        return f"Paths({self.count} from {type(self.model).__name__})"
