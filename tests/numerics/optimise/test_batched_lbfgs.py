import math

import pytest
import torch

from surrogate_uq.numerics.optimise.batched_lbfgs import STOPS, Evaluation, minimise_each
from surrogate_uq.numerics.optimise.lbfgs import with_gradient

STARTS = torch.tensor([[-1.2, 1.0], [2.0, -1.0], [0.0, 3.0]], dtype=torch.float64)


def objective(function):
    def evaluate(points, index):
        return Evaluation(*with_gradient(function)(points), torch.ones_like(points))

    return evaluate


def rosenbrock(p):
    return (1 - p[:, 0]) ** 2 + 100 * (p[:, 1] - p[:, 0] ** 2) ** 2


def test_each_problem_is_solved_as_if_alone():
    options = {"max_iterations": 200, "tolerance": 1e-14}
    together = minimise_each(objective(rosenbrock), STARTS, **options)
    torch.testing.assert_close(together.point, torch.ones_like(STARTS), atol=1e-6, rtol=0)
    for k, start in enumerate(STARTS):
        alone = minimise_each(objective(rosenbrock), start[None], **options)
        assert alone.iterations.item() == together.iterations[k]


@pytest.mark.parametrize(
    ("options", "stop"),
    [
        ({"max_iterations": 7, "tolerance": 1e-9}, "iteration_limit"),
        ({"max_iterations": 200, "tolerance": 1e3}, "objective_stalled"),
        ({"max_iterations": 200, "tolerance": 0, "step_tolerance": 1e-6}, "state_stalled"),
    ],
)
def test_stopping_rules_are_named(options, stop):
    assert STOPS[minimise_each(objective(rosenbrock), STARTS[:1], **options).stop] == stop


def test_failed_starts_are_dropped_and_failed_steps_retried():
    def barrier(p):
        return (20 * p - p.log()).sum(1)

    starts = STARTS.new_tensor([[-1.0], [1.0]])
    found = minimise_each(objective(barrier), starts, max_iterations=100, tolerance=1e-12)
    assert found.value[0] == math.inf
    assert found.point[1].item() == pytest.approx(0.05, abs=1e-6)


def test_gradients_lead_where_values_are_rounded():
    def rounded(points, index):
        exact = objective(rosenbrock)(points, index)
        return exact._replace(value=exact.value.round(decimals=3))

    found = minimise_each(rounded, STARTS, max_iterations=300, tolerance=1e-14, rounding=1e-2)
    torch.testing.assert_close(found.point, torch.ones_like(STARTS), atol=1e-6, rtol=0)
