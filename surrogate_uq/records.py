"""The classes that an archive may hold, each under a name that outlives refactoring."""

from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T", bound=Callable[..., Any])

RECORDS: dict[str, Callable[..., Any]] = {}  # what is built when a name is read
RECORD_NAMES: dict[Callable[..., Any], str] = {}  # what is written for a class


def is_user_name(name: str) -> bool:
    """Users' names have a dot and the library's have none, so no release can take a user's name."""
    return "." in name


def record(name: str) -> Callable[[T], T]:
    """Allow a dataclass or a model in archives. Use it as a class decorator.

    A dataclass is stored as its fields. A model is stored as its constructor's arguments and its
    attributes that end in an underscore. Those names and `name` are part of the archive, so keep
    them when you rename the class. To read a record whose class is gone, decorate a function that
    takes the old fields and returns the new object.

    Parameters
    ----------
    name
        The name in archives. Outside this library it starts with a prefix of your own and a dot,
        as in "mylab.spline".

    Returns
    -------
    callable
        The decorator. It raises ValueError if `name` has no prefix, or belongs to another class.

    Examples
    --------
    >>> import surrogate_uq as suq
    >>> from dataclasses import dataclass
    >>> @suq.record("mylab.beam")
    ... @dataclass(frozen=True)
    ... class Beam:
    ...     spans: int
    >>> suq.save(Beam(3), "beam.h5")
    >>> suq.load("beam.h5")
    Beam(spans=3)
    """
    if not isinstance(name, str):
        raise TypeError(f'record takes a name, as in @record("mylab.spline"), not {name!r}')

    def register(cls: T) -> T:
        if not (is_user_name(name) or cls.__module__.startswith("surrogate_uq.")):
            raise ValueError(
                "record names without a dot are reserved for surrogate_uq; give yours a prefix, "
                f"as in 'mylab.{name}'"
            )
        # Running a notebook cell again, or reloading a module, defines the same class anew.
        earlier = RECORDS.get(name, cls)
        owner = f"{earlier.__module__}.{earlier.__qualname__}"
        if owner != f"{cls.__module__}.{cls.__qualname__}":
            raise ValueError(f"the record name {name!r} belongs to {owner}; choose another")
        RECORDS[name], RECORD_NAMES[cls] = cls, name
        return cls

    return register
