import numpy as np
import pytest
import torch
from scipy import special

from surrogate_uq.models.deep.collapsed import psi
from surrogate_uq.models.deep.collapsed.psi import psi1, psi2, weighted
from surrogate_uq.models.deep.gaussian import Gaussian
from surrogate_uq.numerics import tensors
from surrogate_uq.numerics.random import sobol_points


def draw(seed, *shape):
    return torch.tensor(np.random.default_rng(seed).standard_normal(shape))


def monte_carlo(h, w, inducing, draws=2**16):
    """Ψ1 and the mean Ψ2 of a row, from draws of both factors of z = h·w."""
    shocks = special.ndtri(sobol_points(np.random.default_rng(0), draws, 2 * len(w.mean)))
    for_h, for_w = torch.tensor(shocks)[:, None].chunk(2, -1)
    z = (h.mean + h.variance.sqrt() * for_h) * (w.mean + w.variance.sqrt() * for_w)
    k = torch.exp(-0.5 * torch.cdist(z, inducing[None]) ** 2)
    rows = k.flatten(0, 1)
    return k.mean(0), rows.T @ rows / len(rows)


@pytest.mark.parametrize(
    ("h_variance", "w_variance", "error"),
    [(0.0, 0.5, 1e-5), (0.5, 0.0, 1e-5), (0.1, 1e-3, 2e-4), (1.0, 0.01, 6e-3), (0.3, 0.1, 3e-2)],
)
def test_statistics_agree_with_monte_carlo(h_variance, w_variance, error):
    mean, inducing, weights = draw(0, 5, 2), draw(1, 4, 2), torch.tensor([0.6, -1.3]).double()
    h = Gaussian(mean, torch.full_like(mean, h_variance))
    w = Gaussian(weights, torch.full_like(weights, w_variance))
    z = weighted(h, w)
    ours = psi1(z, inducing), psi2(z, inducing)[0] / 5
    torch.testing.assert_close(ours, monte_carlo(h, w, inducing), atol=error, rtol=0)


@pytest.mark.parametrize("masked", [False, True])
def test_blocks_and_recomputation_change_nothing(monkeypatch, masked):
    leaves = [draw(0, 2, 70, 3), draw(1, 2, 70, 3).exp(), draw(2, 2, 4, 3)]
    weights = (draw(3, 5, 70) > 0).double() if masked else None

    def statistic(mean, variance, inducing):
        return psi2(Gaussian(mean, variance), inducing, weights)

    whole = statistic(*leaves)
    monkeypatch.setitem(tensors._BLOCK_VALUES, "cpu", 1)
    monkeypatch.setattr(psi, "_KEPT_VALUES", 700)  # the first of three blocks
    torch.testing.assert_close(statistic(*leaves), whole)
    assert torch.autograd.gradcheck(statistic, [t.requires_grad_() for t in leaves], fast_mode=True)


def test_traces_are_those_of_each_rows_own_statistic():
    inducing, matrices = draw(0, 4, 3), draw(1, 6, 4, 4)
    matrices = matrices + matrices.mT
    packed = psi.packed_weights(matrices, inducing)
    leaves = draw(2, 6, 3).requires_grad_(), draw(3, 6, 3).exp().requires_grad_()
    fast = psi.psi2_traces(Gaussian(*leaves), inducing, lambda rows: packed[rows])
    slow = (psi2(Gaussian(*leaves), inducing, torch.eye(6).double()) * matrices).sum((1, 2))
    torch.testing.assert_close(fast, slow)
    torch.testing.assert_close(
        *(torch.autograd.grad(v.square().sum(), leaves) for v in (fast, slow))
    )
