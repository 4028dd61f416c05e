"""Runs a graph of array operations with NumPy alone. Each Python export holds a copy of this file.

A graph describes the prediction at one point. Here every value has a leading axis for the points.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "pow": np.power,
    "max": np.maximum,
    "min": np.minimum,
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "where": np.where,
    "abs": np.abs,
    "floor": np.floor,
    "sqrt": np.sqrt,
    "rsqrt": lambda a: 1 / np.sqrt(a),
    "exp2": np.exp2,
    "log": np.log,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
}
REDUCTIONS: dict[str, Callable[..., Any]] = {
    "reduce_add": np.sum,
    "reduce_mul": np.prod,
    "reduce_max": np.max,
    "reduce_min": np.min,
}
_BLOCK_VALUES = 2**19  # in the largest working array, so that it stays in the cache
_SOLVED_ROWS = 32  # of a triangle at a time, which leaves most of the work to matrix products


class View(NamedTuple):
    """Elements of a node's flat result: that at index i is number offset + Σ i · strides."""

    node: int
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class Node(NamedTuple):
    """One operation. Every result is float64, with 0 and 1 for false and true.

    input      the point
    constant   `data`
    gather     the elements numbered `data`, of the arguments laid end to end
    take       the elements of the first argument that the second numbers
    smallest   the positions of the smallest values along the last axis, in rising order
    matmul     (b, m, k) times (b, k, n)
    cholesky   the lower factors of (b, n, n), each packed by rows into n (n + 1) / 2 numbers
    solve      L⁻¹ times each row of (b, m, n), for such packed factors L
    and those in `ELEMENTWISE`, which broadcast, and in `REDUCTIONS`, over the last axis.
    """

    op: str
    shape: tuple[int, ...]
    args: tuple[View, ...] = ()
    data: Any = None


def needed(nodes: Sequence[Node], results: Iterable[int]) -> list[int]:
    """The nodes on which these results depend, in an order in which they can run."""
    wanted = set(results)
    for index in range(len(nodes) - 1, -1, -1):
        if index in wanted:
            wanted.update(view.node for view in nodes[index].args)
    return sorted(wanted)


def unpack_triangles(packed: Any, size: int) -> Any:
    """(..., size (size + 1) / 2) as (..., size, size)."""
    lower, mask = np.zeros((*packed.shape[:-1], size, size)), np.tri(size, dtype=bool)
    for index in np.ndindex(packed.shape[:-1]):
        lower[index][mask] = packed[index]
    return lower


def _solve(lower: Any, a: Any) -> Any:
    """Substitution in blocks. A product with L⁻¹ would lose digits that small variances need."""
    points, batch, rows, size = a.shape
    if len(lower) == 1 < points:  # the points share L, so their rows make one system
        joined = _solve(lower, a.swapaxes(0, 1).reshape(1, batch, -1, size))
        return joined.reshape(batch, points, rows, size).swapaxes(0, 1)
    solved = np.empty((max(points, len(lower)), batch, size, rows))
    for start in range(0, size, _SOLVED_ROWS):
        part = slice(start, start + _SOLVED_ROWS)
        rest = a[..., part].swapaxes(2, 3) - lower[..., part, :start] @ solved[:, :, :start]
        solved[:, :, part] = np.linalg.solve(lower[..., part, part], rest)
    return solved.swapaxes(2, 3)


def _matmul(a: Any, b: Any) -> Any:
    if len(b) > 1:
        return a @ b
    points, batch, rows, inner = a.shape  # the points share b, so they make one large product
    product = a.swapaxes(0, 1).reshape(batch, points * rows, inner) @ b[0]
    return product.reshape(len(product), points, rows, -1).swapaxes(0, 1)


class Evaluator:
    """A function from points, (n, d), to the flat results of some nodes."""

    def __init__(self, nodes: Sequence[Node], results: Sequence[int]) -> None:
        self.nodes, self.results, self.order = nodes, results, needed(nodes, results)
        self.last_use = {view.node: index for index in self.order for view in nodes[index].args}
        working = (nodes[index].shape for index in self.order if nodes[index].op != "constant")
        self.block = max(_BLOCK_VALUES // max(map(np.prod, working), default=1), 1)
        self.triangles: dict[int, Any] = {}

    def __call__(self, x: Any) -> list[Any]:
        step = int(self.block)
        with np.errstate(all="ignore"):  # both sides of a `where` are computed
            blocks = [self._run(x[start : start + step]) for start in range(0, len(x), step)]
        return [np.concatenate(parts) for parts in zip(*blocks, strict=True)]

    def _run(self, x: Any) -> list[Any]:
        values: dict[int, Any] = {}

        def read(view: View) -> Any:
            flat = values[view.node]
            strides = (flat.strides[0], *(8 * stride for stride in view.strides))
            return np.ndarray((len(flat), *view.shape), float, flat, 8 * view.offset, strides)

        for index in self.order:
            node = self.nodes[index]
            value = self._apply(index, node, list(map(read, node.args)), x)
            values[index] = np.ascontiguousarray(value, float).reshape(len(value), -1)
            for source in {view.node for view in node.args}:
                if self.last_use[source] == index and source not in self.results:
                    del values[source]
        return [np.broadcast_to(values[k], (len(x), values[k].shape[1])) for k in self.results]

    def _apply(self, index: int, node: Node, args: list[Any], x: Any) -> Any:
        if node.op in ELEMENTWISE:
            return ELEMENTWISE[node.op](*args)
        if node.op in REDUCTIONS:
            return REDUCTIONS[node.op](args[0], -1)
        if node.op == "input":
            return x
        if node.op == "constant":
            return node.data[None]
        if node.op == "gather":
            parts = [np.broadcast_to(part, (len(x), part.shape[1])) for part in args]
            return np.concatenate(parts, 1)[:, node.data]
        if node.op == "take":
            return np.take_along_axis(args[0], args[1].reshape(len(args[1]), -1).astype(int), 1)
        if node.op == "smallest":
            return np.argsort(args[0], -1, kind="stable")[..., : node.shape[-1]]
        if node.op == "cholesky":
            return np.linalg.cholesky(args[0])[..., np.tri(args[0].shape[-1], dtype=bool)]
        if node.op == "solve":
            if (lower := self.triangles.get(index)) is None:
                lower = unpack_triangles(args[1], node.shape[-1])
            if self.nodes[node.args[1].node].op == "constant":
                self.triangles[index] = lower
            return _solve(lower, args[0])
        return _matmul(*args)
