"""Repeated runs at one input."""

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.models.scaling import snap
from surrogate_uq.numerics.tensors import to_numpy

_SAME_OUTPUT = 1e-6  # of a standardised output


def distinct_rows(x: Tensor, y: Tensor, noise: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The rows to keep, in an order that depends on their values alone, and where each row went.

    Runs that repeat an input and all agree are copies, and would pass for proof that there is no
    noise, so one of them is kept. Runs that disagree, or that have known `noise`, all count.
    """
    inputs, outputs = to_numpy(snap(x)), to_numpy(y)
    order = np.lexsort([outputs, *inputs.T])
    inputs, outputs = inputs[order], outputs[order]
    first = np.r_[True, (inputs[1:] != inputs[:-1]).any(1)]
    starts = np.flatnonzero(first)
    differ = np.maximum.reduceat(outputs, starts) - outputs[starts] > _SAME_OUTPUT
    keep = first | differ[first.cumsum() - 1]
    if noise is not None:
        keep |= to_numpy(noise)[order] > 0
    place = np.empty_like(order)
    place[order] = keep.cumsum() - 1
    return x.new_tensor(order[keep], dtype=torch.int64), x.new_tensor(place, dtype=torch.int64)


def refuse_contradictions(x: Tensor, y: Tensor, name: str) -> None:
    """Raise if rows that are declared exact give two outputs for one input."""
    _, group = x.unique(dim=0, return_inverse=True)
    lowest = torch.zeros_like(y).scatter_reduce(0, group, y, "amin", include_self=False)
    if (y - lowest[group] > _SAME_OUTPUT).any():
        raise ValueError(
            f"noise is 0, but runs with the same inputs give different values of {name}; "
            "leave noise unset to learn it"
        )
