import numpy as np
import pytest

from surrogate_uq.analysis.failure_region import failure_region


@pytest.mark.parametrize("offset", [0, 1e10])
def test_failures_in_a_corner_are_located(offset):
    X = np.random.default_rng(0).random((300, 4))
    fails = (X[:, 1] > 0.75) & (X[:, 3] < 0.2)
    region = failure_region(X[~fails] + offset, X[fails] + offset)
    assert (region.failed, region.completed) == (fails.sum(), 0)
    np.testing.assert_allclose(region.lower - offset, [-np.inf, 0.75, -np.inf, -np.inf], atol=0.05)
    np.testing.assert_allclose(region.upper - offset, [np.inf, np.inf, np.inf, 0.2], atol=0.05)


def test_scattered_failures_are_rarely_called_a_cluster():
    designs = np.random.default_rng(1).random((20, 200, 4))
    assert sum(failure_region(X[10:], X[:10]) is not None for X in designs) <= 2
