"""The Kraichnan-Orszag three-mode problem.

    dy1/dt = y1 y3,    dy2/dt = -y2 y3,    dy3/dt = y2² - y1²,    y(0) = (1, 0.1 ξ1, ξ2)

with ξ uniform on [-1, 1]². The response bifurcates at ξ1 = 0. Both y1 y2 and |y|² are conserved.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from problems.problem import Array, Simulated, uniform

END_TIME = 10.0
_BLOCK = 4096  # runs integrated together: few enough to stay in the cache


def modes(X: Array, times: ArrayLike, max_step: float = 0.01) -> Array:
    """Return all three modes at increasing `times`, with shape (runs, times, 3).

    The classical Runge-Kutta scheme takes fixed steps. An adaptive solver would share its step
    control across the batch, and a run's result would depend on the runs solved beside it.
    """
    spans = np.diff(np.atleast_1d(np.asarray(times, dtype=np.float64)), prepend=0.0)
    if not (spans >= 0).all():
        raise ValueError(f"times must increase from 0 or later; got {times!r}")
    result = np.empty((len(X), len(spans), 3))
    for start in range(0, len(X), _BLOCK):
        xi1, xi2 = X[start : start + _BLOCK].T
        y = np.stack([np.ones(len(xi1)), 0.1 * xi1, xi2])
        for index, span in enumerate(spans):
            steps = math.ceil(span / max_step)
            for _ in range(steps):
                y = _advance(y, span / steps)
            result[start : start + _BLOCK, index] = y.T
    return result


def _rates(y: Array) -> Array:
    y1, y2, y3 = y
    return np.array([y1 * y3, -y2 * y3, y2 * y2 - y1 * y1])


def _advance(y: Array, h: float) -> Array:
    k1 = _rates(y)
    k2 = _rates(y + h / 2 * k1)
    k3 = _rates(y + h / 2 * k2)
    k4 = _rates(y + h * k3)
    return y + h / 6 * (k1 + 2 * (k2 + k3) + k4)


def final_y2(X: Array) -> Array:
    """Return the second mode at the end time."""
    return modes(X, END_TIME)[:, 0, 1]


KRAICHNAN_ORSZAG = Simulated(
    name="kraichnan_orszag",
    description="The second Kraichnan-Orszag mode at t = 10, which bifurcates at xi1 = 0.",
    inputs={"xi1": uniform(-1, 1), "xi2": uniform(-1, 1)},
    outputs=("y2",),
    simulate=final_y2,
    usual_runs=200,
    reference={"mean": 0.0},  # y2 is odd in ξ1
)
