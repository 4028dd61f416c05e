"""Tensors in nested tuples and lists. torch's own helpers for this are private."""

from collections.abc import Iterator
from typing import Any, TypeVar

Nested = TypeVar("Nested")


def leaves(nested: Any) -> list[Any]:
    """All that is not a tuple or a list, in order."""
    if not isinstance(nested, tuple | list):
        return [nested]
    return [leaf for part in nested for leaf in leaves(part)]


def with_leaves(nested: Nested, new: Iterator[Any]) -> Nested:
    """The same tuples and lists around the next values of `new`."""
    if not isinstance(nested, tuple | list):
        return next(new)
    build = getattr(nested, "_make", type(nested))  # a named tuple is not built from one list
    return build([with_leaves(part, new) for part in nested])
