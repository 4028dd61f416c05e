import math

import pytest
import torch
from torch.distributions import MultivariateNormal, kl_divergence

from surrogate_uq.models.sparse.collapsed_bound import Moments, Statistics, collapse
from surrogate_uq.models.sparse.conditional import conditional_variance


def rbf(a, b):
    return torch.exp(-0.5 * (a[:, None] - b).square().sum(-1))


def conditional(features, mean, precision_factor):
    rooted = torch.linalg.solve_triangular(precision_factor, features, upper=False)
    return features.T @ mean, conditional_variance(features.T, [rooted.T])[:, 0]


def scalar(value):
    return torch.tensor(value, dtype=torch.float64)


@pytest.fixture
def points():
    generator = torch.Generator().manual_seed(0)
    return [
        2 * torch.randn(shape, generator=generator, dtype=torch.float64)
        for shape in [(11, 3), (11, 2), (5, 3)]
    ]


def statistics(x, y, inducing):
    return Statistics.of_known_inputs(
        torch.linalg.cholesky(rbf(inducing, inducing)), rbf(inducing, x), y
    )


@pytest.mark.parametrize("precision", [4.0, 1e8])
def test_inducing_points_on_the_data_give_the_exact_gp(points, precision):
    x, y, new = points
    fit = collapse(statistics(x, y, x), Moments.of_point(scalar(1.7), scalar(precision)))
    covariance = 1.7**2 * rbf(x, x) + torch.eye(11, dtype=x.dtype) / precision
    evidence = MultivariateNormal(x.new_zeros(11), covariance).log_prob(y.T).sum()
    assert fit.bound.item() == pytest.approx(evidence.item(), abs=1e-4)

    features = torch.linalg.solve(torch.linalg.cholesky(rbf(x, x)), rbf(x, new))
    mean, variance = conditional(features, fit.mean, fit.factor)
    gain = torch.linalg.solve(covariance, 1.7**2 * rbf(x, new))
    torch.testing.assert_close(1.7 * mean, gain.T @ y)
    torch.testing.assert_close(variance, 1 - (gain * rbf(x, new)).sum(0))


def test_bound_is_the_uncollapsed_one_at_its_maximum(points):
    x, y, inducing = points
    moments = Moments(scalar(1.3), scalar(1.9), scalar(6.0), scalar(1.7))
    fit = collapse(statistics(x, y, inducing), moments)
    features = torch.linalg.solve(torch.linalg.cholesky(rbf(inducing, inducing)), rbf(inducing, x))
    prior = MultivariateNormal(x.new_zeros(5), torch.eye(5, dtype=x.dtype))

    def uncollapsed(v_mean, v_factor):
        mean, variance = conditional(features, v_mean, v_factor)
        error = y**2 - 2 * moments.scale * y * mean
        error = error + moments.scale_squared * (mean**2 + variance[:, None])
        likelihood = moments.log_precision - math.log(2 * math.pi) - moments.precision * error
        q = MultivariateNormal(v_mean.T, precision_matrix=v_factor @ v_factor.T)
        return likelihood.sum() / 2 - kl_divergence(q, prior).sum()

    optimum = fit.mean.clone().requires_grad_(), fit.factor.clone().requires_grad_()
    value = uncollapsed(*optimum)
    torch.testing.assert_close(value, fit.bound)
    assert all(g.tril().abs().max() < 1e-9 for g in torch.autograd.grad(value, optimum))


def test_blocks_add_and_both_routes_agree(points):
    x, y, inducing = points
    summed = statistics(x[:4], y[:4], inducing) + statistics(x[4:], y[4:], inducing)
    cross, factor = rbf(inducing, x), torch.linalg.cholesky(rbf(inducing, inducing))
    whole = Statistics.of_expectations(factor, 11, y.square().sum(), cross @ y, cross @ cross.T)
    torch.testing.assert_close(summed, whole)
