"""VecchiaGP: the contract, and what it adds on large tables."""

import numpy as np
import pytest

import surrogate_uq as suq
from surrogate_uq.testing.contract import ModelContract, design, rmse, smooth
from surrogate_uq.testing.devices import NoDefaultDevice


class TestVecchiaGP(ModelContract):
    def make(self):
        return suq.VecchiaGP(n_neighbours=30, kernel="matern52")

    def make_quick(self):
        return suq.VecchiaGP(n_neighbours=8, kernel="rbf", trend=False)


def held(posterior, y):
    low, high = posterior.interval()
    return np.mean((low <= y) & (y <= high))


def test_the_trend_and_the_neighbours_each_do_their_part():
    def response(X):
        return np.sin(12 * X).sum(1) + 0.2 * np.abs(X[:, 0] - X[:, 1])

    X, new = design(1500, 4), design(300, 4, seed=1)
    with NoDefaultDevice():
        model = suq.VecchiaGP(n_neighbours=20).fit(X, response(X))
        posterior, values = model.posterior(new, noise=False), model.sample_paths(512)(new[:20])
    alone = suq.VecchiaGP(n_neighbours=20, kernel="matern52", trend=False).fit(X, response(X))
    assert rmse(posterior.mean, response(new)) < 0.01 * rmse(alone.predict(new), response(new))
    assert 0.85 < held(posterior, response(new)) < 0.995
    np.testing.assert_allclose(values.std(0), posterior.std[:20], rtol=0.35)
    outside = 1.2 * new - 0.1
    assert held(model.posterior(outside), response(outside)) > 0.85


def test_bands_follow_the_local_noise():
    X = design(1200)
    y = smooth(X) + np.where(X[:, 0] < 0.5, 0.02, 0.2) * np.random.default_rng(0).normal(size=1200)
    model = suq.VecchiaGP(n_neighbours=60, kernel="rbf").fit(X, y)
    points = np.array([[0.2, 0.5], [0.8, 0.5]])
    np.testing.assert_allclose(model.posterior(points).std, [0.02, 0.2], rtol=0.4)
    assert rmse(model.predict(points), smooth(points)) < 0.03


def test_many_repeats_do_not_crowd_out_the_other_neighbours():
    X = np.repeat(design(40), 100, 0)
    y = smooth(X) + 0.1 * np.random.default_rng(0).standard_normal(4000)
    new = design(50, seed=1)
    mean, std = suq.VecchiaGP(n_neighbours=20).fit(X, y).predict(new, return_std=True)
    assert rmse(mean, smooth(new)) < 0.02
    assert np.median(std) == pytest.approx(0.1, rel=0.1)


def test_runs_at_one_input_are_refused():
    with pytest.raises(ValueError, match="two or more different inputs"):
        suq.VecchiaGP().fit(np.ones((5, 2)), np.arange(5.0))
