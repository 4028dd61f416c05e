"""The sampled and the minibatch deep GP, and noise that varies."""

import numpy as np
import pytest
import torch

import surrogate_uq as suq
from problems.step import STEP
from surrogate_uq.kernels.low_rank import SmoothBasis
from surrogate_uq.models.deep.minibatch import inference as minibatch
from surrogate_uq.models.deep.sampled import posterior as sampled
from surrogate_uq.models.deep.sampled.parameters import LayeredCovarianceModel
from surrogate_uq.models.exact.evidence import Evidence
from surrogate_uq.models.exact.pilot import with_varying_noise
from surrogate_uq.report.describe import describe
from surrogate_uq.testing.contract import ModelContract, design, rmse


@pytest.fixture
def brief(monkeypatch):
    """Cuts the searches short, for tests that fit dozens of times and ask little of each fit."""
    monkeypatch.setattr(sampled, "_FIRST_STEPS", 3)
    monkeypatch.setattr(sampled, "_SECOND_STEPS", 3)
    monkeypatch.setattr(sampled, "_FLOPS", 0)
    monkeypatch.setattr(sampled, "_CANDIDATES_OF_EACH_KIND", 2)
    monkeypatch.setattr(minibatch, "minibatch_steps", lambda rows: 15)


class DeepContract(ModelContract):
    def test_passes_scikit_learn_checks(self, brief):
        super().test_passes_scikit_learn_checks()

    def test_integers_float32_tensors_and_frames_agree(self, brief):
        super().test_integers_float32_tensors_and_frames_agree()

    def test_failed_fit_keeps_the_earlier_one(self, data, points, brief):
        super().test_failed_fit_keeps_the_earlier_one(data, points)

    def test_many_test_rows_need_no_covariance(self, data, brief):
        super().test_many_test_rows_need_no_covariance(data)


class TestSampled(DeepContract):
    def make(self):
        return suq.DeepGP()


class TestMinibatch(DeepContract):
    def make(self):
        return suq.DeepGP(1, "minibatch", n_inducing=10)


@pytest.mark.parametrize("layers", [1, 2])
def test_gradient_through_the_layers_and_the_noise_matches_finite_differences(layers):
    rng = np.random.default_rng(0)
    x = torch.tensor(rng.standard_normal((15, 2)))
    basis = SmoothBasis.of(x, x.new_tensor([1.0, 2.0]), 1.5, 4, rng)
    evidence = Evidence(
        LayeredCovarianceModel(basis, layers, 2), x, x.prod(1).sin(), x.new_ones(15, 1)
    )
    evidence = with_varying_noise(evidence, rng)
    vector = torch.tensor(0.5 * rng.standard_normal(len(evidence.prior[0])))
    steps = 1e-6 * torch.eye(len(vector), dtype=torch.float64)
    slopes = (evidence.value(vector + steps) - evidence.value(vector - steps)) / 2e-6
    torch.testing.assert_close(evidence(vector[None])[1][0], slopes, atol=1e-5, rtol=1e-5)


def test_a_jump_is_sharp_and_could_be_anywhere_in_its_gap():
    X, y = STEP.runs(seed=4)
    model = suq.DeepGP().fit(X, y)
    left, right = X[y == 0].max(), X[y == 1].min()
    away = np.r_[np.linspace(-1, left - 0.02), np.linspace(right + 0.02, 1)][:, None]
    assert model.inference_ == "sampled" and rmse(model.predict(away), STEP.simulate(away)) < 1e-3
    assert model.samplers_ == {"y": "hmc"}
    middle = model.sample_paths(256)([[(left + right) / 2]])
    assert 0.1 < np.mean(middle > 0.5) < 0.9 and np.mean(np.abs(middle - 0.5) > 0.4) > 0.6


def test_a_fit_that_could_not_afford_chains_says_so(brief, tmp_path):
    suq.save(suq.DeepGP().fit(*STEP.runs(12)), tmp_path / "model.h5")
    model = suq.load(tmp_path / "model.h5")
    assert model.samplers_ == describe(model).data["samplers"] == {"y": "laplace"}


def test_a_narrow_ridge_that_few_runs_touch_is_not_taken_for_noise():
    def response(X):
        return np.sin(3 * X[:, 0]) * X[:, 1] + np.exp(-np.abs(X[:, 1] - 0.3) / 0.004)

    rng = np.random.default_rng(0)
    X, away = rng.random((50, 2)), rng.uniform(0.4, 0.9, (100, 2))
    X[:4, 1] = 0.3 + np.array([-0.003, 0.0, 0.002, 0.006])
    model = suq.DeepGP().fit(X, response(X))
    assert model.hyperparameters_["noise_std"].value < 0.01
    assert rmse(model.predict(away), response(away)) < 0.005


def test_minibatch_depth_beats_a_stationary_gp_on_a_front():
    def front(X):
        return np.tanh(40 * (X[:, 0] - X[:, 1] ** 2 - 0.2))

    X, new = design(2500), design(500, seed=1)
    y = front(X) + 0.15 * np.random.default_rng(0).standard_normal(len(X))
    deep, flat = suq.DeepGP(n_inducing=16).fit(X, y), suq.SparseGP(32, "matern52").fit(X, y)
    assert deep.inference_ == "minibatch"
    assert rmse(deep.predict(new), front(new)) < 0.6 * rmse(flat.predict(new), front(new))


@pytest.mark.parametrize("model", [suq.ExactGP(noise="varying"), suq.DeepGP(noise="varying")])
def test_varying_noise_is_recovered_and_archived(model, tmp_path):
    X, at = design(150, d=1), np.array([[0.1], [0.5], [0.9]])
    y = np.sin(5 * X[:, 0]) + 0.01 * 30 ** X[:, 0] * np.random.default_rng(0).standard_normal(150)
    suq.save(model.fit(X, y), tmp_path / "model.h5")
    posterior = suq.load(tmp_path / "model.h5").posterior(at)
    np.testing.assert_allclose(posterior.std, 0.01 * 30 ** at[:, 0], rtol=0.4)
    np.testing.assert_allclose(posterior.sample(4000).std(0), posterior.std, rtol=0.1)


def test_options_steer_auto_and_a_method_refuses_those_it_would_ignore():
    X, y = STEP.runs(12)
    assert suq.DeepGP(max_iter=5).fit(X, y).inference_ == "collapsed"
    for options, message in [
        ({"inference": "sampled", "pretrain": True}, "does not take pretrain"),
        ({"inference": "minibatch", "noise": "varying"}, "does not take noise"),
        ({"inference": "sampled", "hidden_layers": 0}, "needs a hidden layer"),
    ]:
        with pytest.raises(ValueError, match=message):
            suq.DeepGP(**options).fit(X, y)
    with pytest.raises(ValueError, match="at most 3,000 rows"):
        suq.DeepGP(inference="sampled").fit(*STEP.runs(3001))
