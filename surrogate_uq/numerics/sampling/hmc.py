"""Hamiltonian Monte Carlo, with all chains advanced as one batch."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.numerics.linalg import identity_like
from surrogate_uq.numerics.optimise.lbfgs import Objective, with_gradient
from surrogate_uq.numerics.random import normal
from surrogate_uq.numerics.runtime.capture import captured

_DIVERGENT_ENERGY = 1000.0  # the error at which Stan, too, calls a trajectory divergent
_CHAINS = 64  # on small problems a batch of them costs little more than one
_SHRINKAGE = 5.0
_QUARTER_TURN = 1.75  # π/2, once `_transition` has jittered it


@dataclass(frozen=True, eq=False)
class Chains:
    """The state of a batch of chains. Axes: any batch of targets, chains, parameters.

    `scale` is a square root S of a guess at the posterior covariance S Sᵀ. The dynamics run in
    the coordinates that it whitens, where a good step is near one.
    """

    position: Tensor  # (..., chains, k)
    energy: Tensor  # (..., chains): the negative log density
    gradient: Tensor
    scale: Tensor  # (..., k, k)
    step: Tensor  # (..., 1), or (..., chains) for a step of each chain's own
    centre: Tensor | None = None  # (k,): if given, the motion under N(centre, S Sᵀ) is exact


@dataclass(frozen=True, eq=False)
class Run:
    """The iterations of a run are the first axis of each tensor."""

    last: Chains
    positions: Tensor
    energies: Tensor
    acceptance: Tensor
    divergent: Tensor


def start_chains(potential: Objective, position: Tensor, scale: Tensor) -> Chains:
    """`potential` maps (..., chains, k) points to their negative log density and its gradient."""
    energy, gradient = potential(position)
    step = torch.full_like(energy[..., :1], position.shape[-1] ** -0.25)
    return Chains(position, energy.nan_to_num(math.inf, math.inf), gradient, scale, step)


def _leapfrog(
    potential: Objective, chains: Chains, momentum: Tensor, step: Tensor, leapfrogs: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The position, energy, gradient and momentum at the end of a trajectory."""
    position, energy, gradient = chains.position, chains.energy, chains.gradient
    for leap in range(leapfrogs):
        force = gradient.nan_to_num(0, 0, 0) @ chains.scale
        momentum = torch.addcmul(momentum, step, force, value=-1 if leap else -0.5)
        position = torch.addcmul(position, step, momentum @ chains.scale.mT)
        energy, gradient = potential(position)
    momentum = torch.addcmul(momentum, step, gradient @ chains.scale, value=-0.5)
    return position, energy, gradient, momentum


def _split_leapfrog(
    potential: Objective, chains: Chains, momentum: Tensor, step: Tensor, leapfrogs: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Rotate as the Gaussian would, and kick only by the target's departure from it.

    For a nearly Gaussian target one step of a quarter turn gives an independent draw.
    """
    assert chains.centre is not None
    position, energy, gradient = chains.position, chains.energy, chains.gradient
    white = torch.linalg.solve(chains.scale.mT, position - chains.centre, left=False)
    cos, sin = step.cos(), step.sin()
    for leap in range(leapfrogs):
        force = gradient.nan_to_num(0, 0, 0) @ chains.scale - white
        momentum = torch.addcmul(momentum, step, force, value=-1 if leap else -0.5)
        white, momentum = cos * white + sin * momentum, cos * momentum - sin * white
        position = chains.centre + white @ chains.scale.mT
        energy, gradient = potential(position)
    momentum = torch.addcmul(momentum, step, gradient @ chains.scale - white, value=-0.5)
    return position, energy, gradient, momentum


def _transition(
    potential: Objective, chains: Chains, leapfrogs: int, rng: np.random.Generator
) -> tuple[Chains, Tensor, Tensor]:
    """One Metropolis-corrected trajectory: the new state, acceptance and divergence."""
    shape = chains.energy.shape
    step = (chains.step * chains.step.new_tensor(rng.uniform(0.6, 1.2, shape)))[..., None]
    momentum = normal(rng, chains.position.shape, chains.position)
    initial = chains.energy + 0.5 * momentum.square().sum(-1)
    integrate = _leapfrog if chains.centre is None else _split_leapfrog
    position, energy, gradient, momentum = integrate(potential, chains, momentum, step, leapfrogs)
    error = (energy + 0.5 * momentum.square().sum(-1) - initial).nan_to_num(math.inf)
    acceptance = (-error).exp().clamp_max(1)
    moves = acceptance.new_tensor(rng.random(shape)) < acceptance
    moved = replace(
        chains,
        position=torch.where(moves[..., None], position, chains.position),
        energy=torch.where(moves, energy, chains.energy),
        gradient=torch.where(moves[..., None], gradient, chains.gradient),
    )
    return moved, acceptance, error > _DIVERGENT_ENERGY


def run_chains(
    potential: Objective,
    chains: Chains,
    iterations: int,
    leapfrogs: int,
    rng: np.random.Generator,
    target_acceptance: float | None = None,
) -> Run:
    """Advance the chains. With `target_acceptance` the step adapts, so the run is a warm-up."""
    trace = []
    for iteration in range(iterations):
        chains, acceptance, divergent = _transition(potential, chains, leapfrogs, rng)
        trace.append((chains.position, chains.energy, acceptance, divergent))
        if target_acceptance is not None:
            pooled = chains.step.shape[-1] == 1
            excess = (acceptance.mean(-1, True) if pooled else acceptance) - target_acceptance
            gain = 1.5 / math.sqrt(1 + iteration / 4)
            chains = replace(chains, step=chains.step * (gain * excess).exp())
    return Run(chains, *(torch.stack(column) for column in zip(*trace, strict=True)))


def _rescaled(run: Run) -> Chains:
    """The last state, with its scale learned from the second half of a warm-up.

    The sample covariance is shrunk towards the current scale, as if by `_SHRINKAGE` draws
    for each parameter.
    """
    chains = run.last
    draws = run.positions[len(run.positions) // 2 :].movedim(0, -2).flatten(-3, -2)
    centred = draws - draws.mean(-2, keepdim=True)
    white = torch.linalg.solve(chains.scale, centred.mT)
    count, k = draws.shape[-2:]
    scatter = white @ white.mT
    scatter.diagonal(dim1=-2, dim2=-1).add_(_SHRINKAGE * k)
    factor = torch.linalg.cholesky(scatter / (count + _SHRINKAGE * k))
    return replace(chains, scale=chains.scale @ factor)


def whitened_hmc(
    density: Callable[[Tensor], Tensor], origin: Tensor, rng: np.random.Generator
) -> Iterator[tuple[Tensor, int]]:
    """Ever longer runs, (chains, draws, k), on a log density that is close to standard normal.

    Each comes with its number of divergences. Later runs learn the scale and take smaller steps.
    """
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
            chains = _rescaled(run_chains(potential, chains, 40 * attempt, leapfrogs, rng, target))
        chains = run_chains(potential, chains, 12 + 30 * attempt, leapfrogs, rng, target).last
        path = _QUARTER_TURN + attempt
        leapfrogs = min(int(np.ceil(path / float(chains.step))), 8 * 2**attempt)
        chains = replace(chains, step=chains.step.clamp_max(path / leapfrogs))
        run = run_chains(potential, chains, 100 * 2**attempt, leapfrogs, rng)
        chains = run.last
        yield run.positions.transpose(0, 1), int(run.divergent.sum())
