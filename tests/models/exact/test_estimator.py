import gpytorch
import numpy as np
import pytest
import torch
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, Matern

import surrogate_uq as suq
from problems.borehole import BOREHOLE
from problems.uci import UCI
from surrogate_uq.testing.contract import ModelContract, design, rmse, smooth

kernels = gpytorch.kernels


class TestExactGP(ModelContract):
    def make(self):
        return suq.ExactGP()

    def make_quick(self):
        return suq.ExactGP("matern52", hyperparameters="map")


def noisy(n, std=0.05):
    X = design(n)
    return X, smooth(X) + std * np.random.default_rng(0).standard_normal(n)


def scikit_learn_twin(model, kernel):
    """scikit-learn's GP, held at the hyperparameters that `model` reports."""
    found = {name: estimate.value for name, estimate in model.hyperparameters_.items()}
    nu = {"matern52": 2.5, "matern32": 1.5}.get(kernel)
    shape = Matern(found["lengthscale"], nu=nu) if nu else RBF(found["lengthscale"])
    covariance = ConstantKernel(found["signal_std"] ** 2) * (shape + ConstantKernel(1.0))
    return GaussianProcessRegressor(covariance, alpha=found["noise_std"] ** 2, optimizer=None)


@pytest.mark.parametrize("kernel", ["rbf", "matern52", "matern32"])
def test_agrees_with_scikit_learn_at_the_reported_hyperparameters(kernel):
    X, y = noisy(30)
    X, y, new = X * [100, 0.1], 7 * y + 3, design(9, seed=2) * [100, 0.1]
    model = suq.ExactGP(kernel, hyperparameters="map").fit(X, y)
    mean, std = scikit_learn_twin(model, kernel).fit(X, y - y.mean()).predict(new, return_std=True)
    posterior = model.posterior(new, noise=False)
    np.testing.assert_allclose(posterior.mean, mean + y.mean(), atol=1e-5)
    np.testing.assert_allclose(posterior.std, std, rtol=1e-4)


def test_leave_one_out_equals_leaving_each_out():
    X, y = noisy(15)
    model = suq.ExactGP("rbf", hyperparameters="map")
    closed = suq.cross_validate(model, X, y, folds="loo")
    twin = scikit_learn_twin(model.fit(X, y), "rbf")
    for row in range(15):
        twin.fit(np.delete(X, row, 0), np.delete(y, row) - y.mean())
        mean, std = twin.predict(X[[row]], return_std=True)
        assert closed.mean[row] == pytest.approx(mean[0] + y.mean(), abs=1e-5)
        assert closed.std[row] ** 2 == pytest.approx(std[0] ** 2 + twin.alpha, rel=1e-4)


def test_zero_noise_interpolates_and_paths_keep_their_variance_beside_the_data():
    X = design(12, d=1)
    model = suq.ExactGP("rbf", noise=0).fit(X, np.sin(9 * X[:, 0]))
    np.testing.assert_allclose(model.predict(X), np.sin(9 * X[:, 0]), atol=1e-5)
    near = np.r_[X, X + 1e-3, X + 2e-2]
    std = model.posterior(near, noise=False).std
    assert std.min() < 1e-5
    np.testing.assert_allclose(model.sample_paths(4096)(near).std(0), std, rtol=0.15)


def test_zero_noise_refuses_contradictory_runs():
    with pytest.raises(ValueError, match="same inputs give different values"):
        suq.ExactGP(noise=0).fit([[0.0], [0.0], [1.0]], [1.0, 2.0, 3.0])


def test_noise_per_row_discounts_the_noisy_rows():
    X = design(60)
    std = np.where(np.arange(60) % 2, 1.0, 0.001)
    y = smooth(X) + std * np.random.default_rng(0).standard_normal(60)
    model = suq.ExactGP("matern52", noise=std, hyperparameters="map")
    assert rmse(model.fit(X, y).predict(X), smooth(X)) < 0.02
    validation = suq.cross_validate(model, X, y)
    assert validation.std[1::2].min() >= 1 > 0.2 > validation.std[::2].max()


def test_averaging_hyperparameters_holds_the_band_on_few_runs():
    def coverage(hyperparameters, seed):
        X, y, X_test, y_test = BOREHOLE.split(seed)
        model = suq.ExactGP(hyperparameters=hyperparameters).fit(X[:30], y[:30])
        return np.mean(np.abs(model.posterior(X_test[:300]).cdf(y_test[:300]) - 0.5) < 0.475)

    averaged, mode = (np.mean([coverage(h, s) for s in range(3)]) for h in ("posterior", "map"))
    assert averaged > max(mode, 0.85)


def test_noise_interval_holds_the_truth():
    for hyperparameters in ("posterior", "map"):
        model = suq.ExactGP("rbf", hyperparameters=hyperparameters).fit(*noisy(150))
        low, high = model.hyperparameters_["noise_std"].interval(0.95)
        assert 0.035 < low < 0.05 < high < 0.065


def test_gpytorch_kernel_extrapolates_a_period_and_is_left_untouched(tmp_path):
    X = 4 * design(30, d=1)
    y = np.sin(2 * np.pi * X[:, 0] / 1.1) ** 3
    kernel = kernels.PeriodicKernel()
    model = suq.ExactGP(kernel, hyperparameters="map").fit(X, y)
    assert rmse(model.predict(X + 4.4), y) < 0.02
    assert kernel.raw_period_length.item() == 0 and kernel.raw_period_length.dtype == torch.float32
    suq.save(model, tmp_path / "model.h5")
    np.testing.assert_allclose(suq.load(tmp_path / "model.h5").predict(X + 9), model.predict(X + 9))


def test_gpytorch_kernel_paths_match_the_posterior_inside_and_far_outside():
    kernel = kernels.MaternKernel(1.5, ard_num_dims=2) + kernels.LinearKernel()
    model = suq.ExactGP(kernel, hyperparameters="map").fit(*noisy(20))
    new = np.r_[design(10, seed=1), 5 + design(3)]
    expected = model.posterior(new, noise=False).std
    np.testing.assert_allclose(model.sample_paths(4096)(new).std(0), expected, rtol=0.08)


def test_gpytorch_prior_is_honoured():
    kernel = kernels.RBFKernel(lengthscale_prior=gpytorch.priors.LogNormalPrior(np.log(0.7), 0.01))
    model = suq.ExactGP(kernel, hyperparameters="map").fit(*noisy(20))
    assert model.hyperparameters_["kernel.lengthscale"].value == pytest.approx(0.7, rel=0.02)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel": "cubic"}, "kernel"),
        ({"hyperparameters": "mle"}, "hyperparameters"),
        ({"noise": -1.0}, "noise"),
        ({"noise": [0.1, 0.2]}, "one for each of the 10 rows"),
        ({"device": "gpu"}, "device"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        suq.ExactGP(**options).fit(*noisy(10))


def test_too_many_rows_are_refused_at_once():
    with pytest.raises(ValueError, match="use SparseGP"):
        suq.ExactGP().fit(np.arange(20_001.0)[:, None], np.zeros(20_001))


def test_extrapolation_is_flagged_outside_the_box_and_off_a_correlated_cloud():
    t = design(50, d=1)
    X = np.c_[t, t + 0.02 * design(50, d=1, seed=1)]
    model = suq.ExactGP("rbf", hyperparameters="map").fit(X, smooth(X))
    assert model.extrapolating([[0.5, 0.51], [1.3, 1.31], [0.2, 0.8]]).tolist() == [
        False,
        True,
        True,
    ]


def test_noise_that_a_few_hundred_rows_hide_is_found(data_dir):
    X, y = UCI["kin8nm"].load(data_dir)
    model = suq.ExactGP("rbf", hyperparameters="map").fit(X[:900], y[:900])
    assert model.hyperparameters_["noise_std"].value > 0.03
