"""Functions drawn from a fitted model."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.models.process import Draws
from surrogate_uq.numerics.tensors import to_numpy
from surrogate_uq.records import record

if TYPE_CHECKING:
    from surrogate_uq.models.surrogate import Surrogate


@record("paths")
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

    def __call__(self, X: Any) -> Any:
        """Values of shape (count, n) or (count, n, outputs).

        A tensor gives a tensor, differentiable with respect to `X`; anything else gives an array.
        """
        x = self.model.points(X)
        values = self.draws.values(x).reshape(self.count, len(x), *self.model.output_shape_)
        return values if isinstance(X, Tensor) else to_numpy(values)

    def __len__(self) -> int:
        return self.count

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "draws"}

    def __repr__(self) -> str:
        return f"Paths({self.count} from {type(self.model).__name__})"
