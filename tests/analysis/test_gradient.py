import numpy as np
import pandas as pd
import pytest

import surrogate_uq as suq

RNG = np.random.default_rng(0)


def test_the_gradient_and_its_error_are_those_of_the_differentiated_kernel():
    X, new = RNG.random((14, 2)) * [1, 300], RNG.random((3, 2)) * [1, 300]
    y = np.sin(5 * X[:, 0]) + np.cos(X[:, 1] / 100) + 0.03 * RNG.normal(size=14)
    model = suq.DerivativeGP("rbf").fit(X, y)
    found = model.gradient(new, paths=1024)
    for k, order in enumerate(np.eye(2, dtype=int)):
        exact = model.posterior(new, noise=False, order=np.tile(order, (3, 1)))
        np.testing.assert_allclose(found.value[:, k], exact.mean, rtol=1e-6)
        np.testing.assert_allclose(found.std[:, k], exact.std, rtol=0.2)


def test_inputs_keep_their_units_and_levels_have_no_slope():
    k = 10 ** RNG.uniform(-4, 0, 30)
    X = pd.DataFrame({"k": k, "alloy": ["a", "b"] * 15, "t": RNG.random(30), "fixed": 2.0})
    y = np.column_stack([k + (X.alloy == "a"), 1e3 * X.t**2])
    model = suq.ExactGP(hyperparameters="map").fit(X, y)
    found = model.gradient(X[:5], paths=32)
    assert found.value.shape == (5, 4, 2) and np.isnan(found.value[:, [1, 3]]).all()
    np.testing.assert_allclose(found.value[:, 0, 0], 1, rtol=0.05)
    np.testing.assert_allclose(found.value[:, 2, 1], 2e3 * X.t[:5], rtol=0.05)
    assert (found.std[:, [0, 2]] > 0).all()
    with pytest.raises(ValueError, match="paths"):
        model.gradient(X, paths=1)


def test_a_constant_has_no_slope():
    found = suq.ExactGP().fit(RNG.random((5, 2)), np.ones(5)).gradient([[0.5, 0.5]])
    assert not found.value.any() and not found.std.any()
