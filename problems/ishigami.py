"""The Ishigami function, whose Sobol indices are known in closed form."""

import numpy as np

from problems.problem import Array, Simulated, uniform

A, B = 7.0, 0.1

# The variance has three terms: x1 alone, x2 alone, and x1 together with x3.
_V1 = (1 + B * np.pi**4 / 5) ** 2 / 2
_V2 = A**2 / 8
_V13 = 8 * B**2 * np.pi**8 / 225
_VARIANCE = _V1 + _V2 + _V13


def ishigami(X: Array) -> Array:
    """Return sin x1 + A sin² x2 + B x3⁴ sin x1."""
    x1, x2, x3 = X.T
    return np.asarray(np.sin(x1) * (1 + B * x3**4) + A * np.sin(x2) ** 2)


ISHIGAMI = Simulated(
    name="ishigami",
    description="The Ishigami function, in which x3 acts only through its interaction with x1.",
    inputs={name: uniform(-np.pi, np.pi) for name in ("x1", "x2", "x3")},
    simulate=ishigami,
    usual_runs=200,
    reference={
        "mean": A / 2,
        "std": np.sqrt(_VARIANCE),
        "first": np.array([_V1, _V2, 0.0]) / _VARIANCE,
        "total": np.array([_V1 + _V13, _V2, _V13]) / _VARIANCE,
    },
)
