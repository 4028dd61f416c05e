"""Main effects: the mean output as one input moves and the others stay uncertain."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from surrogate_uq.analysis.columns import width
from surrogate_uq.analysis.inputs import independent_inputs
from surrogate_uq.analysis.statistics.monte_carlo import (
    BATCHES,
    MOST_VALUES,
    batched_unit_points,
    draw_paths,
    path_estimate,
)
from surrogate_uq.core.estimate import Estimate, stack
from surrogate_uq.core.options import require_count
from surrogate_uq.core.surrogate import Surrogate
from surrogate_uq.numerics.random import RandomState
from surrogate_uq.numerics.tensors import Array
from surrogate_uq.records import record

_TAIL = 0.005  # of each input's distribution, left off either end of its grid


@record("main_effects")
@dataclass(frozen=True, eq=False)
class MainEffects:
    """E[y | xᵢ] for each input i."""

    names: tuple[str, ...]
    grids: Array  # (inputs, points)
    curves: Estimate  # (inputs, points) or (inputs, points, outputs); indexed by name too


def main_effects(
    model: Surrogate,
    inputs: Any,
    *,
    points: int = 21,
    n: int = 128,
    paths: int = 64,
    random_state: RandomState = 0,
) -> MainEffects:
    """Each input's main effect at `points` values, averaging over `n` values of the others."""
    require_count("points", points, minimum=2)
    require_count("n", n, minimum=BATCHES)
    distribution = independent_inputs(inputs, model, "Main effects")
    functions, rng, _ = draw_paths(model, paths, random_state)
    d, held = len(distribution.names), paths * n * points * width(model)
    if held > 8 * MOST_VALUES:
        raise ValueError(
            f"main effects would hold {held:,} values at once; lower n, paths or points, or use "
            "sobol, which handles fields"
        )
    others = distribution.from_unit_cube(batched_unit_points(rng, n, d))
    low, high = distribution.from_unit_cube(np.repeat([[_TAIL], [1 - _TAIL]], d, 1))
    grids = np.linspace(low, high, points).T
    curves = []
    for column, grid in enumerate(grids):
        x = np.where(np.arange(d) == column, grid[:, None], others[:, None])
        values = functions(x.reshape(-1, d)).reshape(paths, -1, points, *model.output_shape_)
        curves.append(path_estimate(lambda part: part.mean(1), values))
    return MainEffects(distribution.names, grids, stack(curves, distribution.names))
