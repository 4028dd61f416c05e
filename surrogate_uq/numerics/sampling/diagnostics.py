"""Convergence diagnostics for chains of shape (chains, draws, quantities).

These are the rank-normalised statistics of Vehtari, Gelman, Simpson, Carpenter and Bürkner
(Bayesian Analysis 16, 2021), which stay meaningful for heavy tails.
"""

import math

import torch
from torch import Tensor


def rhat(chains: Tensor) -> Tensor:
    """Return split R-hat, the worse of its value for the location and for the spread."""
    halves = _split(chains)
    folded = (halves - halves.flatten(0, 1).quantile(0.5, dim=0)).abs()
    ratios = []
    for values in (halves, folded):
        within, pooled = _variances(_normal_scores(values))
        ratios.append((pooled / within).sqrt())
    return torch.maximum(*ratios)


def effective_size(chains: Tensor) -> Tensor:
    """Return the bulk effective sample size, summing Geyer's initial monotone sequence."""
    scores = _normal_scores(_split(chains))
    count, length = scores.shape[:2]
    spectrum = torch.fft.rfft(scores - scores.mean(1, keepdim=True), 2 * length, dim=1)
    covariance = torch.fft.irfft(spectrum.abs().square().mean(0), dim=0)[:length] / length
    within, pooled = _variances(scores)
    correlation = 1 - (within - covariance) / pooled
    correlation[0] = 1
    pairs = correlation[: length - length % 2].unflatten(0, (-1, 2)).sum(1)
    time = 2 * pairs.cummin(0).values.clamp_min(0).sum(0) - 1
    return count * length / time.clamp_min(1 / math.log10(count * length))


def _split(chains: Tensor) -> Tensor:
    half = chains.shape[1] // 2
    return torch.cat([chains[:, :half], chains[:, -half:]])


def _normal_scores(chains: Tensor) -> Tensor:
    """Replace values by the normal quantiles of their ranks. Ties share their mean rank."""
    values = chains.flatten(0, 1).mT.contiguous()
    ordered = values.sort().values
    below = torch.searchsorted(ordered, values)
    rank = (below + torch.searchsorted(ordered, values, right=True) + 1).to(chains.dtype) / 2
    scores: Tensor = torch.special.ndtri((rank - 0.375) / (values.shape[1] + 0.25))
    return scores.mT.reshape(chains.shape)


def _variances(chains: Tensor) -> tuple[Tensor, Tensor]:
    """Return the variance within chains, and that pooled with the variance between them."""
    within = chains.var(1).mean(0)
    return within, within * (1 - 1 / chains.shape[1]) + chains.mean(1).var(0)
