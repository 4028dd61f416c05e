import math

import numpy as np
import pytest
import torch
from scipy import special
from torch import distributions as dist

from surrogate_uq.models.deep.collapsed.coordinates import Coordinates
from surrogate_uq.models.deep.collapsed.fitted import FittedLayer
from surrogate_uq.models.deep.collapsed.layer import (
    JITTER,
    VAGUE,
    Connection,
    Gamma,
    GammaPrior,
    Groups,
    Layer,
    Priors,
    layer_bound,
    low_noise_priors,
)
from surrogate_uq.models.deep.collapsed.stack import StackProblem
from surrogate_uq.models.deep.collapsed.start import latent_start, supervised_start
from surrogate_uq.models.deep.collapsed.training import train
from surrogate_uq.models.deep.gaussian import Gaussian
from surrogate_uq.models.gplvm.projection import RowLikelihood


def draw(seed, *shape):
    return torch.tensor(np.random.default_rng(seed).standard_normal(shape))


def full(size, value):
    return torch.full((size,), value, dtype=torch.float64)


def rbf(a, b):
    return torch.exp(-0.5 * torch.cdist(a, b) ** 2)


def test_kl_terms_are_those_of_torch():
    layer = Layer(
        draw(0, 3, 2),
        Gaussian(draw(1, 2), full(2, 0.3)),
        Gamma(full(1, 1.5), full(1, 7.0)),
        Gamma(full(1, 40.0), full(1, 3.0)),
    )
    expected = dist.kl_divergence(
        dist.Normal(layer.weights.mean, 0.3**0.5), dist.Normal(0, 1)
    ).sum()
    for q, prior in zip((layer.scale, layer.precision), low_noise_priors(), strict=True):
        p = dist.Gamma(full(1, prior.shape), full(1, prior.rate))
        expected = expected + dist.kl_divergence(dist.Gamma(q.shape, q.shape / q.mean), p).sum()
    torch.testing.assert_close(layer.divergence(low_noise_priors()), expected)


@pytest.mark.parametrize("noises", [1, 3])
@pytest.mark.parametrize("missing", [False, True])
def test_fixed_hyperparameters_and_inducing_points_on_the_data_give_the_exact_gp(noises, missing):
    x, y, weights, new = (
        draw(0, 9, 2),
        draw(1, 9, 3),
        torch.tensor([1.4, 0.8]).double(),
        draw(2, 4, 2),
    )
    observed = torch.ones(9, 3, dtype=torch.bool)
    observed[:3, 1] = not missing
    scale, precision = (
        torch.linspace(1.3, 2, noises).double(),
        torch.linspace(5, 9, noises).double(),
    )
    sharp = full(noises, 1e9)
    layer = Layer(
        x, Gaussian(weights, full(2, 1e-14)), Gamma(scale, sharp), Gamma(precision, sharp)
    )
    groups = Groups.of(observed, y.dtype) if missing else ()
    connection = Connection(Gaussian.known(x), Gaussian.known(y * observed), groups)
    bound = layer_bound(layer, VAGUE, connection) + layer.divergence(VAGUE)
    found = FittedLayer.of(layer, connection).conditional(
        new, layer.hyperparameters(np.full((1, layer.hyperparameter_count), 0.5))
    )

    evidence = 0
    for d, (rows, s, beta) in enumerate(
        zip(observed.T, scale.expand(3), precision.expand(3), strict=True)
    ):
        z = x[rows] * weights
        covariance = s**2 * rbf(z, z) + torch.eye(len(z)) / beta
        evidence += dist.MultivariateNormal(0 * z[:, 0], covariance).log_prob(y[rows, d])
        cross = s**2 * rbf(z, new * weights)
        gain = torch.linalg.solve(covariance, cross)
        expected = gain.T @ y[rows, d], s**2 - (gain * cross).sum(0)
        ours = found.mean[0, :, d], found.variance[0, :, d]
        torch.testing.assert_close(ours, expected, atol=1e-3, rtol=0)
    assert bound.item() == pytest.approx(evidence.item(), abs=1e-3)


@pytest.mark.parametrize("noises", [1, 3])
def test_bound_is_the_uncollapsed_one_at_the_optimal_q_u(noises):
    """The expected log likelihood is taken by sampling the inputs, the weights and the outputs."""
    inputs = Gaussian(draw(0, 6, 2), torch.full((6, 2), 0.2).double())
    outputs = Gaussian(draw(1, 6, 3), torch.full((6, 3), 0.1).double())
    layer = Layer(
        draw(2, 4, 2),
        Gaussian(torch.tensor([0.9, -0.5]).double(), full(2, 1e-3)),
        Gamma(torch.linspace(1.2, 1.6, noises).double(), full(noises, 12.0)),
        Gamma(torch.linspace(3, 4, noises).double(), full(noises, 8.0)),
    )
    connection = Connection(inputs, outputs)
    fitted, count = FittedLayer.of(layer, connection), 100_000
    own = layer.hyperparameters(
        np.random.default_rng(3).random((count, layer.hyperparameter_count))
    )
    f = fitted.conditional(inputs.mean + 0.2**0.5 * draw(4, count, 6, 2), own)
    squares = (outputs.mean - f.mean) ** 2 + outputs.variance + f.variance
    samples = -0.5 * ((2 * math.pi * own.noise).log() + squares / own.noise).sum((1, 2))
    of_u = 0.5 * (fitted.mean**2 + fitted.spread - fitted.spread.log() - 1).sum()

    collapsed = layer_bound(layer, VAGUE, connection) + layer.divergence(VAGUE)
    assert abs(samples.mean() - of_u - collapsed) < 4 * samples.std() / count**0.5
    torch.testing.assert_close(RowLikelihood(fitted)(inputs, outputs, None).sum() - of_u, collapsed)


def problems():
    x, y = draw(0, 7, 2), draw(1, 7, 3)
    holes = y.clone()
    holes[1, 0] = holes[4, 0] = math.nan
    return {
        "regression": StackProblem(x, y, False, True, low_noise_priors()),
        "chain": StackProblem(x, y),
        "latent": StackProblem(None, y, False),
        "missing": StackProblem(None, holes, False),
        "missing, shared": StackProblem(None, holes),
    }


@pytest.mark.parametrize("name", problems())
def test_gradients_pass_gradcheck(name):
    problem, rng = problems()[name], np.random.default_rng(0)
    if problem.x is None:
        start = latent_start(problem, [2, 3], 4, None, rng)
    else:
        start = supervised_start(problem, [2, 1], 4, 2, None, rng)
    coordinates = Coordinates(problem, start)
    point = 0.7 * draw(2, *coordinates.start.shape).requires_grad_()
    assert torch.autograd.gradcheck(
        lambda vector: problem.bound(coordinates.stack(vector)), point, fast_mode=True
    )


def log_evidence(x, y, priors, count=400_000):
    """By drawing everything above the last layer's function from the prior."""
    rng, rows = np.random.default_rng(0), len(y)
    h = rng.standard_normal((count, rows)) if x is None else np.tile(x, (count, 1))
    for index, (scale, precision) in enumerate(priors, 1):
        z = h * rng.standard_normal((count, 1))
        signal, noise = (rng.gamma(p.shape, 1 / p.rate, (count, 1, 1)) for p in (scale, precision))
        kernel = np.exp(-0.5 * (z[:, :, None] - z[:, None]) ** 2)
        lower = np.linalg.cholesky(signal**2 * kernel + np.eye(rows) * (1 / noise + JITTER))
        if index < len(priors):
            h = (lower @ rng.standard_normal((count, rows, 1)))[..., 0]
    normal = dist.MultivariateNormal(torch.zeros(rows).double(), scale_tril=torch.tensor(lower))
    return special.logsumexp(normal.log_prob(torch.tensor(y)).numpy()) - math.log(count)


@pytest.mark.parametrize(("supervised", "hidden"), [(True, 0), (True, 1), (False, 0)])
def test_bound_stays_a_little_below_a_brute_force_evidence(monkeypatch, supervised, hidden):
    priors = Priors(GammaPrior(4.0, 4.0), GammaPrior(3.0, 1.0))
    monkeypatch.setattr(StackProblem, "priors", lambda self, layers: [priors] * layers)
    x, y, rng = np.array([-1.0, 0.1, 1.2]), np.array([-0.9, 0.4, 0.7]), np.random.default_rng(0)
    problem = StackProblem(
        torch.tensor(x)[:, None] if supervised else None, torch.tensor(y)[:, None]
    )
    if supervised:
        problem = StackProblem(problem.x, problem.y, hidden_priors=priors)
        start = supervised_start(problem, [1] * hidden, 3, 2, None, rng)
    else:
        start = latent_start(problem, [1], 3, None, rng)
    bound = train(problem, start, "lbfgs", 200).bounds.max().item()
    evidence = log_evidence(x if supervised else None, y, [priors] * (hidden + 1), 100_000)
    assert evidence - 1.5 * (hidden + 2) < bound < evidence
