"""The posterior of the input, given noisy readings of some of the outputs.

Each component of the input density is updated by iterated posterior linearisation. The surrogate
is replaced by a linear map that fits it over the current posterior; what that map misses, and the
surrogate's own error, join the sensors' noise; and Bayes' rule for the linear model gives the next
posterior. No derivatives are needed, so a low-fidelity function may be anything.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
import torch
from scipy import special
from torch import Tensor

from surrogate_uq.core.process import Draws, Process
from surrogate_uq.fields.density import InputDensity
from surrogate_uq.fields.process import FieldModel
from surrogate_uq.numerics.linalg import cholesky, diagonal, log_determinant, solve_upper
from surrogate_uq.numerics.mixture import Mixture
from surrogate_uq.numerics.random import normal
from surrogate_uq.records import record

_COMPONENTS = 16  # Gaussians in the posterior; each distinct one is iterated
_ITERATIONS = 8  # at most; each evaluates the surrogate along every axis of the posterior
_SETTLED = 0.1  # a step of this many posterior standard deviations, in the mean square, is the last
_UNPATTERNED = 0.05  # share of the model's error variance that is also counted as independent
_FIRST_SENSORS = 256  # the first update runs on every component, so it uses only a subset
_LEAST_NOISE = 1e-5  # of the output's spread
_NOISE_LEVELS = 10.0 ** np.arange(-3, 0.1, 1 / 3)  # likewise, if it is to be inferred


class _Belief(NamedTuple):
    """A component's w, whose prior is standard normal, is mean + factor @ standard normal."""

    mean: Tensor
    factor: Tensor
    log_evidence: float = 0.0


class _Linear(NamedTuple):
    """readings ≈ level + w @ slopes + standard normal @ errors."""

    level: Tensor  # (sensors,)
    slopes: Tensor  # (dimensions of w, sensors)
    errors: Tensor  # (k, sensors)


def _condition(model: _Linear, readings: Tensor, noise: Tensor) -> _Belief:
    """Bayes' rule. The errors' weights come first among the unknowns, and are integrated out."""
    errors = len(model.errors)
    std = (noise.square() + _UNPATTERNED * model.errors.square().sum(0)).sqrt()
    misfit, slopes = (readings - model.level) / std, torch.cat([model.errors, model.slopes]) / std
    precision = slopes @ slopes.T
    diagonal(precision).add_(1)
    root = cholesky(precision)[0]
    mean = torch.cholesky_solve(slopes @ misfit[:, None], root)[:, 0]
    cost = (misfit - mean @ slopes).square().sum() + mean @ mean + log_determinant(root)
    factor = solve_upper(root[errors:, errors:], torch.diag(root.new_ones(len(model.slopes))))
    return _Belief(mean[errors:], factor, -float(cost / 2 + std.log().sum()))


def _update(model: _Linear, readings: Tensor, noise: Tensor | None, scale: Tensor) -> _Belief:
    """Unknown noise gets its posterior mean variance, under a prior flat in its logarithm."""
    if noise is not None:
        return _condition(model, readings, noise.maximum(_LEAST_NOISE * scale))
    trials = [_condition(model, readings, level * scale) for level in _NOISE_LEVELS]
    evidence = scale.new_tensor([trial.log_evidence for trial in trials])
    level = (evidence.softmax(0) @ scale.new_tensor(_NOISE_LEVELS**2)).sqrt()
    found = _condition(model, readings, level * scale)
    return found._replace(log_evidence=float(evidence.logsumexp(0)))


def _strata(log_weights: list[float]) -> list[int]:
    """_COMPONENTS indices, each about as often as its weight says."""
    levels = (np.arange(_COMPONENTS) + 0.5) / _COMPONENTS
    return np.searchsorted(special.softmax(log_weights).cumsum(), levels).tolist()


class Inverter:
    """`complete` turns flat inputs into the packed points that `process` takes.

    `scale` is the spread of each of its outputs.
    """

    def __init__(
        self,
        process: FieldModel,
        scale: Tensor,
        density: InputDensity,
        complete: Callable[[Tensor], Tensor],
        rng: np.random.Generator,
    ) -> None:
        self._process, self._density, self._complete = process, density, complete
        self._scale = scale
        sizes, like = [density.factors.shape[2], len(density.rest)], density.modes
        half = normal(rng, (min(max(2 * sizes[0], 16), 48), sum(sizes)), like)
        half /= half.square().mean(0).sqrt()
        self._shocks, self._rest_shocks = torch.cat([half, -half]).split(sizes, 1)
        self._prior = _Belief(like.new_zeros(sizes[0]), torch.diag(like.new_ones(sizes[0])))
        self._at_priors = lru_cache(1)(self._linearise_priors)  # rows often share their sensors

    def _scores(self, component: int, w: Tensor) -> Tensor:
        return self._density.means[component] + w @ self._density.factors[component].T

    def _linearise(self, component: int, belief: _Belief, sensors: Sequence[int]) -> _Linear:
        """Slopes from a step along each axis of the belief; level and misfit from its samples."""
        steps, columns = belief.factor.T, list(sensors)
        on_axes = self._scores(component, belief.mean + torch.cat([0 * steps[:1], steps / 2]))
        drawn = self._scores(component, belief.mean + self._shocks @ steps)
        inputs = [self._density.inputs(on_axes), self._density.inputs(drawn, self._rest_shocks)]
        points = self._complete(torch.cat(inputs))
        values = self._process.mean(points)[:, columns]
        centre, stepped, sampled = values.split([1, len(steps), len(drawn)])
        changes = 2 * (stepped - centre)
        missed = sampled - self._shocks @ changes
        errors = [(missed - missed.mean(0)) / math.sqrt(len(missed) - 1)]
        errors.append(self._process.error_factor(points[-1], columns))
        slopes = torch.linalg.solve(steps, changes)
        return _Linear(missed.mean(0) - belief.mean @ slopes, slopes, torch.cat(errors))

    def _linearise_priors(self, sensors: tuple[int, ...]) -> list[_Linear]:
        return [self._linearise(k, self._prior, sensors) for k in range(len(self._density.means))]

    def __call__(self, observed: Tensor, noise: Tensor | None) -> "InputPosterior":
        """Rows of outputs, NaN where there is no sensor, and their noise if it is known."""
        means, factors = [], []
        for row, readings in enumerate(observed):
            found = self._invert(readings, None if noise is None else noise[row])
            means.append(torch.stack([self._scores(k, belief.mean) for k, belief in found]))
            factors.append(torch.stack([self._density.factors[k] @ b.factor for k, b in found]))
        return InputPosterior(self._density, torch.stack(means), torch.stack(factors))

    def _invert(self, readings: Tensor, noise: Tensor | None) -> list[tuple[int, _Belief]]:
        """Equally likely components. Only those still likely after a first update are iterated."""
        scale = self._scale
        # An output that never varies says nothing about the input.
        sensors = (~readings.isnan() & (scale > 0)).nonzero()[:, 0].tolist()

        def update(model: _Linear, at: list[int]) -> _Belief:
            return _update(model, readings[at], None if noise is None else noise[at], scale[at])

        some = sorted(np.random.default_rng(0).permutation(sensors)[:_FIRST_SENSORS].tolist())
        first = [update(model, some) for model in self._at_priors(tuple(some))]

        @cache
        def refined(component: int) -> _Belief:
            belief = first[component]
            for _ in range(_ITERATIONS):
                before = belief.mean
                belief = update(self._linearise(component, belief, sensors), sensors)
                step = torch.linalg.solve(belief.factor, belief.mean - before)
                if step.square().mean() < _SETTLED**2:
                    break
            return belief

        if len(first) == 1:
            return [(0, refined(0))]
        chosen = _strata([belief.log_evidence for belief in first])
        gains = [refined(k).log_evidence - first[k].log_evidence for k in chosen]
        return [(chosen[place], refined(chosen[place])) for place in _strata(gains)]


@record("input_posterior")
@dataclass(frozen=True, eq=False)
class InputPosterior(Process):
    """An equal mixture of Gaussians over the scores. A point is the number of a row of readings."""

    density: InputDensity
    means: Tensor  # (rows, components, m)
    factors: Tensor  # (rows, components, m, dimensions of w)

    def marginals(self, x: Tensor, noise: bool) -> Mixture:
        rows, density = x[:, 0].round().long(), self.density
        variances = [
            torch.stack([(f.T @ density.modes).square().sum(0) for f in self.factors[row]])
            for row in rows
        ]
        means = density.inputs(self.means[rows].transpose(0, 1))
        return Mixture(means, torch.stack(variances, 1) + density.rest.square().sum(0))

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        rows, components, _, dimensions = self.factors.shape
        owner = rng.integers(components, size=count).tolist()
        shocks = normal(rng, (count, rows, dimensions, 1), self.means)
        steps = [self.factors[:, k] @ shock for k, shock in zip(owner, shocks, strict=True)]
        scores = self.means[:, owner].transpose(0, 1) + torch.stack(steps)[..., 0]
        rest = normal(rng, (count, rows, len(self.density.rest)), scores)

        def values(x: Tensor) -> Tensor:
            index = x[:, 0].round().long()
            return self.density.inputs(scores[:, index], rest[:, index])

        return Draws(values, lambda x: x.new_zeros(1, 1, 1))
