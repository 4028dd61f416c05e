"""Repeated runs at one input."""

import torch
from torch import Tensor

from surrogate_uq.models.scaling import snap

_SAME_OUTPUT = 1e-6  # of a standardised output


def distinct_rows(x: Tensor, y: Tensor, noise: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The rows to keep, in an order that depends on their values alone, and where each row went.

    Runs that repeat an input and all agree are copies, and would pass for proof that there is no
    noise, so one of them is kept. Runs that disagree, or that have known `noise`, all count.
    """
    inputs, order = snap(x), y.argsort(stable=True)
    for column in inputs.T:
        order = order[column[order].argsort(stable=True)]
    inputs, outputs = inputs[order], y[order]
    first = torch.ones_like(y, dtype=torch.bool)
    first[1:] = (inputs[1:] != inputs[:-1]).any(1)
    differ = outputs[first.roll(-1)] - outputs[first] > _SAME_OUTPUT  # they rise within a group
    keep = first | differ[first.cumsum(0) - 1]
    if noise is not None:
        keep |= noise[order] > 0
    place = torch.empty_like(order)
    place[order] = keep.cumsum(0) - 1
    return order[keep], place


def refuse_contradictions(x: Tensor, y: Tensor, name: str) -> None:
    """Raise if rows that are declared exact give two outputs for one input."""
    _, group = x.unique(dim=0, return_inverse=True)
    lowest = torch.zeros_like(y).scatter_reduce(0, group, y, "amin", include_self=False)
    if (y - lowest[group] > _SAME_OUTPUT).any():
        raise ValueError(
            f"noise is 0, but runs with the same inputs give different values of {name}; "
            "leave noise unset to learn it"
        )
