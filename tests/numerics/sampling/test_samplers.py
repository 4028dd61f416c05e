"""Each sampler against a distribution whose moments or probabilities are known."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch
from scipy import special, stats

from surrogate_uq.numerics.optimise.lbfgs import with_gradient
from surrogate_uq.numerics.sampling import pyro_inference
from surrogate_uq.numerics.sampling.diagnostics import effective_size
from surrogate_uq.numerics.sampling.hmc import run_chains, start_chains, whitened_hmc
from surrogate_uq.numerics.sampling.importance import importance_chains
from surrogate_uq.numerics.sampling.independence import independence_chains
from surrogate_uq.numerics.sampling.proposal import Proposal, log_standard_normal, resample
from surrogate_uq.numerics.sampling.ridge_coordinates import Residuals
from surrogate_uq.numerics.sampling.ridge_proposal import RidgeProposal
from surrogate_uq.numerics.sampling.surrogate_transitions import (
    ApproximateLikelihood,
    surrogate_transitions,
)
from surrogate_uq.numerics.sampling.tempering import temper

MEAN, FACTOR = np.array([0.4, -0.3]), np.array([[1.2, 0.0], [0.5, 0.7]])
WHITEN = np.linalg.inv(FACTOR).T
WIDTH = 0.1  # of the ridge z1 = z0² − 1


def tensor(values):
    return torch.tensor(np.asarray(values), dtype=torch.float64, device="cpu")


def assert_uniform(levels, least_size=400):
    """(chains, draws, k) probability levels, within 4 Monte Carlo errors at five quantiles."""
    levels = tensor(levels)
    for level in (0.05, 0.25, 0.5, 0.75, 0.95):
        below = (levels < level).double()
        size = effective_size(below)
        assert size.min() > least_size
        error = (level * (1 - level) / size).sqrt()
        assert ((below.mean((0, 1)) - level).abs() < 4 * error).all(), level


def gaussian(z):
    return -0.5 * ((z - z.new_tensor(MEAN)) @ z.new_tensor(WHITEN)).square().sum(-1)


def gaussian_levels(z):
    return special.ndtr((np.asarray(z) - MEAN) @ WHITEN)


def ridge_likelihood(z):
    return -0.5 * ((z[:, 1] - z[:, 0] ** 2 + 1) / WIDTH) ** 2


def ridge_levels(z):
    """Under the prior N(0, I): z0's by quadrature, and z1's given z0, which is Gaussian."""
    z, grid = np.asarray(z), np.linspace(-4, 4, 4001)
    density = stats.norm.pdf(grid) * stats.norm.pdf(grid**2 - 1, 0, np.hypot(1, WIDTH))
    first = np.interp(z[..., 0], grid, density.cumsum() / density.sum())
    shrink = 1 / (1 + WIDTH**2)
    second = stats.norm.cdf(z[..., 1], shrink * (z[..., 0] ** 2 - 1), WIDTH * shrink**0.5)
    return np.stack([first, second], -1)


def ridge_cloud(count, rng):
    z = rng.standard_normal((200_000, 2))
    return tensor(z[rng.permutation(resample(np.exp(ridge_likelihood(z)), count, rng))])


def biased_ridge():
    """Off by half the ridge's width, so a sampler that trusted it would fail."""

    def residuals(z):
        return z[:, 1:] - z[:, :1] ** 2 + 1 - WIDTH / 2

    return ApproximateLikelihood(
        lambda z: -0.5 * (residuals(z)[:, 0] / WIDTH) ** 2,
        Residuals(2, residuals, lambda own: own.new_full((len(own), 1, 1), WIDTH**2)),
    )


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("split", [False, True])
def test_hmc_is_exact_with_steps_too_long_to_conserve_energy(split, rng):
    potential = with_gradient(lambda z: -gaussian(z))
    chains = start_chains(potential, tensor(rng.normal(size=(64, 2))), tensor(np.eye(2)))
    chains = replace(chains, step=1.5 * chains.step, centre=tensor([0.0, 0.0]) if split else None)
    run = run_chains(potential, chains, 170, 2, rng)
    assert run.acceptance.mean() < 0.9
    assert_uniform(gaussian_levels(run.positions[20:].transpose(0, 1)))


def test_hmc_tunes_its_step_to_the_target_acceptance(rng):
    potential = with_gradient(lambda z: -gaussian(10 * z))
    chains = start_chains(potential, tensor(rng.normal(0, 0.1, (64, 2))), tensor(np.eye(2)))
    run = run_chains(potential, chains, 80, 3, rng, target_acceptance=0.8)
    assert run.acceptance[40:].mean() == pytest.approx(0.8, abs=0.03)


def test_every_run_of_whitened_hmc_draws_a_skewed_density(rng):
    runs = whitened_hmc(lambda z: (2 * z - z.exp()).sum(1), tensor([0.0, 0.0]), rng)
    for z, divergences in islice(runs, 2):
        assert not divergences
        assert_uniform(stats.loggamma(2).cdf(z))


def test_nuts_draws_a_gaussian(rng, monkeypatch):
    monkeypatch.setattr(pyro_inference, "CHAINS", 2)
    z, divergences = next(pyro_inference.nuts(gaussian, tensor([0.0, 0.0]), rng))
    assert not divergences
    assert_uniform(gaussian_levels(z), least_size=100)


@pytest.mark.parametrize("full_rank", [True, False])
def test_svi_finds_the_nearest_gaussian_of_its_family(full_rank, rng):
    """The best diagonal Gaussian has the conditional variances."""
    z, failures, efficiency = next(pyro_inference.svi(gaussian, tensor([0.0, 0.0]), rng, full_rank))
    covariance, draws = FACTOR @ FACTOR.T, z.flatten(0, 1).numpy()
    expected = covariance if full_rank else np.diag(1 / np.diag(np.linalg.inv(covariance)))
    np.testing.assert_allclose(draws.mean(0), MEAN, atol=0.08)  # 4 errors of 4,000 draws
    np.testing.assert_allclose(np.cov(draws.T), expected, atol=0.13)
    assert not failures
    assert (efficiency > 0.95) == full_rank


def test_a_mixture_draws_from_the_density_that_it_reports(rng):
    mixture = Proposal.of([(3, MEAN, FACTOR), (1, -3 * MEAN, np.eye(2))])
    z, first = mixture.draw(20_000, rng), stats.multivariate_normal(MEAN, FACTOR @ FACTOR.T)
    density = 0.75 * first.pdf(z) + 0.25 * stats.multivariate_normal(-3 * MEAN).pdf(z)
    np.testing.assert_allclose(np.exp(mixture.log_density(z)) / (2 * np.pi), density)
    second = 0.75 * FACTOR @ FACTOR.T + 0.25 * np.eye(2) + 3 * np.outer(MEAN, MEAN)
    np.testing.assert_allclose(z.mean(0), 0, atol=0.04)
    np.testing.assert_allclose(z.T @ z / len(z), second, atol=0.08)


@pytest.mark.parametrize("tries", [1, 2, 8])
def test_independence_chains_correct_a_poor_proposal(tries, rng):
    """The target is a half-normal, undefined below zero, and the proposal fails above 5."""

    class Failing(Proposal):
        def draw(self, count, rng):
            z = super().draw(count, rng)
            return np.where(z < 5, z, np.nan)

    def target(z):
        return np.where(z[:, 0] > 0, log_standard_normal(z), np.nan)

    proposal, start = Failing.of([(1, np.array([2.5]), 2 * np.eye(1))]), np.full((64, 1), -1.0)
    path, last = independence_chains(target, proposal, start, target(start), 400, rng, tries)
    np.testing.assert_array_equal(last, target(path[:, -1]))
    assert_uniform(stats.halfnorm.cdf(path[:, 50:]))


def test_importance_chains_draw_a_funnel(rng):
    def funnel(z):
        return stats.norm.logpdf(z[:, 0]) + stats.norm.logpdf(
            z[:, 1], 0, np.exp(z[:, 0].clip(-30, 30))
        )

    z = next(importance_chains(funnel, rng.standard_normal((1000, 2)), rng))
    assert_uniform(special.ndtr(np.stack([z[..., 0], z[..., 1] / np.exp(z[..., 0])], -1)))


def test_the_ridge_proposal_reports_its_own_density(rng):
    def target(z):
        return log_standard_normal(z) + ridge_likelihood(z)

    cloud = ridge_cloud(256, rng)
    proposal, start = RidgeProposal.of(cloud, biased_ridge().residuals, rng), cloud[:32].numpy()
    path, _ = independence_chains(target, proposal, start, target(start), 200, rng)
    assert_uniform(ridge_levels(path))


def test_surrogate_transitions_correct_a_biased_approximation(rng):
    blocks = surrogate_transitions(ridge_likelihood, biased_ridge(), ridge_cloud(256, rng), 3, rng)
    z, divergences = next(blocks)
    assert not divergences
    assert_uniform(ridge_levels(z))


def test_surrogate_trajectories_are_corrected_too(rng):
    """The posterior is N(0, 1/2), and the approximation's is N(1/2, 1/2)."""
    residuals = Residuals(1, lambda z: z - 1, lambda own: own.new_ones(len(own), 1, 1))
    shifted = ApproximateLikelihood(lambda z: -0.5 * (z[:, 0] - 1) ** 2, residuals)
    particles = tensor(rng.normal(0, 0.5**0.5, (256, 1)))
    blocks = surrogate_transitions(log_standard_normal, shifted, particles, 3, rng)
    z, _ = next(islice(blocks, 2, None))
    ends = z[:, ::5]  # at this effort, four independent steps follow each trajectory
    assert_uniform(stats.norm(0, 0.5**0.5).cdf(ends), least_size=200)


def test_tempering_carries_the_prior_to_the_posterior(rng):
    """Resampling repeats particles, so the tolerance is for a quarter as many independent ones."""
    z = temper(ridge_likelihood, lambda _: biased_ridge(), tensor, (2048, 2), rng)
    for levels in ridge_levels(z).T:
        assert stats.kstest(levels, "uniform").statistic < stats.kstwo(512).ppf(0.999)


def test_tempering_refuses_an_impossible_likelihood(rng):
    with pytest.raises(ValueError, match="impossible under every draw"):
        temper(lambda z: np.full(len(z), -np.inf), lambda _: biased_ridge(), tensor, (64, 2), rng)
