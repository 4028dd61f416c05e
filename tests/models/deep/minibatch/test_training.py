"""One step of the minibatch deep GP, against GPyTorch's variational machinery."""

import gpytorch
import numpy as np
import pytest
import torch
from gpytorch import variational

from surrogate_uq.models.deep.minibatch.layer import JITTER
from surrogate_uq.models.deep.minibatch.training import Natural, Training, start_layers
from surrogate_uq.numerics.runtime.obstacles import obstacles


class Reference(gpytorch.models.ApproximateGP):
    def __init__(self, layer, q):
        strategy = variational.VariationalStrategy(self, layer.z, q, False, jitter_val=JITTER)
        strategy.variational_params_initialized.fill_(1)
        super().__init__(strategy)
        kernels, d = gpytorch.kernels, layer.z.shape[1]
        rbf = layer.family == "rbf"
        self.kernel = (kernels.RBFKernel if rbf else kernels.MaternKernel)(ard_num_dims=d).double()
        self.kernel.lengthscale, self.layer = layer.lengthscales, layer

    def forward(self, h):
        return gpytorch.distributions.MultivariateNormal(0 * h[..., 0], self.kernel(h))

    def moments(self, h):
        f, signal = self(h), self.layer.signal_std
        return h @ self.layer.projection + signal * f.mean.T, signal**2 * (f.variance.T - JITTER)


@pytest.fixture
def state():
    """Thirty rows with three inputs and two outputs, after a few steps on batches of eleven."""
    rng = np.random.default_rng(0)
    x = torch.tensor(rng.standard_normal((30, 3)))
    first = start_layers(x, 2, [4], 5, x.new_tensor([1.0, 2.0, 3.0]), rng)
    training = Training(x, x[:, :2].sin(), first)
    adam, natural = training.start()
    for shocks in torch.tensor(rng.standard_normal((8, 11, 4))):
        adam, natural = training.step(shocks, x.new_ones(()), adam, natural)
    return training, adam, natural, shocks


def test_the_bound_and_the_natural_step_are_gpytorchs(state):
    training, adam, natural, shocks = state
    rows = torch.arange(11)
    energy, best = training.energy(adam.point, natural, rows, shocks)

    (hidden, last), noise = training.model(adam.point, natural)
    mean_field = variational.MeanFieldVariationalDistribution(5, torch.Size([4])).double()
    mean_field.variational_mean.data = hidden.whitened_mean
    mean_field._variational_stddev.data = hidden.whitened_root
    q = variational.NaturalVariationalDistribution(10, torch.Size([2])).double()
    q.natural_vec.data, q.natural_mat.data = natural.shift[..., 0] + 0, -natural.precision / 2
    first, second = Reference(hidden, mean_field), Reference(last, q)
    mean, variance = first.moments(training.x[rows])
    mean, variance = second.moments(mean + variance.sqrt() * shocks)
    misfit = 0.5 * (noise.log() + ((training.y[rows] - mean) ** 2 + variance) / noise)
    expected = misfit.mean(0).sum() + first.variational_strategy.kl_divergence().sum() / 30
    torch.testing.assert_close(energy, expected.detach())

    (expected + second.variational_strategy.kl_divergence().sum() / 30).backward()
    gpytorch.optim.NGD(q.parameters(), 30, lr=1).step()
    torch.testing.assert_close(
        best, Natural(-2 * q.natural_mat.data, q.natural_vec.data[..., None])
    )


def test_a_step_can_be_captured(state):
    training, adam, natural, shocks = state
    assert not obstacles(training.step, shocks, shocks.new_ones(()), adam, natural)
