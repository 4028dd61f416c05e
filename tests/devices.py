"""Finds, on a CPU, what would fail on a GPU."""

import sys
from pathlib import Path

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._device import _device_constructors
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

import surrogate_uq

PACKAGE = str(Path(surrogate_uq.__file__).parent)
_TAKE_ARRAYS = {"new_tensor", "tensor", "as_tensor", "__getitem__", "__setitem__"}
_PRODUCTS = {"matmul", "__matmul__", "mm", "bmm", "mv", "dot"}


def _callers():
    """The frames that led here, innermost first, without torch's own."""
    frame = sys._getframe(2)
    while frame:
        if "/torch/" not in frame.f_code.co_filename:
            yield f"{frame.f_code.co_filename}:{frame.f_lineno} in {frame.f_code.co_name}"
        frame = frame.f_back


class NoDefaultDevice(TorchFunctionMode):
    """Fails when the package makes a tensor with no device, or mixes tensors with arrays."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        if func in _device_constructors() and kwargs.get("device") is None:
            where = sys._getframe(1).f_code.co_filename
            assert not where.startswith(PACKAGE), f"{name} has no device at {next(_callers())}"
        elif func in (torch.Tensor.__array__, torch.Tensor.numpy):
            own = next(c for c in _callers() if "-packages/" not in c or c.startswith(PACKAGE))
            assert not own.startswith(PACKAGE) or own.endswith(" to_numpy"), f"no to_numpy at {own}"
        elif name not in _TAKE_ARRAYS and any(type(arg) is np.ndarray and arg.ndim for arg in args):
            own = next(_callers())
            assert not own.startswith(PACKAGE), f"{name} is given an array at {own}"
        elif name in _PRODUCTS and not (args[0].is_floating_point() or args[0].is_complex()):
            own = next(_callers())
            assert not own.startswith(PACKAGE), f"CUDA has no {name} of integers, at {own}"
        return func(*args, **kwargs)


class Tape(TorchDispatchMode):
    """Stands in for a CUDA graph: it repeats one call's operations, and none of its Python."""

    def __init__(self, function, arguments):
        super().__init__()
        self.inputs, self.steps = tree_map(torch.clone, arguments), []
        with self:
            self.outputs = function(*self.inputs)

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        self.steps.append((func, args, kwargs or {}, result))
        return result

    def __call__(self, *arguments):
        now = {}  # by memory and layout, since autograd hands out new objects for saved tensors

        def key(tensor):
            place = tensor.untyped_storage()._cdata, tensor.storage_offset()
            return *place, tensor.shape, tensor.stride()

        def note(recorded, fresh):
            pairs = zip(tree_leaves(recorded), tree_leaves(fresh), strict=True)
            now.update({key(old): new for old, new in pairs if isinstance(old, torch.Tensor)})

        def current(values):
            return tree_map_only(torch.Tensor, lambda t: now.get(key(t), t), values)

        with torch.no_grad():
            note(self.inputs, tree_map(torch.clone, arguments))
            for func, args, kwargs, result in self.steps:
                note(result, func(*current(args), **current(kwargs)))
            return tree_map(torch.clone, current(self.outputs))
