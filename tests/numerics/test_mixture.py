"""`log_prob`, `cdf`, `mean` and `variance` describe one distribution, far into its tails."""

import math

import numpy as np
import pytest
import torch
from scipy import integrate, special, stats

import surrogate_uq as suq
from surrogate_uq.models.bounded.bounds import BoundedMixture, Bounds
from surrogate_uq.numerics.mixture import Mixture

MEANS, STDS = np.array([-1.0, 0.2, 1.5]), np.array([0.3, 1.0, 0.6])
BOUNDS = [None, Bounds(0, math.inf), Bounds(-math.inf, 0), Bounds(0, 3)]


def mixture(bounds, widening=1.0):
    parts = (torch.tensor(each).view(3, 1, 1) for each in (MEANS, (widening * STDS) ** 2))
    return Mixture(*parts) if bounds is None else BoundedMixture(*parts, bounds)


def image(bounds, z):
    z = torch.tensor(z, dtype=torch.float64).view(-1, 1)
    return z if bounds is None else bounds.bound(z)


@pytest.mark.parametrize("bounds", BOUNDS)
def test_the_density_is_the_slope_of_the_cdf_thirty_deviations_out(bounds):
    found, z = mixture(bounds), np.array([-30.0, -20.0, -10.0, -3.0, 0.5])
    low, high = image(bounds, z - 1e-5), image(bounds, z + 1e-5)
    slope = (found.cdf(high) - found.cdf(low)) / (high - low)
    torch.testing.assert_close(found.log_prob(image(bounds, z)), slope.log(), atol=1e-6, rtol=0)


@pytest.mark.parametrize("widening", [1.0, 4.0])
@pytest.mark.parametrize("bounds", BOUNDS)
def test_the_moments_are_those_of_the_density(bounds, widening):
    found, y = mixture(bounds, widening), image(bounds, np.linspace(-70, 70, 140_001))
    density, y = found.log_prob(y).exp().numpy()[:, 0], y.numpy()[:, 0]
    mass, mean, square = (integrate.trapezoid(density * y**power, y) for power in range(3))
    expected = 1, float(found.mean), float(found.variance)
    np.testing.assert_allclose((mass, mean, square - mean**2), expected, rtol=1e-5)


def test_the_log_density_is_exact_where_the_density_underflows():
    z = np.array([5.0, -50.0, 1e6])
    expected = special.logsumexp(stats.norm.logpdf(z[:, None], MEANS, STDS), 1, b=1 / 3)
    np.testing.assert_allclose(mixture(None).log_prob(image(None, z))[:, 0], expected, rtol=1e-12)


def test_a_surprise_to_a_constant_model_has_a_finite_score():
    X, y = np.linspace(0, 1, 10)[:, None], 1e9 * (np.arange(10) == 4)
    nlpd = suq.cross_validate(suq.ExactGP("rbf", hyperparameters="map"), X, y).nlpd
    assert 1e6 < nlpd.value < math.inf and np.isfinite(nlpd.std)
