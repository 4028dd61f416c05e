"""NIST's 27 certified nonlinear regression problems (Statistical Reference Datasets).

The .dat files come from NIST and are read from a folder the caller names.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import pi
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, atan, cos, exp, sin

Function = Callable[..., Tensor]


def _saturation(x: Tensor, b1: Tensor, b2: Tensor) -> Tensor:
    return b1 * (1 - exp(-b2 * x))


def _chwirut(x: Tensor, b1: Tensor, b2: Tensor, b3: Tensor) -> Tensor:
    return exp(-b1 * x) / (b2 + b3 * x)


def _gauss(x: Tensor, **b: Tensor) -> Tensor:
    first = b["b3"] * exp(-(((x - b["b4"]) / b["b5"]) ** 2))
    second = b["b6"] * exp(-(((x - b["b7"]) / b["b8"]) ** 2))
    return b["b1"] * exp(-b["b2"] * x) + first + second


def _lanczos(x: Tensor, **b: Tensor) -> Tensor:
    first, *others = (b[f"b{i}"] * exp(-b[f"b{i + 1}"] * x) for i in (1, 3, 5))
    return sum(others, first)


def _rational(x: Tensor, **b: Tensor) -> Tensor:
    constant, *rest = b.values()
    degree = len(rest) // 2
    above = sum((c * x**k for k, c in enumerate(rest[:degree], 1)), constant)
    return above / (1 + sum(c * x**k for k, c in enumerate(rest[degree:], 1)))


def _enso(x: Tensor, **b: Tensor) -> Tensor:
    total = b["b1"]
    for period, i in ((12.0, 2), (b["b4"], 5), (b["b7"], 8)):
        phase = 2 * pi * x / period
        total = total + b[f"b{i}"] * cos(phase) + b[f"b{i + 1}"] * sin(phase)
    return total


FUNCTIONS: dict[str, Function] = {
    "Bennett5": lambda x, b1, b2, b3: b1 * (b2 + x) ** (-1 / b3),
    "BoxBOD": _saturation,
    "Chwirut1": _chwirut,
    "Chwirut2": _chwirut,
    "DanWood": lambda x, b1, b2: b1 * x**b2,
    "ENSO": _enso,
    "Eckerle4": lambda x, b1, b2, b3: b1 / b2 * exp(-0.5 * ((x - b3) / b2) ** 2),
    "Gauss1": _gauss,
    "Gauss2": _gauss,
    "Gauss3": _gauss,
    "Hahn1": _rational,
    "Kirby2": _rational,
    "Lanczos1": _lanczos,
    "Lanczos2": _lanczos,
    "Lanczos3": _lanczos,
    "MGH09": lambda x, b1, b2, b3, b4: b1 * (x**2 + x * b2) / (x**2 + x * b3 + b4),
    "MGH10": lambda x, b1, b2, b3: b1 * exp(b2 / (x + b3)),
    "MGH17": lambda x, b1, b2, b3, b4, b5: b1 + b2 * exp(-x * b4) + b3 * exp(-x * b5),
    "Misra1a": _saturation,
    "Misra1b": lambda x, b1, b2: b1 * (1 - (1 + b2 * x / 2) ** -2),
    "Misra1c": lambda x, b1, b2: b1 * (1 - (1 + 2 * b2 * x) ** -0.5),
    "Misra1d": lambda x, b1, b2: b1 * b2 * x / (1 + b2 * x),
    "Nelson": lambda x, b1, b2, b3: b1 - b2 * x[:, 0] * exp(-b3 * x[:, 1]),
    "Rat42": lambda x, b1, b2, b3: b1 / (1 + exp(b2 - b3 * x)),
    "Rat43": lambda x, b1, b2, b3, b4: b1 / (1 + exp(b2 - b3 * x)) ** (1 / b4),
    "Roszman1": lambda x, b1, b2, b3, b4: b1 - b2 * x - atan(b3 / (x - b4)) / pi,
    "Thurber": _rational,
}


@dataclass(frozen=True)
class Certified:
    """One problem: its data, its two starting points and its certified answer."""

    function: Function
    x: NDArray[np.float64]
    y: NDArray[np.float64]
    starts: list[dict[str, float]]
    values: NDArray[np.float64]
    errors: NDArray[np.float64]


def load(name: str, folder: Path) -> Certified:
    """Read NAME.dat. Its parameters start on line 41 and its data, response first, on line 61."""
    lines = (folder / f"{name}.dat").read_text().splitlines()
    rows = [line.split() for line in lines[40:60] if "=" in line]
    table = np.array([row[2:] for row in rows], dtype=float)
    data = np.loadtxt(lines[60:])
    return Certified(
        FUNCTIONS[name],
        x=data[:, 1:],
        y=np.log(data[:, 0]) if name == "Nelson" else data[:, 0],
        starts=[{row[0]: float(row[column]) for row in rows} for column in (2, 3)],
        values=table[:, 2],
        errors=table[:, 3],
    )
