import math

import gpytorch
import numpy as np
import pytest
import torch
from scipy import integrate, stats

from surrogate_uq.kernels.ard import ArdModel
from surrogate_uq.kernels.covariance import CovarianceModel
from surrogate_uq.kernels.families import FAMILIES
from surrogate_uq.kernels.fourier import fourier_features
from surrogate_uq.models.exact.evidence import Evidence
from surrogate_uq.models.exact.hyperparameters import find_mode
from surrogate_uq.numerics.linalg import cholesky
from surrogate_uq.numerics.mixture import Mixture
from surrogate_uq.numerics.optimise.lbfgs import minimise, with_gradient


def random(*shape, seed=0):
    return torch.tensor(np.random.default_rng(seed).standard_normal(shape))


def evidence(kernel="auto", known=False, n=14):
    x = random(n, 3)
    y = x[:, 0].sin() + x[:, 1] * x[:, 2] / 2 + 0.1 * random(n, seed=1)
    noise = 0.01 + 0.02 * random(n, seed=2).square() if known else None
    return Evidence(ArdModel.named(kernel, x), x, y, x.new_ones(n, 1), noise)


@pytest.mark.parametrize("name", FAMILIES)
def test_families_match_gpytorch(name):
    nu = FAMILIES[name].smoothness
    theirs = gpytorch.kernels.RBFKernel() if nu == math.inf else gpytorch.kernels.MaternKernel(nu)
    theirs.double().lengthscale = torch.ones(1, dtype=torch.float64)
    a, b = random(5, 3), random(7, 3, seed=1)
    torch.testing.assert_close(FAMILIES[name](a, b), theirs(a, b).to_dense())


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("dimensions", [1, 6])
def test_fourier_features_reproduce_the_kernel(name, dimensions):
    z = random(6, dimensions) / dimensions**0.5
    features = fourier_features(FAMILIES[name], (20_000,), dimensions, np.random.default_rng(0), z)
    angles, amplitudes = z @ features.frequencies, features.amplitudes.tile(2)
    phi = torch.cat([angles, angles + math.pi / 2], 1).cos() * amplitudes
    weights = random(40_000, 3)
    found = features.series(z, amplitudes[:, None] * weights)
    torch.testing.assert_close(found, phi @ weights)
    torch.testing.assert_close(phi @ phi.T, FAMILIES[name](z, z), atol=0.02, rtol=0)


@pytest.mark.parametrize("kernel", ["auto", *FAMILIES])
def test_closed_form_pullback_matches_autograd(kernel):
    x = random(9, 3)
    model = ArdModel.named(kernel, x)
    theta, back = 0.5 * random(2, len(model.prior_mean)), random(2, 9, 9)
    back = back + back.mT
    (fast, by_hand), (slow, by_autograd) = (
        model.gram(theta, x),
        CovarianceModel.gram(model, theta, x),
    )
    torch.testing.assert_close(fast, slow)
    torch.testing.assert_close(by_hand(back.clone()), by_autograd(back))


@pytest.mark.parametrize("known", [False, True])
def test_evidence_gradient_matches_finite_differences(known):
    target = evidence(known=known)
    vector = 0.5 * random(len(target.prior[0]))
    steps = 1e-6 * torch.eye(len(vector), dtype=torch.float64)
    slopes = (target.value(vector + steps) - target.value(vector - steps)) / 2e-6
    torch.testing.assert_close(target(vector[None])[1][0], slopes, atol=1e-6, rtol=1e-5)


def test_integrating_out_the_signal_gives_a_multivariate_t():
    target = evidence("matern52")
    vectors = 0.5 * random(3, 4)
    mean, std = target.prior
    energy = target.value(vectors) - 0.5 * ((vectors - mean) / std).square().sum(1)
    matrices = target.model.covariance(vectors[:, :3]).matrix(target.x)
    matrices += vectors[:, 3, None, None].exp() * torch.eye(14)
    expected = [
        -stats.multivariate_t(shape=0.01 * m, df=1).logpdf(target.y) for m in matrices.numpy()
    ]
    np.testing.assert_allclose(np.diff(energy), np.diff(expected), atol=1e-8)


def test_laplace_spread_is_near_the_inverse_hessian():
    x = random(300, 3)
    y = cholesky(FAMILIES["rbf"](x, x) + 0.01 * torch.eye(300))[0] @ random(300, seed=1)
    target = Evidence(ArdModel.named("rbf", x), x, y, x.new_ones(300, 1))
    mode = find_mode(target, np.random.default_rng(0)).vector
    steps = 1e-4 * torch.eye(4, dtype=torch.float64)
    hessian = (target(mode + steps)[1] - target(mode - steps)[1]) / 2e-4
    spread = target.laplace_spread(mode)[:4, :4]
    np.testing.assert_allclose(spread.norm(dim=1), hessian.inverse().diagonal().sqrt(), rtol=0.3)


def test_jitter_is_relative_and_only_where_needed():
    singular, sound = (
        torch.full((3, 3), 1e12, dtype=torch.float64),
        torch.eye(3, dtype=torch.float64),
    )
    factor, jitter = cholesky(torch.stack([singular, sound]))
    assert 0 < jitter < 1e-12 and torch.equal(factor[1], sound)
    with pytest.raises(torch.linalg.LinAlgError):
        cholesky(-sound)


@pytest.mark.parametrize("seed", range(3))
def test_mixture_statistics_match_quadrature(seed):
    means, stds = 4 * random(5, seed=seed), (1.5 * random(5, seed=seed + 9)).exp()
    mixture = Mixture(means.view(5, 1, 1), stds.square().view(5, 1, 1))

    def cdf(y):
        return stats.norm.cdf(y, means, stds).mean()

    below = integrate.quad(lambda y: cdf(y) ** 2, -300, 0.3, points=means, limit=200)[0]
    above = integrate.quad(lambda y: (1 - cdf(y)) ** 2, 0.3, 300, points=means, limit=200)[0]
    assert float(mixture.crps(means.new_tensor(0.3))) == pytest.approx(below + above, rel=1e-5)
    for q in (1e-6, 0.3, 0.5, 0.999):
        assert cdf(float(mixture.quantile(q))) == pytest.approx(q, rel=1e-8)


def test_log_density_is_gaussian_nearby_and_far_out():
    unit = Mixture(
        torch.zeros(1, 1, 1, dtype=torch.float64), torch.ones(1, 1, 1, dtype=torch.float64)
    )
    near, far = (float(unit.log_prob(unit.means[0] + z)) for z in (5, 1e6))
    assert near == pytest.approx(stats.norm.logpdf(5), abs=1e-7)
    assert far == pytest.approx(stats.norm.logpdf(1e6), rel=1e-12)


def test_minimiser_steps_back_from_failures_and_names_its_stop():
    def barrier(v):
        return (v - 0.2).square().sum() - 1e-3 * (0.25 - v).log().sum()

    start = torch.full((2,), -0.1, dtype=torch.float64)
    found = minimise(with_gradient(barrier), start, tolerance=1e-12)
    np.testing.assert_allclose(found.point, 0.1914, atol=1e-3)
    assert minimise(with_gradient(barrier), start, max_iterations=1).stop == "iteration_limit"
