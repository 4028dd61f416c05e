"""Finding the operations that a CUDA graph cannot hold.

This needs a private name of torch, so it is imported only when a graph is about to be captured.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from surrogate_uq.numerics.runtime.nested import leaves

_SAFE_ALGEBRA = ("linalg_cholesky_ex", "linalg_solve_triangular", "linalg_vector_norm")


class _Obstacles(TorchDispatchMode):
    """Notes each operation that needs the host: a graph cannot hold it."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device = device
        self.found: set[str] = set()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first use would spend a second on importing it

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name = func.overloadpacket.__name__
        tensors = [leaf for leaf in leaves((args, result)) if isinstance(leaf, Tensor)]
        if func.namespace != "aten" or self._needs_host(name, func.tags, tensors):
            self.found.add(name)
        return result

    def _needs_host(self, name: str, tags: Sequence[torch.Tag], tensors: list[Tensor]) -> bool:
        if name == "lift_fresh":  # a tensor made from Python values; a CPU scalar is only a number
            return tensors[0].ndim > 0 or tensors[0].is_cuda
        if name.startswith(("index_put", "_index_put")) or name == "index":
            return any(t.dtype == torch.bool or t.device != self.device for t in tensors)
        if name in ("prod", "cumprod"):  # their backward passes wait for the host, unless watched
            return tensors[0].requires_grad
        if name == "linalg_solve_triangular":  # MAGMA takes large batches of large matrices
            return tensors[0].shape[-1] > 512 and tensors[-1].shape[:-2].numel() > 8
        if "linalg" in name or "cholesky" in name:
            return name not in _SAFE_ALGEBRA
        copies = name in ("_to_copy", "copy_")
        return any(t.device != self.device and (t.ndim or copies) for t in tensors) or any(
            tag in tags
            for tag in (
                torch.Tag.data_dependent_output,
                torch.Tag.dynamic_output_shape,
                torch.Tag.nondeterministic_seeded,
            )
        )


def obstacles(function: Callable[..., Any], *arguments: Any) -> set[str]:
    """The names of the operations in one call that would keep it from being captured."""
    with _Obstacles(leaves(arguments)[0].device) as watch:
        function(*arguments)
    return watch.found
