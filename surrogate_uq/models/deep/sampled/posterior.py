"""Draws of the hidden layers: many starts, annealed together, then HMC from the good ones."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.kernels.low_rank import SmoothBasis
from surrogate_uq.models.deep.sampled.parameters import LayeredCovarianceModel
from surrogate_uq.models.deep.sampled.starts import candidate_starts, narrow_starts
from surrogate_uq.models.exact.evidence import Evidence
from surrogate_uq.models.exact.hyperparameters import (
    Hyperparameters,
    described,
    laplace_hyperparameters,
    signal_draws,
)
from surrogate_uq.models.exact.pilot import Pilot, pilot_fit, with_varying_noise
from surrogate_uq.numerics.optimise.adam import Adam
from surrogate_uq.numerics.random import normal, permutation
from surrogate_uq.numerics.runtime.capture import captured
from surrogate_uq.numerics.sampling.hmc import run_chains, start_chains

# The hidden units' basis grows with the runs, but stays too small to memorise them.
_ROWS_PER_FUNCTION, _FEWEST_FUNCTIONS, _MOST_FUNCTIONS, _REACH = 7, 5, 24, 1.5
_CANDIDATES_OF_EACH_KIND, _MODES = 32, 8  # starts that are scored, and optima that are kept
_VISIBLE_NOISE = 1e-6  # as a share of the output's variance
# Where many runs give one value, fitting those ever more closely raises the evidence without limit,
# at the expense of all the others. A floor under the noise stops that.
_PLATEAU_SHARE, _PLATEAU_NOISE = 0.1, 1e-7  # of the runs; relative to the signal variance
_FIRST_STEPS, _SECOND_STEPS = 80, 150
ANNEALING_STEPS = _FIRST_STEPS + _SECOND_STEPS
_WARM_UP_STEPS = 5  # without noise, while Adam's running moments fill
_TEMPERATURE = 0.3  # of the Langevin noise; 1 would sample the posterior, and 0 only descend
_LARGEST_GAIN = 0.02  # in prior variances: it limits the noise where the gradient vanishes
# Gradients shrink by orders of magnitude as the noise falls, so Adam gets a short memory.
_ADAM_FORGET, _ADAM_FLOOR = 0.02, 1e-3
_SEARCH_ROWS = 200  # starts are compared on this many rows
_FLOPS = 1e11  # of gradients, for each stage that follows
_FEWEST_REFINING_STEPS, _MOST_REFINING_STEPS = 40, 100  # on all the rows, as `_FLOPS` allows
# An optimum is kept within this many nats of the best, and more for each row up to a limit. The
# margin is a wide choice, because the disagreement between optima is the model's error bar.
_MARGIN, _MARGIN_PER_ROW, _MARGIN_ROWS = 8, 0.6, 100
_FEWEST_ITERATIONS, _ITERATIONS, _LEAPFROGS = 4, 16, 8  # of each chain
_FIRST_STEP_SHARE = 0.15  # of HMC's usual step: the curvature at a mode holds only close to it
_FEW_ROWS = 100  # up to here, predictions can afford two draws from each chain


def _step_sizes(evidence: Evidence, model: LayeredCovarianceModel) -> Tensor:
    """Adam's rates. Weights that place a discontinuity move slowly, or it would skip over runs."""
    rates = torch.full_like(evidence.prior[0][None], 0.1)
    part = model.parts(rates)
    for name in ("offset", "linear", "curved", "links"):
        part[name].mul_(0.2)
    for name in ("log_curvature", "amplitude"):
        part[name].mul_(0.5)
    rates[0, len(model.prior_mean)] *= 2  # the noise has far to fall
    return rates


def _anneal(
    evidence: Evidence, vectors: Tensor, rates: Tensor, steps: int, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Adam with Langevin noise: each start's best vector and its energy, the lowest first.

    The noise keeps the search out of narrow optima, where the hidden layers memorise the runs.
    """
    adam, best, lowest = Adam.at(vectors), vectors, torch.full_like(vectors[:, :1], math.inf)
    largest_gain, evaluate = _LARGEST_GAIN * evidence.prior[1].square(), captured(evidence)
    for step in range(1, steps + 1):
        energy, gradient = evaluate(adam.point)
        finite = (energy.isfinite() & gradient.isfinite().all(1))[:, None]
        better = finite & (energy[:, None] < lowest)
        best, lowest = adam.point.where(better, best), energy[:, None].where(better, lowest)
        # The rate rises, holds, and falls almost to zero over the second half of the steps.
        schedule = min(1.0, step / _WARM_UP_STEPS, 2 * (1.02 - step / steps))
        adam, gain = adam._replace(point=adam.point.where(finite, best)).stepped_with_gain(
            gradient.where(finite, 0), rates * schedule, _ADAM_FORGET, _ADAM_FLOOR
        )
        std = (2 * _TEMPERATURE * (step > _WARM_UP_STEPS) * gain.minimum(largest_gain)).sqrt()
        adam.point.add_(std * normal(rng, vectors.shape, vectors))
    order = lowest[:, 0].argsort()
    return best[order], lowest[order, 0]


def _affordable(evidence: Evidence) -> int:
    """How many gradients `_FLOPS` buys: n³ for the algebra, and about 1500 n² for the kernels."""
    n = len(evidence.y)
    return int(_FLOPS / (n * n * (n + 1500)))


def _optima(
    evidence: Evidence, starts: Tensor, rates: Tensor, kept: int, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Successive halving of the (kinds, each, k) starts down to `kept`, as `_anneal` gives them."""
    energy = evidence.value(starts.flatten(0, 1)).nan_to_num(math.inf).view(len(starts), -1)
    best = energy.argsort(1)[:, : 2 * kept // len(starts), None]
    vectors = starts.take_along_dim(best, 1).flatten(0, 1)
    vectors, _ = _anneal(evidence, vectors, rates, _FIRST_STEPS, rng)
    return _anneal(evidence, vectors[:kept], rates, _SECOND_STEPS, rng)


def _search(
    evidence: Evidence,
    model: LayeredCovarianceModel,
    pilot: Pilot,
    small: Evidence,
    rng: np.random.Generator,
) -> Tensor:
    """Optima on the `small` subset, refined on all the rows.

    A feature that only a few runs touch is readily taken for noise, and then no gradient leads to
    it. So if the best optimum has noise, a second search looks for such a feature.
    """
    rates = _step_sizes(evidence, model)
    starts = candidate_starts(small, model, pilot, _CANDIDATES_OF_EACH_KIND, rng)
    vectors, energy = _optima(small, starts, rates, _MODES, rng)
    if small.split(vectors[:1])[1] * small.signal_variance(vectors[:1]) > _VISIBLE_NOISE:
        narrow = narrow_starts(small, model, pilot, starts.flatten(0, 1)[::2], rng)
        more, their_energy = _optima(small, narrow[None], rates, _MODES // 2, rng)
        energy, order = torch.cat([energy, their_energy]).topk(_MODES, largest=False)
        vectors = torch.cat([vectors, more])[order]
    if len(small.y) < len(evidence.y):
        kept = min(max(_affordable(evidence) // (2 * _FEWEST_REFINING_STEPS), 2), _MODES)
        vectors = vectors[evidence.value(vectors).nan_to_num(math.inf).argsort()[:kept]]
        steps = min(
            max(_affordable(evidence) // kept, _FEWEST_REFINING_STEPS), _MOST_REFINING_STEPS
        )
        vectors, energy = _anneal(evidence, vectors, rates, steps, rng)
    if not energy[0].isfinite():
        raise ValueError("no start of the hidden layers gave a positive definite covariance")
    margin = _MARGIN + _MARGIN_PER_ROW * min(len(evidence.y), _MARGIN_ROWS)
    return vectors[energy <= energy[0] + margin]


def _sample(evidence: Evidence, modes: Tensor, iterations: int, rng: np.random.Generator) -> Tensor:
    """Two chains from each mode, whitened by its own curvature: (iterations, chains, k)."""
    k = modes.shape[1]
    turns = [place % len(modes) for place in range(_MODES)]
    spreads = torch.stack([evidence.laplace_spread(mode)[:k, :k] for mode in modes])

    @captured
    def potential(position: Tensor) -> tuple[Tensor, Tensor]:
        energy, gradient = evidence(position.flatten(0, 1))
        return energy.view(position.shape[:2]), gradient.view_as(position)

    chains = start_chains(potential, modes[turns, None].repeat(1, 2, 1), spreads[turns])
    chains = replace(chains, step=_FIRST_STEP_SHARE * chains.step)
    run = run_chains(potential, chains, iterations, _LEAPFROGS, rng, target_acceptance=0.65)
    return run.positions.flatten(1, 2)


def infer_layers(
    x: Tensor, y: Tensor, layers: int, width: int, varying_noise: bool, rng: np.random.Generator
) -> tuple[Evidence, Hyperparameters, str]:
    """The model for standardised data, draws from its posterior, and the sampler that made them.

    That is "hmc", or "laplace" where chains would cost too much: predictions then average over the
    optima, and a Gaussian at the best of them describes the hyperparameters.
    """
    pilot = pilot_fit(x, y, rng)
    functions = min(max(len(x) // _ROWS_PER_FUNCTION, _FEWEST_FUNCTIONS), _MOST_FUNCTIONS)
    basis = SmoothBasis.of(x, pilot.lengthscales, _REACH, functions, rng)
    model = LayeredCovarianceModel(basis, layers, width)
    plateau = y.unique(return_counts=True)[1].max() > max(2, _PLATEAU_SHARE * len(y))
    least_noise = _PLATEAU_NOISE if plateau else 0.0
    evidence = Evidence(model, x, y, torch.ones_like(x[:, :1]), least_noise=least_noise)
    if varying_noise:
        evidence = with_varying_noise(evidence, rng)
    small = evidence.rows(permutation(rng, len(x), x)[:_SEARCH_ROWS])
    modes = _search(evidence, model, pilot, small, rng)

    iterations = min(_affordable(evidence) // (2 * _MODES * _LEAPFROGS), _ITERATIONS)
    if iterations < _FEWEST_ITERATIONS:  # so many rows leave little doubt within a mode
        signal = evidence.signal_variance(modes[:1])
        spread = small.laplace_spread(modes[0]) * math.sqrt(len(small.y) / len(y))
        found = laplace_hyperparameters(evidence, modes[0], signal, spread, rng)
        kept = 2 ** (len(modes).bit_length() - 1)  # so that mixtures pair off with other models'
        return evidence, replace(found, vectors=modes[:kept]), "laplace"
    positions = _sample(evidence, modes, iterations, rng)
    draws = torch.cat([modes[:1], positions[-_FEWEST_ITERATIONS:].flatten(0, 1)])
    vectors = (
        positions[[-1, iterations // 2]].flatten(0, 1) if len(y) <= _FEW_ROWS else positions[-1]
    )
    return evidence, described(evidence, vectors, draws, signal_draws(evidence, draws, rng)), "hmc"
