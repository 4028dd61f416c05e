"""The number of hyperparameter draws falls as rows are added; the amplitude must not follow it."""

import numpy as np
import pytest
import torch

import surrogate_uq as suq
from surrogate_uq.kernels.ard import ArdModel
from surrogate_uq.models.exact import hyperparameters
from surrogate_uq.models.exact.process import ExactProcess
from surrogate_uq.testing.contract import design, smooth

X, NEW = torch.tensor(design(60)), torch.tensor(design(50, seed=1))


def process(draws, noise):
    """The same hyperparameters `draws` times, so that only the amplitude varies."""
    covariance = ArdModel.named("matern52", X).covariance(X.new_full((draws, 2), -0.7))
    ones = X.new_ones(draws)
    plain = ExactProcess(
        covariance, X, 0 * X[:, 0], ones, noise * ones.outer(1 + 0 * X[:, 0]), noise * ones
    )
    return plain.with_amplitude_mixture(np.random.default_rng(0))


@pytest.mark.parametrize("noise", [0.0, 1e-4, 0.1])
@pytest.mark.parametrize(("more", "fewer"), [(32, 16), (16, 8), (8, 4), (4, 1)])
def test_the_band_does_not_jump_with_the_number_of_draws(more, fewer, noise):
    before, after = (process(draws, noise).marginals(NEW, False) for draws in (more, fewer))
    assert (after.variance / before.variance).sqrt().mean() == pytest.approx(1, abs=0.04)
    assert (after.quantile(0.975) / before.quantile(0.975)).mean() == pytest.approx(1, abs=0.04)


def test_on_exact_data_one_factorisation_gives_what_four_do():
    for statistic in (lambda p: p.marginals(NEW, True), ExactProcess.leave_one_out):
        four, one = (statistic(process(draws, 0.0)).variances.sort(0).values for draws in (4, 1))
        torch.testing.assert_close(one, four, rtol=1e-5, atol=0)


@pytest.mark.parametrize("noise", [0.0, 0.1])
def test_paths_of_a_lone_draw_have_the_spread_and_tails_of_its_marginals(noise):
    lone = process(1, noise)
    paths, marginals = lone.draw(2000, np.random.default_rng(0)), lone.marginals(NEW, False)
    values = paths.values(NEW)
    assert (values.var(0) / marginals.variance).mean() == pytest.approx(1, abs=0.05)
    assert (values < marginals.quantile(0.01)).double().mean() == pytest.approx(0.01, abs=0.002)
    np.testing.assert_allclose(paths.noise_std(NEW), noise**0.5)


def test_the_amplitude_outlasts_sampling_and_is_saved(monkeypatch, tmp_path):
    monkeypatch.setattr(hyperparameters, "_MOST_SAMPLED_ROWS", 59)
    x, new = X.numpy(), NEW.numpy()
    mixed, mode = (suq.ExactGP("matern32", 0, h).fit(x, smooth(x)) for h in ("posterior", "map"))
    suq.save(mixed, tmp_path / "model.h5")
    ratio = suq.load(tmp_path / "model.h5").posterior(new).variance / mode.posterior(new).variance
    np.testing.assert_allclose(ratio, np.exp(1.18**2 / 2), rtol=0.1)  # the mean of a log-normal
