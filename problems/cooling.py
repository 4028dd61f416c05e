"""A body cooling in air, to be calibrated from its temperature at known times."""

import numpy as np
from scipy import stats

from problems.problem import Array, Simulated, uniform

PRIORS = {"rate": stats.lognorm(0.3, scale=0.3), "excess": uniform(40, 80)}
NOISE = 0.5  # K


def newton(X: Array) -> Array:
    """Return the temperature above the air's, by Newton's law of cooling."""
    time, rate, excess = X.T
    return excess * np.exp(-rate * time)


def with_heater(X: Array) -> Array:
    """Return that of a real body, which also feels a heater that the simulator leaves out."""
    return newton(X) + 4 * (1 - np.cos(0.8 * X[:, 0]))


COOLING = Simulated(
    name="cooling",
    description="Newton's law of cooling, with time as a control and two parameters.",
    inputs={"time": uniform(0, 10), **PRIORS},
    outputs=("temperature",),
    simulate=newton,
    usual_runs=20,
)
