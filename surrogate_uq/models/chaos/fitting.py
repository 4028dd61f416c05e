"""Fitting one output: the terms, their posterior, and bands that are checked on held-out runs.

Terms that were chosen to fit the runs fit them too well. So the search is repeated without each
fold, and the bands are widened until they suit its errors on those folds.
"""

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.core.scaling import snap
from surrogate_uq.models.chaos.basis import Polynomials
from surrogate_uq.models.chaos.posterior import SEARCHED_ROWS, Conditioned, amplitudes
from surrogate_uq.models.chaos.process import ChaosProcess
from surrogate_uq.models.chaos.search import Selection, select_terms
from surrogate_uq.numerics.random import permutation
from surrogate_uq.numerics.tensors import to_numpy

_FOLDS = 8
_HELD_OUT_ROWS = 240  # enough to place a 95% band; further folds are skipped
_RESTARTS = 2  # the search on all runs also goes on from the terms of this many folds

# The arguments of `Conditioned.widened`, on a grid, and the rates of their exponential priors.
_LOG_TRUNCATIONS = np.arange(-0.5, 8, 0.5)
_SPREADS = np.arange(0, 1.3, 0.4)
_LOG_OVERALL = np.array([0, 0.15, 0.35, 0.7, 1.4])
_PRIOR_RATES = (0.5, 0, 2.0)
_LARGEST_SQUARE = 1e4  # of a held-out error in standard deviations: one run cannot set the bands


def _held_out_fit(conditioned: Conditioned, x: Tensor, y: Tensor) -> Tensor:
    """The log likelihood of each run at each point of the grid of widenings: (grid, n)."""
    process = conditioned.process
    along = process.basis(x) @ process.axes
    variances = conditioned.variances(x.new_tensor(_LOG_TRUNCATIONS).exp()) @ along.square().T
    latent, noise = variances.log().mean(1).exp(), process.noise_variance.log().mean().exp()
    square = (y - along @ process.centres.mean(0)).square()
    square = square.minimum(_LARGEST_SQUARE * (latent[0] + noise))
    total = latent[:, None, :, None] * amplitudes(x.new_tensor(_SPREADS))[:, None] + noise
    total = total[:, :, None] * x.new_tensor(_LOG_OVERALL).exp()[:, None, None]  # (*grid, n, S)
    return (-0.5 * (total.log() + square[:, None] / total)).logsumexp(-1).flatten(0, -2)


def _rank(selection: Selection) -> float:
    return -round(selection.score, 3)  # so that rounding does not decide between equals


def fit_chaos(
    polynomials: Polynomials, x: Tensor, y: Tensor, rng: np.random.Generator
) -> ChaosProcess:
    """The process of distinct runs, which are sorted by their inputs."""
    _, sites, repeats = snap(x).unique_consecutive(dim=0, return_inverse=True, return_counts=True)
    order = permutation(rng, len(y), x)
    sample = order[:SEARCHED_ROWS]
    folds = permutation(rng, len(repeats), x)[sites[sample]] % _FOLDS  # repeats share a fold
    table = polynomials.table(x[sample])
    degrees, targets = to_numpy(polynomials.degrees), to_numpy(y[sample])

    grid = torch.cartesian_prod(*map(x.new_tensor, (_LOG_TRUNCATIONS, _SPREADS, _LOG_OVERALL)))
    log_chances = -grid.abs() @ x.new_tensor(_PRIOR_RATES)
    # The scatter among repeats is noise that no choice of terms can have hidden.
    log_chances -= 0.5 * (len(y) - len(repeats)) * (grid[:, 2] + (-grid[:, 2]).exp())
    selections, weights = [], 1 / repeats[sites].to(x.dtype)
    for fold in range(_FOLDS):
        kept, out = to_numpy(folds != fold), sample[folds == fold]
        if len(out) and kept.sum() > 1 and (folds < fold).sum() < _HELD_OUT_ROWS:
            selections.append(select_terms(table[..., kept], degrees, targets[kept]))
            rows = sample[folds != fold]
            conditioned = Conditioned.of(polynomials, selections[-1], x[rows], y[rows])
            log_chances += _held_out_fit(conditioned, x[out], y[out]) @ weights[out]
    starts = [None, *(each.chosen for each in sorted(selections, key=_rank)[:_RESTARTS])]
    found = min((select_terms(table, degrees, targets, start) for start in starts), key=_rank)
    truncation, spread, overall = log_chances.softmax(0) @ grid
    conditioned = Conditioned.of(polynomials, found, x[order], y[order])
    return conditioned.widened(truncation.exp(), spread, overall.exp()).tamed(x[sample])
