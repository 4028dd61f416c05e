"""Jumps, kinks, fronts and local oscillation, with smooth controls, in two halves.

Defaults are tuned on DEVELOPMENT. HELD_OUT is only ever scored.
"""

from dataclasses import replace

import numpy as np
from scipy import special

from problems.borehole import BOREHOLE
from problems.kraichnan_orszag import KRAICHNAN_ORSZAG
from problems.problem import Array
from problems.smooth import SMOOTH, on_unit_cube
from problems.step import STEP


def _chirp(u: Array) -> Array:
    x = u[:, 0] - 0.9
    return np.sin(30 * x**4) * np.cos(2 * x) + x / 2


def _disc(u: Array) -> Array:
    inside = np.hypot(u[:, 0] - 0.45, u[:, 1] - 0.55) < 0.3
    return inside + 0.3 * np.sin(3 * u[:, 0]) * u[:, 1]


def _envelope(u: Array) -> Array:
    a, b, c = u.T
    return np.maximum.reduce([2 * a - b, np.sin(2 * b) * c, 1.2 - 2 * a - c**2])


def _front(u: Array) -> Array:
    return np.tanh(12 * (u @ [0.8, 0.5, -0.4, 0, 0] - 0.45)) + 0.4 * u[:, 3] ** 2


def _burst(u: Array) -> Array:
    x = u[:, 0]
    return np.sin(3 * x) + 0.8 * np.exp(-(((x - 0.65) / 0.08) ** 2)) * np.sin(70 * x)


def _dipole(u: Array) -> Array:
    a, b = (8 * u - 2).T
    return a * np.exp(-(a**2) - b**2)


def _shock(u: Array) -> Array:
    position, left, right = u[:, 0], 1 + u[:, 1], 0.5 * u[:, 2]
    return np.where(position < 0.15 + 0.2 * (left + right), left, right)


def _payoff(u: Array) -> Array:
    return np.maximum(np.exp(u @ [0.6, 0.4, 0.3, 0.2]) - 2.2, 0)


def _ignition(u: Array) -> Array:
    heat = u[:, 0] + 0.6 * u[:, 1] ** 2 + 0.3 * u[:, 2] + 0.02 * u[:, 3:].sum(1)
    return (1 + 0.5 * u[:, 3]) * special.expit(25 * (heat - 0.9))


DEVELOPMENT = [
    STEP,
    on_unit_cube("chirp", "An oscillation that dies out.", 1, 30, _chirp),
    KRAICHNAN_ORSZAG,
    on_unit_cube("disc", "A jump around a disc.", 2, 80, _disc),
    on_unit_cube("envelope", "Kinks: the largest of three smooth responses.", 3, 80, _envelope),
    on_unit_cube("front", "An oblique front, and one idle input.", 5, 100, _front),
    replace(SMOOTH["branin"], usual_runs=30),
    BOREHOLE,
]
HELD_OUT = [
    on_unit_cube("burst", "A short oscillation on a slow trend.", 1, 50, _burst),
    on_unit_cube("dipole", "A peak and a pit in one corner of a plain.", 2, 80, _dipole),
    on_unit_cube("shock", "Burgers' shock, by position and the two states.", 3, 90, _shock),
    on_unit_cube("payoff", "A kink: a call option on four factors.", 4, 80, _payoff),
    on_unit_cube("ignition", "A curved front, with six weak inputs.", 10, 120, _ignition),
    SMOOTH["lim"],
    SMOOTH["piston"],
]
SMOOTH_CONTROLS = ("branin", "borehole", "lim", "piston")
