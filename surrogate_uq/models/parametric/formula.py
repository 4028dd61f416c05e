"""A user's function of named parameters, recorded as arithmetic so that archives can hold it.

The function is called once with symbols. If all it does is in `_OPERATIONS`, the steps are kept
as JSON, and evaluating them can do nothing but that arithmetic.
"""

import json
import operator
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, fx

from surrogate_uq.records import record

Function = Callable[..., Tensor]

_OPERATORS = "add sub mul truediv pow neg mod matmul lt le gt ge eq ne and_ or_ invert getitem"
_FUNCTIONS = (
    "abs exp exp2 expm1 log log2 log10 log1p logaddexp sqrt rsqrt square reciprocal sign div "
    "sin cos tan asin acos atan atan2 arcsin arccos arctan sinh cosh tanh asinh acosh atanh sinc "
    "hypot erf erfc lgamma sigmoid relu clamp clip clamp_min clamp_max minimum maximum where "
    "sum prod mean stack cat squeeze unsqueeze flatten ones_like zeros_like"
)
_OPERATIONS: dict[str, Function] = {
    **{name: getattr(operator, name) for name in _OPERATORS.split()},
    **{name: getattr(torch, name) for name in _FUNCTIONS.split()},
    "softplus": torch.nn.functional.softplus,
}
_KEYWORDS = {"dim", "keepdim", "min", "max"}
_MAX_STEPS = 10_000


class _Recorder(fx.proxy.TracerBase):
    """Takes each operation on a symbol and appends [name, arguments, keywords] to `steps`."""

    def __init__(self) -> None:
        self.graph = fx.Graph()
        self.steps: list[Any] = []

    def symbol(self, index: int) -> fx.Proxy:
        return fx.Proxy(self.graph.placeholder(f"value_{index}", default_value=index), self)

    def create_proxy(
        self, kind: str, target: Any, args: Any, kwargs: Any, *_: Any, **__: Any
    ) -> Any:
        name = target if isinstance(target, str) else target.__name__
        if name not in _OPERATIONS or set(kwargs) - _KEYWORDS or len(self.steps) >= _MAX_STEPS:
            raise TypeError(f"it uses {name!r}")
        self.steps.append([name, _encode(args), {k: _encode(v) for k, v in kwargs.items()}])
        return self.symbol(len(self.steps) - 1)


def _encode(value: Any) -> Any:
    if isinstance(value, fx.Proxy):
        return {"step": value.node.args[0]}
    if isinstance(value, Tensor | np.ndarray):
        return {"constant": value.tolist()}
    if isinstance(value, slice):
        return {"slice": _encode((value.start, value.stop, value.step))}
    if isinstance(value, tuple | list):
        return [_encode(item) for item in value]
    if value is Ellipsis:
        return {"ellipsis": None}
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, Real):
        return int(value) if isinstance(value, Integral) else float(value)
    raise TypeError(f"it uses a {type(value).__name__}")


def _decode(item: Any, values: list[Tensor]) -> Any:
    match item:
        case {"step": int(index)}:
            return values[index]
        case {"constant": numbers}:
            return values[0].new_tensor(numbers)
        case {"slice": list(ends)}:
            return slice(*ends)
        case {"ellipsis": None}:
            return Ellipsis
        case list():
            return tuple(_decode(part, values) for part in item)
        case None | int() | float():
            return item
    raise ValueError(f"a formula cannot hold {item!r:.40}")


@record("formula")
@dataclass(frozen=True, eq=False)
class Formula:
    """`function(x, **parameters)`, with `steps` None if it is more than plain arithmetic."""

    name: str
    parameters: tuple[str, ...]
    steps: str | None

    @classmethod
    def recorded(cls, function: Function, parameters: Iterable[str]) -> Self:
        """What `function` does to symbols."""
        name, keys = getattr(function, "__name__", type(function).__name__), tuple(parameters)
        recorder = _Recorder()
        recorder.steps += [None] * (1 + len(keys))  # x and the parameters
        symbols = {key: recorder.symbol(k) for k, key in enumerate(keys, 1)}
        try:
            result = _encode(function(recorder.symbol(0), **symbols))
        except Exception:  # a user's code can fail on symbols in any way
            return cls(name, keys, None)
        steps = {"steps": recorder.steps[1 + len(keys) :], "result": result}
        return cls(name, keys, json.dumps(steps))

    @classmethod
    def of(cls, function: Function, x: Tensor, parameters: dict[str, Tensor]) -> Self:
        """Record `function`, and check the record against it at these arguments."""
        expected = function(x, **parameters)
        if not isinstance(expected, Tensor):
            raise TypeError(f"function must return a torch tensor, not {type(expected).__name__}")
        formula = cls.recorded(function, parameters)
        with suppress(Exception):  # the function has just run; only its record can be at fault
            actual = formula(x, **parameters)
            if actual.shape == expected.shape and actual.allclose(expected, 1e-14, 0, True):
                return formula
        return replace(formula, steps=None).using(function)

    def named(self, values: Tensor) -> dict[str, Tensor]:
        """A vector of parameters as keyword arguments."""
        return dict(zip(self.parameters, values.unbind(), strict=True))

    def using(self, function: Function) -> Self:
        """A copy that calls `function` itself. Archives hold fields only, so never the function."""
        copy = replace(self)
        vars(copy)["_function"] = function
        return copy

    @cached_property
    def _function(self) -> Function:
        if self.steps is None:
            raise RuntimeError(
                f"the function {self.name!r} is more than plain arithmetic, and archives hold no "
                "code; give it to the loaded model with model.attach(function)"
            )
        program = json.loads(self.steps)
        for name, _, keywords in program["steps"]:
            if name not in _OPERATIONS or set(keywords) - _KEYWORDS:
                raise ValueError(f"a formula cannot use {name!r:.40} with {list(keywords)}")
        return partial(_interpret, self.parameters, program)

    def __call__(self, x: Tensor, /, **parameters: Tensor) -> Tensor:
        return self._function(x, **parameters)


def _interpret(names: tuple[str, ...], program: Any, x: Tensor, /, **parameters: Tensor) -> Tensor:
    values = [x, *(parameters[name] for name in names)]
    for name, arguments, keywords in program["steps"]:
        options = {key: _decode(item, values) for key, item in keywords.items()}
        value = _OPERATIONS[name](*_decode(arguments, values), **options)
        if not isinstance(value, Tensor):
            raise ValueError("every step of a formula must give a tensor")
        values.append(value)
    return _decode(program["result"], values)


def for_each(function: Callable[..., Tensor], *batches: Tensor) -> Tensor:
    """Apply `function` to each row of the batches, at once unless it branches on their values."""
    if len(batches[0]) > 1:
        try:
            return torch.vmap(function)(*batches)
        except RuntimeError:
            pass  # a real error recurs below
    return torch.stack([function(*rows) for rows in zip(*batches, strict=True)])
