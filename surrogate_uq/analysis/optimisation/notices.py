"""What a user should be told about a design, above all why a problem is infeasible."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from surrogate_uq.analysis.optimisation.results import ConstraintStatus
from surrogate_uq.analysis.optimisation.solver import Solution, Solver
from surrogate_uq.core.messages import listing, percent

_PLAUSIBLE = 0.05  # the probability of feasibility from which more runs may well show it
_OFTEN_BROKEN = 0.99  # a reliability below which a constraint on the mean deserves a warning


def _attainable_alone(solver: Solver, k: int) -> bool:
    """Whether some design meets criterion `k`, if the other constraints on outputs are dropped."""
    search = replace(solver.search.least_violation(), costs=lambda values: values[:, [k]])
    point = search.solve(solver.U, solver.values, 2)
    return bool(search.criteria(point[None])[0, k] <= 0)


def _infeasible(solver: Solver, constraints: Sequence[ConstraintStatus]) -> str:
    wanted, first = solver.problem.wanted, solver.problem.objectives
    unmet = {first + k: each for k, each in enumerate(constraints) if not np.all(each.met)}
    hopeless = [
        each for k, each in unmet.items() if len(unmet) > 1 and not _attainable_alone(solver, k)
    ]
    named = hopeless or list(unmet.values())
    others = [each for each in constraints if np.any(each.active) and np.all(each.met)]
    what = " and ".join(map(str, named)) + " together" * (len(named) > 1 and not hopeless)
    if wanted.reliability:
        what += f" with a reliability of {wanted.reliability:.9g}"
    if others and not hopeless:
        what += f" while it keeps {' and '.join(map(str, others))}"
    chance = min(np.min(each.probability) for each in unmet.values())
    if chance >= _PLAUSIBLE:
        return (
            f"The model is not {percent(wanted.confidence)} sure that any design meets {what}. For "
            f"the nearest design it is {percent(chance)} sure; more runs, from suggest, would tell."
        )
    gaps = (f"{-np.min(each.margin.value):.3g} in {each.subject}" for each in unmet.values())
    return (
        f"The problem is infeasible on this model: no design was found that meets {what}. The "
        f"nearest design falls short by {' and '.join(gaps)}."
    )


def _cautions(
    solver: Solver, found: Sequence[Solution], constraints: Sequence[ConstraintStatus]
) -> Iterator[str]:
    problem = solver.problem
    if not solver.is_feasible(found[0]):
        yield _infeasible(solver, constraints)
    outside = problem.model.extrapolating(problem.rows(np.array([each.point for each in found])))
    if outside.any():
        subject = "The design lies" if len(found) == 1 else f"Of the designs, {outside.sum()} lie"
        yield f"{subject} outside the runs, where the model extrapolates. Confirm with a run there."
    broken = [
        each.subject
        for each in constraints
        if each.reliability and np.min(each.reliability.value) < _OFTEN_BROKEN
    ]
    if broken and problem.wanted.reliability is None:
        yield (
            f"Only the mean of {listing(broken)} is held within its limits, and single runs often "
            "are not. Require a reliability to prevent that."
        )


def notices(
    solver: Solver, found: Sequence[Solution], constraints: Sequence[ConstraintStatus]
) -> tuple[str, ...]:
    """For an infeasible problem, the first says so."""
    return tuple(_cautions(solver, found, constraints))
