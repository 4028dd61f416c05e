"""Checks on options, with messages that name the option, the requirement and the value."""

from collections.abc import Collection
from numbers import Integral, Real

import numpy as np


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def require_flag(name: str, value: object) -> None:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, not {value!r}")


def require_positive(name: str, value: object) -> None:
    if not (isinstance(value, Real) and float(value) > 0):
        raise ValueError(f"{name} must be a positive number, not {value!r}")


def require_count(name: str, value: object, minimum: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, not {value!r}")
