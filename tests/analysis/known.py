"""A surrogate with a known posterior, against which the analyses can be checked exactly."""

import numpy as np

from surrogate_uq.core.process import Draws, Process
from surrogate_uq.core.surrogate import Surrogate
from surrogate_uq.numerics.mixture import Mixture


class Shifted(Process):
    """A given function plus one Gaussian offset."""

    def __init__(self, function, std):
        self.function, self.std = function, std

    def values(self, x):
        return x.new_tensor(self.function(x.numpy())).view(1, len(x), -1)

    def marginals(self, x, noise):
        means = self.values(x)
        return Mixture(means, 0 * means + self.std**2 + noise * 0.25)

    def draw(self, count, rng):
        offsets = self.std * rng.standard_normal((count, 1, 1))
        return Draws(lambda x: self.values(x) + x.new_tensor(offsets), lambda x: x.new_tensor(0.5))


class Known(Surrogate):
    def __init__(self, function, std=0.0, device="cpu", random_state=0):
        self.function, self.std, self.device, self.random_state = (
            function,
            std,
            device,
            random_state,
        )

    def _fit(self, x, y, rng):
        return Shifted(self.function, self.std)


def known(function, inputs, std=0.0):
    X = np.random.default_rng(0).uniform(-4, 4, (50, inputs))
    return Known(function, std).fit(X, function(X))
