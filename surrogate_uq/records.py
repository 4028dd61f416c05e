"""The classes that an archive may hold, each under a name that outlives refactoring."""

from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T", bound=Callable[..., Any])

RECORDS: dict[str, Callable[..., Any]] = {}


def record(name: str) -> Callable[[T], T]:
    """Allow a dataclass or an estimator in archives, under `name`.

    A dataclass is stored as its fields; an estimator as its parameters and its attributes
    that end in an underscore. Those names and `name` are part of the archive format. A
    function builds the present form of a record that earlier releases wrote, from its fields.
    """

    def register(cls: T) -> T:
        RECORDS[name] = cls
        return cls

    return register
