"""The closed forms of the kernels that Newton's method fits, against autograd and sampling."""

import numpy as np
import pytest
import torch

from surrogate_uq.kernels.ard import ArdModel
from surrogate_uq.kernels.product import ProductModel

MODELS = {
    "product": ProductModel,
    "auto": lambda x: ArdModel.named("auto", x),
    "rbf": lambda x: ArdModel.named("rbf", x),
}


def normal(seed, *shape):
    return torch.tensor(np.random.default_rng(seed).standard_normal(shape))


@pytest.mark.parametrize("name", MODELS)
def test_slopes_and_pullback_match_autograd(name):
    x, alpha, back = normal(0, 7, 3), normal(1, 2, 7, 1), normal(2, 2, 7, 7)
    model, back = MODELS[name](x), back + back.mT
    # Wide enough to reach the tails in which inputs are idle.
    theta = model.prior_mean + 1.5 * model.prior_std * normal(3, 2, len(model.prior_mean))
    matrix, pullback, slopes = model.linearised(theta, x)
    jacobian = torch.autograd.functional.jacobian(lambda t: model.covariance(t)(x, x), theta).sum(3)
    torch.testing.assert_close(matrix, model.covariance(theta)(x, x))
    torch.testing.assert_close(slopes(alpha), torch.einsum("sijk,sj->sik", jacobian, alpha[..., 0]))
    torch.testing.assert_close(pullback(back.clone()), torch.einsum("sijk,sij->sk", jacobian, back))


def test_product_prior_paths_have_its_covariance():
    x = normal(0, 5, 3)
    model = ProductModel(x)
    theta = model.prior_mean + 0.5 * normal(1, len(model.prior_mean))
    covariance = model.covariance(theta.expand(300, -1))
    values = covariance.prior_paths(64, x, np.random.default_rng(0))(x).transpose(0, 1).flatten(1)
    expected = covariance(x, x)[0]
    torch.testing.assert_close(values @ values.T / values.shape[1], expected, atol=0.07, rtol=0)
    torch.testing.assert_close(covariance(x[:1], x)[0], expected[:1])
