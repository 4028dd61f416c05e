"""Markov chains for a posterior whose prior is N(0, I) and whose likelihood is expensive.

A cheap, smooth approximation of the likelihood proposes both kinds of move: HMC trajectories, and
independent draws along its ridges. Every move is accepted or rejected against the true likelihood
(Liu, Monte Carlo Strategies in Scientific Computing, 2001: surrogate transitions), so the
approximation decides only how fast the chains mix.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from torch import Tensor

from surrogate_uq.numerics.optimise.lbfgs import with_gradient
from surrogate_uq.numerics.runtime.capture import captured
from surrogate_uq.numerics.sampling.hmc import run_chains, start_chains
from surrogate_uq.numerics.sampling.independence import LogDensity, independence_chains
from surrogate_uq.numerics.sampling.proposal import log_standard_normal
from surrogate_uq.numerics.sampling.ridge_coordinates import Residuals
from surrogate_uq.numerics.sampling.ridge_proposal import RidgeProposal
from surrogate_uq.numerics.tensors import Array, to_numpy

_CHAINS = 8
_BLOCK = 200  # draws of each chain between two looks at the diagnostics
_INDEPENDENT_STEPS = (39, 19, 9, 4)  # after each trajectory, by effort; with it, they divide _BLOCK
_MOST_CLUSTERED = 6000  # particles to which the proposal is fitted, which bounds the cost
_PROBES = 128  # points at which the step is tuned


class ApproximateLikelihood(NamedTuple):
    """A cheap, smooth approximation of a likelihood."""

    log_likelihood: Callable[[Tensor], Tensor]  # (n, k) -> (n,), differentiable
    residuals: Residuals


def accepts(log_ratio: Array, rng: np.random.Generator) -> np.ndarray:
    """The Metropolis decision: true with probability min(1, ratio)."""
    return log_ratio > -rng.exponential(size=len(log_ratio))


class _Trajectories:
    """HMC under the approximation, with a step at which no trajectory from `points` diverges."""

    def __init__(
        self,
        approximation: ApproximateLikelihood,
        points: Tensor,
        scale: Tensor,
        effort: int,
        rng: np.random.Generator,
    ) -> None:
        self._potential = captured(
            with_gradient(lambda z: 0.5 * z.square().sum(-1) - approximation.log_likelihood(z))
        )
        self._scale, self._rng = scale, rng
        chains = start_chains(self._potential, points, scale)
        few = start_chains(self._potential, points[: 2 * _CHAINS], scale)
        self._step = run_chains(self._potential, few, 12, 2, rng, 0.85).last.step
        self._leapfrogs = int(np.clip(np.ceil(1.5 / float(self._step)), 2, 4 + 3 * effort))
        for _ in range(30):
            probe = replace(chains, step=self._step * 2 ** (1 + effort / 2))
            if not run_chains(self._potential, probe, 1, self._leapfrogs, rng).divergent.any():
                break
            self._step = self._step / 2

    def __call__(self, z: Array) -> tuple[Array, Array, int]:
        """Where they end, the fall in the approximate log posterior, and how many diverged."""
        start = start_chains(self._potential, self._scale.new_tensor(z), self._scale)
        start = replace(start, step=self._step)
        run = run_chains(self._potential, start, 1, self._leapfrogs, self._rng)
        fall = (run.last.energy - start.energy).nan_to_num(0.0)
        return to_numpy(run.last.position), to_numpy(fall), int(run.divergent.sum())


def surrogate_transitions(
    log_likelihood: LogDensity,
    approximation: ApproximateLikelihood,
    particles: Tensor,
    effort: int,
    rng: np.random.Generator,
) -> Iterator[tuple[Tensor, int]]:
    """All draws so far, (chains, iterations, k), and their divergences, after each block.

    `particles` resemble the posterior, in random order. A greater `effort` (0 to 3) gives more and
    longer trajectories.
    """
    proposal = RidgeProposal.of(particles[:_MOST_CLUSTERED], approximation.residuals, rng)
    scale = particles.new_tensor(np.linalg.cholesky(proposal.local_covariance))
    trajectories = _Trajectories(approximation, particles[:_PROBES], scale, effort, rng)

    def target(points: Array) -> Array:
        return log_standard_normal(points) + log_likelihood(points)

    z, steps = to_numpy(particles[:_CHAINS]), _INDEPENDENT_STEPS[effort]
    path, values = independence_chains(target, proposal, z, target(z), _INDEPENDENT_STEPS[0], rng)
    proposal = proposal.balanced(path.reshape(-1, z.shape[1]))
    paths, divergences = [], 0
    while True:
        for _ in range(_BLOCK // (1 + steps)):
            ends, fall, divergent = trajectories(path[:, -1])
            reached = target(ends)
            moves = accepts(reached - values + fall, rng)
            z = np.where(moves[:, None], ends, path[:, -1])
            values = np.where(moves, reached, values)
            path, values = independence_chains(target, proposal, z, values, steps, rng)
            paths.append(path)
            divergences += divergent
        yield particles.new_tensor(np.concatenate(paths, 1)), divergences
