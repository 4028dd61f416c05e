"""Bayesian regression by HMC, NUTS or SVI, continued until it has converged."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.core.estimate import Estimate
from surrogate_uq.models.parametric.parameters import Sampled
from surrogate_uq.models.parametric.priors import Prior
from surrogate_uq.models.parametric.problem import RegressionProblem, WhitenedPosterior
from surrogate_uq.numerics.linalg import diagonal
from surrogate_uq.numerics.optimise.least_squares import linearise
from surrogate_uq.numerics.sampling import pyro_inference
from surrogate_uq.numerics.sampling.convergence import Attempt, Diagnostics, first_converged
from surrogate_uq.numerics.sampling.diagnostics import rhat
from surrogate_uq.numerics.sampling.hmc import whitened_hmc
from surrogate_uq.numerics.sampling.importance import importance_chains
from surrogate_uq.numerics.tensors import Array, map_rows, to_numpy

SAMPLERS = ("hmc", "nuts", "svi", "svi_mean_field")
_POOR_EFFICIENCY = 0.3  # of SVI's draws, below which the user is warned
_MOST_FOR_IMPORTANCE = 12  # unknowns; a mixture covers a posterior ever worse as they grow
_FAR, _FAR_SHARE = 0.15, 0.01  # so many draws so far out in a default prior show that it matters
_NEARLY_MIXED, _HOPELESS = 1.05, 1.4  # R-hats that a more careful run should, and will not, mend
_REMEDY = (
    "The data may leave the parameters too free: give priors or the noise, add data, or use "
    "method='delta'"
)


class _Target:
    """A posterior, evaluated in blocks."""

    def __init__(self, posterior: WhitenedPosterior) -> None:
        self.posterior, self.problem = posterior, posterior.problem
        self.origin = self.problem.y.new_zeros(len(posterior.names))
        self.width = len(self.problem.y) * len(self.origin)

    def log_density(self, z: Tensor) -> Tensor:
        return map_rows(self.posterior.log_density, z, self.width)

    def values(self, z: Tensor) -> Tensor:
        return map_rows(self.posterior.values, z, self.width)

    def unbounded(self, z: Tensor) -> tuple[str, ...]:
        """The parameters that only their default prior keeps from wandering off."""
        steps = self.values(z)[:, : len(self.problem.names)] - self.posterior.centre
        far = steps.abs() * self.posterior.default_precision.sqrt() > _FAR
        return tuple(compress(self.problem.names, (far.double().mean(0) > _FAR_SHARE).tolist()))

    def log_jeffreys(self, z: Tensor) -> Tensor:
        """½ log det JᵀJ, where J is the weighted Jacobian in the parameters without a prior."""
        posterior, problem = self.posterior, self.problem
        weight = problem.groups @ posterior.noise.reciprocal() + posterior.known_precision.sqrt()

        def block(parameters: Tensor) -> Tensor:
            jacobian = linearise(problem.model, parameters)[1][..., posterior.default_precision > 0]
            triangle = torch.linalg.qr(weight[:, None] * jacobian, mode="r").R
            return diagonal(triangle).abs().log().sum(1)

        return map_rows(block, self.values(z)[:, : len(problem.names)], self.width)


def _importance(target: _Target, explored: Tensor, rng: np.random.Generator) -> Iterator[Attempt]:
    """Importance chains, which start again under Jeffreys' prior if a flat one is improper."""

    def chains(density: pyro_inference.LogDensity) -> Iterator[Tensor]:
        def at(z: Array) -> Array:
            return to_numpy(density(explored.new_tensor(z)))

        return map(explored.new_tensor, importance_chains(at, to_numpy(explored), rng))

    for z in chains(target.log_density):
        if unbounded := target.unbounded(z.flatten(0, 1)):
            runs = chains(lambda z: target.log_density(z) + target.log_jeffreys(z))
            yield from (Attempt("importance", each, unbounded=unbounded) for each in runs)
            return
        yield Attempt("importance", z)


def _attempts(method: str, target: _Target, rng: np.random.Generator) -> Iterator[Attempt]:
    """Ever more careful runs, for as long as they are asked for and have a chance."""
    sampler: Callable[..., Iterator[Any]] = whitened_hmc if method == "hmc" else pyro_inference.nuts
    if method.startswith("svi"):
        sampler = partial(pyro_inference.svi, full_rank=method == "svi")
    fall_back = method == "hmc" and len(target.origin) <= _MOST_FOR_IMPORTANCE
    for later, run in enumerate(sampler(target.log_density, target.origin, rng)):
        yield (attempt := Attempt(method, *run))
        worst = rhat(attempt.z).max()
        if fall_back and (later or attempt.divergences or not worst < _NEARLY_MIXED):
            fall_back = False
            yield from _importance(target, attempt.z.flatten(0, 1), rng)
        if later and not worst < _HOPELESS:
            return


def sample(
    problem: RegressionProblem, method: str, priors: Mapping[str, Any], rng: np.random.Generator
) -> tuple[Sampled, Diagnostics]:
    """Posterior draws that pass the diagnostics, or a `ConvergenceError`."""
    names = (*problem.names, *problem.noise_names)
    if unknown := [name for name in priors if name not in names]:
        raise ValueError(f"priors names {unknown}, but the unknowns are {list(names)}")
    given = {name: Prior.of(name, prior, problem.y) for name, prior in priors.items()}
    target = _Target(WhitenedPosterior(problem, given))
    attempts = _attempts(method, target, rng)
    values, diagnostics = first_converged(attempts, target.values, names, _REMEDY)
    parameters, noise = values.tensor_split([len(problem.names)], -1)
    return Sampled(parameters.clone(), noise.clone()), diagnostics


def notices(diagnostics: Diagnostics | None) -> list[str]:
    """What a user should know about draws that have converged."""
    if diagnostics is None:
        return []
    if diagnostics.efficiency is not None and diagnostics.efficiency < _POOR_EFFICIENCY:
        return [
            f"The posterior is not Gaussian (importance efficiency {diagnostics.efficiency:.0%}), "
            "so SVI's intervals are likely too narrow; use method='hmc'."
        ]
    if diagnostics.unbounded:
        return [
            f"The data alone do not bound {', '.join(diagnostics.unbounded)}: far larger or "
            "smaller values fit nearly as well. Jeffreys' prior, which discounts values that no "
            "longer change the curve, was used in place of a flat one. Give priors if you know "
            "more."
        ]
    return []


def to_arviz(estimates: Mapping[str, Estimate], diagnostics: Diagnostics | None) -> Any:
    """The draws of a Bayesian fit's estimates as ArviZ's inference data."""
    if diagnostics is None:
        raise ValueError(f"only a fit by one of {', '.join(SAMPLERS)} has chains to export")
    try:
        import arviz
    except ImportError as error:
        raise ImportError("exporting draws needs ArviZ: install the 'arviz' extra") from error
    posterior = {name: e.draws.reshape(diagnostics.chains, -1) for name, e in estimates.items()}
    if arviz.__version__.startswith("0."):
        return arviz.from_dict(posterior=posterior)
    return arviz.from_dict({"posterior": posterior})
