"""The unit step: the simplest function that no stationary kernel suits."""

import numpy as np

from problems.problem import Array, Simulated, uniform


def step(X: Array) -> Array:
    """Return 1 where x > 0, and 0 elsewhere."""
    return (X[:, 0] > 0).astype(np.float64)


STEP = Simulated(
    name="step",
    description="A unit step at x = 0, on [-1, 1].",
    inputs={"x": uniform(-1, 1)},
    simulate=step,
    usual_runs=30,
    reference={"mean": 0.5, "std": 0.5},
)
