"""The rows that a model is asked about: their inputs, and what else each row carries."""

from collections.abc import Collection
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.numerics.tensors import to_numpy

Extra = Literal["order", "low_fidelity", "fidelity"]


class Points(NamedTuple):
    """Inputs with their extras, as arrays, DataFrames or tensors whose first axis counts rows.

    Each extra is named after the keyword that gives it, and is None if it was not given. A model
    lists those that it takes in `Surrogate.extras`. A `Process` sees points as one tensor, which
    is also how a saved `Posterior` holds them; only `packed` and `unpacked` know its columns.
    """

    inputs: Any
    order: Any = None  # how often the function is differentiated along each input
    low_fidelity: Any = None  # a cheap model's outputs at these inputs
    fidelity: Any = None  # the level of the simulator that each row is of; larger is finer

    @classmethod
    def aligned(cls, inputs: Any, *extras: Any, **named: Any) -> Self:
        """Points to `take` rows from: each extra becomes an array with a row for each input."""
        given = cls(inputs, *extras, **named).extras()
        arrays = {name: np.atleast_1d(to_numpy(value)) for name, value in given.items()}
        for name, array in arrays.items():
            if len(array) != len(inputs):
                raise ValueError(f"{name} has {len(array)} runs, and the inputs have {len(inputs)}")
        return cls(inputs, **arrays)

    def extras(self) -> dict[str, Any]:
        """The extras that were given, as keyword arguments for `fit` or `posterior`."""
        return {self._fields[k]: self[k] for k in range(1, len(self)) if self[k] is not None}

    def require_only(self, allowed: Collection[Extra], model: object) -> None:
        """Refuse an extra that `model` would otherwise ignore."""
        for name in self.extras():
            if name not in allowed:
                raise TypeError(f"{type(model).__name__} does not take {name}=; leave it out")

    def take(self, rows: Any) -> Self:
        """The rows at these positions, each with its extras."""
        return type(self)(*(v if v is None else getattr(v, "iloc", v)[rows] for v in self))

    def packed(self) -> Tensor:
        """Tensors of shape (n, columns) side by side, the inputs first."""
        parts = [part for part in self if part is not None]
        return torch.cat(parts, -1) if len(parts) > 1 else self.inputs

    @classmethod
    def unpacked(cls, x: Tensor, inputs: int, extra: Extra) -> Self:
        """The reverse of `packed`, for a model with this many `inputs` and this one `extra`."""
        if x.shape[-1] == inputs:
            return cls(x)
        return cls(x[..., :inputs], **{extra: x[..., inputs:]})
