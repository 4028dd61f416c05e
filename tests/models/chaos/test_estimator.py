"""PolynomialChaos: the contract, exact polynomials, and statistics with known values."""

import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

import surrogate_uq as suq
from problems.ishigami import ISHIGAMI
from problems.smooth import SMOOTH
from surrogate_uq.testing.contract import ModelContract, design, rmse, smooth
from surrogate_uq.testing.devices import NoDefaultDevice


class TestPolynomialChaos(ModelContract):
    def make(self):
        return suq.PolynomialChaos()

    def make_quick(self):
        return suq.PolynomialChaos(max_degree=1)


def held(model, X, y):
    low, high = model.posterior(X, noise=False).interval()
    return np.mean((low <= y) & (y <= high))


@pytest.mark.parametrize(("runs", "inputs"), [(25, 3), (80, 60), (2500, 3)])
def test_a_sparse_polynomial_is_found_exactly(runs, inputs):
    X = 2 * design(runs + 50, inputs) - 1
    y = 3 + X[:, 0] - 2 * X[:, 1] ** 2 + X[:, 0] * X[:, -1] + X[:, -1] ** 3
    model = suq.PolynomialChaos().fit(X[:runs], y[:runs])
    mean, std = model.predict(X[runs:], return_std=True)
    assert max(rmse(mean, y[runs:]), std.max()) < 1e-8


def test_a_polynomial_of_inputs_that_span_decades_stays_one():
    rng = np.random.default_rng(0)
    X = np.c_[rng.lognormal(0, 1.5, 500), rng.random(500)]
    y = X[:, 0] ** 2 * X[:, 1]
    assert rmse(suq.PolynomialChaos().fit(X[:40], y[:40]).predict(X), y) < 1e-5 * y.std()


def test_a_composite_design_gives_its_quadratic_and_no_closed_form():
    star = 1.68 * np.r_[np.eye(3), -np.eye(3)]
    X = np.r_[list(itertools.product([-1, 1], repeat=3)), star, np.zeros((6, 3))]
    y = X @ [5, 3, 2] - X**2 @ [2, 1.5, 1] + 0.1 * np.random.default_rng(0).standard_normal(20)
    model = suq.PolynomialChaos().fit(pd.DataFrame(X, columns=["a", "b", "c"]), y)
    assert set(model.coefficients_["y"].labels) == {"1", "a", "b", "c", "a^2", "b^2", "c^2"}
    with pytest.raises(ValueError, match="leaves some effects unseen"):
        model.statistics()


def test_statistics_are_those_of_the_given_distributions():
    inputs = {"a": stats.norm(1, 2), "b": stats.gamma(3), "c": stats.binom(2, 0.3)}
    X = pd.DataFrame(suq.Inputs(inputs).sample(32), columns=list(inputs))[["c", "a", "b"]]
    y = pd.DataFrame({"y": X.a * X.b + X.c, "constant": 7.0})
    found = suq.PolynomialChaos(inputs).fit(X, y).statistics()
    parts = {"a": 4 * 9, "b": 3, "ab": 4 * 3, "c": 0.42}
    variance = sum(parts.values())
    np.testing.assert_allclose(found.mean.value, [3 + 0.6, 7])
    np.testing.assert_allclose(found.std.value, [variance**0.5, 0])
    np.testing.assert_allclose(found.first["b"].value, [parts["b"] / variance, 0])
    np.testing.assert_allclose(found.total["a"].value, [(parts["a"] + parts["ab"]) / variance, 0])


def test_errors_of_the_statistics_reach_the_truth_and_agree_with_sampling(tmp_path):
    X, y = ISHIGAMI.runs(120)
    noisy = y + 0.3 * np.random.default_rng(0).standard_normal(120)
    suq.save(suq.PolynomialChaos(ISHIGAMI.inputs).fit(X, noisy), tmp_path / "model.h5")
    model = suq.load(tmp_path / "model.h5")
    found = model.statistics()
    for name, truth in ISHIGAMI.reference.items():
        estimate = getattr(found, name)
        assert np.all(np.abs(estimate.value - truth) < 3 * estimate.std + 1e-3)
    sampled = suq.propagate(model, ISHIGAMI.inputs, n=4096).mean
    assert found.mean.std == pytest.approx(sampled.surrogate_std, rel=0.3)
    assert found.total.std.max() < 0.02


def test_bands_allow_for_truncation_and_selection():
    problems = [SMOOTH[name] for name in ("bell", "wave", "piston", "currin", "circuit")]
    splits = [problem.split(seed=3) for problem in problems]
    shares = [held(suq.PolynomialChaos().fit(X, y), *test) for X, y, *test in splits]
    assert min(shares) > 0.75
    assert np.mean(shares) > 0.88


def test_high_degrees_do_not_run_wild_in_the_tails():
    rng = np.random.default_rng(1)
    X = rng.standard_normal((2030, 2))
    y = np.tanh(2 * X[:, 0]) + np.sin(X[:, 1])
    model = suq.PolynomialChaos().fit(X[:30], y[:30] + 0.05 * rng.standard_normal(30))
    mean, std = model.predict(X, return_std=True)
    assert max(np.abs(mean - y).max(), std.max()) < 5


def test_a_trend_takes_what_the_kernel_cannot_and_the_kernel_the_rest():
    def response(X):
        return 5 * np.polynomial.Legendre.basis(7)(2 * X[:, 0] - 1) + 1 / (0.3 + X[:, 1] * X[:, 2])

    X, new = design(60, 3), design(200, 3, seed=1)
    with NoDefaultDevice():
        model = suq.PolynomialChaos(residual="matern52").fit(X, response(X))
        values, posterior = model.sample_paths(1024)(new[:20]), model.posterior(new[:20], False)
    assert "x0^7" in model.coefficients_["y"].labels
    coefficient = model.coefficients_["y"]["x0^7"]
    assert abs(coefficient.value - 5 / 15**0.5) < 0.1 + 3 * coefficient.std < 0.3
    plain = suq.ExactGP("matern52", hyperparameters="map").fit(X, response(X))
    errors = [rmse(each.predict(new), response(new)) for each in (model, plain)]
    assert errors[0] < 0.3 * errors[1]
    assert held(model, new, response(new)) > 0.8
    assert torch.autograd.gradcheck(
        model.sample_paths(2), torch.tensor(new[:2], requires_grad=True), eps=1e-5, atol=1e-2
    )
    np.testing.assert_allclose(values.std(0), posterior.std, rtol=0.25)
    assert np.abs((values.mean(0) - posterior.mean) / posterior.std).max() < 0.2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": {"a": stats.norm()}}, "distributions were given for"),
        ({"inputs": {"a": stats.cauchy(), "b": stats.norm()}}, "'a' has tails too heavy"),
        ({"inputs": {"a": 1.0, "b": stats.norm()}}, "'a' needs a SciPy distribution"),
        (
            {"inputs": suq.Inputs(dict.fromkeys("ab", stats.norm()), [[1, 0.5], [0.5, 1]])},
            "independent",
        ),
        ({"max_degree": 65}, "at most 64"),
        ({"residual": "cubic"}, "residual"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        suq.PolynomialChaos(**options).fit(design(12), smooth(design(12)))


def test_interactions_that_the_design_hides_are_not_chosen():
    steps = np.array([-1, -0.5, 0.5, 1])[:, None, None] * np.eye(6)
    X, new = np.r_[np.zeros((1, 6)), steps.reshape(-1, 6)] / 3 + 0.1, design(100, 6) / 2 - 0.15
    model = suq.PolynomialChaos().fit(X, np.exp(X).sum(1))
    assert rmse(model.predict(new), np.exp(new).sum(1)) < 1e-3


@pytest.mark.parametrize("settings", [10, 24])
def test_replicates_do_not_make_it_wild_between_the_settings(settings):
    rng = np.random.default_rng(0)
    X, new = np.repeat(rng.random((settings, 2)), 8, 0), rng.random((500, 2))
    model = suq.PolynomialChaos().fit(X, 3 * X[:, 0] + rng.normal(0, 0.4, len(X)))
    assert np.sqrt(np.mean((model.predict(new) - 3 * new[:, 0]) ** 2)) < 0.3
