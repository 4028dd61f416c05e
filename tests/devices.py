"""Finds, on a CPU, what would fail in a CUDA graph."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only


class Tape(TorchDispatchMode):
    """Imitates a CUDA graph: it repeats one call's operations, and none of its Python."""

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
