"""Bayesian regression by HMC, NUTS or SVI, continued until it has converged."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import compress, starmap
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.core.estimate import Estimate
from surrogate_uq.models.parametric.parameters import Sampled
from surrogate_uq.models.parametric.priors import Prior
from surrogate_uq.models.parametric.problem import ConvergenceError, Problem, WhitenedPosterior
from surrogate_uq.numerics.linalg import diagonal, identity_like
from surrogate_uq.numerics.optimise.lbfgs import with_gradient
from surrogate_uq.numerics.optimise.least_squares import linearise
from surrogate_uq.numerics.random import normal
from surrogate_uq.numerics.runtime.capture import captured
from surrogate_uq.numerics.sampling import pyro_inference
from surrogate_uq.numerics.sampling.diagnostics import effective_size, rhat
from surrogate_uq.numerics.sampling.hmc import rescaled, run_chains, start_chains
from surrogate_uq.numerics.sampling.importance import importance_chains
from surrogate_uq.numerics.tensors import Array, map_rows, to_numpy
from surrogate_uq.records import record

SAMPLERS = ("hmc", "nuts", "svi", "svi_mean_field")
MAX_RHAT, MIN_ESS, MAX_DIVERGENT_SHARE = 1.01, 400, 1e-3
_CHAINS = 64
_QUARTER_TURN = 1.75  # π/2, once the sampler has jittered it
_POOR_EFFICIENCY = 0.3
_MOST_FOR_IMPORTANCE = 12  # unknowns
_FAR, _FAR_SHARE = 0.15, 0.01  # so many draws so far out in a default prior show that it matters


@record("sampler_diagnostics")
@dataclass(frozen=True, eq=False)
class Diagnostics:
    """Rank-normalised R-hat and bulk effective sample size of each parameter and noise.

    For SVI the chains are independent fits, and `efficiency` is the share of their draws that
    would count after importance weighting: 1 if the posterior is the Gaussian that was fitted.
    """

    method: str
    rhat: dict[str, float]
    ess: dict[str, float]
    divergences: int
    chains: int
    draws: int  # in all
    efficiency: float | None = None
    unbounded: tuple[str, ...] = ()  # under flat priors, which then gave way to Jeffreys' prior

    @property
    def converged(self) -> bool:
        return (
            all(value <= MAX_RHAT for value in self.rhat.values())
            and all(value >= MIN_ESS for value in self.ess.values())
            and self.divergences <= MAX_DIVERGENT_SHARE * self.draws
        )

    @property
    def notices(self) -> list[str]:
        if self.efficiency is not None and self.efficiency < _POOR_EFFICIENCY:
            return [
                f"The posterior is not Gaussian (importance efficiency {self.efficiency:.0%}), "
                "so SVI's intervals are likely too narrow; use method='hmc'."
            ]
        if self.unbounded:
            return [
                f"The data alone do not bound {', '.join(self.unbounded)}: far larger or smaller "
                "values fit nearly as well. Jeffreys' prior, which discounts values that no longer "
                "change the curve, was used in place of a flat one. Give priors if you know more."
            ]
        return []

    def __str__(self) -> str:
        return (
            f"largest R-hat {max(self.rhat.values()):.3f}, smallest effective sample size "
            f"{min(self.ess.values()):.0f}, {self.divergences} divergences in {self.draws} draws"
        )


def _hmc(
    density: pyro_inference.LogDensity, origin: Tensor, rng: np.random.Generator
) -> Iterator[tuple[Tensor, int]]:
    """Ever longer runs of the same chains. Later ones learn the scale and take smaller steps."""
    potential = captured(with_gradient(lambda z: -density(z)))
    position = normal(rng, (_CHAINS, len(origin)), origin)
    for _ in range(10):  # draw starts that fall far off a curved ridge back towards the fit
        far = ~(density(origin[None]) - density(position) < 5 * len(origin) + 10)
        position = position.where(~far[:, None], position / 2)
        if not far.any():
            break
    chains = start_chains(potential, position, identity_like(origin))
    chains = replace(chains, centre=origin, step=torch.full_like(chains.step, _QUARTER_TURN))
    probe = run_chains(potential, chains, 6, 1, rng)
    chains = probe.last
    if probe.acceptance.mean() > 0.9:  # so close to Gaussian that there is nothing to tune
        run = run_chains(potential, chains, 100, 1, rng)
        yield run.positions.transpose(0, 1), int(run.divergent.sum())
    chains, leapfrogs = replace(chains, centre=None, step=chains.step / 3), 3
    for attempt in range(3):
        target = 1 - 0.08 / 2**attempt
        if attempt:
            chains = rescaled(run_chains(potential, chains, 40 * attempt, leapfrogs, rng, target))
        chains = run_chains(potential, chains, 12 + 30 * attempt, leapfrogs, rng, target).last
        path = _QUARTER_TURN + attempt
        leapfrogs = min(int(np.ceil(path / float(chains.step))), 8 * 2**attempt)
        chains = replace(chains, step=chains.step.clamp_max(path / leapfrogs))
        run = run_chains(potential, chains, 100 * 2**attempt, leapfrogs, rng)
        chains = run.last
        yield run.positions.transpose(0, 1), int(run.divergent.sum())


class _Run(NamedTuple):
    z: Tensor  # (chains, draws, unknowns)
    divergences: int = 0
    efficiency: float | None = None
    unbounded: tuple[str, ...] = ()


class _Target:
    """A posterior, evaluated in blocks."""

    def __init__(self, posterior: WhitenedPosterior) -> None:
        self.posterior, self.problem = posterior, posterior.problem
        self.origin = self.problem.y.new_zeros(len(posterior.names))
        self.width = len(self.problem.y) * len(self.origin)

    def log_density(self, z: Tensor) -> Tensor:
        return map_rows(self.posterior.log_density, z, self.width)

    def values(self, z: Tensor) -> Tensor:
        return map_rows(self.posterior.values, z.flatten(0, -2), self.width).reshape(z.shape)

    def unbounded(self, z: Tensor) -> tuple[str, ...]:
        """The parameters that only their default prior keeps from wandering off."""
        steps = self.values(z).flatten(0, 1)[:, : len(self.problem.names)] - self.posterior.centre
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


def _without_gradients(
    target: _Target, explored: Tensor, rng: np.random.Generator
) -> Iterator[_Run]:
    """Importance chains, which start again under Jeffreys' prior if a flat one is improper."""

    def chains(density: pyro_inference.LogDensity) -> Iterator[Tensor]:
        def at(z: Array) -> Array:
            return to_numpy(density(explored.new_tensor(z)))

        return map(explored.new_tensor, importance_chains(at, to_numpy(explored), rng))

    for z in chains(target.log_density):
        if unbounded := target.unbounded(z):
            runs = chains(lambda z: target.log_density(z) + target.log_jeffreys(z))
            yield from (_Run(each, unbounded=unbounded) for each in runs)
            return
        yield _Run(z)


def _runs(method: str, target: _Target, rng: np.random.Generator) -> Iterator[_Run]:
    """Ever more careful runs, for as long as they are asked for and have a chance."""
    arguments = target.log_density, target.origin, rng
    if method.startswith("svi"):
        runs = starmap(_weighted, pyro_inference.svi(*arguments, full_rank=method == "svi"))
    else:
        runs = starmap(_Run, (_hmc if method == "hmc" else pyro_inference.nuts)(*arguments))
    other_way = method == "hmc" and len(target.origin) <= _MOST_FOR_IMPORTANCE
    for attempt, run in enumerate(runs):
        yield run
        if other_way and (attempt or not _close(run)):
            other_way = False
            yield from _without_gradients(target, run.z.flatten(0, 1), rng)
        if attempt and not rhat(run.z).max() < 1.4:
            return  # too far off for a longer run to mend


def _close(run: _Run) -> bool:
    """Whether smaller steps are likely to be all that the run lacks."""
    return not run.divergences and bool(rhat(run.z).max() < 1.05)


def _weighted(z: Tensor, log_weights: Tensor) -> _Run:
    weights = log_weights.nan_to_num(-torch.inf).softmax(1)
    efficiency = (1 / weights.square().sum(1)).median() / weights.shape[1]
    return _Run(z, int((~log_weights.isfinite()).sum()), float(efficiency))


def sample(
    problem: Problem, method: str, priors: Mapping[str, Any], rng: np.random.Generator
) -> tuple[Sampled, Diagnostics]:
    """Posterior draws that pass the diagnostics, or a `ConvergenceError`."""
    names = (*problem.names, *problem.noise_names)
    if unknown := [name for name in priors if name not in names]:
        raise ValueError(f"priors names {unknown}, but the unknowns are {list(names)}")
    given = {name: Prior.of(name, prior, problem.y) for name, prior in priors.items()}
    target = _Target(WhitenedPosterior(problem, given))
    for z, divergences, efficiency, unbounded in _runs(method, target, rng):
        values = target.values(z)
        mixing, sizes = (
            dict(zip(names, f(values).tolist(), strict=True)) for f in (rhat, effective_size)
        )
        count = len(z) * z.shape[1]
        diagnostics = Diagnostics(
            method, mixing, sizes, divergences, len(z), count, efficiency, unbounded
        )
        if diagnostics.converged:
            parameters, noise = values.tensor_split([len(problem.names)], -1)
            return Sampled(parameters.clone(), noise.clone()), diagnostics
    worst = max(names, key=diagnostics.rhat.__getitem__)
    raise ConvergenceError(
        f"{method} did not converge: {diagnostics}; {worst} mixes worst. The data may leave the "
        "parameters too free: give priors or the noise, add data, or use method='delta'"
    )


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
