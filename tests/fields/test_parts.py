import numpy as np
import pytest
import torch
from scipy import stats

from problems.random_fields import channel_fields, gaussian_fields
from surrogate_uq.analysis.statistics.monte_carlo import batch_means, products
from surrogate_uq.core.expansion import BasisExpansion
from surrogate_uq.fields.basis import patterns
from surrogate_uq.fields.density import InputDensity
from surrogate_uq.fields.inversion import _UNPATTERNED, _condition, _Linear
from surrogate_uq.fields.layout import FieldLayout
from surrogate_uq.fields.shared_kernel import SharedEvidence, TiedModel
from surrogate_uq.fields.sweeps import Sweeps
from surrogate_uq.fields.symmetry import Reflection, images
from surrogate_uq.numerics.pca import principal_axes


def random(*shape, seed=0):
    return torch.tensor(np.random.default_rng(seed).standard_normal(shape))


def layout(values):
    flat = torch.tensor(values).flatten(1)
    return FieldLayout.of(flat, values.shape[1:]), flat


def test_grids_are_told_from_channels_and_vectors():
    fields, white = gaussian_fields(40, 15), random(40, 30).numpy()
    assert layout(fields)[0].grid_axes == (0, 1)
    assert layout(white)[0].grid_axes == ()
    assert layout(white.cumsum(1))[0].grid_axes == (0,)
    assert layout(white.cumsum(1) * 10.0 ** (np.arange(30) % 2))[0].grid_axes == ()
    found, flat = layout(np.stack([fields, 1e6 * fields, fields], 2)[..., :13])
    assert (found.grid, found.channels) == ((15, 13), 3)
    assert torch.equal(found.flat(found.arranged(flat)), flat)
    standard = found.arranged(found.scaling.standardise(flat))
    torch.testing.assert_close(standard[:, 0], standard[:, 1])


@pytest.mark.parametrize("shape", [(7, 30), (30, 7)])
def test_principal_axes_are_the_singular_vectors(shape):
    rows = random(*shape)
    overlap = principal_axes(rows, 4) @ torch.linalg.svd(rows).Vh[:4].T
    np.testing.assert_allclose(overlap.abs(), np.eye(4), atol=1e-9)
    torch.testing.assert_close(patterns(rows, 3).square().sum(0), rows.square().mean(0))


def test_the_shared_evidence_has_the_right_gradient():
    x, ties = random(14, 5), random(5, 3, seed=1).softmax(1)
    y = random(14, 4, seed=2) * random(4, seed=3)
    evidence = SharedEvidence(TiedModel(x, ties), x, y, x.new_ones(14, 1))
    vector = evidence.prior[0] + 0.5 * random(9, seed=4)
    vector[-1] = -3
    steps = 1e-6 * torch.eye(9, dtype=torch.float64)
    slopes = (evidence.value(vector + steps) - evidence.value(vector - steps)) / 2e-6
    np.testing.assert_allclose(evidence(vector[None])[1][0], slopes, rtol=1e-5, atol=1e-6)


def test_sweeps_learn_a_nonlinear_boundary_value_problem():
    """(k T′)′ = 0 in one dimension, where T is a ratio of integrals of 1/k."""
    log_k = gaussian_fields(160, 41, length=0.15, std=0.6)[:, 0]
    resistance = np.cumsum(np.exp(-log_k), 1) - np.exp(-log_k) / 2 - np.exp(-log_k[:, :1]) / 2
    (inputs, x), (outputs, y) = layout(log_k), layout(resistance / resistance[:, -1:])
    u, y = inputs.scaling.standardise(x), outputs.scaling.standardise(y)
    guess, amplitude = Sweeps.of(inputs, outputs, u[:100], y[:100], None)(u[100:], None)
    linear = u[100:] @ torch.linalg.pinv(u[:100], rtol=1e-3) @ y[:100]
    errors = (guess - y[100:]).norm(dim=1)
    assert errors.mean() < 0.2 * (linear - y[100:]).norm(dim=1).mean()
    assert np.corrcoef(errors, amplitude[:, 0])[0, 1] > 0.3


def test_symmetries_are_composed():
    X, y = random(3, 4, 4).numpy(), random(3, seed=1).numpy()
    assert len(images([Reflection(0), Reflection(1)], X, y)) == 4
    assert len(images([Reflection(0), lambda X, y: (X.swapaxes(1, 2), y)], X, y)) == 8
    assert len(images([lambda X, y: (X + 1, y)], X, y)) == 16


def test_expansions_give_the_moments_of_their_values():
    basis = random(3, 10)
    a, b = (
        BasisExpansion(random(4, 43, 3, seed=s), basis, random(43, 10, seed=s), (2, 5))
        for s in (1, 2)
    )
    dense_a, dense_b = (each.outputs().numpy().reshape(each.shape) for each in (a, b))
    np.testing.assert_allclose(batch_means(a).mean(1), dense_a.mean(1))
    np.testing.assert_allclose(products(a, b).mean(1), (dense_a * dense_b).mean(1))
    np.testing.assert_allclose(products(a, a).mean(1), (dense_a**2).mean(1))


def test_conditioning_agrees_with_the_joint_gaussian():
    model, readings = (
        _Linear(random(6), random(4, 6, seed=1), random(3, 6, seed=2)),
        random(6, seed=3),
    )
    belief = _condition(model, readings, torch.full((6,), 0.3, dtype=torch.float64))
    noise = torch.diag(0.09 + _UNPATTERNED * model.errors.square().sum(0))
    covariance = model.slopes.T @ model.slopes + model.errors.T @ model.errors + noise
    gain = model.slopes @ covariance.inverse()
    np.testing.assert_allclose(belief.mean, gain @ (readings - model.level))
    np.testing.assert_allclose(
        belief.factor @ belief.factor.T, np.eye(4) - (gain @ model.slopes.T).numpy()
    )
    density = stats.multivariate_normal(model.level, covariance).logpdf(readings)
    assert belief.log_evidence == pytest.approx(density + 3 * np.log(2 * np.pi))


def test_the_learned_density_follows_gaussian_and_two_valued_fields():
    rng = np.random.default_rng(0)
    found, flat = layout(gaussian_fields(200, 17, "exponential", std=2.0) + 5)
    drawn = InputDensity.of(found, flat, rng).sample(2000, rng).view(-1, 17, 17)
    assert (float(drawn.mean()), float(drawn.std())) == pytest.approx((5, 2), abs=0.15)
    expected = 4 * 2 * (1 - np.exp(-1 / 16 / 0.2))
    assert float(drawn.diff().square().mean()) == pytest.approx(expected, rel=0.1)
    found, flat = layout(channel_fields(200, 17))
    drawn = InputDensity.of(found, flat, rng).sample(500, rng)
    assert (drawn[:, 8 * 17 + 6].abs() < 0.5).double().mean() < 0.25  # a Gaussian gives 0.43
