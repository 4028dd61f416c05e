"""The best design on a fitted model."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator
from sklearn.utils.validation import check_is_fitted

from surrogate_uq.analysis.columns import column_name, training_data
from surrogate_uq.analysis.optimisation.assessment import Assessed, assess, transformed
from surrogate_uq.analysis.optimisation.notices import notices
from surrogate_uq.analysis.optimisation.problem import Problem
from surrogate_uq.analysis.optimisation.requirements import CONFIDENCE, Requirements
from surrogate_uq.analysis.optimisation.results import ConstraintStatus, Optimum, ParetoFront
from surrogate_uq.analysis.optimisation.scatter import rough_criteria
from surrogate_uq.analysis.optimisation.solver import ACTIVE, Solution, Solver
from surrogate_uq.core.columns import Columns
from surrogate_uq.core.estimate import Estimate, stack
from surrogate_uq.core.options import require_count
from surrogate_uq.core.surrogate import Surrogate
from surrogate_uq.numerics.random import RandomState, resolve_seed
from surrogate_uq.numerics.tensors import Array

_STARTS = 6  # of the local search, for one objective
_PATHS, _PATHS_UNCERTAIN = 512, 128  # the latter are each integrated over the uncertain inputs
_FRONT, _FRONT_UNCERTAIN = 32, 10  # designs; with uncertain inputs, each takes seconds
_ALTERNATIVES = 39  # the fewest functions whose optima span a 95% interval
# Surveyed designs, apart from each other, at which a function may be better.
_OTHER_STARTS, _OTHER_STARTS_UNCERTAIN = 48, 8
_ALTERNATIVE_EVALUATIONS = 10  # from so near a start, they fix an optimum far within its spread


def optimize(
    model: Surrogate,
    design: Any = None,
    *,
    minimize: Any = None,
    maximize: Any = None,
    constraints: Any = None,
    inputs: Any = None,
    quantile: Any = None,
    reliability: float | None = None,
    confidence: float = CONFIDENCE,
    front_size: int | None = None,
    random_state: RandomState = 0,
) -> Optimum | ParetoFront:
    """Find the best design on a fitted model, or the Pareto front of several objectives.

    Parameters
    ----------
    model
        A fitted model.
    design
        For each design variable, a tuple (low, high), a `range` of integers, a list of levels, a
        value that holds it fixed, or None for what the runs cover. By default, every input that
        is not in `inputs` varies over what the runs cover.
    minimize, maximize
        The name of an output, or a list of names. Several in all give a front.
    constraints
        A dict of (lower, upper) limits, with None for an open end. A key is an output, or a sum
        of design variables such as "2*a + b".
    inputs
        Distributions of the inputs that cannot be chosen, as a dict or an `Inputs`. One under the
        name of a design variable is a tolerance, which is added to its value. Objectives and
        constraints are then about the mean over these.
    quantile
        Optimise this quantile instead of the mean: 0.95, say, or 0.05 when maximising. A dict
        gives one for each objective.
    reliability
        The probability, over `inputs` and any scatter from run to run, with which each constraint
        on an output must hold.
    confidence
        How sure the model must be of each constraint, and of a quantile. With 0.5, its mean
        prediction is taken for the truth.
    front_size
        The most designs on a front; by default 32, or 10 with uncertain inputs.
    random_state
        The seed.

    Returns
    -------
    Optimum or ParetoFront
        The `design`, its `value` as an Estimate, whether it is `feasible`, and
        `probability_feasible`. An `Optimum` also has the spread of its `location`.

    Examples
    --------
    >>> import numpy as np, pandas as pd, surrogate_uq as suq
    >>> X = pd.DataFrame({"side": np.linspace(1, 3, 9)})
    >>> y = pd.DataFrame({"mass": X["side"] ** 2, "stress": 1000 / X["side"] ** 2})
    >>> model = suq.ExactGP("rbf", hyperparameters="map").fit(X, y)
    >>> best = suq.optimize(
    ...     model, {"side": (1, 3)}, minimize="mass", constraints={"stress": (None, 250)}
    ... )
    >>> round(best.design["side"], 1), best.feasible, best.active
    (2.0, True, ('stress',))
    """
    check_is_fitted(model)
    wanted = Requirements.of(
        design,
        model,
        minimize=minimize,
        maximize=maximize,
        constraints=constraints,
        uncertain=inputs,
        quantile=quantile,
        reliability=reliability,
        confidence=confidence,
    )
    return best_designs(model, wanted, front_size, resolve_seed(random_state))


def best_designs(
    model: Surrogate, wanted: Requirements, front_size: int | None = None, seed: int = 0
) -> Optimum | ParetoFront:
    """`optimize`, for requirements that are already checked."""
    problem, rng = Problem.of(model, wanted), np.random.default_rng(seed)
    k, uncertain = problem.objectives, problem.is_uncertain
    size = (_FRONT_UNCERTAIN if uncertain else _FRONT) if front_size is None else front_size
    require_count("front_size", size, minimum=k)
    solver = Solver(problem, problem.response(), rng, effort=0.5 if uncertain and k > 1 else 1)
    found = solver.front(size) if k > 1 else [solver.solve(starts=_STARTS)]
    paths = model.sample_paths(_PATHS_UNCERTAIN if uncertain else _PATHS, rng)
    assessed = [assess(problem, paths, each) for each in found]

    designs = slice(None) if k > 1 else 0  # one optimum has no axis of designs
    X = problem.space.designs(np.array([each.point for each in found]))
    constraints = _statuses(problem, found, assessed, X, designs)
    holds = np.array([[each.excess.draws <= 0 for each in one] for one in assessed])[:, k:].all(1)
    names = [column_name(model, column) for column in problem.columns]
    labels = [each.in_words(names[j], uncertain) for j, each in enumerate(wanted.objectives)]
    aims = list(enumerate(problem.criteria[:k]))
    values = [
        stack([transformed(one[j].excess, aim.output, aim.scale) for j, aim in aims], labels)
        for one in assessed
    ]
    own = list(map(problem.inputs.names.index, wanted.design.names))
    tried, y = training_data(model)
    runs = y[:, problem.columns]
    shared: dict[str, Any] = {
        "objectives": tuple(labels),
        "outputs": tuple(names[:k]),
        "maximised": tuple(each.maximise for each in wanted.objectives),
        "columns": Columns(tuple(problem.inputs.columns[place] for place in own)),
        "x": X[designs, own],
        "bounds": np.array([problem.space.low[own], problem.space.high[own]]),
        "feasible": solver.is_feasible(found[0]),
        "probability_feasible": holds.mean(1)[designs],
        "constraints": constraints,
        "reliability": wanted.reliability,
        "confidence": wanted.confidence,
        "runs": runs[:, :k],
        "runs_allowed": problem.space.contains(tried - problem.nominal) & (not uncertain),
        "runs_feasible": (problem.excess(runs)[:, k:] <= 0).all(1),
        "notices": notices(solver, found, constraints),
        "seed": seed,
    }
    if k > 1:
        return ParetoFront(value=stack(values), **shared)
    points, least = _alternatives(solver, found[0], rng)
    return Optimum(
        value=values[0][0],
        attainable=Estimate.from_draws(problem.criteria[0].output(least)),
        alternatives=problem.space.designs(points)[:, own],
        **shared,
    )


def _statuses(
    problem: Problem,
    found: list[Solution],
    assessed: list[list[Assessed]],
    X: Array,
    designs: slice | int,
) -> tuple[ConstraintStatus, ...]:
    """The constraints on outputs, in the order of the criteria, and then the linear ones."""
    statuses, space = [], problem.space
    for k in range(problem.objectives, len(problem.criteria)):
        criterion, searched = problem.criteria[k], np.array([each.values[k] for each in found])
        mean, excess, reliability = zip(*(one[k] for one in assessed), strict=True)
        margin = transformed(stack(excess), partial(np.multiply, -criterion.scale), criterion.scale)
        statuses.append(
            ConstraintStatus(
                column_name(problem.model, criterion.column),
                criterion.lower,
                criterion.upper,
                stack(mean)[designs],
                margin[designs],
                stack(reliability)[designs] if problem.is_uncertain else None,
                (margin.draws >= 0).mean(0)[designs],
                (searched <= 0)[designs],
                (searched > -ACTIVE)[designs],
            )
        )
    tight = space.sum_excess(X).max(1) > -ACTIVE
    for j, (subject, (lower, upper)) in enumerate(zip(space.sums, space.limits.T, strict=True)):
        total = X @ space.factors[j]
        margin_of_sum = np.minimum(total - lower, upper - total).clip(0)
        value, margin = (Estimate.from_draws([each])[designs] for each in (total, margin_of_sum))
        sure = np.ones(len(X))[designs]
        statuses.append(
            ConstraintStatus(
                subject, lower, upper, value, margin, None, sure, sure > 0, tight[designs, j]
            )
        )
    return tuple(statuses)


def _alternatives(solver: Solver, best: Solution, rng: Generator) -> tuple[Array, Array]:
    """The optimum of each of a few functions from the posterior, and its objective there.

    Functions that cannot meet the constraints are left out, unless that is nearly all of them.
    """
    problem, search = solver.problem, solver.search
    if not solver.is_feasible(best):
        search = search.least_violation()
    search = replace(search, evaluations=_ALTERNATIVE_EVALUATIONS)
    count = _OTHER_STARTS_UNCERTAIN if best.anchored else _OTHER_STARTS
    starts = np.vstack([best.point, search.starts(solver.U, solver.values, count)])
    starts = np.vstack([starts, problem.space.neighbours(best.point)])
    points, values = [], []
    for _ in range(_ALTERNATIVES):
        response = problem.sampled_response(rng)
        rough = replace(search, criteria=rough_criteria(problem, response, rng))
        exact = (
            replace(search, criteria=best.anchored.criteria(response)) if best.anchored else rough
        )
        start = rough.starts(starts, rough.criteria(starts), 1)[0]
        points.append(exact.polished(start))
        values.append(exact.criteria(points[-1][None])[0])
    kept = search.violation(np.array(values)) == 0
    kept |= kept.sum() < 2
    return np.array(points)[kept], np.array(values)[kept, 0]
