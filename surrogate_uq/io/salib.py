"""SALib's parameter files: for each input, a name, two numbers, a group and a family."""

import csv
from collections.abc import Callable
from typing import Any

import numpy as np

# What the two numbers mean for each family, as an entry of an inputs file.
_FAMILIES: dict[str, Callable[[float, float], dict[str, Any]]] = {
    "unif": lambda a, b: {"distribution": "uniform", "lower": a, "upper": b},
    "logunif": lambda a, b: {"distribution": "loguniform", "lower": a, "upper": b},
    "norm": lambda a, b: {"distribution": "normal", "mean": a, "std": b},
    "lognorm": lambda a, b: {"distribution": "scipy.stats.lognorm", "s": b, "scale": _exp(a)},
    "triang": lambda a, b: {"distribution": "triangular", "lower": 0.0, "mode": a * b, "upper": a},
    "weibull": lambda a, b: {"distribution": "weibull", "shape": a, "scale": b},
}


def _exp(value: float) -> float:
    with np.errstate(over="ignore"):
        return float(np.exp(value))


def _fields(line: str) -> list[str]:
    separator = next((mark for mark in ";,\t" if mark in line), " ")
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def parameter_file(text: str) -> dict[str, Any]:
    """The same inputs and groups, as a parsed TOML file of inputs would give them."""
    document: dict[str, Any] = {}
    groups: dict[str, list[str]] = {}
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if not line or line.startswith("#"):
            continue
        name, first, second, group, family, extra, *_ = [*_fields(line), *[""] * 5]
        try:
            entry = _FAMILIES[family or "unif"](float(first), float(second))
        except (KeyError, ValueError):
            entry = None
        if entry is None or extra or name in document:
            raise ValueError(
                f"line {number} of a SALib parameter file needs a new name, two numbers, and "
                f"optionally a group and one of {', '.join(_FAMILIES)}; got {line!r:.80}"
            )
        document[name] = entry
        groups.setdefault(name if group in ("", "NA") else group, []).append(name)
    return document | ({"groups": groups} if list(groups) != list(document) else {})
