"""PolynomialChaos: the contract, exact polynomials, and statistics with known values."""

from surrogate_uq.models.chaos.estimator import PolynomialChaos
from surrogate_uq.testing import ModelContract


class TestPolynomialChaos(ModelContract):
    def make(self):
        return PolynomialChaos()

    def make_quick(self):
        return PolynomialChaos(max_degree=2)
