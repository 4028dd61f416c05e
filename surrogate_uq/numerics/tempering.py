"""Sampling a posterior whose prior is N(0, I) and whose likelihood is dear to differentiate.

Sequential Monte Carlo carries particles from the prior to the posterior, and so finds every mode
of some weight. HMC then runs on a cheap, smooth stand-in for the likelihood. Each of its moves is
accepted or rejected against the true one (Liu, Monte Carlo Strategies in Scientific Computing,
2001: surrogate transitions), so the stand-in decides only how fast the chains mix.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from scipy import optimize, special
from torch import Tensor

from surrogate_uq.numerics.hmc import run_chains, start_chains
from surrogate_uq.numerics.optimise import with_gradient
from surrogate_uq.numerics.proposal import Proposal, clusters, resample
from surrogate_uq.numerics.random import sobol_points
from surrogate_uq.numerics.tensors import Array, to_numpy

LogLikelihood = Callable[[Array], Array]  # (c, k) -> (c,)

_PARTICLES = 512
_MOST_STAGES = 100
_MOST_CLUSTERED = 6000
_CHAINS = 32
_WARM_UP = 20
_BLOCK = 50  # iterations between two looks at the diagnostics


def _log_prior(z: Array) -> Array:
    return -0.5 * np.square(z).sum(1)


def _spread(groups: list[Array]) -> Array:
    """The covariance within the groups."""
    centred = np.concatenate([group - group.mean(0) for group in groups])
    covariance = centred.T @ centred / len(centred)
    return covariance + np.diag(1e-9 * np.diag(covariance) + 1e-24)


def _like(cloud: Array, rng: np.random.Generator) -> tuple[Proposal, Array]:
    """A mixture that resembles the cloud, with wider tails; and the covariance of one cluster."""
    k, whole = cloud.shape[1], _spread([cloud])
    components = [(0.05, cloud.mean(0), 2 * np.linalg.cholesky(whole))]
    # The many small clusters follow the thin, curved ridges of parameters that trade off.
    for share, count in ((0.2, 1), (0.25, 3), (0.5, int(np.clip(len(cloud) // (12 * k), 4, 64)))):
        groups = clusters(cloud, (count,), rng)
        within = _spread(groups)
        for group in groups:
            own = _spread([group]) + within * min(k**2 / len(group) ** 1.5, 1)
            factor = (1 + 0.3 / k**0.5) * np.linalg.cholesky(own)
            components.append((share * len(group) / len(cloud), group.mean(0), factor))
    return Proposal.of(components), within


def _accepts(log_ratio: Array, rng: np.random.Generator) -> np.ndarray:
    return log_ratio > -rng.exponential(size=len(log_ratio))


def _jump(proposal: Proposal, z: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Independent proposals, and their log acceptance ratio apart from the likelihood."""
    new = proposal.from_unit_cube(rng.uniform(1e-16, 1, (len(z), 1 + z.shape[1])))
    both = np.concatenate([z, new])
    old_weight, new_weight = np.split(_log_prior(both) - proposal.log_density(both), 2)
    return new, new_weight - old_weight


def temper(log_likelihood: LogLikelihood, dimensions: int, rng: np.random.Generator) -> Array:
    """Particles from the posterior. Each stage raises the likelihood's power by as much as halves
    the effective sample size.
    """
    z = special.ndtri(sobol_points(rng, _PARTICLES, dimensions))
    values, power, step = log_likelihood(z), 0.0, 2 / dimensions**0.5
    for _ in range(_MOST_STAGES):
        finite = np.isfinite(values)
        if not finite.any():
            raise ValueError("the measurements are impossible under every draw from the priors")
        z, values = z[finite], values[finite]
        rise = _next_rise(values - values.max(), 1 - power)
        power = min(power + rise, 1.0)
        kept = resample(np.exp(rise * (values - values.max())), _PARTICLES, rng)
        z, values = z[kept], values[kept]
        proposal, within = _like(z, rng)
        stayed = np.ones(_PARTICLES, dtype=bool)
        for move in range(12):
            if move % 2:
                new = z + step * rng.standard_normal(z.shape) @ np.linalg.cholesky(within).T
                ratio = _log_prior(new) - _log_prior(z)
            else:
                new, ratio = _jump(proposal, z, rng)
            reached = log_likelihood(new)
            moves = _accepts(ratio + power * (reached - values), rng)
            z[moves], values[moves], stayed[moves] = new[moves], reached[moves], False
            step *= np.exp((moves.mean() - 0.3) * (move % 2))
            if stayed.mean() < 0.3:
                break
        if power == 1:
            break
    return z


def _next_rise(values: Array, most: float) -> float:
    def excess(log_rise: float) -> float:
        weights = np.exp(np.exp(log_rise) * values)
        return weights.sum() ** 2 / np.square(weights).sum() - len(values) / 2

    if excess(np.log(most)) >= 0:
        return 1.0 if most == 1 else most * (1 + 1e-12)
    return float(np.exp(optimize.brentq(excess, -700, np.log(most), xtol=0.01)))


def steered_chains(
    log_likelihood: LogLikelihood,
    stand_in: Callable[[Tensor], Tensor],
    particles: Tensor,
    effort: int,
    rng: np.random.Generator,
) -> Iterator[tuple[Tensor, int]]:
    """Blocks of draws, (chains, iterations, k), and the divergences in each, without end.

    An iteration is an independent jump, which crosses between modes, and then an HMC trajectory
    under `stand_in`, which `effort` (0, 1, ...) lengthens and gives steps of more varied size.
    """
    cloud, tensor = to_numpy(particles[:_MOST_CLUSTERED]), particles.new_tensor
    proposal, within = _like(cloud, rng)
    potential = with_gradient(lambda z: 0.5 * z.square().sum(-1) - stand_in(z))
    scale = tensor(np.linalg.cholesky(0.5 * (within + _spread([cloud]))))
    z = rng.permutation(cloud)[:_CHAINS]
    warm_up = start_chains(potential, tensor(z), scale)
    step = run_chains(potential, warm_up, _WARM_UP, 2, rng, 0.85).last.step
    leapfrogs = int(np.clip(np.ceil((1.3 + effort / 2) / float(step)), 2, 6 + 3 * effort))
    values = log_likelihood(z)

    def advance(new: Array, other_terms: Array) -> None:
        reached = log_likelihood(new)
        moves = _accepts(reached - values + other_terms, rng)
        z[moves], values[moves] = new[moves], reached[moves]

    while True:
        positions, divergences = [], 0
        for _ in range(_BLOCK):
            advance(*_jump(proposal, z, rng))
            steps = step * tensor(np.exp(-0.7 * effort * rng.random(_CHAINS) ** 2))
            start = replace(start_chains(potential, tensor(z), scale), step=steps)
            run = run_chains(potential, start, 1, leapfrogs, rng)
            new = to_numpy(run.last.position)
            rise = to_numpy((run.last.energy - start.energy).nan_to_num(0.0))
            advance(new, _log_prior(new) - _log_prior(z) + rise)
            positions.append(z.copy())
            divergences += int(run.divergent.sum())
        yield tensor(np.stack(positions, 1)), divergences
