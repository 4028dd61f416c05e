"""Steady conduction through a random medium on the unit square.

    ∇·(k ∇T) = 0,    T = 1 at x1 = 0,    T = 0 at x1 = 1,    ∂T/∂x2 = 0 at x2 = 0 and 1

Fields are values at the nodes of a square grid, with x1 along the first axis.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from problems.problem import Array, Problem, Split
from problems.public_data import data_file
from problems.random_fields import channel_fields, gaussian_fields
from surrogate_uq.fields.symmetry import Reflection

REFLECTIONS = (Reflection(axis=0, about=0.5), Reflection(axis=1))
_SOURCE = "github.com/cics-nd/sgplvm-inverse, elliptic/data (Atkinson and Zabaras, 2019)"


def _solve_one(log_k: Array) -> Array:
    size = len(log_k)
    resistance, width = np.exp(-log_k), np.r_[0.5, np.ones(size - 2), 0.5]
    down = 2 * width / (resistance[1:] + resistance[:-1])  # between rows
    across = np.zeros((size - 2, size))  # to the next node in the row; none after the last
    across[:, :-1] = 2 / (resistance[1:-1, 1:] + resistance[1:-1, :-1])
    centre = (down[1:] + down[:-1] + across + np.roll(across, 1, 1)).ravel()
    beside, below = -across.ravel()[:-1], -down[1:-1].ravel()
    matrix = sparse.diags_array(
        [below, beside, centre, beside, below], offsets=[-size, -1, 0, 1, size], format="csc"
    )
    inflow = np.zeros(len(centre))
    inflow[:size] = down[0]
    factors = splu(
        matrix, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}
    )
    return np.r_[np.ones(size), factors.solve(inflow), np.zeros(size)].reshape(size, size)


def solve(log_k: Array) -> Array:
    """T for each (size, size) field: node-centred finite volumes, with harmonic means of k."""
    if log_k.ndim != 3 or not log_k.shape[1] == log_k.shape[2] >= 3:
        raise ValueError(f"log_k must have shape (runs, size, size), not {log_k.shape}")
    return np.stack([_solve_one(field) for field in np.asarray(log_k, dtype=np.float64)])


def coarse_solve(log_k: Array, size: int = 9) -> Array:
    """T on a grid of `size` nodes a side, from the values of log k at those nodes alone."""
    step, remainder = divmod(log_k.shape[1] - 1, size - 1)
    if remainder:
        raise ValueError(f"a grid of {size} nodes does not lie on one of {log_k.shape[1]}")
    return solve(log_k[:, ::step, ::step])


def sensor_readings(T: Array, per_side: int = 5, noise: float = 0.01, seed: int = 0) -> Array:
    """T plus noise at the centres of per_side² equal cells, and NaN elsewhere."""
    nodes = np.round((np.arange(per_side) + 0.5) / per_side * (T.shape[1] - 1)).astype(int)
    readings, at = np.full(T.shape, np.nan), (slice(None), nodes[:, None], nodes)
    readings[at] = T[at] + noise * np.random.default_rng(seed).standard_normal(T[at].shape)
    return readings


def linear_gaussian_inverse(log_k: Array, T: Array, readings: Array, noise: float) -> Array:
    """The baseline inversion: the mean of log k, were it and T jointly Gaussian like the runs."""
    sensors = ~np.isnan(readings[0])
    level = T[:, sensors].mean(0)
    at_sensors = T[:, sensors] - level
    covariance = at_sensors.T @ at_sensors + (len(T) - 1) * noise**2 * np.eye(len(level))
    weights = (readings[:, sensors] - level) @ np.linalg.solve(covariance, at_sensors.T)
    return log_k.mean(0) + np.tensordot(weights, log_k - log_k.mean(0), 1)


@dataclass(frozen=True, kw_only=True)
class Elliptic(Problem):
    """The problem for one family of fields. `fields(count, seed=)` draws log k."""

    fields: Callable[..., Array]
    outputs: tuple[str, ...] = ("T",)

    def split(self, seed: int = 0) -> Split:
        """Return 256 runs to fit on and 100 to test on."""
        log_k = self.fields(356, seed=seed)
        T = solve(log_k)
        return Split(log_k[:256], T[:256], log_k[256:], T[256:])


def published(folder: str | Path | None = None) -> Split:
    """The 256 training and 100 test pairs of Atkinson and Zabaras, on 65 × 65 nodes."""
    with np.load(data_file("elliptic/kl_16_32.npz", _SOURCE, folder)) as file:
        names = ("log_k_train", "T_train", "log_k_test", "T_test")
        return Split(*(file[name].astype(np.float64) for name in names))


SMOOTH = Elliptic(
    name="elliptic_smooth",
    description="Gaussian log k with a squared-exponential covariance of length 0.15.",
    fields=partial(gaussian_fields, length=0.15, std=0.75),
)
ROUGH = Elliptic(
    name="elliptic_rough",
    description="Gaussian log k with an exponential covariance of length 0.2.",
    fields=partial(gaussian_fields, covariance="exponential", length=0.2, std=1.0),
)
CHANNELS = Elliptic(
    name="elliptic_channels",
    description="A straight conducting channel of random place, slope and width.",
    fields=channel_fields,
)
