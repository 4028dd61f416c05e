import numpy as np
import pytest
import torch

from surrogate_uq.analysis.outliers import find_outliers
from surrogate_uq.testing.contract import design, smooth


def found(X, y):
    columns = torch.tensor(y).reshape(len(y), -1)
    return find_outliers(torch.tensor(X), columns, np.random.default_rng(0)).tolist()


@pytest.mark.parametrize("noise", [0, 0.01])
def test_unconverged_runs_are_found_in_any_units_and_output(noise):
    X = design(80, 3, seed=2)
    y = smooth(X) + X[:, 2] + noise * np.random.default_rng(0).standard_normal(80)
    assert found(X, y) == []
    y[[5, 31, 60]] += [0.5, -0.8, 30]
    assert found(X, y) == [5, 31, 60]
    assert found(1e6 * X + 1e7, np.c_[np.ones(80), X[:, 0], 1e-5 * y]) == [5, 31, 60]
    assert found(np.vstack([X, X[5]]), np.r_[y, y[5]]) == [5, 31, 60, 80]


@pytest.mark.parametrize(
    "response",
    [
        lambda X: smooth(X) + 4 / (1 + 300 * ((X - 0.45) ** 2).sum(1)),
        lambda X: smooth(X) + 2.0 * (X[:, 0] > 0.9),
        lambda X: smooth(X) - 2.0 * (X.sum(1) >= np.sort(X.sum(1))[-2]),  # two runs show it
        lambda X: smooth(X) - 2.0 * (X.sum(1) > 1.7),
        lambda X: np.exp(5 * smooth(X)),
        lambda X: np.maximum(X.sum(1) - 1.7, 0),
        lambda X: smooth(X) + 0.03 * np.random.default_rng(1).standard_t(3, len(X)),
    ],
    ids=["spike", "jump", "tip", "corner", "steep tail", "mostly zero", "heavy-tailed noise"],
)
def test_real_features_are_left_alone(response):
    for seed in (20, 21):
        X = design(70, seed=seed)
        assert found(X, response(X)) == []


def test_too_few_runs_cannot_accuse_one():
    X = design(12)
    assert found(X, smooth(X) + 5 * (np.arange(12) == 3)) == []
