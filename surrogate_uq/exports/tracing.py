"""Recording what a torch function does with its argument, as a graph.

The function runs as usual, on one point. Beside each block of memory that depends on the point lies
a shadow of the same layout, which holds the serial number in the graph of each element, or
`_CONSTANT`. Views then need no attention, an operation in place overwrites part of a shadow, and an
operation that only moves elements is simply done again on the shadows. Everything that depends on
the fit alone never enters the graph, except as its result.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from surrogate_uq.exports.graph import Graph, Value, is_constant
from surrogate_uq.exports.rules import RULES, UntraceableError

_CONSTANT = -1
# Operations that only rearrange elements, and the position of any argument that says which.
_MOVES: dict[str, int | None] = dict.fromkeys(("cat", "stack", "clone", "repeat", "flip", "roll"))
_MOVES |= {"index": 1, "index_put": 1, "index_select": 2, "gather": 2, "index_copy": 2}
_CREATIONS = ("new_", "empty_like", "zeros_like", "ones_like", "full_like")  # need only the shape
_LEAVING_TORCH = (Tensor.numpy, Tensor.tolist, Tensor.__array__)


@cache
def _decompositions() -> dict[Any, Callable[..., Any]]:
    """Torch's own definitions of its rarer operations in terms of common ones."""
    return torch.export.default_decompositions().materialize()


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


class _Recorder(TorchDispatchMode):
    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph = graph
        self.busy = False  # with an operation, so that it is the recorder that reads tensors
        # The tensor is kept, so that its address is never given to another.
        self._shadows: dict[int, tuple[Tensor, Value]] = {}

    def _shadow(self, tensor: Tensor) -> Value:
        if _address(tensor) not in self._shadows:
            return np.broadcast_to(_CONSTANT, tensor.shape)
        flat = self._shadows[_address(tensor)][1][tensor.storage_offset() :]
        strides = [flat.itemsize * stride for stride in tensor.stride()]
        return np.lib.stride_tricks.as_strided(flat, tensor.shape, strides)

    def depends(self, tree: Any) -> bool:
        shadowed = (each for each in _tensors(tree) if _address(each) in self._shadows)
        return any((self._shadow(each) != _CONSTANT).any() for each in shadowed)

    def read(self, tensor: Tensor) -> Value:
        numbers = tensor.numpy(force=True).astype(float)
        if not self.depends(tensor):
            return numbers
        serials = self._shadow(tensor).copy()
        if (fixed := serials == _CONSTANT).any():
            serials[fixed] = self.graph.serials(numbers[fixed])
        return serials

    def write(self, tensor: Tensor, value: Value) -> None:
        if tensor.numel():
            size = tensor.untyped_storage().nbytes() // tensor.element_size()
            self._shadows.setdefault(_address(tensor), (tensor, np.full(size, _CONSTANT)))
            self._shadow(tensor)[...] = _CONSTANT if is_constant(value) else value

    def _moved(self, func: Any, args: Sequence[Any], kwargs: Any, chooser: int | None) -> Value:
        def shadow(tensor: Tensor) -> Tensor:
            return torch.from_numpy(self._shadow(tensor).copy()).to(tensor.device)

        moved = [
            a if k == chooser else tree_map_only(Tensor, shadow, a) for k, a in enumerate(args)
        ]
        return func(*moved, **kwargs).numpy(force=True)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        before, self.busy = self.busy, True
        try:
            return self._record(func, args, kwargs or {})
        finally:
            self.busy = before

    def _record(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name = func.overloadpacket.__name__.removesuffix("_")
        only_view = func.is_view or torch.Tag.inplace_view in func.tags or name == "_unsafe_view"
        if only_view or name.startswith(_CREATIONS) or not self.depends((args, kwargs)):
            return func(*args, **kwargs)
        if name == "equal":  # GPyTorch asks whether two sets of points are one and the same
            a, b = map(self.read, args)
            if a.shape != b.shape or np.array_equal(a, b):
                return func(*args)
        chooser = _MOVES.get(name)
        accumulates = name == "index_put" and any(args[3:])
        if name in _MOVES and not (accumulates or (chooser and self.depends(args[chooser]))):
            values: Any = self._moved(func, args, kwargs, chooser)
        elif name in RULES:
            options = {key: value for key, value in kwargs.items() if key != "out"}
            given, options = tree_map_only(Tensor, self.read, (args, options))
            if name == "index" and any(each.dtype == torch.bool for each in _tensors(args[1])):
                raise UntraceableError("it picks elements by a condition on the inputs")
            values = RULES[name](self.graph, *given, **options)
        else:
            return self._decomposed(func, name, args, kwargs)
        result = func(*args, **kwargs)
        values = values if isinstance(values, tuple) else (values,)
        for tensor, value in zip(_tensors(result), values, strict=True):
            converts = name in ("_to_copy", "copy") and args[name == "copy"].dtype != tensor.dtype
            self.write(tensor, _converted(self.graph, value, tensor.dtype) if converts else value)
        return result

    def _decomposed(self, func: Any, name: str, args: Any, kwargs: Any) -> Any:
        if name in ("_local_scalar_dense", "equal"):
            raise UntraceableError("it branches on the values of the inputs")
        if func in _decompositions():
            with self:
                result = _decompositions()[func](*args, **kwargs)
            if result is not NotImplemented:
                return result
        raise UntraceableError(f"it uses the operation {name}, which the targets lack")


def _converted(graph: Graph, value: Value, dtype: torch.dtype) -> Value:
    if dtype.is_floating_point:
        return value
    return RULES["ne"](graph, value, 0) if dtype == torch.bool else RULES["trunc"](graph, value)


class _KeptInTorch(TorchFunctionMode):
    """NumPy's view of a tensor is invisible to the recorder, and would pass for a constant."""

    def __init__(self, recorder: _Recorder) -> None:
        super().__init__()
        self.recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _LEAVING_TORCH and not self.recorder.busy and self.recorder.depends(args[0]):
            raise UntraceableError("it computes with the inputs outside torch")
        return func(*args, **(kwargs or {}))


def trace(graph: Graph, function: Callable[[Tensor], Sequence[Tensor]], x: Tensor) -> list[Value]:
    """Add `function` to the graph, by running it at one point `x`, and return its results."""
    recorder, x = _Recorder(graph), x.clone()
    recorder.write(x, graph.input.reshape(x.shape))
    with torch.no_grad(), _KeptInTorch(recorder), recorder:
        results = function(x)
    return list(map(recorder.read, results))
