"""Subset simulation: walking standard normal points to where a function is positive.

See Au and Beck (Probabilistic Engineering Mechanics 16, 2001). The moves are preconditioned
Crank-Nicolson steps, which leave the normal distribution unchanged in any dimension.
"""

from collections.abc import Callable

import numpy as np
from scipy import special

from surrogate_uq.numerics.random import sobol_points
from surrogate_uq.numerics.tensors import Array

_POINTS = 1024
_CHAIN = 8  # each level keeps one point in this many, and grows a chain from it
_LEVELS = 13  # enough to reach a probability of 2e-12
_TARGET_ACCEPTANCE = 0.44  # the best rate for a random walk in one dimension
SMALLEST_PROBABILITY = float(_CHAIN) ** -_LEVELS


def subset_simulation(
    margin: Callable[[Array], Array], dimensions: int, rng: np.random.Generator
) -> tuple[Array, float]:
    """Points distributed as N(0, I) given margin > 0, and the rough probability of that.

    If the search ends without reaching that region, these are its highest points, and zero.
    """
    points = special.ndtri(sobol_points(rng, _POINTS, dimensions))
    values, probability, step = margin(points), 1.0, 0.6
    for _ in range(_LEVELS):
        best = np.argsort(-values)[: _POINTS // _CHAIN]
        level = values[best[-1]]
        if level > 0:
            return points[values > 0], probability * float((values > 0).mean())
        if level == values.min():
            break
        chain = [(points[best], values[best])]
        for _ in range(_CHAIN):
            here, height = chain[-1]
            there = np.sqrt(1 - step**2) * here + step * rng.standard_normal(here.shape)
            reached = margin(there)
            moves = reached >= level
            chain.append((np.where(moves[:, None], there, here), np.where(moves, reached, height)))
            step = min(step * np.exp(0.5 * (moves.mean() - _TARGET_ACCEPTANCE)), 1.0)
        points, values = (np.concatenate(part) for part in zip(*chain[1:], strict=True))
        probability /= _CHAIN
    return points[np.argsort(-values)[: _POINTS // _CHAIN]], 0.0
