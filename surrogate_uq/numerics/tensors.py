"""Moving between NumPy and torch, and splitting work into blocks of rows."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Array = NDArray[np.float64]

# Values in one working array. On a CPU it should stay in cache; a GPU wants few, large launches.
_BLOCK_VALUES = {"cpu": 2**19, "cuda": 2**26}
_MOST_ROWS = 524_280  # with more columns, CUDA's triangular solve is slow, and wrong in a batch
_CPU = torch.device("cpu")


def resolve_device(device: str | torch.device) -> torch.device:
    """The torch device that `device` names, if this machine has it."""
    if device == "cpu":  # parsing the name would be a noticeable part of predicting one row
        return _CPU
    try:
        resolved = torch.device(device)
    except (RuntimeError, TypeError):
        resolved = None
    if resolved is None or resolved.type not in _BLOCK_VALUES:
        raise ValueError(f"device must be 'cpu', 'cuda' or 'cuda:N', not {device!r}")
    if resolved.type == "cuda" and (resolved.index or 0) >= torch.cuda.device_count():
        raise ValueError(f"device {device!r} is not available on this machine; use 'cpu'")
    return resolved


def to_tensor(values: Any, device: torch.device) -> Tensor:
    """A float64 copy of an array on `device`."""
    return torch.from_numpy(np.array(values, dtype=np.float64, order="C")).to(device)


def to_numpy(values: Any) -> Any:
    """A tensor as a NumPy array; anything else as it is."""
    return values.numpy(force=True) if isinstance(values, Tensor) else values


def row_blocks(x: Tensor, width: int, at_least: int = 1) -> Iterator[slice]:
    """Slices of the rows of `x`, for work that needs `width` values per row."""
    step = max(at_least, _BLOCK_VALUES["cuda" if x.is_cuda else "cpu"] // max(width, 1))
    step = min(step, _MOST_ROWS)
    return (slice(start, start + step) for start in range(0, len(x), step))


def map_rows(
    function: Callable[[Tensor], Tensor], x: Tensor, width: int, dim: int = 0, at_least: int = 1
) -> Tensor:
    """`function(x)`, evaluated in blocks of rows; `dim` is the row axis of the result."""
    if x.shape[0] <= at_least:
        return function(x)
    result = None
    for rows in row_blocks(x, width, at_least):
        block = function(x[rows])
        if block.shape[dim] == len(x):
            return block
        if result is None:  # filled in place: kept blocks would double and fragment the memory
            shape = list(block.shape)
            shape[dim] = len(x)
            result = block.new_empty(shape)
        result.narrow(dim, rows.start, block.shape[dim]).copy_(block)
    assert result is not None
    return result


# glibc hands freed blocks back to the system, and faults them in again, until it has seen a larger
# one freed. This never-touched block halves the time of a process's first fit.
torch.empty(2**22 - 2**10, dtype=torch.float64, device="cpu")
