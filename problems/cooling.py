"""A body cooling in air, to be calibrated from its temperature at known times."""

from collections.abc import Callable

import numpy as np
from scipy import stats

from problems.problem import Array, Simulated, uniform

PRIORS = {"rate": stats.lognorm(0.3, scale=0.3), "excess": uniform(40, 80)}
TRUE = np.array([0.35, 55.0])  # the parameters of the measured body
NOISE = 0.5  # K


def newton(X: Array) -> Array:
    """Return the temperature above the air's, by Newton's law of cooling."""
    time, rate, excess = X.T
    return excess * np.exp(-rate * time)


def with_heater(X: Array) -> Array:
    """Return that of a real body, which also feels a heater that the simulator leaves out."""
    return newton(X) + 4 * (1 - np.cos(0.8 * X[:, 0]))


def measure(
    system: Callable[[Array], Array], times: Array, theta: Array, rng: np.random.Generator
) -> Array:
    """Return noisy temperatures of a system with the parameters `theta`."""
    X = np.column_stack([times, np.tile(theta, (len(times), 1))])
    return system(X) + NOISE * rng.standard_normal(len(times))


COOLING = Simulated(
    name="cooling",
    description="Newton's law of cooling, with time as a control and two parameters.",
    inputs={"time": uniform(0, 10), **PRIORS},
    outputs=("temperature",),
    simulate=newton,
    usual_runs=20,
)
