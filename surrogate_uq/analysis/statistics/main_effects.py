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
from surrogate_uq.core.result import Result
from surrogate_uq.core.surrogate import Surrogate
from surrogate_uq.numerics.random import RandomState
from surrogate_uq.numerics.tensors import Array
from surrogate_uq.records import record

_TAIL = 0.005  # of each input's distribution, left off either end of its grid


@record("main_effects")
@dataclass(frozen=True, eq=False)
class MainEffects(Result):
    """The result of `main_effects`: E[y | xᵢ] for each input i.

    Attributes
    ----------
    names : tuple of str
        The inputs, in the model's order.
    grids : ndarray of shape (inputs, points)
        The values of each input.
    curves : Estimate of shape (inputs, points, *output shape)
        The mean output at those values. It can be indexed by input name.
    """

    names: tuple[str, ...]
    grids: Array
    curves: Estimate
    output_names: tuple[str, ...] = ()


def main_effects(
    model: Surrogate,
    inputs: Any,
    *,
    points: int = 21,
    n: int = 128,
    paths: int = 64,
    random_state: RandomState = 0,
) -> MainEffects:
    """The mean output as each input moves, while the others stay uncertain.

    Parameters
    ----------
    model : Surrogate
        A fitted model.
    inputs : dict of SciPy distributions, or Inputs
        One distribution for each input. They must be independent.
    points : int, default 21
        The number of values of each input, evenly spaced over its central 99%.
    n : int, default 128
        The number of values of the other inputs that are averaged over.
    paths : int, default 64
        The number of sampled functions.
    random_state : int, Generator or None, default 0
        Seeds the paths and the points.

    Returns
    -------
    MainEffects
        A grid and a curve for each input.

    Examples
    --------
    >>> from scipy import stats
    >>> import surrogate_uq as suq
    >>> inputs = {"a": stats.uniform(), "b": stats.uniform()}
    >>> X = suq.Inputs(inputs).sample(16)
    >>> model = suq.ExactGP("rbf", hyperparameters="map").fit(X, X[:, 0] + 2 * X[:, 1])
    >>> effects = suq.main_effects(model, inputs, points=3, paths=16)
    >>> effects.curves["b"].value.round(1)
    array([0.5, 1.5, 2.5])
    """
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
    return MainEffects(
        distribution.names, grids, stack(curves, distribution.names), model.output_names_
    )
