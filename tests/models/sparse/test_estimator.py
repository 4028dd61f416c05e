import numpy as np
import pytest
import torch

import surrogate_uq as suq
from surrogate_uq.kernels.ard import ArdModel
from surrogate_uq.models.sparse.collapsed_bound import collapse
from surrogate_uq.models.sparse.training import SparseProblem, _batch_energy
from surrogate_uq.numerics.linalg import solve_lower
from surrogate_uq.testing.contract import ModelContract, design, rmse, smooth
from surrogate_uq.testing.devices import NoDefaultDevice


class TestSparseGP(ModelContract):
    def make(self):
        return suq.SparseGP(n_inducing=20, kernel="matern52")

    def make_quick(self):
        return suq.SparseGP(n_inducing=8, kernel="rbf")


def problem_and_vector(inducing):
    x = torch.tensor(3 * design(25))
    problem = SparseProblem(ArdModel.named("auto", x), x, torch.tensor(smooth(x.numpy())))
    hyper = torch.cat([problem.model.prior_mean - 0.8, torch.tensor([0.3, -3.0])])
    return problem, torch.cat([hyper, x[:inducing].flatten()])


def test_bound_rises_to_the_exact_evidence_as_inducing_points_fill_the_data():
    problem, vector = problem_and_vector(25)
    layer = problem.layer(vector)
    covariance = np.exp(0.3) * (
        layer.covariance.matrix(problem.x)[0] + np.exp(-3.0) * torch.eye(25)
    )
    exact = torch.distributions.MultivariateNormal(0 * problem.y, covariance).log_prob(problem.y)
    bounds = [-problem.energy(problem_and_vector(m)[1]) - layer.log_prior for m in (5, 15, 25)]
    assert bounds[0] < bounds[1] < bounds[2]
    assert float(bounds[2]) == pytest.approx(float(exact), abs=1e-5)


def test_minibatch_gradient_at_the_optimal_q_is_that_of_the_collapsed_bound():
    problem, vector = problem_and_vector(7)
    vector.requires_grad_()
    (expected,) = torch.autograd.grad(problem.energy(vector), vector)
    layer = problem.layer(vector)
    with torch.no_grad():
        statistics = layer.statistics(problem.x, problem.y)
    features = solve_lower(layer.factor, layer.cross(problem.x))
    energy = _batch_energy(layer, statistics, features, problem.y[:, None])
    torch.testing.assert_close(torch.autograd.grad(energy - layer.log_prior, vector)[0], expected)


def test_best_variances_are_a_maximum_of_the_bound():
    problem, vector = problem_and_vector(12)
    tuned, fit = problem.with_best_variances(vector)
    for place in (problem.hyperparameter_count - 2, problem.hyperparameter_count - 1):
        for step in (-0.1, 0.1):
            layer = problem.layer(tuned + step * (torch.arange(len(tuned)) == place))
            assert collapse(layer.statistics(problem.x, problem.y), layer.moments).bound < fit.bound


@pytest.mark.parametrize("inference", ["collapsed", "minibatch"])
def test_recovers_function_and_noise_from_thousands_of_rows(inference):
    X, new = design(4000), design(200, seed=1)
    y = smooth(X) + 0.1 * np.random.default_rng(0).standard_normal(len(X))
    with NoDefaultDevice():
        model = suq.SparseGP(24, "matern52", inference).fit(X, y)
    assert rmse(model.predict(new), smooth(new)) < 0.012
    low, high = model.hyperparameters_["noise_std"].interval(0.99)
    assert 0.09 < low < 0.1 < high < 0.11


def test_is_the_exact_gp_when_every_row_can_be_an_inducing_point():
    X = design(12)
    sparse, exact = suq.SparseGP().fit(X, smooth(X)), suq.ExactGP().fit(X, smooth(X))
    np.testing.assert_array_equal(sparse.predict(X + 0.1), exact.predict(X + 0.1))
