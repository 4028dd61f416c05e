"""VecchiaGP: the contract, and what it adds on large tables."""

from surrogate_uq.models.vecchia.estimator import VecchiaGP
from surrogate_uq.testing import ModelContract


class TestVecchiaGP(ModelContract):
    def make(self):
        return VecchiaGP(n_neighbours=30)

    def make_quick(self):
        return VecchiaGP(n_neighbours=8, kernel="matern52", trend=False)
