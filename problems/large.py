"""Functions for tables of 50,000 runs, in two groups.

Defaults are tuned on DEVELOPMENT. HELD_OUT is only ever scored.
"""

from dataclasses import replace

import numpy as np

from problems.problem import Array
from problems.smooth import SMOOTH, on_unit_cube
from problems.suite import HELD_OUT as _ROUGH

RUNS = 50_000


def _robot(u: Array) -> Array:
    return np.abs((u[:, 4:] * np.exp(2j * np.pi * u[:, :4].cumsum(1))).sum(1))


def _michalewicz(u: Array) -> Array:
    return -(np.sin(np.pi * u) * np.sin(np.arange(1, 5) * np.pi * u**2) ** 4).sum(1)


def _hartmann(u: Array) -> Array:
    rates = [
        [10, 3, 17, 3.5, 1.7, 8],
        [0.05, 10, 17, 0.1, 8, 14],
        [3, 3.5, 1.7, 10, 17, 8],
        [17, 8, 0.05, 10, 0.1, 14],
    ]
    centres = [
        [0.1312, 0.1696, 0.5569, 0.0124, 0.8283, 0.5886],
        [0.2329, 0.4135, 0.8307, 0.3736, 0.1004, 0.9991],
        [0.2348, 0.1451, 0.3522, 0.2883, 0.3047, 0.6650],
        [0.4047, 0.8828, 0.8732, 0.5743, 0.1091, 0.0381],
    ]
    return -np.exp(-((u[:, None] - centres) ** 2 * rates).sum(2)) @ [1, 1.2, 3, 3.2]


DEVELOPMENT = [
    on_unit_cube("robot", "The reach of an arm of four links.", 8, RUNS, _robot),
    replace(SMOOTH["piston"], usual_runs=RUNS),
    on_unit_cube("michalewicz", "Michalewicz's sum of valleys, m = 2.", 4, RUNS, _michalewicz),
]
HELD_OUT = [
    on_unit_cube("hartmann", "Hartmann's four Gaussian wells.", 6, RUNS, _hartmann),
    *(replace(each, usual_runs=RUNS) for each in _ROUGH if each.name == "ignition"),
]
