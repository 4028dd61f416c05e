"""Finds, on a CPU, what would fail on a GPU."""

import sys
from pathlib import Path

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._device import _device_constructors

import surrogate_uq

PACKAGE = str(Path(surrogate_uq.__file__).parent)
_TAKE_ARRAYS = {"new_tensor", "tensor", "as_tensor", "__getitem__", "__setitem__"}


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
        return func(*args, **kwargs)
