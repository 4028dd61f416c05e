"""Replaying a function of tensors as a CUDA graph, for loops that are bound by kernel launches."""

import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from threading import Lock
from typing import Any, TypeVar, cast

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

Function = TypeVar("Function", bound=Callable[..., Any])

_PLAIN_CALLS = 6  # capturing costs about as much as this many, so short loops are left alone
_ONE_AT_A_TIME = Lock()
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
        tensors = [leaf for leaf in tree_leaves((args, result)) if isinstance(leaf, Tensor)]
        if func.namespace != "aten" or self._needs_host(name, func.tags, tensors):
            self.found.add(name)
        return result

    def _needs_host(self, name: str, tags: Sequence[torch.Tag], tensors: list[Tensor]) -> bool:
        if name == "lift_fresh":  # a tensor made from Python values; a CPU scalar is only a number
            return tensors[0].ndim > 0 or tensors[0].is_cuda
        if name.startswith(("index_put", "_index_put")) or name == "index":
            return any(t.dtype == torch.bool or t.device != self.device for t in tensors)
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
    with _Obstacles(tree_leaves(arguments)[0].device) as watch:
        function(*arguments)
    return watch.found


def _replaying(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Callable[..., Any]:
    inputs, graph = tree_map(lambda t: t.detach().clone(), arguments), torch.cuda.CUDAGraph()
    slots = tree_leaves(inputs)
    # A stream of its own: deleting a graph frees the cuBLAS workspace of the stream it was made on.
    stream = torch.cuda.Stream(slots[0].device)
    capture = torch.cuda.graph(graph, stream=stream, capture_error_mode="relaxed")
    try:  # a failed capture does not put the stream back by itself
        with _ONE_AT_A_TIME, torch.cuda.stream(stream), capture:
            outputs = function(*inputs)
    except RuntimeError as error:
        warnings.warn(f"a loop runs slowly, because its CUDA graph failed: {error}", stacklevel=2)
        return function

    def replay(*new: Any) -> Any:
        for slot, value in zip(slots, tree_leaves(new), strict=True):
            slot.copy_(value.detach())
        graph.replay()
        return tree_map(torch.clone, outputs)

    return replay


def _has_graphs(like: Tensor) -> bool:
    return like.is_cuda and not torch.cuda.is_current_stream_capturing()


def captured(function: Function) -> Function:
    """`function`, replayed as a graph once it has been called a few times with the same shapes.

    It must take and return tensors, or tuples of them, and depend on nothing else that changes.
    The results carry no gradient. On a CPU, or if it needs the host, it is simply called.
    """
    calls: Counter[tuple[torch.Size, ...]] = Counter()
    routes: dict[tuple[torch.Size, ...], Callable[..., Any]] = {}

    def call(*arguments: Any) -> Any:
        if not _has_graphs(arguments[0]):
            return function(*arguments)
        shapes = tuple(leaf.shape for leaf in tree_leaves(arguments))
        calls[shapes] += 1
        if calls[shapes] == _PLAIN_CALLS and not obstacles(function, *arguments):
            routes[shapes] = _replaying(function, arguments)
        return routes.get(shapes, function)(*arguments)

    return cast(Function, call)
