"""Bayesian regression by HMC, NUTS or SVI, continued until it has converged."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.models.estimate import Estimate
from surrogate_uq.models.parameters import Sampled
from surrogate_uq.models.priors import Prior
from surrogate_uq.models.regression import ConvergenceError, Problem, WhitenedPosterior
from surrogate_uq.numerics import pyro_inference
from surrogate_uq.numerics.capture import captured
from surrogate_uq.numerics.diagnostics import effective_size, rhat
from surrogate_uq.numerics.hmc import rescaled, run_chains, start_chains
from surrogate_uq.numerics.optimise import with_gradient
from surrogate_uq.numerics.random import normal
from surrogate_uq.numerics.tensors import map_rows
from surrogate_uq.records import record

SAMPLERS = ("hmc", "nuts", "svi", "svi_mean_field")
MAX_RHAT, MIN_ESS, MAX_DIVERGENT_SHARE = 1.01, 400, 1e-3
_CHAINS = 64
_QUARTER_TURN = 1.75  # π/2, once the sampler has jittered it
_POOR_EFFICIENCY = 0.3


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
    chains = start_chains(potential, position, torch.diag(torch.ones_like(origin)))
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


def _runs(
    method: str, density: pyro_inference.LogDensity, origin: Tensor, rng: np.random.Generator
) -> Iterator[tuple[Tensor, int, float | None]]:
    if method.startswith("svi"):
        for z, log_weights in pyro_inference.svi(density, origin, rng, full_rank=method == "svi"):
            weights = log_weights.nan_to_num(-torch.inf).softmax(1)
            efficiency = (1 / weights.square().sum(1)).median() / weights.shape[1]
            yield z, int((~log_weights.isfinite()).sum()), float(efficiency)
    else:
        sampler = _hmc if method == "hmc" else pyro_inference.nuts
        yield from ((z, divergences, None) for z, divergences in sampler(density, origin, rng))


def sample(
    problem: Problem, method: str, priors: Mapping[str, Any], rng: np.random.Generator
) -> tuple[Sampled, Diagnostics]:
    """Posterior draws that pass the diagnostics, or a `ConvergenceError`."""
    names = (*problem.names, *problem.noise_names)
    if unknown := [name for name in priors if name not in names]:
        raise ValueError(f"priors names {unknown}, but the unknowns are {list(names)}")
    posterior = WhitenedPosterior(
        problem, {name: Prior.of(name, prior, problem.y) for name, prior in priors.items()}
    )

    width = len(problem.y) * len(names)

    def density(z: Tensor) -> Tensor:
        return map_rows(posterior.log_density, z, width)

    origin = problem.y.new_zeros(len(names))
    for attempt, (z, divergences, efficiency) in enumerate(_runs(method, density, origin, rng)):
        values = map_rows(posterior.values, z.flatten(0, 1), width).reshape(z.shape)
        by_name = [
            dict(zip(names, f(values).tolist(), strict=True)) for f in (rhat, effective_size)
        ]
        size = len(z), len(z) * z.shape[1]
        diagnostics = Diagnostics(method, by_name[0], by_name[1], divergences, *size, efficiency)
        if diagnostics.converged:
            parameters, noise = values.tensor_split([len(problem.names)], -1)
            return Sampled(parameters.clone(), noise.clone()), diagnostics
        if attempt and not max(diagnostics.rhat.values()) < 1.4:
            break  # too far off for a longer run to mend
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
