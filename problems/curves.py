"""Simulators whose output is a curve, in most of which a feature moves with the inputs."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import special

from problems.problem import Array, Simulated, uniform

_VISCOSITY, _SHOCK_TIME = 0.003, 0.35  # the shock is about two grid steps wide
_FEATURE_SHARE = 0.25  # of a run's steepest slope


@dataclass(frozen=True, kw_only=True)
class Curves(Simulated):
    """`curve(X, t)` gives the runs at any coordinates, and `simulate(X)` gives them on `grid`."""

    curve: Callable[[Array, Array], Array]
    grid: Array


def _problem(
    name: str,
    about: str,
    curve: Callable[[Array, Array], Array],
    grid: Array,
    **ranges: tuple[float, float],
) -> Curves:
    return Curves(
        name=name,
        description=about,
        inputs={key: uniform(*ends) for key, ends in ranges.items()},
        simulate=lambda X: curve(X, grid),
        usual_runs=60,
        curve=curve,
        grid=grid,
    )


def pulse(X: Array, t: Array) -> Array:
    place, width, height = X.T[..., None]
    return height * np.exp(-0.5 * ((t - place) / width) ** 2)


def burgers(X: Array, x: Array) -> Array:
    """u_t + u u_x = ν u_xx from drift + amplitude · (sin 2πx + skew · sin 4πx), by Cole-Hopf."""
    y, rows = np.linspace(-0.8, 1.8, 1301), []
    for drift, amplitude, skew in X:
        waves = np.cos(2 * np.pi * y) + skew * np.cos(4 * np.pi * y) / 2
        potential, speed = drift * y - amplitude * waves / (2 * np.pi), (x[:, None] - y)
        action = potential + speed**2 / (2 * _SHOCK_TIME)
        rows.append((special.softmax(-action / (2 * _VISCOSITY), 1) * speed).sum(1) / _SHOCK_TIME)
    return np.array(rows)


def oscillator(X: Array, t: Array) -> Array:
    """The step response of a second-order system."""
    frequency, damping, gain = X.T[..., None]
    phase, root = 2 * np.pi * frequency * t, np.sqrt(1 - damping**2)
    ringing = np.cos(root * phase) + damping / root * np.sin(root * phase)
    return gain * (1 - np.exp(-damping * phase) * ringing)


def two_fronts(X: Array, x: Array) -> Array:
    """A ramp and two steps that move at speeds of their own, as in a shock tube."""
    first, second, level = X.T[..., None]
    ramp = (1 - level) * special.expit((0.25 - 0.1 * level - x) / 0.03)
    steps = special.expit((first - x) / 0.006) + 0.6 * special.expit((second - x) / 0.004)
    return ramp + level * steps


def heating(X: Array, t: Array) -> Array:
    """The temperature of a body whose heater fades."""
    rate, power, decay = X.T[..., None]
    return power * (np.exp(-decay * t) - np.exp(-rate * t)) * rate / (rate - decay)


def at_feature(curves: Array) -> NDArray[np.bool_]:
    """Where each run is steep, and the points next to those."""
    slope = np.abs(np.gradient(curves, axis=1))
    steep = slope > _FEATURE_SHARE * slope.max(1, keepdims=True)
    return steep | np.roll(steep, 1, 1) | np.roll(steep, -1, 1)


HEATING = _problem(
    "heating",
    "A temperature that rises and then decays",
    heating,
    np.linspace(0, 10, 100),
    rate=(0.8, 2.0),
    power=(1.0, 2.0),
    decay=(0.05, 0.4),
)
PULSE = _problem(
    "pulse",
    "A Gaussian pulse of width about 0.02, whose place is an input",
    pulse,
    np.linspace(0, 1, 200),
    place=(0.2, 0.8),
    width=(0.015, 0.025),
    height=(0.8, 1.2),
)
BURGERS = _problem(
    "burgers",
    "A viscous Burgers shock that a drift carries along",
    burgers,
    np.linspace(0, 1, 200),
    drift=(-0.6, 0.6),
    amplitude=(0.8, 1.3),
    skew=(-0.2, 0.2),
)
OSCILLATOR = _problem(
    "oscillator",
    "A step response that rings for 6 to 14 cycles",
    oscillator,
    np.linspace(0, 10, 300),
    frequency=(0.6, 1.4),
    damping=(0.01, 0.04),
    gain=(0.9, 1.1),
)
TWO_FRONTS = _problem(
    "two_fronts",
    "A ramp and two fronts that move independently",
    two_fronts,
    np.linspace(0, 1, 250),
    first=(0.4, 0.55),
    second=(0.68, 0.9),
    level=(0.3, 0.6),
)
