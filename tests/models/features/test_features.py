"""Learned places for levels, and learned scales."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

import surrogate_uq as suq
from surrogate_uq.models.features.learning import learn_features
from surrogate_uq.models.features.pilot import Pilot

HIDDEN = np.array([0.9, 0.1, 0.5, 0.3, 1.0, 0.0, 0.7, 0.6])  # what each alloy does
NAMES = np.array(list("abcdefgh"))


def design(n, d, seed=0):
    return stats.qmc.LatinHypercube(d, rng=seed).random(n)


def alloys(n, seed=0):
    t, u = design(n, 2, seed).T
    level = (8 * u).astype(int)
    X = pd.DataFrame({"t": t, "alloy": pd.Categorical(NAMES[level], NAMES)})
    return X, np.sin(5 * t + 2 * HIDDEN[level]) + HIDDEN[level]


def relative_error(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2)) / y.std()


def quick():
    return suq.ExactGP("rbf", hyperparameters="map")


def features_of(X, y):
    return learn_features(torch.tensor(X), torch.tensor(y[:, None]), "abc"[: X.shape[1]], {})


@pytest.fixture(scope="module")
def model():
    return suq.ExactGP().fit(*alloys(40))


def test_the_pilots_gradient_and_information_match_finite_differences():
    rng = np.random.default_rng(0)
    levels = np.c_[rng.integers(4, size=15), rng.integers(2, size=15)]
    pilot = Pilot(rng.normal(size=(15, 3)), levels, [4, 2], rng.normal(size=15), rank=2)
    theta = 0.5 * rng.normal(size=len(pilot.prior[0])) - 0.5
    at = pilot.solve(theta)
    gradient, information = pilot.expand(theta, at)
    moved = [pilot.solve(theta + step) for step in 1e-7 * np.eye(len(theta))]
    np.testing.assert_allclose(gradient, [(m.misfit - at.misfit) / 1e-7 for m in moved], atol=1e-4)
    shifts = np.array([(m.factor @ m.factor.T @ at.alpha - pilot.y) / 1e-7 for m in moved])
    along, inverse = shifts @ at.alpha, np.linalg.inv(at.factor @ at.factor.T)
    expected = shifts @ inverse @ shifts.T - np.outer(along, along) / (16 * at.signal)
    np.testing.assert_allclose(information, expected / (2 * at.signal), atol=1e-4)


def test_the_places_recover_a_hidden_property_of_the_levels():
    X, y = alloys(40)
    x = torch.tensor(np.c_[X.t, X.alloy.cat.codes])
    features = learn_features(x, torch.tensor(y[:, None]), ["t", "alloy"], {"alloy": tuple(NAMES)})
    assert abs(np.corrcoef(features(x)[:, 1], HIDDEN[X.alloy.cat.codes])[0, 1]) > 0.999


def test_five_runs_of_each_level_give_an_accurate_model_whose_bands_hold(model):
    X, y = alloys(200, seed=1)
    low, high = model.posterior(X).interval()
    assert relative_error(model, X, y) < 0.02
    assert np.mean((low < y) & (y < high)) > 0.9
    assert model.posterior(alloys(40)[0], noise=False).std.max() < 2e-3


def test_paths_agree_with_the_posterior_and_archives_keep_both(model, tmp_path):
    X = alloys(16, seed=2)[0]
    suq.save(model, tmp_path / "model.h5")
    loaded, posterior = suq.load(tmp_path / "model.h5"), model.posterior(X, noise=False)
    np.testing.assert_allclose(loaded.posterior(X, noise=False).std, posterior.std, rtol=1e-3)
    np.testing.assert_allclose(loaded.sample_paths(1024)(X).std(0), posterior.std, rtol=0.25)


def test_units_and_the_order_of_the_runs_do_not_matter():
    (X, y), new = alloys(40), alloys(16, seed=2)[0]
    other = quick().fit(X.assign(t=1e6 * X.t - 3e6)[::-1], 1e-3 * y[::-1] + 5)
    found = other.predict(new.assign(t=1e6 * new.t - 3e6))
    np.testing.assert_allclose(1e3 * (found - 5), quick().fit(X, y).predict(new), atol=1e-4)


def test_a_level_without_runs_gets_a_wide_band():
    X, y = alloys(40)
    left_out = (X.alloy == "e").to_numpy()
    model = quick().fit(X[~left_out], y[~left_out])
    low, high = model.posterior(X[left_out]).interval()
    assert ((low < y[left_out]) & (y[left_out] < high)).all()
    assert model.notices_ == ["No run has alloy = 'e'; its band is wide."]


def test_each_output_has_its_own_places():
    def both(X, y):
        return np.c_[y, np.roll(HIDDEN, 3)[X.alloy.cat.codes] * np.exp(X.t)]

    runs, new = alloys(48), alloys(64, seed=1)
    errors = quick().fit(runs[0], both(*runs)).predict(new[0]) - both(*new)
    assert (errors.std(0) < 0.03 * both(*new).std(0)).all()


@pytest.mark.parametrize(
    "make",
    [
        lambda: suq.SparseGP(24),
        lambda: suq.DeepGP(1, n_inducing=24, n_starts=1, max_iter=40),
        lambda: suq.BoundedOutput(quick(), lower=-5),
    ],
    ids=["sparse", "deep", "bounded"],
)
def test_other_models_share_runs_between_levels(make):
    assert relative_error(make().fit(*alloys(40)), *alloys(100, seed=1)) < 0.1


def decades(n, seed):
    X = 10 ** (design(n, 3, seed) * [3, 4, 6] - 2)
    a, b, c = np.log10(X).T
    return X, np.sin(a) + 0.3 * b + 0.05 * b * c


def test_inputs_that_span_decades_are_fitted_on_their_logs_and_stay_finite_below_zero():
    X, y = decades(60, 0)
    model, new = suq.ExactGP().fit(X, y), decades(200, 1)
    by_hand = relative_error(suq.ExactGP().fit(np.log(X), y), np.log(new[0]), new[1])
    assert relative_error(model, *new) < min(2 * by_hand, 1e-3)
    outside = np.array([[0.0, 1, 1], [-5.0, 1, 1], [-1e300, 1, 1]])
    mean, std = model.predict(outside, return_std=True)
    assert np.isfinite([mean, std]).all()
    assert (std > 100 * np.median(model.posterior(new[0]).std)).all()


@pytest.mark.parametrize(
    ("first", "response", "expected"),
    [
        (stats.lognorm(1.5).ppf, lambda a, b: a + b, ("a", "b")),
        (stats.uniform().ppf, lambda a, b: np.sin(3 * a) + b**2, ("a", "b")),
        (stats.uniform(100, 1e5).ppf, lambda a, b: 10 * a**-0.25 + 0.3 * b, ("log(a)", "b")),
        (lambda u: (u > 0.1) * 10 ** (4 * u), lambda a, b: np.log1p(a) + b, ("log(a)", "b")),
    ],
    ids=["skewed but linear", "even", "even but a power", "with zeros"],
)
def test_the_evidence_chooses_the_scale_in_any_units(first, response, expected):
    u = design(40, 2)
    X = np.c_[first(u[:, 0]), u[:, 1]]
    for unit in (1.0, 1e-9):
        assert features_of(unit * X, response(*X.T) / unit).names == expected


def test_the_log_is_smooth_and_rising_through_zero():
    mapping = features_of(*decades(30, 0)).map
    x = (mapping.floors * torch.linspace(-3, 3, 13)[:, None]).requires_grad_()
    slopes = torch.autograd.grad(mapping(x).sum(), x)[0] * mapping.floors
    expected = 1 / (1 + (x.detach() / mapping.floors - 1).abs())
    torch.testing.assert_close(slopes, expected)


def test_noisy_samples_keep_the_shape_of_the_noise_through_every_wrapper():
    X, y = alloys(80)
    noisy = np.exp(2 * y + 0.5 * np.random.default_rng(0).standard_normal(80))
    model = suq.ExactGP("rbf", hyperparameters="map", output_scale="learned").fit(X, noisy)
    x = model.checked_inputs(X.iloc[[y.argmax()]])
    assert (
        stats.skew(model.sample_paths(400).draws.observe(x, np.random.default_rng(1)), None) > 0.7
    )


def test_many_runs_are_logged_only_where_they_are_spread_over_decades():
    even, exponent = torch.from_numpy(np.random.default_rng(0).uniform(0.001, 1, (2, 3000)))
    x = torch.stack([even, 1e4**exponent], 1)
    y = x.log().sum(1, keepdim=True)
    assert learn_features(x[:200], y[:200], "ab", {}).names == ("log(a)", "log(b)")
    assert learn_features(x, y, "ab", {}).names == ("a", "log(b)")
