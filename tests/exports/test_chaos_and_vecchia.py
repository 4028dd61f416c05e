"""The recurrence of a chaos, and the search for neighbours, are traced."""

import numpy as np
import pytest

import surrogate_uq as suq
from tests.exports.test_models import assert_exports


@pytest.mark.parametrize(
    ("model", "runs"),
    [
        (suq.PolynomialChaos(), 30),
        (suq.PolynomialChaos(residual="matern52"), 30),
        (suq.VecchiaGP(n_neighbours=10, kernel="matern52"), 300),
    ],
)
def test_the_model_exports(model, runs, tmp_path):
    X = np.random.default_rng(0).random((runs, 2))
    assert_exports(model.fit(X, np.abs(np.sin(4 * X[:, 0]) - X[:, 1])), tmp_path)
