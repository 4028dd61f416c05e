import numpy as np
import pytest

import surrogate_uq as suq
from experiments.benchmarks.eos import borehole_gradients
from problems.borehole import BOREHOLE
from surrogate_uq.report.describe import describe
from surrogate_uq.report.render import to_html
from surrogate_uq.testing.contract import ModelContract, design, rmse


class TestContract(ModelContract):
    def make(self):
        return suq.DerivativeGP()

    def make_quick(self):
        return suq.DerivativeGP("rbf", hyperparameters="map")


def wave(x, order):
    return 2.0**order * np.sin(2 * x + order * np.pi / 2)


@pytest.fixture(scope="module")
def mixed():
    """Values, slopes and curvatures of sin 2x, each at its own points and with its own noise."""
    rng = np.random.default_rng(0)
    x, order = rng.uniform(0, 3.5, 75), np.repeat([0, 1, 2], 25)
    y = rng.normal(wave(x, order), np.array([1e-3, 0.1, 1e-2])[order])
    return x[:, None], y, order


@pytest.fixture(scope="module")
def fitted(mixed):
    return suq.DerivativeGP().fit(*mixed)


def test_each_kind_has_its_own_noise(fitted):
    for order, name, noise in ((0, "", 1e-3), (1, "[1]", 0.1), (2, "[2]", 1e-2)):
        assert fitted.hyperparameters_[f"noise_std{name}"].value == pytest.approx(noise, rel=0.45)
        posterior = fitted.posterior([[1.5]], order=order)
        assert posterior.std[0] == pytest.approx(noise, rel=0.5)
        assert posterior.sample(2000).std() == pytest.approx(posterior.std[0], rel=0.1)


def test_posteriors_and_paths_of_every_order(fitted):
    x, paths = np.linspace(0.4, 3, 9)[:, None], fitted.sample_paths(1024)
    for order in range(4):
        posterior, values = fitted.posterior(x, noise=False, order=order), paths(x, order=order)
        assert np.abs((posterior.mean - wave(x[:, 0], order)) / posterior.std).max() < 4
        np.testing.assert_allclose(values.std(0), posterior.std, rtol=0.2)
        slopes = (paths(x + 1e-3, order=order) - paths(x - 1e-3, order=order)) / 2e-3
        np.testing.assert_allclose(slopes, paths(x, order=order + 1), atol=1e-3)


def test_derivatives_are_in_the_users_units(mixed, fitted):
    X, y, order = mixed
    other = suq.DerivativeGP().fit(1e4 * X - 7e5, 1e-3 * y / 1e4**order + 2 * (order == 0), order)
    for k in (1, 2):
        found = other.predict(1e4 * X[:5] - 7e5, return_std=True, order=k)
        expected = fitted.predict(X[:5], return_std=True, order=k)
        np.testing.assert_allclose(np.array(found) * 1e3 * 1e4**k, expected, rtol=1e-3)


def test_minimum(fitted):
    found = fitted.minimum()
    for estimate, truth in (
        (found.position, 0.75 * np.pi),
        (found.value, -1),
        (found.curvature, 4),
    ):
        assert abs(estimate.value - truth) < 4 * estimate.std < 0.05
    slope = fitted.posterior([[found.position.value]], noise=False, order=1)
    assert found.position.std == pytest.approx(slope.std[0] / 4, rel=0.15)
    assert (found.without_minimum, len(found.position.draws)) == (0, found.paths)


def test_paths_without_a_minimum_are_counted(fitted):
    edge = fitted.minimum().position.value
    with pytest.warns(UserWarning, match="paths have no minimum"):
        found = fitted.minimum((1.5, edge))
    assert found.without_minimum / found.paths == pytest.approx(0.5, abs=0.07)
    assert len(found.value.draws) == found.paths - found.without_minimum
    with pytest.raises(ValueError, match="no minimum inside"):
        fitted.minimum((1, 2))


def test_mixed_partials_and_a_minimum_in_two_inputs():
    X = 2 * design(12) - 1
    a, b = X[:, 0] - 0.2, X[:, 1] + 0.1
    y = np.r_[np.cosh(a) + 2 * b**2 + a * b, np.sinh(a) + b, np.ones(12)]
    order = np.repeat([[0, 0], [1, 0], [1, 1]], 12, 0)
    found = suq.DerivativeGP(noise=0).fit(np.tile(X, (3, 1)), y, order).minimum(paths=128)
    np.testing.assert_allclose(found.position.value, [0.2, -0.1], atol=5e-3)
    np.testing.assert_allclose(found.curvature.value, [[1, 1], [1, 4]], atol=0.05)


def test_two_of_four_partials_at_a_few_rows():
    X, weights = design(30, 4), np.array([1.0, 2.0, -1.0, 0.5])
    slopes = np.cos(X[:4] @ weights)
    y = np.r_[np.sin(X @ weights), slopes * 2, slopes * 0.5]
    order = np.r_[np.zeros((30, 4)), np.repeat(np.eye(4)[[1, 3]], 4, 0)]
    model = suq.DerivativeGP("matern52", noise={1: 0}).fit(np.r_[X, X[:4], X[:4]], y, order)
    np.testing.assert_allclose(model.predict(X[:4], order=[0, 1, 0, 0]), 2 * slopes, atol=1e-4)
    assert [name for name in model.hyperparameters_ if "noise" in name] == ["noise_std"]


def test_fixed_kernel_is_the_textbook_posterior():
    x, y, new = np.array([0.0, 1.0, 2.5]), np.array([1.0, -2.0, 0.5]), 0.7
    model = suq.DerivativeGP("rbf", lengthscale=1.5, signal=2.0, mean=0.3, noise=0.1)
    posterior = model.fit(x[:, None], y).posterior([[new]], noise=False, order=1)
    matrix = 4 * np.exp(-(np.subtract.outer(x, x) ** 2) / 4.5) + 0.01 * np.eye(3)
    cross = 4 * np.exp(-((new - x) ** 2) / 4.5) * (x - new) / 2.25
    weights = np.linalg.solve(matrix, cross)
    assert posterior.mean[0] == pytest.approx(weights @ (y - 0.3), rel=1e-5)
    assert posterior.variance[0] == pytest.approx(4 / 2.25 - weights @ cross, rel=1e-5)


def test_gradients_beat_values_on_the_borehole():
    X, y, X_test, y_test = *BOREHOLE.runs(20, 0), *BOREHOLE.runs(500, 1)
    order = np.repeat(np.r_[np.zeros((1, 8)), np.eye(8)], 20, 0)
    model = suq.DerivativeGP("rbf", hyperparameters="map")
    alone = rmse(model.fit(X, y).predict(X_test), y_test)
    model.fit(np.tile(X, (9, 1)), np.concatenate([y, *borehole_gradients(X).T]), order)
    assert rmse(model.predict(X_test), y_test) < alone / 3


def test_archive_and_page(fitted, tmp_path):
    X = fitted.X_train_[:3]
    things = [
        fitted,
        fitted.sample_paths(2),
        fitted.posterior(X, order=2),
        fitted.minimum(paths=64),
    ]
    suq.save(things, tmp_path / "gp.h5")
    model, paths, posterior, found = suq.load(tmp_path / "gp.h5")
    np.testing.assert_allclose(model.predict(X, order=2), posterior.mean)
    np.testing.assert_allclose(paths(X, order=1), things[1](X, order=1))
    assert found.position.value == things[3].position.value
    assert "by order" in to_html(describe(model))


@pytest.mark.parametrize(
    ("options", "order", "message"),
    [
        ({"kernel": "matern32"}, 2, "differentiable to order 1, not 2"),
        ({"kernel": "matern52"}, 3, "differentiable to order 2, not 3"),
        ({}, -1, "whole numbers"),
        ({}, 0.5, "whole numbers"),
        ({}, [0, 1], "must broadcast"),
        ({"noise": {2: 0.1}}, 0, "no observation has it"),
        ({"signal": 1.0}, 0, "together"),
        ({"trend": 1, "mean": 0.0}, 0, "not both"),
    ],
)
def test_refusals(options, order, message):
    with pytest.raises(ValueError, match=message):
        suq.DerivativeGP(**options).fit(design(5, 1), np.arange(5.0), order)


def test_validation_never_takes_derivatives_for_values(mixed, fitted):
    with pytest.raises(ValueError, match="for values"):
        suq.cross_validate(fitted, *mixed[:2])


def test_cross_validation_holds_out_a_run_with_its_derivative():
    x, order = np.tile(np.linspace(0, 3, 10), 2), np.repeat([0, 1], 10)
    X, y = x[:, None], np.where(order, np.cos(x), np.sin(x))
    model = suq.DerivativeGP("rbf", hyperparameters="map")
    assert suq.cross_validate(model, X, y, order=order).rmse.value < 0.01
    with pytest.raises(ValueError, match="unfitted"):
        suq.cross_validate(model.fit(X, y, order), X, y)
