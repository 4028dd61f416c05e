"""Finding the mode of an exact GP's hyperparameters, and drawing from their posterior."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from scipy import special
from torch import Tensor

from surrogate_uq.kernels.covariance import SlopedModel
from surrogate_uq.models.exact.evidence import Evidence
from surrogate_uq.numerics.optimise.lbfgs import minimise
from surrogate_uq.numerics.optimise.newton import minimise_damped
from surrogate_uq.numerics.random import normal, permutation, strata
from surrogate_uq.numerics.runtime.capture import captured
from surrogate_uq.numerics.sampling.hmc import run_chains, start_chains

# The search starts on about _FIRST_ROWS rows and triples them, up to MOST_SEARCH_ROWS.
_FIRST_ROWS = 300
MOST_SEARCH_ROWS = 3000
_COSTLY_SEARCH_ROWS = 1200  # over the square root of a kernel's cost, which bounds its memory too
_START_NOISES = (-2.0, -6.0, -14.0)  # log g: noisy, slightly noisy and exact data
_RETRIED_NOISES = (-16.0, -12.0, -8.0, -5.0)  # log g
# A search stops on gains in the log posterior below these. Rounding grows with the rows.
FIRST_TOLERANCE, _TOLERANCE_PER_ROW = 0.02, 5e-4
_TOLERANCE_PER_PARAMETER = 0.002  # of Newton's method; the posterior's own spread is 0.5 for each
_RESTART_FLOPS = 4e8  # for one Newton step from every start, so large problems get few starts


class _Effort(NamedTuple):
    """Sampling gets a fixed amount of arithmetic, so it does most where the data say least."""

    flops: float
    chains: int  # at most; each adds to the cost of a prediction
    leapfrogs: int
    doubling: int  # the chains double only while each keeps this many iterations
    start: float  # from the mode, as a share of a Laplace draw's distance: a full one overshoots


_USUAL, _THOROUGH = _Effort(4e9, 8, 4, 3, 0.7), _Effort(6e10, 32, 5, 6, 0.0)
_KERNEL_FLOPS = 1500  # what an entry of K and its gradient cost, beside the n of factorising
_MOST_SAMPLED_ROWS = 1500
_ACCEPTANCE = 0.7
_FEWEST_CHAINS, _ITERATIONS = 4, (2, 16)  # the fewest and most iterations
_LAPLACE_DRAWS = 256
_FEWEST_REPORTED = 64  # fewer draws cannot show a 95% interval


@dataclass(frozen=True, eq=False)
class Mode:
    vector: Tensor
    value: float
    evidence: Evidence  # of the rows that the search used


@dataclass(frozen=True, eq=False)
class Hyperparameters:
    """Vectors to predict with, and a larger set that describes the posterior."""

    vectors: Tensor  # (S, k)
    theta: Tensor  # (1 + draws, ·): the mode, then the draws
    noise_variance: Tensor  # (1 + draws, kinds): σ² g
    signal_variance: Tensor  # (1 + draws,)


def descend(
    evidence: Evidence, starts: list[Tensor], spread: Tensor, tolerance: float, steps: int = 100
) -> Mode:
    """The best end of L-BFGS from each start, in the coordinates that `spread` whitens."""

    @captured
    def objective(start: Tensor, white: Tensor) -> tuple[Tensor, Tensor]:
        value, gradient = evidence(torch.addmv(start, spread, white)[None])
        return value[0], gradient[0] @ spread

    def search(start: Tensor) -> Mode:
        origin = torch.zeros_like(start)
        found = minimise(
            partial(objective, start), origin, tolerance=tolerance, max_iterations=steps
        )
        return Mode(start + spread @ found.point, found.value, evidence)

    return min(map(search, starts), key=lambda mode: mode.value)


def newton_tolerance(evidence: Evidence, least: float = FIRST_TOLERANCE) -> float:
    return max(least, _TOLERANCE_PER_PARAMETER * len(evidence.prior[0]))


def newton_search(evidence: Evidence, starts: list[Tensor], tolerance: float) -> Mode:
    """The best end of Newton's method from each start, for a `SlopedModel`."""
    scale, tolerance = first_spread(evidence).diagonal(), newton_tolerance(evidence, tolerance)
    vector, value = minimise_damped(evidence.expansion, torch.stack(starts), scale, tolerance)
    return Mode(vector, value, evidence)


def first_spread(evidence: Evidence) -> Tensor:
    """A scale for the steps of a search, from the prior alone, before any curvature is known."""
    return torch.diag(0.5 * evidence.prior[1].sqrt())


def _starts(evidence: Evidence, rng: np.random.Generator) -> list[Tensor]:
    """The best start at each trial level of noise; with no noise to learn, all, best first.

    The noisiest comes first. Noise falls readily, but once tiny it has no gradient to rise by.
    """
    thetas = evidence.model.starts(rng)
    k, kinds = thetas.shape[1], evidence.learned.shape[1]
    levels = thetas.new_tensor(_START_NOISES if kinds else _START_NOISES[:1])
    vectors = evidence.prior[0].repeat(len(levels), len(thetas), 1)
    vectors[..., :k], vectors[..., evidence.noise_columns] = thetas, levels[:, None, None]
    values = evidence.value(vectors.flatten(0, 1)).nan_to_num(math.inf).view(len(levels), -1)
    if not kinds:
        return list(vectors[0, values[0].argsort()])
    return [vectors[level, best] for level, best in enumerate(values.argmin(1))]


def _gradient_flops(evidence: Evidence) -> float:
    n, model = len(evidence.y), evidence.model
    return n * n * (n + _KERNEL_FLOPS * model.cost) + model.overhead


def _newton_starts(evidence: Evidence, starts: list[Tensor]) -> list[Tensor]:
    """Newton's method crosses levels of noise easily, so the middle ones give way to detours."""
    assert isinstance(evidence.model, SlopedModel)
    if len(starts) > 1:
        starts = [starts[0], starts[-1], *evidence.model.detours(starts[-1])]
    return starts[: max(1, int(_RESTART_FLOPS / _gradient_flops(evidence)))]


def _with_noise_retried(evidence: Evidence, vector: Tensor) -> Tensor:
    """The vector, with its noise raised if these rows show some that fewer rows hid."""
    noise = evidence.noise_columns
    if not (vector[noise] < _RETRIED_NOISES[-1]).any():
        return vector
    trials = vector.repeat(1 + len(_RETRIED_NOISES), 1)
    trials[1:, noise] = trials[1:, noise].maximum(vector.new_tensor(_RETRIED_NOISES)[:, None])
    return trials[evidence.value(trials).nan_to_num(math.inf).argmin()]


def _most_rows(evidence: Evidence) -> int:
    cost = evidence.model.cost
    return MOST_SEARCH_ROWS if cost == 1 else int(_COSTLY_SEARCH_ROWS / math.sqrt(cost))


def find_mode(
    evidence: Evidence, rng: np.random.Generator, restarts: int = 3, start: Tensor | None = None
) -> Mode:
    """The best of `restarts` searches on a subset of the rows, refined on ever more of them.

    Given a `start`, there is one search from it. A costly kernel gets fewer rows.
    """
    order = permutation(rng, len(evidence.y), evidence.y)
    sizes = [min(len(order), _most_rows(evidence))]
    while sizes[0] > 1.5 * _FIRST_ROWS:  # a smaller stage would save too little
        sizes.insert(0, max(_FIRST_ROWS, sizes[0] // 3))
    stage = evidence.rows(order[: sizes[0]])
    starts = _starts(stage, rng)[:restarts] if start is None else [start]
    newton = isinstance(evidence.model, SlopedModel) and evidence.noise_basis is None
    if newton:
        mode = newton_search(stage, _newton_starts(stage, starts), FIRST_TOLERANCE)
    else:
        mode = descend(stage, starts, first_spread(evidence), FIRST_TOLERANCE)
    if not math.isfinite(mode.value):
        raise ValueError("the kernel gave no positive definite covariance matrix at any start")
    k = len(mode.vector)
    for size in sizes[1:]:
        larger = evidence.rows(order[:size])
        start = _with_noise_retried(larger, mode.vector)
        if newton:
            mode = newton_search(larger, [start], size * _TOLERANCE_PER_ROW)
        else:
            spread = stage.laplace_spread(start)[:k, :k] * math.sqrt(len(stage.y) / size)
            mode = descend(larger, [start], spread, size * _TOLERANCE_PER_ROW)
        stage = larger
    return mode


def signal_draws(evidence: Evidence, vectors: Tensor, rng: np.random.Generator) -> Tensor:
    """σ² for each vector: where it was integrated out, stratified draws from its posterior."""
    signal = evidence.signal_variance(vectors)
    if evidence.known is not None or len(vectors) == 1:
        return signal
    chi_squared = special.chdtri(evidence.dof, strata(rng, len(vectors)))
    return signal * signal.new_tensor(evidence.dof / chi_squared)


def _sampling_plan(evidence: Evidence, effort: _Effort) -> tuple[int, int]:
    """Chains and iterations."""
    transitions = int(effort.flops / (_gradient_flops(evidence) * effort.leapfrogs))
    power_of_two = 2 ** (transitions // effort.doubling).bit_length() // 2
    chains = int(np.clip(power_of_two, _FEWEST_CHAINS, effort.chains))
    return chains, int(np.clip(transitions // chains, *_ITERATIONS))


def _chain_starts(mode: Mode, spread: Tensor, chains: int, rng: np.random.Generator) -> Tensor:
    """Gaussian draws, which save most of a warm-up. Those far off a curved ridge are drawn in."""
    steps = normal(rng, (chains, len(spread)), spread) @ spread.T
    plausible = mode.evidence.value(mode.vector + steps) < mode.value + len(spread)
    return mode.vector + torch.where(plausible[:, None], steps, steps / 4)


def described(
    evidence: Evidence, vectors: Tensor, draws: Tensor, signal: Tensor
) -> Hyperparameters:
    """`draws` are the mode and then draws from the posterior, with `signal` their σ²."""
    theta, noise, _ = evidence.split(draws)
    return Hyperparameters(vectors, theta, noise * signal[:, None], signal)


def laplace_hyperparameters(
    evidence: Evidence, vector: Tensor, signal: Tensor, spread: Tensor, rng: np.random.Generator
) -> Hyperparameters:
    """`vector` and its σ², described by Gaussian draws with the covariance factor `spread`."""
    steps = normal(rng, (1 + _LAPLACE_DRAWS, len(spread)), spread) @ spread.T
    steps[0] = 0
    noise_steps = steps[:, evidence.noise_columns]
    # Where noise is undetectable, the likelihood is flat below the mode and falls above it.
    rise = (noise_steps + steps[:, -1:]).clamp_min(0)  # of log σ² g
    noise_steps -= rise - rise.log1p()
    draws = vector + steps[:, : len(vector)]
    return described(evidence, vector[None], draws, signal * steps[:, -1].exp())


def infer_hyperparameters(
    evidence: Evidence,
    rng: np.random.Generator,
    sample: bool = True,
    restarts: int = 3,
    start: Tensor | None = None,
) -> Hyperparameters:
    """The mode, and with `sample` the ends of short HMC chains that start around it.

    Where the chains give too few draws to describe the posterior, the Laplace approximation does.
    Past _MOST_SAMPLED_ROWS rows the posterior is too narrow to matter, and the mode stands for it.
    """
    mode = find_mode(evidence, rng, restarts, start)
    evidence, vectors, k = mode.evidence, mode.vector[None], len(mode.vector)
    spread, signal = evidence.laplace_spread(mode.vector), evidence.signal_variance(vectors)
    if sample and len(evidence.y) <= _MOST_SAMPLED_ROWS:
        effort = _THOROUGH if evidence.model.sensitive else _USUAL
        chains, iterations = _sampling_plan(evidence, effort)
        starts = vectors.repeat(chains, 1)
        if effort.start:
            starts = _chain_starts(mode, effort.start * spread[:k, :k], chains, rng)
        state = start_chains(evidence, starts, spread[:k, :k])
        run = run_chains(captured(evidence), state, iterations, effort.leapfrogs, rng, _ACCEPTANCE)
        vectors, draws = run.last.position, run.positions[iterations // 2 :].flatten(0, 1)
        if len(draws) >= _FEWEST_REPORTED:
            signal = torch.cat([signal, signal_draws(evidence, draws, rng)])
            return described(evidence, vectors, torch.cat([mode.vector[None], draws]), signal)
    return replace(
        laplace_hyperparameters(evidence, mode.vector, signal, spread, rng), vectors=vectors
    )
