import numpy as np
import pytest

import surrogate_uq as suq


def fit(factors, runs):
    """To sin(x · w) and its gradient, times a factor for each input."""
    d = len(factors)
    X, w = np.random.default_rng(0).random((runs, d)), np.linspace(3, 1, d)
    y = np.r_[np.sin(X @ w), np.outer(w * factors, np.cos(X @ w)).ravel()]
    order = np.repeat(np.eye(d + 1, d, -1), runs, 0)
    return suq.DerivativeGP("rbf", hyperparameters="map").fit(np.tile(X, (d + 1, 1)), y, order)


@pytest.mark.parametrize(("d", "runs"), [(1, 5), (3, 10), (2, 120)])
def test_forces_given_as_gradients_are_refused(d, runs):
    with pytest.raises(ValueError, match=r"the derivatives contradict .* sign is reversed"):
        fit(-np.ones(d), runs)


def test_one_reversed_input_is_named():
    with pytest.raises(ValueError, match="along 'x1'"):
        fit([1, -1], 8)


def test_derivatives_in_other_units_are_pointed_out():
    assert not fit([1], 25).notices_
    assert "values and derivatives disagree" in fit([10], 25).notices_[0]
