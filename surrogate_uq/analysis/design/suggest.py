"""Choosing the next runs of a simulator."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from surrogate_uq.analysis.columns import Output, as_inputs, input_rows, require_named_inputs
from surrogate_uq.analysis.design.goals import Goal
from surrogate_uq.analysis.design.optimum import goal_and_inputs
from surrogate_uq.analysis.design.pool import POOL_SIZE
from surrogate_uq.analysis.design.request import Planned, Request, checked_costs
from surrogate_uq.analysis.design.start import level_counts, nested
from surrogate_uq.analysis.inputs import Inputs, as_distribution
from surrogate_uq.analysis.space_filling import farthest
from surrogate_uq.core.columns import Column, Columns
from surrogate_uq.core.messages import listing
from surrogate_uq.core.options import require_count
from surrogate_uq.core.surrogate import Surrogate
from surrogate_uq.numerics.random import RandomState, resolve_seed
from surrogate_uq.numerics.tensors import Array

LARGEST_BATCH = 500
FIDELITY = "fidelity"  # the column that holds the level of a run


def suggest(
    model: Surrogate | None,
    inputs: Any,
    n: int = 8,
    *,
    goal: str | None = None,
    output: Output = None,
    quantile: Any = None,
    above: float | None = None,
    below: float | None = None,
    minimize: Any = None,
    maximize: Any = None,
    constraints: Any = None,
    uncertain: Any = None,
    reliability: float | None = None,
    costs: Mapping[Any, float] | None = None,
    pending: Any = None,
    failed: Any = None,
    random_state: RandomState = 0,
) -> Any:
    """Choose the next runs of a simulator.

    Parameters
    ----------
    model
        A fitted model. With None, the runs are a Latin hypercube to start from.
    inputs
        A distribution for each input (a dict or an `Inputs`), or a table of samples to choose from.
        With `minimize` or `maximize`, the design variables, as for `optimize`; a distribution
        then stands for its range.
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
        With `minimize` or `maximize`, it is the quantile to optimise.
    above, below
        The threshold of the goal "probability". Giving one of them implies that goal.
    minimize, maximize, constraints, reliability
        Seek the best design, or the Pareto front, as `optimize` defines them.
    uncertain
        For that goal, the uncertain inputs and tolerances: what `optimize` takes as `inputs`.
    costs
        The cost of one run at each level of a `MultiFidelityGP`. The level of each run is then
        chosen too. `pending` and `failed` may have a column "fidelity", and are otherwise fine.
    pending
        The inputs of runs whose results are still to come. New runs keep away from them.
    failed
        The inputs of runs that failed. New runs avoid the regions where failure is likely.
    random_state
        The seed.

    Returns
    -------
    ndarray or DataFrame of shape (n, inputs)
        One run in each row, best first, in the model's column order. It is a DataFrame if any
        input is categorical, and with `costs`, which add a last column, "fidelity".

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
    require_count("n", n)
    if model is not None:
        check_is_fitted(model)
    aim, inputs = goal_and_inputs(
        inputs,
        model,
        goal=goal,
        output=output,
        quantile=quantile,
        above=above,
        below=below,
        minimize=minimize,
        maximize=maximize,
        constraints=constraints,
        uncertain=uncertain,
        reliability=reliability,
    )
    prices = {None: 1.0} if costs is None else checked_costs(costs)
    if model is None:
        if pending is not None or failed is not None:
            raise ValueError("pending and failed runs can be allowed for only with a model")
        inputs = inputs if isinstance(inputs, Inputs) else Inputs(inputs)
        counts = level_counts(np.array(list(prices.values())), n)
        columns, runs = inputs.columns, first_runs(inputs, aim, counts, "lhs", random_state)
    else:
        _check_levels(model, prices)
        pending, failed = (_planned(model, X, prices) for X in (pending, failed))
        runs = next_runs(Request(model, n, pending, failed, prices), inputs, aim, random_state)
        columns = model.columns_
    if costs is not None:
        return _with_levels(columns, runs, list(prices))
    if columns.categorical.any():
        return columns.frame(runs.X)
    return runs.X if model is None else as_inputs(model, runs.X)


def _check_levels(model: Surrogate, costs: Mapping[Any, float]) -> None:
    if None in costs:
        return
    if "fidelity" not in model.extras:
        raise ValueError(f"costs need a MultiFidelityGP, not {type(model).__name__}")
    levels = model.fidelities_.tolist()
    if [level for level in levels if level in costs] != list(costs) or levels[-1] not in costs:
        raise ValueError(
            f"costs must be of the model's levels, {listing(levels)}, with the last among them "
            f"and finer ones costing more; got {dict(costs)}"
        )


def _planned(model: Surrogate, X: Any, costs: Mapping[Any, float]) -> Planned:
    """The user's pending or failed runs."""
    if X is None or not len(X):
        return Planned(np.zeros((0, model.n_features_in_)), np.zeros(0, dtype=np.intp))
    levels = np.full(len(X), len(costs) - 1)
    if None not in costs and FIDELITY in getattr(X, "columns", ()):
        column = Column(FIDELITY, "categorical", tuple(costs))
        levels, X = column.places(column.encode(X[FIDELITY])), X.drop(columns=FIDELITY)
    return Planned(input_rows(model, X), levels)


def _with_levels(columns: Columns, runs: Planned, levels: list[Any]) -> Any:
    if FIDELITY in columns.names:
        raise ValueError(f"with costs, {FIDELITY!r} is the column of the levels, and not an input")
    return columns.frame(runs.X).assign(**{FIDELITY: [levels[place] for place in runs.levels]})


def first_runs(
    inputs: Inputs, goal: Goal, counts: Array, method: str, random_state: RandomState
) -> Planned:
    """A design with `counts` runs at each level."""
    seed, nothing = resolve_seed(random_state), np.zeros((0, len(inputs.names)))
    sizes = enumerate(counts.astype(int).tolist())
    return nested([goal.start(inputs, n, method, seed + k) if n else nothing for k, n in sizes])


def next_runs(request: Request, inputs: Any, goal: Goal, random_state: RandomState = 0) -> Planned:
    """`suggest`, for a goal and a request that are already checked."""
    if request.n > LARGEST_BATCH:
        raise ValueError(
            f"a batch holds at most {LARGEST_BATCH} runs, not {request.n:,}; refit in between"
        )
    model, rng = request.model, np.random.default_rng(resolve_seed(random_state))
    if isinstance(inputs, Mapping | Inputs):
        require_named_inputs(model, "suggest, unless it is given samples to choose among,")
    if (distribution := as_distribution(inputs, model)) is None:
        points = rng.permutation(input_rows(model, inputs))[:POOL_SIZE]
    else:
        points = distribution.sample(POOL_SIZE, rng)
    chosen, spare = goal.choose(request, distribution, points, rng)
    levels = chosen.levels.tolist()
    # The model may see no more to learn, as on equal runs. Only a count of runs is made up.
    while request.affordable(levels)[-1] and not (levels and request.allowance < np.inf):
        levels.append(request.finest)
    if lacking := len(levels) - len(chosen.X):
        taken = request.completed.joined(request.pending).joined(request.failed).joined(chosen)
        more = farthest(spare[request.success(spare) > 0], taken.X, lacking)
        chosen = chosen.joined(request.at_finest(more))
    return chosen
