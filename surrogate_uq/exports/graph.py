"""Building the graph of array operations that every target is written from.

A value is a NumPy array. If it holds floats, it is a constant. If it holds integers, each is the
serial number of one element of a node's result. So slicing, transposing, broadcasting and joining
values is plain NumPy and adds nothing to the graph; an operation reads its arguments through
whatever strided view their serial numbers amount to. Operations on constants alone are done at
once, and an operation that is asked for twice is stored once.
"""

import hashlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from surrogate_uq.exports.runtime import ELEMENTWISE, REDUCTIONS, Node, View, needed

Value = NDArray[Any]

SHORT_SUM = 32  # a product with a sum this short is unrolled, and runs along its result instead
_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "div": 1, "pow": 1}  # as the second argument


def is_constant(value: Value) -> bool:
    return value.dtype.kind == "f"


def as_value(value: Any) -> Value:
    """A Python number as a constant; a value as it is."""
    return np.asarray(value if isinstance(value, np.ndarray | np.generic) else float(value))


def strides_of(shape: Sequence[int]) -> tuple[int, ...]:
    """Those of a row-major array, with 0 for an axis of length one."""
    return tuple(math.prod(shape[k + 1 :]) * (size > 1) for k, size in enumerate(shape))


def _unbroadcast(value: Value, axes: Sequence[int]) -> Value:
    """Length one along each of `axes` where the value only repeats itself."""
    for axis in axes:
        lined = np.moveaxis(value, axis, 0)
        if len(lined) > 1 and (lined[1] == lined[0]).all() and (lined == lined[0]).all():
            value = np.moveaxis(lined[:1], 0, axis)
    return value


class Graph:
    """Nodes in an order in which they can run. The first is the point, `input`."""

    def __init__(self, inputs: int) -> None:
        self.nodes: list[Node] = []
        self._starts = [0]  # the first serial number of each node, and of the next
        self._known: dict[Any, int] = {}
        self.input = self._add("input", (inputs,))

    def _add(
        self, op: str, shape: tuple[int, ...], args: Sequence[View] = (), data: Any = None
    ) -> Value:
        data = None if data is None else np.array(data, order="C").ravel()
        key = op, shape, tuple(args), data is not None and hashlib.sha256(data).digest()
        index = self._known.setdefault(key, len(self.nodes))
        if index == len(self.nodes):
            self.nodes.append(Node(op, shape, tuple(args), data))
            self._starts.append(self._starts[-1] + math.prod(shape))
        return np.arange(self._starts[index], self._starts[index + 1]).reshape(shape)

    def serials(self, value: Value) -> Value:
        """The value as serial numbers, which a constant needs to be joined with others."""
        return (
            self._add("constant", (value.size,), data=value).reshape(value.shape)
            if is_constant(value)
            else value
        )

    def _owners(self, serials: Any) -> Any:
        return np.searchsorted(self._starts, serials, "right") - 1

    def _whole(self, index: int) -> View:
        size = math.prod(self.nodes[index].shape)
        return View(index, 0, (size,), strides_of((size,)))

    def _gather(self, value: Value) -> Value:
        sources, which = np.unique(self._owners(value.ravel()), return_inverse=True)
        views = [self._whole(int(source)) for source in sources]
        shifts = np.cumsum([0, *(view.shape[0] for view in views[:-1])])
        shifts -= np.take(self._starts, sources)
        return self._add("gather", value.shape, views, value.ravel() + shifts[which])

    def _view(self, value: Value) -> View:
        value = self.serials(value)
        first = int(value.flat[0])
        node = int(self._owners(first))
        units = np.eye(value.ndim, dtype=int) * (np.array(value.shape) > 1)
        strides = tuple(int(value[tuple(unit)]) - first for unit in units)
        grid: Sequence[Value] = np.indices(value.shape, sparse=True)
        strided = first + sum(stride * steps for stride, steps in zip(strides, grid, strict=True))
        inside = min(strides, default=0) >= 0 and value.flat[-1] < self._starts[node + 1]
        if not (inside and (value == strided).all()):
            return self._view(self._gather(value))
        return View(node, first - self._starts[node], value.shape, strides)

    def result(self, value: Value) -> int:
        """The node whose whole result is the value, flattened."""
        view = self._view(value.ravel())
        whole = view == self._whole(view.node)
        return view.node if whole else self._view(self._gather(self.serials(value.ravel()))).node

    def map(self, op: str, *arguments: Any) -> Value:
        """One of `ELEMENTWISE`, on values or Python numbers that broadcast together."""
        values = list(map(as_value, arguments))
        if all(map(is_constant, values)):
            with np.errstate(all="ignore"):
                return np.asarray(ELEMENTWISE[op](*values), dtype=float)
        shape = np.broadcast_shapes(*(value.shape for value in values))
        axes = range(len(shape))
        values = [_unbroadcast(v[(None,) * (len(shape) - v.ndim)], axes) for v in values]
        if op in ("add", "mul") and is_constant(values[0]):
            values.reverse()
        if op in _NEUTRAL and is_constant(values[1]) and (values[1] == _NEUTRAL[op]).all():
            return np.broadcast_to(values[0], shape)
        if op == "where" and is_constant(values[0]) and values[0].size == 1:
            return np.broadcast_to(values[1 if values[0].item() else 2], shape)
        small = np.broadcast_shapes(*(value.shape for value in values))
        units = tuple(axis for axis in axes if small[axis] == 1)
        views = [self._view(value.squeeze(units)) for value in values]
        squeezed = tuple(size for size in small if size > 1)
        last = self.nodes[views[-1].node]
        whole = views[-1][1:] == (0, last.shape, strides_of(last.shape))
        if op == "mul" and whole and last.op == "rsqrt" and last.args[0] == views[0]:
            op, views = "sqrt", views[:1]  # torch is faster with s / √s, and the targets with √s
        return np.broadcast_to(self._add(op, squeezed, views).reshape(small), shape)

    def reduce(self, op: str, value: Value) -> Value:
        """Over the last axis, by "add", "mul", "max" or "min"."""
        if is_constant(value):
            return np.asarray(REDUCTIONS[f"reduce_{op}"](value, -1))
        if value.shape[-1] == 1:
            return np.asarray(value[..., 0])
        rows = value.squeeze()
        return self._add(f"reduce_{op}", rows.shape[:-1], [self._view(rows)]).reshape(
            value.shape[:-1]
        )

    def matmul(self, a: Value, b: Value) -> Value:
        """(..., m, k) times (..., k, n)."""
        if is_constant(a):
            return a @ b if is_constant(b) else self.matmul(b.mT, a.mT).mT
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        (m, k), n = a.shape[-2:], b.shape[-1]
        a, b = (np.broadcast_to(v, (*batch, *v.shape[-2:])) for v in (a, b))
        a, b = _unbroadcast(a.reshape(-1, m, k), [0]), _unbroadcast(b.reshape(-1, k, n), [0])
        shape = (max(len(a), len(b)), m, n)
        if is_constant(b) and k > SHORT_SUM:  # stored so that the sum runs through adjacent numbers
            b = self.serials(b.mT).mT
        product = self._add("matmul", shape, [self._view(a), self._view(b)])
        return np.broadcast_to(product, (math.prod(batch), m, n)).reshape(*batch, m, n)

    def cholesky(self, a: Value) -> Value:
        """The lower factors of (..., n, n)."""
        if (n := a.shape[-1]) == 1:
            return self.map("sqrt", a)
        view, factor = self._view(a.reshape(-1, n, n)), np.full(a.shape, self.serials(as_value(0)))
        packed = self._add("cholesky", (view.shape[0], n * (n + 1) // 2), [view])
        factor[..., np.tri(n, dtype=bool)] = packed.reshape(*a.shape[:-2], -1)
        return factor

    def solve(self, lower: Value, b: Value) -> Value:
        """L⁻¹ B, for lower triangles (..., n, n) and B of shape (..., n, m)."""
        batch, (n, m) = np.broadcast_shapes(lower.shape[:-2], b.shape[:-2]), b.shape[-2:]
        if n == 1:
            return self.map("div", b, lower)
        packed = lower[..., np.tri(n, dtype=bool)]
        packed = np.broadcast_to(packed, (*batch, packed.shape[-1])).reshape(-1, packed.shape[-1])
        rows = np.broadcast_to(b.mT, (*batch, m, n)).reshape(-1, m, n)
        views = [self._view(rows), self._view(_unbroadcast(packed, [0]))]
        return self._add("solve", rows.shape, views).reshape(*batch, m, n).mT

    def take(self, source: Value, positions: Value) -> Value:
        """Elements of the flattened source. A position that lies outside it, as NaN does, is 0."""
        inside = self.map(
            "mul", self.map("le", 0, positions), self.map("lt", positions, source.size)
        )
        safe = self.map("where", inside, positions, 0)
        return self._add("take", safe.shape, [self._view(source.ravel()), self._view(safe)])

    def smallest(self, value: Value, count: int) -> Value:
        """The positions of the `count` smallest along the last axis. Of equals, the first leads."""
        return self._add("smallest", (*value.shape[:-1], count), [self._view(value)])

    def pruned(self, results: Sequence[int]) -> tuple[list[Node], list[int]]:
        """Only the nodes that these results need, and the results' positions among them."""
        place = {old: new for new, old in enumerate(needed(self.nodes, [0, *results]))}
        nodes = [
            node._replace(args=tuple(view._replace(node=place[view.node]) for view in node.args))
            for node in map(self.nodes.__getitem__, place)
        ]
        return nodes, [place[result] for result in results]
