import numpy as np
import pytest
import torch
from scipy import optimize, signal

from surrogate_uq.numerics.optimise.least_squares import linearise, regress
from surrogate_uq.numerics.optimise.roots import expand, find_minima, find_roots
from surrogate_uq.numerics.optimise.separable import Ridge
from surrogate_uq.numerics.sampling.diagnostics import effective_size, rhat

X = torch.linspace(0.1, 3, 14, dtype=torch.float64)


def decay(theta):
    return theta[:, :1] * torch.exp(-theta[:, 1:2] * X) + theta[:, 2:]


def test_jacobian_matches_autograd():
    theta = torch.tensor(np.random.default_rng(0).uniform(1, 2, (2, 3)))
    expected = torch.autograd.functional.jacobian(lambda t: decay(t).sum(0), theta)
    torch.testing.assert_close(linearise(decay, theta)[1], expected.transpose(0, 1))


def test_each_problem_of_a_batch_matches_scipy():
    rng = np.random.default_rng(1)
    y = decay(torch.tensor(rng.uniform(1, 2, (5, 3)))) + torch.tensor(rng.normal(0, 0.01, (5, 14)))
    fit = regress(decay, y.new_ones(5, 3), y, torch.ones_like(y), y.new_ones(14, 1))
    for row, found, factor in zip(y, fit.solution.parameters, fit.curvature.factor, strict=True):
        best, cov = optimize.curve_fit(lambda x, a, b, c: a * np.exp(-b * x) + c, X.numpy(), row)
        np.testing.assert_allclose(found, best, rtol=1e-5)
        np.testing.assert_allclose(factor @ factor.T, cov, rtol=1e-3)


def test_two_groups_learn_their_own_noise():
    groups = torch.tensor(np.tile(np.eye(2), (7, 1)))
    noise = torch.tensor(np.random.default_rng(2).normal(size=(300, 14)) * np.tile([1e-4, 1e-2], 7))
    start = noise.new_ones(300, 3)
    fit = regress(decay, start, decay(start) + noise, torch.ones_like(noise), groups)
    np.testing.assert_allclose(fit.noise.square().mean(0).sqrt(), [1e-4, 1e-2], rtol=0.08)
    np.testing.assert_allclose(fit.freedom.sum(1), 11)


def test_ridge_reports_its_own_jacobian():
    centre = X.new_tensor([2.0, 1.0, 0.5])
    y, weight = decay(centre[None])[0], torch.full_like(X, 10)
    factor = regress(decay, centre[None], y[None], weight[None], X.new_ones(14, 0)).curvature.factor
    ridge = Ridge.of(decay, y, weight, centre, factor[0])
    assert len(ridge.amplitudes) == 2
    z = torch.tensor(np.random.default_rng(3).normal(size=(6, 3)))
    actual = linearise(lambda at: ridge(at)[0], z)[1].slogdet()[1]
    assert actual.std() > 0.01
    assert (actual - ridge(z)[1]).std() < 1e-9


def test_effective_size_of_an_autoregression():
    noise = np.random.default_rng(4).normal(size=(8, 4000, 1))
    chains = torch.tensor(signal.lfilter([1], [1, -0.8], noise, axis=1))
    assert effective_size(chains).item() == pytest.approx(32000 * 0.2 / 1.8, rel=0.15)


def test_diagnostics_match_arviz():
    arviz = pytest.importorskip("arviz")
    chains = signal.lfilter([1], [1, -0.5], np.random.default_rng(5).standard_t(2, (4, 500)))
    chains[0] *= 1.5
    tensor = torch.tensor(chains.round(1))[..., None]  # with ties
    assert rhat(tensor).item() == pytest.approx(arviz.rhat(chains.round(1)), abs=1e-6)
    assert effective_size(tensor).item() == pytest.approx(arviz.ess(chains.round(1)), rel=0.03)


def test_roots_carry_the_implicit_derivative():
    a = X.new_tensor([2.0, 9.0, 1000.0]).requires_grad_()
    roots = find_roots(lambda z: z**3 - a, X.new_zeros(3), X.new_full((3,), 3))
    torch.testing.assert_close(roots[:2], a[:2] ** (1 / 3))
    assert roots[2].isnan()
    torch.testing.assert_close(torch.autograd.grad(roots[1], a)[0][1], a[1] ** (-2 / 3) / 3)


def test_minima_inside_and_on_the_edge():
    shift = X.new_tensor([1.0, -0.5, 3.0])

    def rosenbrock(x):
        return (shift - x[:, 0]) ** 2 + 10 * (x[:, 1] - x[:, 0] ** 2) ** 2

    edge = X.new_full((2,), 2)
    found, interior = find_minima(lambda x: expand(rosenbrock, x), -X.new_ones(3, 2), -edge, edge)
    assert interior.tolist() == [True, True, False]
    np.testing.assert_allclose(found.point[:2], [[1, 1], [-0.5, 0.25]], atol=1e-6)
