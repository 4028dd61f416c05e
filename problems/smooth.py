"""Smooth test functions of computer experiments, on the unit cube, at ten runs per input."""

from collections.abc import Callable

import numpy as np

from problems.problem import Array, Simulated, uniform


def on_unit_cube(
    name: str, description: str, inputs: int, runs: int, simulate: Callable[[Array], Array]
) -> Simulated:
    marginals = {f"x{k + 1}": uniform(0, 1) for k in range(inputs)}
    return Simulated(
        name=name, description=description, inputs=marginals, simulate=simulate, usual_runs=runs
    )


def _between(u: Array, *ranges: tuple[float, float]) -> Array:
    low, high = np.array(ranges).T
    return (low + u * (high - low)).T


def _forrester(u: Array) -> Array:
    return (6 * u[:, 0] - 2) ** 2 * np.sin(12 * u[:, 0] - 4)


def _branin(u: Array) -> Array:
    a, b = _between(u, (-5, 10), (0, 15))
    valley = b - 5.1 * (a / (2 * np.pi)) ** 2 + 5 * a / np.pi - 6
    return valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(a) + 10


def _currin(u: Array) -> Array:
    a, b = u.T
    ratio = np.polyval([2300, 1900, 2092, 60], a) / np.polyval([100, 500, 4, 20], a)
    return -np.expm1(-0.5 / b) * ratio


def _lim(u: Array) -> Array:
    a, b = u.T
    return ((30 + 5 * a * np.sin(5 * a)) * (4 + np.exp(-5 * b)) - 100) / 6


def _bell(u: Array) -> Array:
    return np.exp(-((u - 0.4) ** 2) @ [6, 3, 2])


def _park(u: Array) -> Array:
    a, b, c, d = u.T
    return 2 / 3 * np.exp(a + b) - d * np.sin(c) + c


def _friedman(u: Array) -> Array:
    a, b, c, d, e = u.T
    return 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e


def _wave(u: Array) -> Array:
    return np.cos(1 + u @ [3, 2, 1.5, 1, 0.5])


def _circuit(u: Array) -> Array:
    ranges = (50, 150), (25, 70), (0.5, 3), (1.2, 2.5), (0.25, 1.2), (50, 300)
    base1, base2, feedback, collector1, collector2, gain = _between(u, *ranges)
    load = gain * (collector2 + 9)
    base_voltage = 12 * base2 / (base1 + base2)
    drive = (base_voltage + 0.74) * load + 11.35 * feedback + 0.74 * feedback * load / collector1
    return drive / (load + feedback)


def _piston(u: Array) -> Array:
    ranges = (30, 60), (0.005, 0.02), (0.002, 0.01), (1e3, 5e3), (9e4, 11e4), (290, 296), (340, 360)
    mass, area, volume, spring, pressure, ambient, filling = _between(u, *ranges)
    gas = pressure * volume * ambient / filling
    force = pressure * area + 19.62 * mass - spring * volume / area
    rest = area / (2 * spring) * (np.sqrt(force**2 + 4 * spring * gas) - force)
    return 2 * np.pi * np.sqrt(mass / (spring + area**2 * gas / rest**2))


def _wing(u: Array) -> Array:
    area, fuel, aspect, sweep, pressure = _between(
        u[:, :5], (150, 200), (220, 300), (6, 10), (-10, 10), (16, 45)
    )
    taper, thickness, load, gross, paint = _between(
        u[:, 5:], (0.5, 1), (0.08, 0.18), (2.5, 6), (1700, 2500), (0.025, 0.08)
    )
    cosine = np.cos(np.radians(sweep))
    shape = (
        area**0.758 * (aspect / cosine**2) ** 0.6 * taper**0.04 * (100 * thickness / cosine) ** -0.3
    )
    return 0.036 * shape * fuel**0.0035 * pressure**0.006 * (load * gross) ** 0.49 + area * paint


SMOOTH = {
    name: on_unit_cube(name, description, inputs, 10 * inputs, simulate)
    for name, inputs, simulate, description in [
        ("forrester", 1, _forrester, "Forrester's growing sine."),
        ("branin", 2, _branin, "Branin's curved valley."),
        ("currin", 2, _currin, "Currin's rational function."),
        ("lim", 2, _lim, "Lim's product of a sine and an exponential."),
        ("bell", 3, _bell, "A Gaussian bell of unequal widths."),
        ("park", 4, _park, "Park's second function."),
        ("friedman", 5, _friedman, "Friedman's additive function with one interaction."),
        ("wave", 5, _wave, "A plane wave."),
        ("circuit", 6, _circuit, "Midpoint voltage of a push-pull amplifier."),
        ("piston", 7, _piston, "Cycle time of a piston."),
        ("wing", 10, _wing, "Weight of a light aircraft's wing."),
    ]
}
