"""Functions that are calm in most of their domain and change quickly in a small part of it."""

import numpy as np

from problems.problem import Array, Simulated, uniform


def wavelet(X: Array) -> Array:
    """Return x1 exp(-x1² - x2²)."""
    return X[:, 0] * np.exp(-np.square(X).sum(1))


def front(X: Array) -> Array:
    """Return a steep, curved front on a gentle slope."""
    x1, x2 = X.T
    return np.tanh(25 * (x2 - 0.4 - 0.2 * np.sin(3 * x1))) + 0.5 * x1


WAVELET = Simulated(
    name="wavelet",
    description="A peak and a trough in one corner of an otherwise flat square.",
    inputs={"x1": uniform(-2, 6), "x2": uniform(-2, 6)},
    simulate=wavelet,
    usual_runs=200,
)

FRONT = Simulated(
    name="front",
    description="A steep, curved front across the unit square.",
    inputs={"x1": uniform(0, 1), "x2": uniform(0, 1)},
    simulate=front,
    usual_runs=200,
)
