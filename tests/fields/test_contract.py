from surrogate_uq import ExactGP, FieldSurrogate
from surrogate_uq.testing.contract import ModelContract


class TestFieldSurrogate(ModelContract):
    def make(self):
        return FieldSurrogate(regressor=ExactGP("matern52", hyperparameters="map"), folds=2)

    def make_quick(self):
        return FieldSurrogate(regressor=ExactGP("rbf", hyperparameters="map"), folds=0)
