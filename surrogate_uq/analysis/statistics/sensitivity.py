"""Sobol indices: the share of the output's variance that each input causes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from surrogate_uq.analysis.columns import width
from surrogate_uq.analysis.inputs import independent_inputs
from surrogate_uq.analysis.statistics.monte_carlo import (
    BATCHES,
    PathValues,
    affordable_points,
    batched_unit_points,
    draw_paths,
    path_estimate,
    products,
)
from surrogate_uq.core.estimate import Estimate, stack
from surrogate_uq.core.expansion import BasisExpansion
from surrogate_uq.core.options import require_count
from surrogate_uq.core.points import Points
from surrogate_uq.core.surrogate import Surrogate
from surrogate_uq.numerics.random import RandomState
from surrogate_uq.numerics.tensors import Array
from surrogate_uq.records import record

_EVALUATIONS = 2**16  # of each path, by default
_FEWEST_POINTS = 2048  # in each of the d + 2 sets, however many inputs there are


@record("sobol_indices")
@dataclass(frozen=True, eq=False)
class SobolIndices:
    """The result of `sobol`. Its Estimates can be indexed by input name.

    Attributes
    ----------
    first : Estimate of shape (inputs, *output shape)
        The share of the variance that each input causes alone.
    total : Estimate of the same shape
        That share, with all the input's interactions.
    names : tuple of str
        The inputs, in the model's order.
    extrapolating : float
        The share of the input distribution that lies outside the training runs.
    seed : int
        The `random_state` that gives this result again.
    """

    first: Estimate
    total: Estimate
    names: tuple[str, ...]
    extrapolating: float
    seed: int


def _share(terms: Array) -> Array:
    """The ratio of the means of the two entries of the last axis; zero for a constant output."""
    part, whole = np.moveaxis(terms.mean(1), -1, 0)
    return np.divide(part, whole, out=np.zeros_like(part), where=whole > 0)


def _centre(at_a: Any, at_b: Any) -> PathValues:
    """Each path's mean over both sets of points; of a field, over the first."""
    if isinstance(at_a, BasisExpansion):
        return at_a.mean()
    level = at_a[:, :1]  # subtracted first, so that a constant output stays exactly constant
    return level + 0.5 * (at_a - level + (at_b - level)).mean(1, keepdims=True)


def sobol(
    model: Surrogate,
    inputs: Any,
    *,
    n: int | None = None,
    paths: int | None = None,
    random_state: RandomState = 0,
) -> SobolIndices:
    """First-order and total Sobol indices of a fitted model.

    Each sampled function is evaluated at n (d + 2) points: sets A and B, and for each input, A with
    that column from B. The estimators are those of Saltelli et al. (2010), Table 2.

    Parameters
    ----------
    model : Surrogate
        A fitted model.
    inputs : dict of SciPy distributions, or Inputs
        One distribution for each input. They must be independent.
    n : int, optional
        The number of points in each set. By default a power of two that suits d and the outputs.
    paths : int, optional
        The number of sampled functions: by default 128, or 64 for a field.
    random_state : int, Generator or None, default 0
        Seeds the paths and the points.

    Returns
    -------
    SobolIndices
        The share of each output's variance that each input causes.

    Examples
    --------
    >>> from scipy import stats
    >>> import surrogate_uq as suq
    >>> inputs = {"a": stats.uniform(), "b": stats.uniform()}
    >>> X = suq.Inputs(inputs).sample(16)
    >>> model = suq.ExactGP("rbf", hyperparameters="map").fit(X, X[:, 0] + 2 * X[:, 1])
    >>> indices = suq.sobol(model, inputs, n=1024, paths=16)
    >>> indices.total.value.round(1)
    array([0.2, 0.8])
    """
    distribution = independent_inputs(inputs, model, "Sobol indices")
    functions, rng, seed = draw_paths(model, paths, random_state)
    d = len(distribution.names)
    if n is None:
        held = 4 * max(len(functions) * functions.width, width(model))  # four sets at a time
        n = affordable_points(max(_EVALUATIONS // (d + 2), _FEWEST_POINTS), held)
    require_count("n", n, minimum=2 * BATCHES)

    def evaluate(X: Array) -> Any:
        return functions.compact(model.pack(Points(X)))

    a, b = map(distribution.from_unit_cube, np.hsplit(batched_unit_points(rng, n, 2 * d), 2))
    at_a, at_b = evaluate(a), evaluate(b)
    centre = _centre(at_a, at_b)
    at_a, at_b = at_a - centre, at_b - centre
    variance = 0.5 * (products(at_a, at_a) + products(at_b, at_b))

    first: list[Estimate] = []
    total: list[Estimate] = []
    for column in range(d):
        change = evaluate(np.where(np.arange(d) == column, b, a)) - centre - at_a
        alone, in_all = products(at_b, change), 0.5 * products(change, change)
        for indices, terms in ((first, alone), (total, in_all)):
            indices.append(path_estimate(_share, np.stack([terms, variance], -1), bounds=(0, 1)))
    names = distribution.names
    outside = float(model.extrapolating(a).mean())
    return SobolIndices(stack(first, names), stack(total, names), names, outside, seed)
