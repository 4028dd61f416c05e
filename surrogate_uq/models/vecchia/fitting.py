"""Fitting one output: the trend, the local kernel, and bands that suit held-out runs."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.core.process import Process
from surrogate_uq.kernels.families import FAMILIES
from surrogate_uq.models.chaos.basis import Polynomials
from surrogate_uq.models.chaos.posterior import SEARCHED_ROWS, Conditioned, amplitudes
from surrogate_uq.models.chaos.process import ChaosProcess
from surrogate_uq.models.chaos.restrained import Restrained
from surrogate_uq.models.chaos.search import MAX_TERMS, select_terms
from surrogate_uq.models.vecchia.likelihood import LEAST_SIGNAL, Conditionals, prior
from surrogate_uq.models.vecchia.local import Sites
from surrogate_uq.models.vecchia.process import NeighbourProcess, TrendAndNeighbours
from surrogate_uq.numerics.random import permutation
from surrogate_uq.numerics.tensors import map_rows, to_numpy

_SCORED_SITES = 1024  # they compare the candidates and set the bands
_TUNING_SITES = 512  # the first of those set the hyperparameters
_TUNING_NEIGHBOURS = 30, 64  # at first, and then for the best candidate
_START_LOG_NOISES = (-12.0, -2.0)  # nearly exact runs, and noisy ones

_TREND_SITES = 256  # the fewest that have a trend
_TREND_ROWS = 200_000  # the most that set its coefficients
_SITES_PER_TERM = 16  # for the chosen terms, and as many for the others
_HELD_OUT_SHARE = 8  # at most one site in this many is kept from the trend, to be scored
_TREND_MARGIN = 1.03  # noise hides a trend's benefit, so it stays unless it is this much worse
_CLEAR_GAIN = 1.5  # standard errors
_LOG_PURE_NOISE = 9.0  # a log g at which the neighbours only measure the noise

# The widening of the bands, on a grid: the neighbours' own share of σ², and the amplitude.
_OWN_SHARES = (0.0, 0.7, 0.95, 0.999)
_LOG_AMPLITUDES = np.arange(-3, 5.1, 0.25)
_SPREADS = np.arange(0, 1.6, 0.5)
_LOG_AMPLITUDE_STD = 0.7  # of its prior, which decides where noise hides the function's errors


class LocalFit(NamedTuple):
    sites: Sites  # of the residuals
    family: str
    vector: Tensor  # (log ℓ, log g)
    error: float  # the mean absolute error at the scored sites, less any margin for a trend
    trend: ChaosProcess | None


def _trend(sites: Sites) -> ChaosProcess:
    """A chaos with many sites for each term, so that the choice of terms hardly flatters it."""
    x, y = sites.x[:SEARCHED_ROWS], to_numpy(sites.y[:SEARCHED_ROWS])
    polynomials, most = Polynomials.of_runs(x), min(MAX_TERMS, len(sites.y) // _SITES_PER_TERM)
    found = select_terms(polynomials.table(x), to_numpy(polynomials.degrees), y, most=most)
    return Conditioned.of(polynomials, found, sites.x, sites.y, 1 / _SITES_PER_TERM).process


def _local_fit(
    sites: Sites, trend: ChaosProcess | None, scored: Tensor, families: list[str], count: int
) -> LocalFit:
    """The best kernel for what `trend` leaves."""
    if trend is not None:
        sites = replace(sites, y=sites.y - trend.mean(sites.x)[:, 0])
    few, tuning = min(count, _TUNING_NEIGHBOURS[0]), scored[:_TUNING_SITES]
    middle, vector = FAMILIES[families[len(families) // 2]], prior(sites.x)[0]
    starts = [torch.cat([vector[:-1], vector.new_tensor([g])]) for g in _START_LOG_NOISES]
    for _ in range(2):
        near = Conditionals.of(sites, tuning, vector, few)
        vector = min((near.improved(middle, s) for s in starts), key=lambda fit: fit[1])[0]
        starts = [vector]
    near = Conditionals.of(sites, tuning, vector, few)
    judges = Conditionals.of(sites, scored, vector, min(count, _TUNING_NEIGHBOURS[1]))
    fits = []
    for name in families:
        found = near.improved(FAMILIES[name], vector)[0]
        error = float(judges.predictions(FAMILIES[name], found)[0].abs().mean())
        fits.append(
            LocalFit(sites, name, found, error / (1 if trend is None else _TREND_MARGIN), trend)
        )
    return min(fits, key=lambda fit: fit.error)


def _only_noise(fit: LocalFit, scored: Tensor, count: int) -> bool:
    """Whether the neighbours' errors are not clearly smaller than those of the trend alone."""
    near = Conditionals.of(fit.sites, scored, fit.vector, count)
    gains = near.own.y.abs() - near.predictions(FAMILIES[fit.family], fit.vector)[0].abs()
    return bool(gains.mean() < _CLEAR_GAIN * gains.std() / len(gains) ** 0.5)


def _calibrated(fit: LocalFit, scored: Tensor, count: int) -> NeighbourProcess:
    """The process whose bands suit the errors at the scored sites, as their posterior mean."""
    near = Conditionals.of(fit.sites, scored, fit.vector, count)
    error, variance, signal = near.predictions(FAMILIES[fit.family], fit.vector)
    noise, typical = fit.vector[-1].exp(), signal.mean()
    grid = torch.cartesian_prod(*map(noise.new_tensor, (_OWN_SHARES, _LOG_AMPLITUDES, _SPREADS)))

    def log_posterior(rows: Tensor) -> Tensor:
        share, log_amplitude, spread = rows.T
        factors = (log_amplitude.exp()[:, None] * amplitudes(spread))[:, None]
        scale = typical.lerp(signal, share[:, None]) + LEAST_SIGNAL
        total = scale[..., None] * (factors * variance[:, None] + noise / near.own.counts[:, None])
        fits = (-0.5 * (total.log() + error.square()[:, None] / total)).logsumexp(-1).sum(-1)
        return fits - 0.5 * (log_amplitude / _LOG_AMPLITUDE_STD).square()

    share, log_amplitude, spread = map_rows(log_posterior, grid, 64 * len(error)).softmax(0) @ grid
    tuned, size = len(fit.vector), len(error)  # the hyperparameters flatter a few sites
    log_amplitude += 2 * np.log((size + tuned) / max(size - tuned, 1))
    pooled, factors = (1 - share) * typical + LEAST_SIGNAL, log_amplitude.exp() * amplitudes(spread)
    lengthscales, count = fit.vector[:-1].exp(), min(count, len(fit.sites.y))
    return NeighbourProcess(
        fit.sites, count, fit.family, lengthscales, noise, pooled, share, factors
    )


class Fitted(NamedTuple):
    process: Process
    vector: Tensor  # (log ℓ, log g)
    hessian: Tensor  # of its negative log posterior
    signal: Tensor  # the signal variance of each of some neighbourhoods


def fit_vecchia(
    sites: Sites, families: list[str], count: int, with_trend: bool, rng: np.random.Generator
) -> Fitted:
    """A process with `count` neighbours, around a trend if that is allowed and does no harm."""
    size = len(sites.y)
    sites = sites.take(permutation(rng, size, sites.y))
    with_trend = with_trend and size >= _TREND_SITES
    held = min(_SCORED_SITES, size // _HELD_OUT_SHARE if with_trend else size)
    scored = torch.arange(size - held, size, device=sites.y.device)
    trends = [_trend(sites.take(slice(min(size - held, _TREND_ROWS))))] if with_trend else []
    fits = (_local_fit(sites, trend, scored, families, count) for trend in [None, *trends])
    fit = min(fits, key=lambda each: each.error)

    family, more = FAMILIES[fit.family], min(count, _TUNING_NEIGHBOURS[1])
    near = Conditionals.of(fit.sites, scored[:_TUNING_SITES], fit.vector, more)
    fit = fit._replace(vector=near.improved(family, fit.vector)[0])
    if fit.trend is not None and _only_noise(fit, scored, more):
        fit.vector[-1] = _LOG_PURE_NOISE
    local = _calibrated(fit, scored, count)
    process: Process = local
    signal = near.predictions(family, fit.vector)[2]
    if fit.trend is not None:
        noise = fit.vector[-1].exp() * (signal / near.own.counts).mean()
        share = (noise / fit.trend.noise_variance.mean()).clamp(1e-12, 1)
        trend = Restrained.of(fit.trend, sites.x, sites.y)
        process = TrendAndNeighbours(trend, local, share)
    return Fitted(process, fit.vector, near.evaluate(family, fit.vector)[2], signal)
