import numpy as np
import pytest
import torch

from surrogate_uq.numerics.adam import Adam
from surrogate_uq.numerics.capture import captured, obstacles


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * float(x.sum()),
        lambda x: x[x > 0],
        lambda x: x + x.new_tensor([1.0, 2.0]),
        lambda x: x if (x > 0).any() else -x,
        lambda x: torch.linalg.cholesky(x),
        lambda x: torch.linalg.eigh(x),
        lambda x: x + torch.randn_like(x),
    ],
)
def test_what_needs_the_host_is_an_obstacle(function):
    assert obstacles(function, torch.eye(2, dtype=torch.float64))


def test_plain_algebra_and_its_gradient_are_not():
    def function(x):
        leaf = x.detach().requires_grad_()
        factor = torch.linalg.cholesky_ex(leaf[torch.arange(2)]).L
        return torch.autograd.grad(factor.where(factor > 0, 0).sum(), leaf)

    assert not obstacles(function, torch.eye(2, dtype=torch.float64))


def test_adam_takes_torchs_steps():
    start = torch.tensor(np.random.default_rng(0).standard_normal(5))
    ours, theirs = Adam.at(start), start.clone().requires_grad_()
    optimiser = torch.optim.Adam([theirs], 0.1, betas=(0.9, 0.99))
    for _ in range(20):
        ours, theirs.grad = ours.stepped(ours.point**3, 0.1), theirs.detach() ** 3
        optimiser.step()
    torch.testing.assert_close(ours.point, theirs.detach())


@pytest.mark.cuda
@pytest.mark.parametrize("on_host", [False, True])
def test_a_replay_gives_what_a_call_gives(on_host):
    calls = []

    def function(x, adam):
        calls.append(len(x))
        return adam.stepped(x.sin(), float(x[0]) if on_host else x[0])

    replayed, rng = captured(function), np.random.default_rng(0)
    states = {
        size: Adam.at(torch.zeros(size, dtype=torch.float64, device="cuda")) for size in (3, 4)
    }
    expected = dict(states)
    for size in [3, 4] * 20:
        x = torch.tensor(rng.random(size), device="cuda")
        states[size], expected[size] = (
            replayed(x, states[size]),
            expected[size].stepped(x.sin(), x[0]),
        )
    torch.testing.assert_close(states, expected)
    assert (len(calls) >= 40) == on_host
