"""The kernel of levels that scale and shift one response."""

import numpy as np
import pytest
import torch

from surrogate_uq.kernels.scaled_levels import ScaledLevelsModel


@pytest.fixture
def setting():
    rng = np.random.default_rng(0)
    x = torch.tensor(np.c_[rng.normal(size=9), [-1, 0.2, 0.7] * 3, rng.normal(size=9)])
    model = ScaledLevelsModel(x, torch.tensor([False, True, False]))
    return model, torch.tensor(0.5 * rng.normal(size=(2, len(model.prior_mean)))), x, rng


def test_the_closed_form_derivatives_match_autograd(setting):
    model, theta, x, rng = setting
    alpha = torch.tensor(rng.normal(size=(2, 9, 1)))
    matrix, pullback, slopes = model.linearised(theta, x)
    torch.testing.assert_close(matrix, model.covariance(theta)(x, x))
    torch.testing.assert_close(matrix.diagonal(0, 1, 2), model.covariance(theta).diagonal(x))
    jacobian = torch.autograd.functional.jacobian(
        lambda t: (model.covariance(t)(x, x) @ alpha).sum((0, 2)), theta
    ).transpose(0, 1)
    torch.testing.assert_close(slopes(alpha), jacobian)
    torch.testing.assert_close(pullback(alpha @ alpha.mT), (alpha.mT @ jacobian)[:, 0])


def test_prior_paths_have_the_covariance(setting):
    model, theta, x, rng = setting
    covariance = model.covariance(theta).select(torch.tensor([1]))
    values, expected = covariance.prior_paths(1500, x, rng)(x)[0], covariance(x, x)[0]
    assert (values @ values.T / 1500 - expected).abs().max() < 0.12 * expected.max()
