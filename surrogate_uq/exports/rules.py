"""Torch's operations in terms of the graph's. A rule takes the graph, then torch's arguments."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from surrogate_uq.exports.graph import Graph, Value, as_value, strides_of

Rule = Callable[..., Any]

_ERFC_DEGREE = 30  # of a Chebyshev series, whose relative error is then that of rounding


class UntraceableError(ValueError):
    """A computation that no fixed graph can follow. The message is a clause that says why."""


def _plain(op: str) -> Rule:
    return lambda g, *values: g.map(op, *values)


def _not(g: Graph, a: Value) -> Value:
    return g.map("eq", a, 0)


def _truth(g: Graph, a: Value) -> Value:
    return _not(g, _not(g, a))


def _exp(g: Graph, a: Value) -> Value:
    return g.map("exp2", g.map("mul", a, 1 / math.log(2)))


def _expm1(g: Graph, a: Value) -> Value:
    """Near zero, eᵃ − 1 = tanh(a/2) (eᵃ + 1) loses no digits."""
    power = _exp(g, a)
    return g.map("mul", g.map("tanh", g.map("mul", a, 0.5)), g.map("add", power, 1))


def _log1p(g: Graph, a: Value) -> Value:
    """The rounding of 1 + a cancels in a log(u) / (u − 1)."""
    u = g.map("add", a, 1)
    corrected = g.map("mul", g.map("log", u), g.map("div", a, g.map("sub", u, 1)))
    return g.map("where", g.map("eq", u, 1), a, corrected)


def _erfc(g: Graph, a: Value) -> Value:
    """exp(−a²) t P(t) for a ≥ 0, with t = 2 / (2 + a) and a polynomial P that interpolates."""
    series = np.polynomial.Chebyshev.interpolate(
        lambda t: special.erfcx(2 / t - 2) / t, _ERFC_DEGREE, domain=[0, 1]
    )
    t = g.map("div", 2, g.map("add", g.map("abs", a), 2))
    centred, total = g.map("sub", g.map("mul", t, 2), 1), as_value(0)
    for coefficient in np.polynomial.chebyshev.cheb2poly(series.coef)[::-1]:
        total = g.map("add", g.map("mul", total, centred), coefficient)
    tail = g.map("mul", g.map("mul", total, t), _exp(g, g.map("mul", g.map("mul", a, a), -1)))
    return g.map("where", g.map("lt", a, 0), g.map("sub", 2, tail), tail)


def _sign(g: Graph, a: Value) -> Value:
    return g.map("sub", g.map("lt", 0, a), g.map("lt", a, 0))


def _asinh(g: Graph, a: Value) -> Value:
    size, root = g.map("abs", a), _hypot(g, a, as_value(1))
    excess = g.map("div", g.map("mul", a, a), g.map("add", root, 1))
    return g.map("mul", _sign(g, a), _log1p(g, g.map("add", size, excess)))


def _hypot(g: Graph, a: Value, b: Value) -> Value:
    return g.map("sqrt", g.map("add", g.map("mul", a, a), g.map("mul", b, b)))


def _round(g: Graph, a: Value) -> Value:
    """A half goes to the even neighbour."""
    up = g.map("floor", g.map("add", a, 0.5))
    even = g.map("mul", g.map("floor", g.map("mul", up, 0.5)), 2)
    return g.map("where", g.map("eq", g.map("sub", up, a), 0.5), even, up)


def _trunc(g: Graph, a: Value) -> Value:
    return g.map("mul", _sign(g, a), g.map("floor", g.map("abs", a)))


def _divide(g: Graph, a: Value, b: Any, rounding_mode: str | None = None) -> Value:
    ratio = g.map("div", a, b)
    return RULES[rounding_mode](g, ratio) if rounding_mode else ratio


def _power(g: Graph, a: Any, b: Any) -> Value:
    if not isinstance(b, np.ndarray) and b in (2, 3, 4):
        return g.map("mul", a, _power(g, a, b - 1))
    return g.map("pow", a, b)


def _clamp(g: Graph, a: Value, min: Any = None, max: Any = None) -> Value:
    a = a if min is None else g.map("max", a, min)
    return a if max is None else g.map("min", a, max)


def _scaled_sum(g: Graph, a: Any, b: Any, beta: float = 1, alpha: float = 1) -> Value:
    return g.map("add", g.map("mul", a, beta) if beta else 0, g.map("mul", b, alpha))


def _reduce(op: str, g: Graph, a: Value, dim: Any = None, keepdim: bool = False, **_: Any) -> Value:
    a = np.atleast_1d(a)
    axes = [int(k) % a.ndim for k in np.atleast_1d(range(a.ndim) if dim in (None, []) else dim)]
    kept = [size for axis, size in enumerate(a.shape) if axis not in axes]
    result = g.reduce(op, np.moveaxis(a, axes, range(-len(axes), 0)).reshape(*kept, -1))
    return np.expand_dims(result, axes) if keepdim else result


def _mean(g: Graph, a: Value, *where: Any, **options: Any) -> Value:
    total = _reduce("add", g, a, *where, **options)
    return g.map("div", total, a.size // total.size)


def _norm(g: Graph, a: Value, order: float = 2, *where: Any, **options: Any) -> Value:
    if order == 2:
        return g.map("sqrt", _reduce("add", g, g.map("mul", a, a), *where, **options))
    if order not in (1, math.inf):
        raise UntraceableError(f"it takes a norm of order {order}")
    return _reduce("add" if order == 1 else "max", g, g.map("abs", a), *where, **options)


def _distances(g: Graph, a: Value, b: Value, order: float = 2, *_: Any) -> Value:
    return _norm(g, g.map("sub", a[..., :, None, :], b[..., None, :, :]), order, -1)


def _softmax(g: Graph, a: Value, dim: int, *_: Any) -> Value:
    powers = _exp(g, g.map("sub", a, _reduce("max", g, a, dim, True)))
    return g.map("div", powers, _reduce("add", g, powers, dim, True))


def _cumulative(op: str, g: Graph, a: Value, dim: int, **_: Any) -> Value:
    """Each pass doubles the number of terms that every partial result holds."""
    a, reach = np.moveaxis(a, dim, 0), 1
    while reach < len(a):
        a, reach = np.concatenate([a[:reach], g.map(op, a[reach:], a[:-reach])]), 2 * reach
    return np.moveaxis(a, 0, dim)


def _gather(g: Graph, a: Value, dim: int, index: Value, **_: Any) -> Value:
    strides, grid = strides_of(a.shape), np.indices(index.shape, float, sparse=True)
    base = sum(strides[k] * grid[k] for k in range(a.ndim) if k != dim % a.ndim)
    return g.take(a, g.map("add", g.map("mul", index, strides[dim]), base))


def _index(g: Graph, a: Value, indices: Sequence[Value | None]) -> Value:
    """As in NumPy, the indices' axes replace those indexed if these adjoin, and otherwise lead."""
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    axes = list(given)
    source = np.moveaxis(a, axes, range(len(axes)))
    rest, position = source.shape[len(axes) :], as_value(0)
    for axis, index in given.items():
        wrapped = g.map("add", index, g.map("mul", g.map("lt", index, 0), a.shape[axis]))
        position = g.map("add", g.map("mul", position, a.shape[axis]), wrapped)
    within = np.arange(math.prod(rest), dtype=float).reshape(rest)
    starts = g.map("mul", position, within.size)[(..., *[None] * len(rest))]
    result = g.take(source, g.map("add", starts, within))
    lead = axes[0] if axes[-1] - axes[0] < len(axes) else 0
    return np.moveaxis(result, range(position.ndim), range(lead, lead + position.ndim))


def _top(
    g: Graph, a: Value, k: int, dim: int = -1, largest: bool = True, *_: Any
) -> tuple[Value, Value]:
    lined = np.moveaxis(a, dim, -1)
    order = g.smallest(g.map("mul", lined, -1 if largest else 1), k)
    return np.moveaxis(_gather(g, lined, -1, order), -1, dim), np.moveaxis(order, -1, dim)


def _sort(g: Graph, a: Value, dim: int = -1, descending: bool = False, **_: Any) -> Any:
    return _top(g, a, a.shape[dim], dim, descending)


def _place(op: str, g: Graph, a: Value, dim: int | None = None, keepdim: bool = False) -> Value:
    a, dim = (a.ravel(), 0) if dim is None else (a, dim)
    order = _top(g, a, 1, dim, op == "max")[1]
    return order if keepdim else order.squeeze(dim)


def _extreme(op: str, g: Graph, a: Value, *where: Any) -> Any:
    value = _reduce(op, g, a, *where)
    return (value, _place(op, g, a, *where)) if where else value


def _search(
    g: Graph, edges: Value, a: Value, right: bool = False, side: str | None = None, **_: Any
) -> Value:
    edges = edges if edges.ndim == 1 else edges[..., None, :]
    return g.reduce("add", g.map("le" if right or side == "right" else "lt", edges, a[..., None]))


def _cholesky(g: Graph, a: Value, upper: bool = False, **_: Any) -> tuple[Value, Value]:
    """It reports success: a matrix that is not positive definite gives NaN, or an error."""
    factor = g.cholesky(a)
    return factor.mT if upper else factor, as_value(0)


def _solve_triangular(
    g: Graph, a: Value, b: Value, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Value:
    if unitriangular:
        a = g.map("where", np.eye(a.shape[-1]), 1, a)
    if not left:
        return _solve_triangular(g, a.mT, b.mT, upper=not upper).mT
    if upper:  # reversing both axes makes it lower
        return np.flip(g.solve(np.flip(a, (-2, -1)), np.flip(b, -2)), -2)
    return g.solve(a, b)


def _cholesky_solve(g: Graph, b: Value, factor: Value, upper: bool = False) -> Value:
    lower = factor.mT if upper else factor
    return _solve_triangular(g, lower.mT, _solve_triangular(g, lower, b, upper=False), upper=True)


def _pad(g: Graph, a: Value, pad: Sequence[int], value: float = 0) -> Value:
    ends = np.reshape([*pad, *[0] * (2 * a.ndim - len(pad))], (-1, 2))[::-1]
    kept = tuple(slice(-min(low, 0), min(high, 0) or None) for low, high in ends)
    return np.pad(a[kept], ends.clip(0), constant_values=g.serials(as_value(value)))


def _product_sum(g: Graph, c: Value, a: Value, b: Value, **factors: float) -> Value:
    return _scaled_sum(g, c, g.matmul(a, b), **factors)


_SAME_NAME = ("mul", "lt", "le", "eq", "where", "abs", "floor", "sqrt", "rsqrt", "exp2", "log")
RULES: dict[str, Rule] = {op: _plain(op) for op in (*_SAME_NAME, "sin", "cos", "tanh")} | {
    "_to_copy": lambda g, a, **_: a,
    "copy": lambda g, _, a, *__: a,
    "fill": lambda g, _, a: as_value(a),
    "zero": lambda g, _: as_value(0),
    "add": lambda g, a, b, alpha=1: _scaled_sum(g, a, b, 1, alpha),
    "sub": lambda g, a, b, alpha=1: g.map("sub", a, g.map("mul", b, alpha)),
    "rsub": lambda g, a, b, alpha=1: g.map("sub", b, g.map("mul", a, alpha)),
    "neg": lambda g, a: g.map("mul", a, -1),
    "div": _divide,
    "reciprocal": lambda g, a: g.map("div", 1, a),
    "addcmul": lambda g, c, a, b, value=1: _scaled_sum(g, c, g.map("mul", a, b), 1, value),
    "addcdiv": lambda g, c, a, b, value=1: _scaled_sum(g, c, g.map("div", a, b), 1, value),
    "pow": _power,
    "hypot": _hypot,
    "exp": _exp,
    "expm1": _expm1,
    "log1p": _log1p,
    "log2": lambda g, a: g.map("div", g.map("log", a), math.log(2)),
    "log10": lambda g, a: g.map("div", g.map("log", a), math.log(10)),
    "sigmoid": lambda g, a: g.map("div", 1, g.map("add", _exp(g, g.map("mul", a, -1)), 1)),
    "sinh": lambda g, a: _scaled_sum(g, _expm1(g, a), _expm1(g, g.map("mul", a, -1)), 0.5, -0.5),
    "cosh": lambda g, a: _scaled_sum(g, _exp(g, a), _exp(g, g.map("mul", a, -1)), 0.5, 0.5),
    "asinh": _asinh,
    "erfc": _erfc,
    "erf": lambda g, a: g.map("sub", 1, _erfc(g, a)),
    "sign": _sign,
    "sgn": _sign,
    "round": _round,
    "trunc": _trunc,
    "ceil": lambda g, a: g.map("mul", g.map("floor", g.map("mul", a, -1)), -1),
    "maximum": _plain("max"),
    "minimum": _plain("min"),
    "clamp": _clamp,
    "clamp_min": _plain("max"),
    "clamp_max": _plain("min"),
    "relu": lambda g, a: g.map("max", a, 0),
    "gt": lambda g, a, b: g.map("lt", b, a),
    "ge": lambda g, a, b: g.map("le", b, a),
    "ne": lambda g, a, b: _not(g, g.map("eq", a, b)),
    "isnan": lambda g, a: _not(g, g.map("eq", a, a)),
    "isinf": lambda g, a: g.map("eq", g.map("abs", a), math.inf),
    "logical_not": _not,
    "bitwise_not": _not,
    "logical_and": lambda g, a, b: _truth(g, g.map("mul", a, b)),
    "bitwise_and": _plain("min"),
    "logical_or": lambda g, a, b: g.map("max", _truth(g, a), _truth(g, b)),
    "bitwise_or": _plain("max"),
    "masked_fill": lambda g, a, mask, value: g.map("where", mask, value, a),
    "sum": partial(_reduce, "add"),
    "prod": partial(_reduce, "mul"),
    "amax": partial(_reduce, "max"),
    "amin": partial(_reduce, "min"),
    "any": lambda g, a, *where: _reduce("max", g, _truth(g, a), *where),
    "all": lambda g, a, *where: _reduce("min", g, _truth(g, a), *where),
    "max": partial(_extreme, "max"),
    "min": partial(_extreme, "min"),
    "argmax": partial(_place, "max"),
    "argmin": partial(_place, "min"),
    "mean": _mean,
    "linalg_vector_norm": _norm,
    "_cdist_forward": _distances,
    "_euclidean_dist": _distances,
    "_softmax": _softmax,
    "cumsum": partial(_cumulative, "add"),
    "cumprod": partial(_cumulative, "mul"),
    "constant_pad_nd": _pad,
    "gather": _gather,
    "index": _index,
    "index_select": lambda g, a, dim, index: _index(g, a, [*[None] * (dim % a.ndim), index]),
    "topk": _top,
    "sort": _sort,
    "searchsorted": _search,
    "bucketize": lambda g, a, edges, **options: _search(g, edges, a, **options),
    "mm": Graph.matmul,
    "bmm": Graph.matmul,
    "mv": lambda g, a, b: g.matmul(a, b[:, None])[:, 0],
    "dot": lambda g, a, b: g.reduce("add", g.map("mul", a, b)),
    "addmm": _product_sum,
    "baddbmm": _product_sum,
    "linalg_cholesky_ex": _cholesky,
    "linalg_solve_triangular": _solve_triangular,
    "cholesky_solve": _cholesky_solve,
}
