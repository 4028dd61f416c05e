"""Learning the levels of one output in turn, from the coarsest."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.core.scaling import Scaling, snap
from surrogate_uq.kernels.ard import ArdModel
from surrogate_uq.models.exact.evidence import Evidence
from surrogate_uq.models.exact.hyperparameters import Mode, find_mode, infer_hyperparameters
from surrogate_uq.models.exact.process import ExactProcess
from surrogate_uq.models.exact.solver import DenseSolver
from surrogate_uq.models.fidelity.link import Expansion, LinkEvidence
from surrogate_uq.models.fidelity.process import FidelityProcess, Level, conditioned, unrolled
from surrogate_uq.models.replicates import distinct_rows
from surrogate_uq.numerics.random import permutation

_FEWEST_FOR_SCALE = 3  # a level with fewer runs takes the mean and spread of the one below it
_MOST_SETTINGS, _MOST_ENTRIES = 16, 2**24  # the joint matrices then take at most 128 MB
_MOST_LINK_ROWS = 200  # plenty for the twenty or so hyperparameters of a link
_ERROR_DRAWS = 256  # they give a variance to 9%, and serve only to learn hyperparameters
_LEAST_GAIN = 1.0  # in log evidence, for a link to be used
_LEAST_SKILL, _GAIN_FROM_NOISE = 0.3, 5.0  # coarse runs with a lower R² must prove much more
_TRUSTED_RUNS = 6  # so few runs can neither prove a link nor rule it out, so it is assumed


def _level_scaling(y: Tensor, which: Tensor) -> Scaling:
    parts: list[Scaling] = []
    for rows in which.T.bool():
        few = parts and rows.sum() < _FEWEST_FOR_SCALE and parts[-1].varies.all()
        parts.append(parts[-1] if few else Scaling.of(y[rows, None]))
    return Scaling(torch.cat([p.offset for p in parts]), torch.cat([p.scale for p in parts]))


def _log_mass(mode: Mode) -> float:
    """Laplace's approximation to the log evidence, up to a constant that depends on the data."""
    spread, prior_std = mode.evidence.laplace_spread(mode.vector), mode.evidence.prior[1]
    return float(spread.diagonal().log().sum() - prior_std.log().sum()) - mode.value


def _unlinked(x: Tensor, y: Tensor, settings: int, rng: np.random.Generator) -> Level:
    """An exact GP of these runs alone.

    Its error passes to every finer level, so the smoothest kernel is tried beside the default one.
    """
    models = [ArdModel.named(kernel, x) for kernel in ("auto", "rbf")]
    options = [Evidence(model, x, y, torch.ones_like(x[:, :1])) for model in models]
    modes = [find_mode(option, rng) for option in options]
    evidence, mode = max(zip(options, modes, strict=True), key=lambda pair: _log_mass(pair[1]))
    found = infer_hyperparameters(evidence, rng, sample=settings > 1, start=mode.vector)
    gp = ExactProcess.of(evidence, found.vectors, rng)
    weights = DenseSolver.of(gp.covariance, x, gp.row_noise).solve(y[:, None])
    noise, mean = gp.new_noise * gp.signal_variance, Expansion(gp.covariance, x, weights)
    turns = torch.arange(settings, device=x.device) % len(noise)
    return Level(gp.covariance, gp.signal_variance, noise, mean).select(turns)


def _coarser_at(
    x: Tensor, levels: list[Level], joint: ExactProcess, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """The means of the coarser levels, (n, levels), and the `errors` of a `LinkEvidence`."""
    count = len(levels)
    which = torch.eye(count, dtype=x.dtype, device=x.device).repeat(len(x), 1)
    points, shift = unrolled(levels, x.repeat_interleave(count, 0), which)
    mean = joint.mean(points)
    errors = (joint.draw(_ERROR_DRAWS, rng).values(points) - mean) / math.sqrt(_ERROR_DRAWS)
    return (mean + shift).view(-1, count), errors[..., 0].T.reshape(len(x), count, -1)


def _predictable(joint: ExactProcess) -> bool:
    """Whether its runs predict each other better than a fit to pure noise seems to."""
    errors = joint.leave_one_out().mean[:, 0] - joint.y
    return bool(errors.square().mean() < 1 - _LEAST_SKILL)


def _linked(
    x: Tensor, y: Tensor, levels: list[Level], joint: ExactProcess, rng: np.random.Generator
) -> Level | None:
    """The link to the coarser `levels`, or None if the runs are explained as well without it."""
    means, errors = _coarser_at(x, levels, joint, rng)
    z, rows = torch.cat([x, means], 1), permutation(rng, len(x), x)[:_MOST_LINK_ROWS]
    usual = torch.full_like(x[0], math.log(2 * math.sqrt(x.shape[1])))
    evidence = LinkEvidence.of(z[rows], y[rows], errors[rows], usual)
    modes = evidence.modes()
    gain = modes[0].log_mass - evidence.unlinked().modes()[0].log_mass
    needed = _LEAST_GAIN if len(x) > _TRUSTED_RUNS else -math.inf
    if gain < (needed if _predictable(joint) else _GAIN_FROM_NOISE):
        return None
    theta, settings = modes[0].theta[None], len(levels[0].noise)
    evidence = evidence.with_slopes_of(theta)
    if settings > 1:
        theta = evidence.sample(modes, settings, rng)
    noise = evidence.noise(theta)
    return Level(
        evidence.covariance(theta), torch.ones_like(noise), noise, evidence.expansion(theta)
    )


def fit_levels(
    x: Tensor, inputs: Scaling, y: Tensor, which: Tensor, sample: bool, rng: np.random.Generator
) -> FidelityProcess:
    """The process of one output `y`. `which` is each run's level, one-hot."""
    outputs = _level_scaling(y, which)
    x, y = inputs.standardise(x), (outputs.standardise(y[:, None]) * which).sum(1)
    settings = int(np.clip(_MOST_ENTRIES // len(x) ** 2, 1, _MOST_SETTINGS)) if sample else 1
    levels: list[Level] = []
    used = which.new_zeros(0, dtype=torch.int64)
    for k in range(which.shape[1]):
        given = which[:, k].nonzero()[:, 0]
        kept, places = distinct_rows(x[given], y[given])
        own, found = (snap(x[given[kept]]), snap(y[given[kept]])), None
        if levels and outputs.varies[k]:
            below = conditioned(levels, snap(x[used]), snap(y[used]), which[used, :k])[0]
            found = _linked(*own, levels, below, rng)
        levels.append(found or _unlinked(*own, settings, rng))
        places, used = places + len(used), torch.cat([used, given[kept]])
    joint, mean = conditioned(levels, x[used], y[used], which[used])
    joint = replace(joint.with_amplitude_mixture(rng) if sample else joint, given_rows=places)
    return FidelityProcess(joint, tuple(levels), inputs, outputs, mean[places])
