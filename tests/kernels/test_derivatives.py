from itertools import product

import numpy as np
import pytest
import torch

from surrogate_uq.kernels.covariance import CovarianceModel
from surrogate_uq.kernels.derivatives import DerivativeCovariance, DerivativeModel
from surrogate_uq.kernels.families import FAMILIES
from surrogate_uq.models.derivative.noise_prior import TiedNoiseEvidence

LENGTHS = torch.tensor([0.7, 1.9], dtype=torch.float64)
HIGHEST = {"rbf": 3, "matern52": 2, "matern32": 1}


def covariance(family, trend=0):
    return DerivativeCovariance(
        (family,), LENGTHS[None, None], LENGTHS.new_full((1, 1), 1.3), trend
    )


def points(family, seed, skip=0):
    orders = [o for o in product(range(4), repeat=2) if sum(o) <= HIGHEST[family]][skip:]
    return torch.tensor(np.c_[np.random.default_rng(seed).normal(size=(len(orders), 2)), orders])


def by_autograd(family, a, b):
    both = torch.cat([a[:2], b[:2]]).requires_grad_()
    x, z = both.split(2)
    value = 1.3 * FAMILIES[family]((x / LENGTHS)[None], (z / LENGTHS)[None]).sum()
    value = value + 1 + x @ z + (x * z).square().sum() + x.prod() * z.prod()
    for axis, times in enumerate(torch.cat([a[2:], b[2:]])):
        for _ in range(int(times)):
            value = torch.autograd.grad(value, both, create_graph=True)[0][axis]
    return value.item()


@pytest.mark.parametrize("family", HIGHEST)
def test_every_pair_of_orders_matches_autograd(family):
    a, b = points(family, 0), points(family, 1, skip=1)
    expected = [[by_autograd(family, row, column) for column in b] for row in a]
    np.testing.assert_allclose(covariance(family, trend=2)(a, b)[0], expected, atol=1e-9)


@pytest.mark.parametrize("family", HIGHEST)
def test_coincident_points_are_the_limit(family):
    kernel, a = covariance(family, trend=1), points(family, 0)
    a[:, :2] = 0.4
    near = a + a.new_tensor([1e-7, -1e-7, 0, 0])
    torch.testing.assert_close(kernel(a, a), kernel(a, near), rtol=1e-4, atol=1e-3)
    torch.testing.assert_close(kernel.diagonal(a), kernel(a, a).diagonal(0, 1, 2))


def test_tenth_derivative_of_the_rbf_kernel():
    point = LENGTHS.new_tensor([[0.3, 0.1, 0, 10]])
    expected = 1.3 * np.prod(np.arange(1.0, 20, 2)) / 1.9**20
    assert covariance("rbf")(point, point).item() == pytest.approx(expected)


@pytest.mark.parametrize("family", HIGHEST)
def test_prior_paths_have_the_covariance(family):
    kernel = covariance(family, trend=2).select(torch.zeros(64, dtype=torch.long))
    a = points(family, 2)
    draws = kernel.prior_paths(100, a, np.random.default_rng(0))(a).transpose(0, 1).flatten(1)
    expected = kernel(a, a)[0]
    scale = expected.diagonal().sqrt()
    assert ((draws.cov() - expected) / torch.outer(scale, scale)).abs().max() < 0.1


@pytest.mark.parametrize(("families", "trend"), [(("rbf",), 2), (("rbf", "rbf"), 0)])
@pytest.mark.parametrize("kinds", [1, 4])
def test_the_closed_form_gram_and_its_gradient_equal_autograds(families, trend, kinds):
    rng = np.random.default_rng(0)
    x = torch.tensor(rng.normal(size=(11, 3)))
    order = torch.tensor(np.r_[np.zeros((1, 3)), np.eye(3)][np.arange(11) % kinds])
    model, points = DerivativeModel(families, x, trend), torch.cat([x, order], 1)
    theta = torch.tensor(rng.normal(0, 0.5, (2, len(model.prior_mean))))
    back = torch.tensor(rng.normal(size=(2, 11, 11)))
    found, expected = model.gram(theta, points), CovarianceModel.gram(model, theta, points)
    torch.testing.assert_close(found[0], expected[0])
    torch.testing.assert_close(found[1](back + back.mT), expected[1](back + back.mT))


def test_the_gradient_with_kindred_noises_is_that_of_the_value():
    rng = np.random.default_rng(1)
    x, kinds = torch.tensor(rng.normal(size=(9, 2))), torch.eye(3).double().repeat(3, 1)
    points, y = torch.cat([x, kinds[:, 1:]], 1), torch.tensor(rng.normal(size=9))
    evidence = TiedNoiseEvidence(DerivativeModel(("rbf",), x, 0), points, y, kinds)
    vector, steps = torch.tensor([[0.2, -0.3, -1, -7, -3]]).double(), 1e-5 * torch.eye(5).double()
    slopes = (evidence.value(vector + steps) - evidence.value(vector - steps)) / (2 * steps[0, 0])
    torch.testing.assert_close(evidence(vector)[1][0], slopes, rtol=1e-5, atol=1e-6)
