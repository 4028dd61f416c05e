"""Drawing a calibration's unknowns, as standard normal scores, until the chains have converged."""

from collections.abc import Callable
from itertools import islice

import numpy as np
import torch
from scipy import special
from torch import Tensor

from surrogate_uq.analysis.calibration.misfit import Misfit
from surrogate_uq.analysis.inputs import Inputs
from surrogate_uq.core.marginals import has_quantiles, is_continuous
from surrogate_uq.models.parametric.bayes import Diagnostics
from surrogate_uq.models.parametric.problem import ConvergenceError
from surrogate_uq.numerics.interpolant import cubic_interpolant
from surrogate_uq.numerics.random import permutation
from surrogate_uq.numerics.sampling.diagnostics import effective_size, rhat
from surrogate_uq.numerics.sampling.independence import StandIn
from surrogate_uq.numerics.sampling.ridge_coordinates import Residuals
from surrogate_uq.numerics.sampling.surrogate_transitions import steered_chains
from surrogate_uq.numerics.sampling.tempering import temper
from surrogate_uq.numerics.tensors import Array, map_rows, to_numpy
from surrogate_uq.records import record

_SCORES = np.linspace(-8, 8, 4097)  # at which the priors' quantiles are tabulated
_PARTICLES, _MANY_CELLS = (512, 128), 64  # fewer particles, if there are more measured values
_ANCHORS = 192
_CORRELATED_AT = 128  # parameter values at which the surrogate's error correlation is sampled
_BLOCKS = (2, 5, 10, 60)  # the most in each attempt
_REMEDY = (
    "The measurements may fix only a combination of the parameters: give noise=, narrow the "
    "priors, or fix a parameter"
)


@record("steered_diagnostics")
class SteeredDiagnostics(Diagnostics):
    """Of chains whose draws come from trajectories and from independent jumps."""


def _quantile_function(priors: Inputs, misfit: Misfit) -> Callable[[Tensor], Tensor]:
    """Independent normal scores -> parameters, differentiably, for any SciPy distribution."""
    for name, prior in priors.marginals.items():
        if not has_quantiles(prior):
            raise ValueError(
                f"the prior of {name!r} must be a continuous or discrete distribution; to hold an "
                "input fixed, give its value with the observations"
            )
    d = len(priors.names)
    levels = np.tile(special.ndtr(_SCORES)[:, None], d)
    table = misfit.tensor(Inputs(priors.marginals).from_unit_cube(levels))
    correlation = np.eye(d) if priors.correlation is None else priors.correlation
    smooth = misfit.tensor(np.array(list(map(is_continuous, priors.marginals.values()))))
    mixing = misfit.tensor(np.linalg.cholesky(correlation).T)

    def parameters(scores: Tensor) -> Tensor:
        place = (scores.nan_to_num() @ mixing - _SCORES[0]) / (_SCORES[1] - _SCORES[0])
        place = place.clamp(0, len(_SCORES) - 1.001)
        below = place.detach().long()
        return table.gather(0, below).lerp(table.gather(0, below + 1), (place - below) * smooth)

    return parameters


def _stand_in(
    misfit: Misfit, parameters: Callable[[Tensor], Tensor], unit: Tensor, scores: Tensor
) -> StandIn:
    """The likelihood with the surrogate interpolated: over `scores`, and into their tails."""
    d, centre = scores.shape[1], scores.mean(0)
    anchors = parameters(torch.cat([scores, centre + 2.5 * (scores[::4] - centre)])).unique(dim=0)
    moments = torch.cat(misfit.standardised(misfit.cells, to_numpy(anchors)), 1)
    interpolant = cubic_interpolant(anchors / unit, moments)

    def log_likelihood(z: Tensor) -> Tensor:
        theta = parameters(z[:, :d])
        mean, std = interpolant(theta / unit).chunk(2, 1)
        return misfit.log_likelihood(theta, mean, std, z[:, d:])

    typical = parameters(scores[:16])
    spread = interpolant(typical / unit).chunk(2, 1)[1]
    error = misfit.error_covariance(typical, spread).mean(0, keepdim=True)
    return StandIn(
        lambda z: map_rows(log_likelihood, z, len(misfit.measured) ** 2, at_least=16),
        Residuals(
            d,
            lambda z: interpolant(parameters(z) / unit).chunk(2, 1)[0] - misfit.measured,
            lambda own: misfit.of_measurements(error.expand(len(own), -1, -1), own),
        ),
    )


def draw_posterior(
    misfit: Misfit, priors: Inputs, seed: int
) -> tuple[Misfit, Array, Array, Diagnostics]:
    """The final misfit, and draws of the parameters and of its own scores that pass diagnostics."""
    rng, d = np.random.default_rng(seed), len(priors.names)
    parameters = _quantile_function(priors, misfit)
    cells, unit = len(misfit.measured), misfit.tensor(priors.sample(64).std(0))

    def exact(z: Tensor) -> Tensor:
        theta = parameters(z[:, :d])
        mean, std = misfit.standardised(misfit.cells, to_numpy(theta))
        return misfit.log_likelihood(theta, mean, std, z[:, d:])

    def log_likelihood(points: Array) -> Array:
        return to_numpy(map_rows(exact, misfit.tensor(points), cells**2))

    def imitate(points: Tensor) -> StandIn:
        return _stand_in(misfit, parameters, unit, points[: len(points) // 4, :d])

    misfit = misfit.correlated_at(priors.sample(_CORRELATED_AT // 2, rng), seed)
    shape = _PARTICLES[cells > _MANY_CELLS], d + sum(misfit.sizes)
    if (tempered := temper(log_likelihood, imitate, misfit.tensor, shape, rng)) is None:
        raise ConvergenceError(f"the posterior is too thin for the sampler to follow. {_REMEDY}")
    particles = misfit.tensor(tempered)
    misfit = misfit.correlated_at(to_numpy(parameters(particles[:_CORRELATED_AT, :d])), seed)

    kinds = ("noise", "discrepancy", "lengthscale")
    own = [f"{kind} {k}" for kind, n in zip(kinds, misfit.sizes, strict=True) for k in range(n)]
    names = *priors.names, *own
    for attempt, most in enumerate(_BLOCKS):  # each learns from the draws of the one before
        stand_in = _stand_in(misfit, parameters, unit, particles[: _ANCHORS * (1 + attempt), :d])
        chains = steered_chains(log_likelihood, stand_in, particles, attempt, rng)
        blocks, divergences = [], 0
        for block, divergent in islice(chains, most):
            blocks.append(block)
            z, divergences = torch.cat(blocks, 1), divergences + divergent
            theta = parameters(z[..., :d].flatten(0, 1))
            values = torch.cat([theta.view(len(z), -1, d), z[..., d:]], -1)
            rhats, sizes = (
                dict(zip(names, f(values).tolist(), strict=True)) for f in (rhat, effective_size)
            )
            diagnostics = SteeredDiagnostics("hmc", rhats, sizes, divergences, len(z), len(theta))
            if diagnostics.converged:
                return misfit, to_numpy(theta), to_numpy(z[..., d:].flatten(0, 1)), diagnostics
        particles = z.flatten(0, 1)[permutation(rng, len(theta), z)]
    raise ConvergenceError(f"the calibration did not converge: {diagnostics}. {_REMEDY}")
