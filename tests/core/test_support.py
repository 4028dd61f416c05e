from itertools import product

import numpy as np
import pytest
from scipy import stats
from scipy.stats import qmc

from tests.analysis.known import Known


def total(X):
    return X.sum(1)


def model(X, f=total):
    return Known(f).fit(X, f(X))


def test_a_hole_inside_the_box_is_outside_the_runs():
    X = qmc.Sobol(2, rng=0).random(256)
    ring = model(X[np.hypot(*(X - 0.5).T) > 0.3])
    assert ring.extrapolating([[0.5, 0.5], [0.5, 0.1]]).tolist() == [True, False]


def test_a_hole_in_an_input_that_does_not_matter_is_none():
    X = qmc.Sobol(2, rng=0).random(256)
    X = X[np.abs(X[:, 1] - 0.5) > 0.3]
    assert model(X).extrapolating([[0.5, 0.5]])
    assert not model(X, lambda X: X[:, 0]).extrapolating([[0.5, 0.5]])


def test_a_factorial_does_not_cover_its_centre():
    corners = np.array(list(product([0.0, 1.0], repeat=4)))
    assert model(corners).extrapolating([[0.5] * 4, [0, 1, 1, 0]]).tolist() == [True, False]


@pytest.mark.parametrize(("n", "d"), [(15, 1), (40, 2), (100, 8), (3000, 2)])
@pytest.mark.parametrize("marginal", [stats.uniform(), stats.norm()])
def test_a_hypercube_covers_its_runs_and_nearly_all_of_its_distribution(n, d, marginal):
    X, new = (marginal.ppf(qmc.LatinHypercube(d, rng=k).random(k)) for k in (n, 2000))
    fitted = model(X)
    assert not fitted.extrapolating(X).any()
    assert fitted.extrapolating(new).mean() < 0.01 + 2 * d / n


def test_only_inputs_that_matter_count_unless_one_is_far_out():
    X, new = (stats.norm.ppf(qmc.LatinHypercube(40, rng=k).random(k)) for k in (150, 4000))
    fitted = model(X, lambda X: X[:, :6].sum(1))
    beyond = ((new < X.min(0)) | (new > X.max(0)))[:, :6].any(1).mean()
    assert fitted.extrapolating(new).mean() == pytest.approx(beyond, abs=0.015)
    assert fitted.extrapolating(30 * np.eye(40)[-1:])


def test_runs_over_decades_do_not_reach_zero():
    fitted = model(np.geomspace(0.01, 10, 30)[:, None])
    assert fitted.extrapolating([[0.0], [0.005], [0.0095]]).tolist() == [True, True, False]


def test_repeats_change_nothing():
    X, new = (qmc.LatinHypercube(2, rng=k).random(k) for k in (25, 500))
    once, repeated = model(X), model(np.repeat(X, 8, 0))
    np.testing.assert_array_equal(repeated.extrapolating(new), once.extrapolating(new))
