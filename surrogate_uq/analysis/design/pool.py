"""Points that represent the input distribution, and how much a goal needs to know at each."""

from dataclasses import dataclass

import numpy as np
from scipy import special
from scipy.spatial import KDTree

from surrogate_uq.analysis.columns import moments, training_data
from surrogate_uq.analysis.inputs import Inputs
from surrogate_uq.analysis.reliability.limit_state import LimitState, weighted_scores
from surrogate_uq.analysis.space_filling import column_scales
from surrogate_uq.core.surrogate import Surrogate
from surrogate_uq.numerics.tensors import Array, to_numpy

POOL_SIZE = 8192
# A few small leave-one-out errors may be luck, so every point keeps this share of the mean ratio.
_GLOBAL_ERROR_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class Pool:
    """`need`, `power` and `influence` define the loss of `greedy.Uncertainty`."""

    X: Array
    columns: list[int]  # the outputs that the goal is about
    need: Array  # (points, columns)
    power: float = 1.0
    influence: Array | None = None  # ∂ statistic / ∂ f, at each point


def expected_errors(model: Surrogate, X: Array, columns: list[int]) -> tuple[Array, Array, Array]:
    """The posterior mean and variance, and the squared error relative to the output's variance."""
    mean, variance = moments(model, X, columns)
    spread = mean.var(0) + variance.mean(0)
    relative = variance / np.where(spread > 0, spread, np.inf)
    return mean, variance, relative * _error_ratio(model, X, columns)


def _error_ratio(model: Surrogate, X: Array, columns: list[int]) -> Array | float:
    """The squared leave-one-out error over its predicted variance, at the runs near each point.

    A stationary model is equally unsure where the response is smooth and where it changes quickly.
    Its errors at the nearest runs tell the two apart.
    """
    held_out, (runs, y) = model.process_.leave_one_out(), training_data(model)
    neighbours = min(runs.shape[1] + 1, len(runs))  # the corners of a simplex
    if held_out is None or neighbours < 2:
        return 1.0
    errors = y - to_numpy(held_out.mean)
    variance = to_numpy(held_out.variance)[:, columns]
    ratios = errors[:, columns] ** 2 / np.where(variance > 0, variance, np.inf)
    scale = column_scales(runs)
    distances, nearest = KDTree(runs / scale).query(X / scale, neighbours)
    weights = 1 / (distances**2 + 1e-12)
    local = np.einsum("nk,nkp->np", weights / weights.sum(1, keepdims=True), ratios[nearest])
    return local + _GLOBAL_ERROR_SHARE * ratios.mean(0) + 1e-6


def near_threshold(
    model: Surrogate,
    inputs: Inputs | None,
    X: Array,
    column: int,
    limit: tuple[float, int],
    rng: np.random.Generator,
) -> Pool:
    """The pool for learning where an output passes `limit`, a threshold and its side (±1).

    The need is the standard deviation of "this point fails", whose integral bounds that of the
    probability. It falls about as the square root of the output's variance. With a distribution,
    importance samples near the threshold replace the points `X`.
    """
    state, weights = LimitState(model, inputs or Inputs({}), column, *limit), np.ones(len(X))
    if inputs is not None:
        scores, weights = weighted_scores(state.search(rng), POOL_SIZE, rng)
        X = state.points(scores)
    wrong_side = special.ndtr(-np.abs(state.reliability_index(X)))
    need = weights * np.sqrt(wrong_side * (1 - wrong_side))
    return Pool(X, [column], need[:, None], power=0.5)
