"""Choosing the next runs of a simulator."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special
from scipy.spatial import KDTree
from sklearn.utils.validation import check_is_fitted

from surrogate_uq.analysis.columns import (
    Output,
    as_inputs,
    input_rows,
    moments,
    path_values,
    require_named_inputs,
    training_data,
)
from surrogate_uq.analysis.design.goals import Goal
from surrogate_uq.analysis.design.greedy import Uncertainty
from surrogate_uq.analysis.inputs import Inputs, as_distribution
from surrogate_uq.analysis.reliability.limit_state import (
    LimitState,
    threshold_and_sign,
    weighted_scores,
)
from surrogate_uq.analysis.space_filling import column_scales, farthest, space_filling
from surrogate_uq.core.options import require_count
from surrogate_uq.core.surrogate import Surrogate
from surrogate_uq.models.exact.estimator import ExactGP
from surrogate_uq.numerics.random import RandomState, resolve_seed
from surrogate_uq.numerics.sampling.proposal import resample
from surrogate_uq.numerics.tensors import Array, to_numpy

LARGEST_BATCH = 500
_POOL = 8192  # points at which the posterior's marginals are consulted
_CANDIDATES = 1024  # of those, where its covariance is
_PATHS = 512
_MOST_OUTPUTS = 8
_MOST_CLASSIFIED = 400  # runs of each kind


@dataclass(frozen=True, eq=False)
class _Pool:
    """Points that stand for the input distribution, and what the goal needs to know at each."""

    X: Array
    columns: list[int]
    need: Array  # (points, columns)
    power: float = 1.0
    influence: Array | None = None  # ∂ statistic / ∂ f, at each point


def suggest(
    model: Surrogate | None,
    inputs: Any,
    n: int = 8,
    *,
    goal: str | None = None,
    output: Output = None,
    quantile: float | None = None,
    above: float | None = None,
    below: float | None = None,
    pending: Any = None,
    failed: Any = None,
    random_state: RandomState = 0,
) -> Array:
    """The next `n` inputs to run, one in each row, in the model's column order and best first.

    `inputs` are distributions, or samples to choose among. `goal` is "accuracy" (the default),
    "mean", "std", "quantile" (implied by `quantile`) or "probability" (implied by `above` or
    `below`). The batch keeps away from `pending` runs, whose results are still to come, and from
    the regions of `failed` ones. With no model, it is a Latin hypercube.
    """
    aim = Goal.of(goal, output, quantile, above, below)
    if model is None:
        if pending is not None or failed is not None:
            raise ValueError("pending and failed runs can be allowed for only with a model")
        return space_filling(inputs, n, tails=aim.name == "probability", random_state=random_state)
    return next_runs(model, inputs, n, aim, pending, failed, random_state)


def next_runs(
    model: Surrogate,
    inputs: Any,
    n: int,
    goal: Goal,
    pending: Any = None,
    failed: Any = None,
    random_state: RandomState = 0,
) -> Array:
    """`suggest`, for a goal that is already checked."""
    require_count("n", n)
    if n > LARGEST_BATCH:
        raise ValueError(f"a batch holds at most {LARGEST_BATCH} runs, not {n:,}; refit in between")
    rng = np.random.default_rng(resolve_seed(random_state))
    check_is_fitted(model)
    if isinstance(inputs, Mapping | Inputs):
        require_named_inputs(model, "suggest, unless it is given samples to choose among,")
    distribution, runs = as_distribution(inputs, model), training_data(model)[0]
    pending, failed = (
        runs[:0] if X is None or not len(X) else input_rows(model, X) for X in (pending, failed)
    )
    pool = _pool(model, distribution or input_rows(model, inputs), goal, rng)
    success = _chance_of_success(runs, failed, pool.X)
    planned = np.vstack([pending, failed])[: 2 * LARGEST_BATCH]
    chosen = _most_informative(model, pool, success, planned, n, rng)
    if len(chosen) < n:  # the model sees nothing more to learn, as when all its runs are equal
        taken = np.vstack([runs, pending, failed, chosen])
        chosen = np.vstack([chosen, farthest(pool.X[success > 0], taken, n - len(chosen))])
    return as_inputs(model, chosen)


def _pool(model: Surrogate, inputs: Inputs | Array, goal: Goal, rng: np.random.Generator) -> _Pool:
    columns = goal.columns(model)
    X = inputs.sample(_POOL, rng) if isinstance(inputs, Inputs) else rng.permutation(inputs)[:_POOL]
    if goal.name == "probability":
        return _near_threshold(
            model, inputs, X, columns, threshold_and_sign(goal.above, goal.below), rng
        )
    mean, variance = moments(model, X, columns)
    if goal.quantile is not None:
        level = float(np.quantile(mean, goal.quantile))
        limit = level, 1 if goal.quantile > 0.5 else -1
        return _near_threshold(model, inputs, X, columns, limit, rng)
    spread = mean.var(0) + variance.mean(0)
    need = variance / np.where(spread > 0, spread, np.inf)
    need *= _surprise(model, X, columns)
    if goal.name == "accuracy":
        worst = np.argsort(-need.sum(0))[:_MOST_OUTPUTS]
        return _Pool(X, [columns[k] for k in worst], need[:, worst])
    if goal.name == "mean":
        return _Pool(X, columns, need, influence=np.ones(len(X)))
    centred = mean - mean.mean()
    return _Pool(X, columns, need * (centred**2 + variance), influence=centred[:, 0])


def _surprise(model: Surrogate, X: Array, columns: list[int]) -> Array | float:
    """How far the model understates its squared error near each point, from leave-one-out errors.

    A stationary model is as unsure where the response is calm as where it is wild. Its errors at
    the nearest runs tell the two apart.
    """
    held_out, (runs, y) = model.process_.leave_one_out(), training_data(model)
    neighbours = min(runs.shape[1] + 1, len(runs))
    if held_out is None or neighbours < 2:
        return 1.0
    errors = y - to_numpy(held_out.mean)
    variance = to_numpy(held_out.variance)[:, columns]
    ratios = errors[:, columns] ** 2 / np.where(variance > 0, variance, np.inf)
    scale = column_scales(runs)
    distances, nearest = KDTree(runs / scale).query(X / scale, neighbours)
    weights = 1 / (distances**2 + 1e-12)
    local = np.einsum("nk,nkp->np", weights / weights.sum(1, keepdims=True), ratios[nearest])
    return local + 0.1 * ratios.mean(0) + 1e-6


def _near_threshold(
    model: Surrogate,
    inputs: Inputs | Array,
    X: Array,
    columns: list[int],
    limit: tuple[float, int],
    rng: np.random.Generator,
) -> _Pool:
    """The need is the standard deviation of "this point fails", whose integral bounds that of the
    probability. It falls about as the square root of the output's variance.
    """
    known = inputs if isinstance(inputs, Inputs) else Inputs({})
    state, weights = LimitState(model, known, columns[0], *limit), np.ones(len(X))
    if known is inputs:
        scores, weights = weighted_scores(state.search(rng), _POOL, rng)
        X = state.points(scores)
    doubt = special.ndtr(-np.abs(state.reliability_index(X)))
    return _Pool(X, columns, (weights * np.sqrt(doubt * (1 - doubt)))[:, None], power=0.5)


def _chance_of_success(completed: Array, failed: Array, X: Array) -> Array:
    """From a GP on the labels ±1, and zero where failure is the likelier.

    Its lengthscales find the inputs that matter, and its noise absorbs failures that strike at
    random, which then rule out no region.
    """
    if not len(failed):
        return np.ones(len(X))
    kinds = [runs[:: -(-len(runs) // _MOST_CLASSIFIED)] for runs in (completed, failed)]
    labels = np.repeat([1.0, -1.0], list(map(len, kinds)))
    classifier = ExactGP("matern32", hyperparameters="map").fit(np.vstack(kinds), labels)
    chance = 1 - classifier.posterior(X, noise=False).cdf(0.0)
    return np.where(chance >= min(0.5, np.quantile(chance, 0.95)), chance**4, 0)


def _most_informative(
    model: Surrogate, pool: _Pool, success: Array, planned: Array, n: int, rng: np.random.Generator
) -> Array:
    """Up to `n` points of the pool, each removing the most that those before it have left."""
    need = pool.need * success[:, None]
    if not need.any():
        return pool.X[:0]
    # Candidates are drawn where the need is, and weighted so that sums over them stay unbiased.
    density = np.sqrt(need.sum(1))
    size = max(_CANDIDATES, 4 * n)
    rows, repeats = np.unique(resample(density, size, rng), return_counts=True)
    X = np.vstack([pool.X[rows], planned])

    def padded(values: Array) -> Array:
        return np.pad(values[rows] * repeats / density[rows], (0, len(planned)))

    paths = model.sample_paths(max(_PATHS, 3 * (n + len(planned))), rng)
    values = path_values(paths, X, pool.columns)
    noise = (
        moments(model, X, pool.columns, noise=True)[1] - moments(model, X, pool.columns)[1]
    ).clip(0)
    influence = None if pool.influence is None else padded(pool.influence)
    outputs = [
        Uncertainty(values[..., k], noise[:, k], padded(need[:, k]), pool.power, influence)
        for k in range(len(pool.columns))
    ]
    for point in range(len(rows), len(X)):
        for each in outputs:
            each.observe(point)

    worth = np.pad(success[rows], (0, len(planned)))
    tried = set(map(tuple, np.vstack([training_data(model)[0], planned])))
    worth[[tuple(x) in tried for x in X]] = 0  # discrete inputs and samples can repeat a run
    chosen: list[int] = []
    while len(chosen) < n and (gains := worth * np.sum([u.gains() for u in outputs], 0)).max() > 0:
        chosen.append(int(gains.argmax()))
        worth[(X[chosen[-1]] == X).all(1)] = 0
        for each in outputs:
            each.observe(chosen[-1])
    return X[chosen]
