"""Choosing the next runs of a simulator."""

from collections.abc import Mapping
from typing import Any

import numpy as np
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
from surrogate_uq.analysis.design.goals import Goal, make_goal
from surrogate_uq.analysis.design.greedy import Uncertainty
from surrogate_uq.analysis.design.pool import POOL_SIZE, Pool
from surrogate_uq.analysis.inputs import Inputs, as_distribution
from surrogate_uq.analysis.space_filling import farthest, space_filling
from surrogate_uq.core.options import require_count
from surrogate_uq.core.surrogate import Surrogate
from surrogate_uq.models.exact.estimator import ExactGP
from surrogate_uq.numerics.random import RandomState, resolve_seed
from surrogate_uq.numerics.sampling.proposal import resample
from surrogate_uq.numerics.tensors import Array

LARGEST_BATCH = 500
_CANDIDATES = 1024  # points of the pool among which runs are chosen; their covariance is formed
_PATHS = 512  # that estimate the covariance, to about 1 / √512 = 4% of the variances
_PATHS_PER_RUN = 3  # at least, as each chosen run lowers the rank of that covariance by one
_CANDIDATES_PER_RUN = 4  # at least, so that the last runs of a large batch still have a choice
_MOST_CLASSIFIED = 400  # completed runs, and as many failed ones, to keep the classifier quick
# A run's worth is scaled by its chance of success to this power. The model knows least where runs
# fail, so the plain chance would still send many runs to the edge of that region.
_FAILURE_AVERSION = 4
_ALWAYS_ALLOWED = 0.95  # points above this quantile of the chance stay, even if most runs fail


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
    """Choose the next runs of a simulator.

    Parameters
    ----------
    model
        A fitted model. With None, the runs are a Latin hypercube to start from.
    inputs
        A distribution for each input (a dict or an `Inputs`), or a table of samples to choose from.
    n
        The number of runs, at most 500.
    goal
        What the runs should pin down: "accuracy" (the default), "mean", "std", "quantile" or
        "probability".
    output
        The output that the goal is about: a name, a number, or an index into a field. Accuracy is
        about all outputs by default.
    quantile
        The level of the goal "quantile", from 0.001 to 0.999. Giving it implies that goal.
    above, below
        The threshold of the goal "probability". Giving one of them implies that goal.
    pending
        The inputs of runs whose results are still to come. New runs keep away from them.
    failed
        The inputs of runs that failed. New runs avoid the regions where failure is likely.
    random_state
        The seed.

    Returns
    -------
    ndarray of shape (n, inputs)
        One run in each row, best first, in the model's column order.

    Examples
    --------
    >>> import surrogate_uq as suq
    >>> from scipy import stats
    >>> inputs = {"x": stats.uniform(0, 1)}
    >>> X = suq.suggest(None, inputs, n=6)
    >>> model = suq.ExactGP("rbf", hyperparameters="map").fit(X, X[:, 0] ** 2)
    >>> suq.suggest(model, inputs, n=1, above=0.25).round(1)  # near the threshold
    array([[0.5]])
    """
    aim = make_goal(goal, output, quantile, above, below)
    if model is None:
        if pending is not None or failed is not None:
            raise ValueError("pending and failed runs can be allowed for only with a model")
        return space_filling(inputs, n, tails=aim.needs_tails, random_state=random_state)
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
    if distribution is None:
        points = rng.permutation(input_rows(model, inputs))[:POOL_SIZE]
    else:
        points = distribution.sample(POOL_SIZE, rng)
    pool = goal.pool(model, distribution, points, rng)
    success = _chance_of_success(runs, failed, pool.X)
    planned = np.vstack([pending, failed])[: 2 * LARGEST_BATCH]
    chosen = _most_informative(model, pool, success, planned, n, rng)
    if len(chosen) < n:  # the model sees nothing more to learn, as when all its runs are equal
        taken = np.vstack([runs, pending, failed, chosen])
        chosen = np.vstack([chosen, farthest(pool.X[success > 0], taken, n - len(chosen))])
    return as_inputs(model, chosen)


def _chance_of_success(completed: Array, failed: Array, X: Array) -> Array:
    """From a GP on the labels ±1, and zero where failure is more likely than success.

    Its lengthscales find the inputs that matter, and its noise absorbs failures that strike at
    random, which then rule out no region.
    """
    if not len(failed):
        return np.ones(len(X))
    kinds = [runs[:: -(-len(runs) // _MOST_CLASSIFIED)] for runs in (completed, failed)]
    labels = np.repeat([1.0, -1.0], list(map(len, kinds)))
    classifier = ExactGP("matern32", hyperparameters="map").fit(np.vstack(kinds), labels)
    chance = 1 - classifier.posterior(X, noise=False).cdf(0.0)
    allowed = chance >= min(0.5, np.quantile(chance, _ALWAYS_ALLOWED))
    return np.where(allowed, chance**_FAILURE_AVERSION, 0)


def _most_informative(
    model: Surrogate, pool: Pool, success: Array, planned: Array, n: int, rng: np.random.Generator
) -> Array:
    """Up to `n` points of the pool, each lowering the loss most, given those before it."""
    need = pool.need * success[:, None]
    if not need.any():
        return pool.X[:0]
    # Candidates are drawn where the need is, and weighted so that sums over them stay unbiased.
    density = np.sqrt(need.sum(1))
    size = max(_CANDIDATES, _CANDIDATES_PER_RUN * n)
    rows, repeats = np.unique(resample(density, size, rng), return_counts=True)
    X = np.vstack([pool.X[rows], planned])

    def padded(values: Array) -> Array:
        return np.pad(values[rows] * repeats / density[rows], (0, len(planned)))

    paths = model.sample_paths(max(_PATHS, _PATHS_PER_RUN * (n + len(planned))), rng)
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
