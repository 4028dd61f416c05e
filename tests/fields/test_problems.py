import numpy as np
import pytest

from problems import elliptic
from problems.random_fields import COVARIANCES, channel_fields, gaussian_fields


@pytest.mark.parametrize("covariance", COVARIANCES)
def test_gaussian_fields_have_their_covariance(covariance):
    fields = gaussian_fields(4001, 9, covariance, length=0.3, std=2.0).reshape(4001, -1)
    nodes = np.indices((9, 9)).reshape(2, -1).T / 8
    distance = np.linalg.norm(nodes[:, None] - nodes, axis=-1)
    expected = COVARIANCES[covariance](distance / 0.3)
    np.testing.assert_allclose(fields.T @ fields / 4001 / 4, expected, atol=5 * (2 / 4001) ** 0.5)


def test_channels_are_two_valued_and_need_many_linear_modes():
    fields = channel_fields(200, 33).reshape(200, -1)
    assert np.mean(np.abs(fields) > 0.8) > 0.7
    variances = np.linalg.svd(fields - fields.mean(0), compute_uv=False) ** 2
    assert variances[:3].sum() < 0.85 * variances.sum()


def test_the_solver_converges_at_second_order():
    """With k = exp(2 x1) · g(x2), T is known; a k that is not a product is compared by halving."""
    exact, coupled = [], []
    for size in (9, 17, 33, 65):
        x1, x2 = np.indices((size, size)) / (size - 1)
        T = elliptic.solve(np.stack([2 * x1**2 + np.sin(3 * x2), np.sin(3 * x1 + 4 * x1 * x2)]))
        fine = np.linspace(0, 1, 8192 + 1)
        resistance = np.r_[0, np.exp(-2 * ((fine[1:] + fine[:-1]) / 2) ** 2).cumsum()]
        truth = 1 - resistance[:: 8192 // (size - 1), None] / resistance[-1]
        exact.append(np.abs(T[0] - truth).max())
        coupled.append(T[1, :: (size - 1) // 8, :: (size - 1) // 8])
    for errors in (exact, np.abs(np.diff(coupled, axis=0)).max((1, 2))):
        np.testing.assert_allclose(-np.diff(np.log2(errors)), 2, atol=0.15)


def test_the_reflections_are_symmetries():
    log_k = gaussian_fields(2, 17)
    for reflection in elliptic.REFLECTIONS:
        mirrored, expected = reflection(log_k, elliptic.solve(log_k))
        np.testing.assert_allclose(elliptic.solve(mirrored), expected, atol=1e-12)


def test_the_solver_gives_the_published_solutions(data_dir):
    log_k, T, *_ = elliptic.published(data_dir)
    assert np.sqrt(np.mean((elliptic.solve(log_k[:20]) - T[:20]) ** 2)) < 4e-4
