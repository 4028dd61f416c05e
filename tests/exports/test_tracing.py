"""A trace at one point gives the function at others, or is refused."""

import numpy as np
import pytest
import torch

from surrogate_uq.exports.graph import Graph
from surrogate_uq.exports.rules import UntraceableError
from surrogate_uq.exports.runtime import Evaluator
from surrogate_uq.exports.tracing import trace
from tests.exports.operations import OPERATIONS, A

POINTS = np.random.default_rng(1).normal(size=(9, 3))


def traced(function):
    graph = Graph(3)
    (value,) = trace(graph, lambda x: [function(x)], torch.tensor(POINTS[:1]))
    return graph.pruned([graph.result(value)])


@pytest.mark.parametrize("name", OPERATIONS)
def test_the_graph_agrees_with_torch_at_other_points(name):
    expected = [OPERATIONS[name](torch.tensor(x[None])).flatten() for x in POINTS]
    (found,) = Evaluator(*traced(OPERATIONS[name]))(POINTS)
    np.testing.assert_allclose(found, expected, rtol=1e-11, atol=1e-13)


def test_constants_are_folded_repeats_are_shared_and_unused_work_is_dropped():
    def function(x):
        both = torch.stack([x.sin(), x.log()])
        return both[0] * torch.linalg.eigvalsh(A.T @ A) + x.sin() * 1

    nodes, _ = traced(function)
    assert [node.op for node in nodes] == ["input", "sin", "constant", "mul", "add"]


@pytest.mark.parametrize(
    ("function", "why"),
    [
        (lambda x: x if x.sum() > 0 else -x, "branches"),
        (lambda x: x * x[0, 0].item(), "branches"),
        (lambda x: torch.tensor(np.sin(x.numpy())), "outside torch"),
        (lambda x: x.new_tensor(x.tolist()), "outside torch"),
        (lambda x: x[x > 0], "by a condition"),
        (lambda x: torch.linalg.eigvalsh(x.T @ x), "eigh"),
    ],
)
def test_what_no_fixed_graph_can_follow_is_refused(function, why):
    with pytest.raises(UntraceableError, match=why):
        traced(function)
