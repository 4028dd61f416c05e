"""Sequential Monte Carlo: carrying particles from a prior N(0, I) to the posterior.

Each stage raises the likelihood's power by as much as halves the effective sample size. The
particles then move under an approximation of the likelihood that is good near them, and where each
ends up is accepted or rejected against the true one. At full power they go on until they stop
climbing, which takes a while where the noise is far smaller than its prior expects.
"""

from collections.abc import Callable

import numpy as np
from scipy import optimize, special
from torch import Tensor

from surrogate_uq.numerics.random import sobol_points
from surrogate_uq.numerics.sampling.independence import LogDensity, independence_chains
from surrogate_uq.numerics.sampling.proposal import log_standard_normal, resample
from surrogate_uq.numerics.sampling.ridge_proposal import RidgeProposal
from surrogate_uq.numerics.sampling.surrogate_transitions import ApproximateLikelihood, accepts
from surrogate_uq.numerics.tensors import Array, to_numpy

_MOST_STAGES = 100
_STEPS = 3  # under the approximation, for each evaluation of the true likelihood
_MOST_ROUNDS = 4  # of such steps, in one stage
_ENOUGH = 0.6  # the share of the particles that a round should move
_FEWEST_DISTINCT = 0.2  # the share of the particles below which they have collapsed
_SETTLED = 0.2  # the rise of the mean log likelihood in a round, over its standard deviation


def _proposed(
    cloud: Tensor, cheap: ApproximateLikelihood, power: float, ridge: bool, rng: np.random.Generator
) -> tuple[Array, Array]:
    """The particles after some steps under the approximation, and the rise in its log for each."""

    def target(points: Array) -> Array:
        log_likelihood = to_numpy(cheap.log_likelihood(cloud.new_tensor(points)))
        return log_standard_normal(points) + power * log_likelihood

    z = to_numpy(cloud)
    proposal = RidgeProposal.of(cloud, cheap.residuals.tempered(power) if ridge else None, rng)
    path, last = independence_chains(target, proposal, z, first := target(z), _STEPS, rng)
    new = path[:, -1]
    return new, (last - log_standard_normal(new) - first + log_standard_normal(z)) / power


def temper(
    log_likelihood: LogDensity,
    approximate: Callable[[Tensor], ApproximateLikelihood],
    tensor: Callable[[Array], Tensor],
    shape: tuple[int, int],
    rng: np.random.Generator,
    start: Array | None = None,
) -> Array | None:
    """(particles, dimensions) from the posterior, in random order.

    `approximate` fits the likelihood near some particles. The result is None if they stopped
    moving: they would then shrink to a few points, and describe only a part of the posterior.
    `start` are particles from a rougher likelihood, which stand in for those of an early stage.
    """
    count, z = shape[0], special.ndtri(sobol_points(rng, *shape)) if start is None else start
    values, power, ridge = log_likelihood(z), 0.0, False
    if not np.isfinite(values).any():
        raise ValueError("the measurements are impossible under every draw from the priors")
    z, values = z[np.isfinite(values)], values[np.isfinite(values)]
    if start is not None:  # at a power p, the log likelihood has a spread of √(dimensions / 2) / p
        power = min((shape[1] / 2) ** 0.5 / max(values.std(), 1e-300), 0.5)
    for _ in range(_MOST_STAGES):
        if power < 1:
            rise = _next_rise(values - values.max(), 1 - power)
            power = min(power + rise, 1.0)
            kept = rng.permutation(resample(np.exp(rise * (values - values.max())), count, rng))
            z, values = z[kept], values[kept]
        cheap, before, moved = approximate(tensor(z)), values.mean(), np.zeros(count, dtype=bool)
        for _ in range(_MOST_ROUNDS):
            new, expected = _proposed(tensor(z), cheap, power, ridge, rng)
            rows = np.flatnonzero((new != z).any(1))
            if len(rows):
                reached = log_likelihood(new[rows])
                moves = accepts(power * (reached - values[rows] - expected[rows]), rng)
                rows = rows[moves]
                z[rows], values[rows], moved[rows] = new[rows], reached[moves], True
            if moved.mean() >= _ENOUGH:
                break
            ridge = True  # following a ridge costs more, so plain proposals are tried first
        if len(np.unique(z, axis=0)) < _FEWEST_DISTINCT * count:
            return None
        if power == 1 and values.mean() - before <= _SETTLED * values.std():
            return z
    return None


def _next_rise(values: Array, most: float) -> float:
    """The rise in the power, up to `most`, that halves the effective sample size."""

    def excess(log_rise: float) -> float:
        weights = np.exp(np.exp(log_rise) * values)
        return weights.sum() ** 2 / np.square(weights).sum() - len(values) / 2

    if excess(np.log(most)) >= 0:
        return 1.0 if most == 1 else most * (1 + 1e-12)
    return float(np.exp(optimize.brentq(excess, -700, np.log(most), xtol=0.01)))
