"""Markov chains for a posterior whose prior is N(0, I) and whose likelihood is dear.

A cheap, smooth stand-in for the likelihood steers both kinds of move: HMC trajectories, and
independent jumps along its ridges. Every move is accepted or rejected against the true likelihood
(Liu, Monte Carlo Strategies in Scientific Computing, 2001: surrogate transitions), so the stand-in
decides only how fast the chains mix.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from torch import Tensor

from surrogate_uq.numerics.optimise.lbfgs import with_gradient
from surrogate_uq.numerics.runtime.capture import captured
from surrogate_uq.numerics.sampling.hmc import run_chains, start_chains
from surrogate_uq.numerics.sampling.independence import (
    Jumps,
    LogDensity,
    StandIn,
    accepts,
    log_prior,
)
from surrogate_uq.numerics.tensors import Array, to_numpy

_CHAINS = 8
_BLOCK = 200  # draws of each chain between two looks at the diagnostics
_JUMPS = (39, 19, 9, 4)  # after each trajectory, by effort
_MOST_CLUSTERED = 6000
_PROBES = 128  # points at which the step is tuned


class _Trajectories:
    """HMC under the stand-in, with a step at which it does not diverge from the given points."""

    def __init__(
        self,
        stand_in: StandIn,
        points: Tensor,
        scale: Tensor,
        effort: int,
        rng: np.random.Generator,
    ) -> None:
        self._potential = captured(
            with_gradient(lambda z: 0.5 * z.square().sum(-1) - stand_in.log_likelihood(z))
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
        """Where they end, the fall in the stand-in's log posterior, and how many diverged."""
        start = start_chains(self._potential, self._scale.new_tensor(z), self._scale)
        start = replace(start, step=self._step)
        run = run_chains(self._potential, start, 1, self._leapfrogs, self._rng)
        fall = (run.last.energy - start.energy).nan_to_num(0.0)
        return to_numpy(run.last.position), to_numpy(fall), int(run.divergent.sum())


def steered_chains(
    log_likelihood: LogDensity,
    stand_in: StandIn,
    particles: Tensor,
    effort: int,
    rng: np.random.Generator,
) -> Iterator[tuple[Tensor, int]]:
    """Blocks of draws, (chains, iterations, k), and the divergences in each, without end.

    `particles` resemble the posterior, in random order. A greater `effort` (0 to 3) gives more and
    longer trajectories.
    """
    jumps = Jumps.of(particles[:_MOST_CLUSTERED], stand_in.residuals, rng)
    scale = particles.new_tensor(np.linalg.cholesky(jumps.spread))
    trajectories = _Trajectories(stand_in, particles[:_PROBES], scale, effort, rng)

    def target(points: Array) -> Array:
        return log_prior(points) + log_likelihood(points)

    z = to_numpy(particles[:_CHAINS])
    path, values = jumps.run(z, target(z), target, _JUMPS[0], rng)
    jumps = jumps.balanced(path.reshape(-1, z.shape[1]))
    while True:
        block, divergences = [], 0
        for _ in range(_BLOCK // (1 + _JUMPS[effort])):
            ends, fall, divergent = trajectories(path[:, -1])
            reached = target(ends)
            moves = accepts(reached - values + fall, rng)
            z = np.where(moves[:, None], ends, path[:, -1])
            values = np.where(moves, reached, values)
            path, values = jumps.run(z, values, target, _JUMPS[effort], rng)
            block.append(path)
            divergences += divergent
        yield particles.new_tensor(np.concatenate(block, 1)), divergences
