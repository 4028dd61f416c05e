import pytest

from problems import elliptic
from problems.problem import Split
from problems.random_fields import gaussian_fields


@pytest.fixture(scope="session")
def runs():
    """The elliptic problem on 17 × 17 nodes: 60 runs to fit on, 200 to test on."""
    log_k = gaussian_fields(260, 17, length=0.25, std=0.7)
    T = elliptic.solve(log_k)
    return Split(log_k[:60], T[:60], log_k[60:], T[60:])
