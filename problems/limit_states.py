"""Reliability problems. Each fails where its output is below zero.

`reference["failure_probability"]` comes from quadrature, and owes nothing to sampling.
"""

import math

import numpy as np
from scipy import integrate, stats

from problems.problem import Array, Simulated

_OFFSET = 6 / math.sqrt(2)


def four_branch(X: Array) -> Array:
    """Return the least margin of a series system with two curved and two straight branches."""
    total, difference = X[:, 0] + X[:, 1], X[:, 0] - X[:, 1]
    curved = 3 + 0.1 * difference**2 - np.abs(total) / math.sqrt(2)
    return np.minimum(curved, _OFFSET - np.abs(difference))


def _four_branch_probability() -> float:
    """Along the diagonals v and w, the system fails where |v| > 3 or |w| > 3 + 0.2 v²."""
    curved, _ = integrate.quad(lambda v: stats.norm.pdf(v) * stats.norm.sf(3 + 0.2 * v**2), -3, 3)
    return 2 * stats.norm.sf(3) + 2 * curved


FOUR_BRANCH = Simulated(
    name="four_branch",
    description="The four-branch series system, with k = 6, on two standard normal inputs.",
    inputs={"x1": stats.norm(), "x2": stats.norm()},
    outputs=("margin",),
    simulate=four_branch,
    usual_runs=70,
    reference={"failure_probability": _four_branch_probability()},
)

_LENGTH, _ALLOWED = 2.0, 0.0228  # m
_BEAM = {
    "load": stats.gumbel_r(900, 100),  # N
    "modulus": stats.lognorm(0.05, scale=2.1e11),  # Pa
    "width": stats.lognorm(0.03, scale=0.05),  # m
    "depth": stats.lognorm(0.03, scale=0.07),
}


def cantilever(X: Array) -> Array:
    """Return the allowed deflection of a steel cantilever's tip, less that under an end load."""
    load, modulus, width, depth = X.T
    return _ALLOWED - 4 * load * _LENGTH**3 / (modulus * width * depth**3)


def _cantilever_probability() -> float:
    """The load that the beam can bear is a product of lognormals, and so lognormal itself."""
    median = _ALLOWED * 2.1e11 * 0.05 * 0.07**3 / (4 * _LENGTH**3)
    spread = math.hypot(0.05, 0.03, 3 * 0.03)

    def density(z: float) -> float:
        return stats.norm.pdf(z) * _BEAM["load"].sf(median * math.exp(spread * z))

    return integrate.quad(density, -9, 9, epsabs=0)[0]


CANTILEVER = Simulated(
    name="cantilever",
    description="A cantilever under a Gumbel load, which deflects too far about once in a million.",
    inputs=_BEAM,
    outputs=("margin",),
    simulate=cantilever,
    usual_runs=70,
    reference={"failure_probability": _cantilever_probability()},
)
