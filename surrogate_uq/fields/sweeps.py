"""Learned correction sweeps, for an input and an output that are fields on one domain.

An iterative solver multiplies coefficient fields with derivatives of its current solution, point
by point, and then applies a smoother that is nearly diagonal in some basis. A sweep has the same
form, with both parts learned from the runs:

    c ← c + Σₜ wₜ ⊙ Φᵀ(aₜ · bₜ)

c are the output's coefficients in a separable basis Φ, the principal axes along each grid axis.
aₜ is 1, an input channel or one of its first derivatives. bₜ is 1, or a channel of the current
output or one of its first or second derivatives. The few products t that help most are kept.
Each mode then has one weight for each product, found by least squares, so a few hundred
runs determine them well.
"""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import product
from typing import Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from surrogate_uq.fields.layout import FieldLayout, along
from surrogate_uq.numerics.linalg import diagonal
from surrogate_uq.numerics.pca import principal_axes
from surrogate_uq.records import record

# By the number of grid axes: points at which products are formed, and modes, along each axis.
_WORKING_POINTS = {1: 129, 2: 25, 3: 13}
_MODES = {1: 64, 2: 16, 3: 8}
_MOST_SWEEPS = 5  # each raises the degree of the model as a polynomial in the input
_MOST_TERMS = 7  # kept in one sweep; a prediction forms each of them
_MOST_PRODUCTS = 160  # candidates for them; with too many channels, no sweeps are tried
_MOST_ROWS = 1024  # many more than the weights of a mode need
_TERM_GAIN, _SWEEP_GAIN = 0.02, 0.1  # the least shares of the squared error that are worth removing
_RIDGE = 1e-6  # keeps nearly collinear terms solvable
_STEADY_SHARE = 0.25  # of the error variance, which does not follow the last correction


def _orders(axes: int, highest: int) -> list[tuple[int, ...]]:
    """No derivative, then each unmixed one up to `highest`."""
    unmixed = product(range(1, highest + 1), np.eye(axes, dtype=int))
    return [(0,) * axes, *(tuple((order * unit).tolist()) for order, unit in unmixed)]


def _products(inputs: FieldLayout, outputs: FieldLayout) -> list[tuple[int, int]]:
    """Pairs of an input factor and an output factor. Factor 0 is the constant."""
    axes = len(outputs.grid)
    counts = 1 + inputs.channels * (1 + axes), 1 + outputs.channels * (1 + 2 * axes)
    return list(product(range(counts[0]), range(counts[1])))[1:]


def can_sweep(inputs: FieldLayout, outputs: FieldLayout) -> bool:
    alike = len(inputs.grid) == len(outputs.grid) and len(outputs.grid) in _MODES
    return alike and len(_products(inputs, outputs)) <= _MOST_PRODUCTS


def _samplers(size: int, points: int, like: Tensor) -> list[Tensor]:
    """(points, size) matrices for local means of a field and of its first two differences."""
    distance = np.abs(np.linspace(0, 1, points)[:, None] - np.linspace(0, 1, size))
    means = np.maximum(1 - distance * (min(points, size) - 1), 0)
    means /= means.sum(1, keepdims=True)
    centres = np.arange(size).clip(1, size - 2)  # an end borrows its neighbour's stencil
    left, centre, right = (sparse.eye_array(size, format="csr")[centres + k] for k in (-1, 0, 1))
    second = left - 2 * centre + right
    first = (right - left) / 2 + sparse.diags_array(np.arange(size) - centres * 1.0) @ second
    return [like.new_tensor(each) for each in (means, means @ first, means @ second)]


@record("sweep")
@dataclass(frozen=True, eq=False)
class CorrectionSweep:
    terms: Tensor  # (terms, 2): the input factor and the output factor
    weights: Tensor  # (1 + terms, channels, *modes, 1): the constant first


@record("sweeps")
@dataclass(frozen=True, eq=False)
class Sweeps:
    """Working arrays have the runs on their last axis, which makes the matrix products large."""

    inputs: FieldLayout
    outputs: FieldLayout
    bases: tuple[Tensor, ...]  # Φ: (modes, size) for each grid axis
    steps: tuple[CorrectionSweep, ...] = ()
    typical_correction: float = 1.0  # the training runs' mean square, in the last sweep

    @cached_property
    def _input_factors(self) -> list[tuple[int, list[Tensor], Tensor]]:
        return self._factors(self.inputs, 1)

    @cached_property
    def _output_factors(self) -> list[tuple[int, list[Tensor], Tensor]]:
        return [
            (channel, [m @ basis.T for m, basis in zip(matrices, self.bases, strict=True)], mean)
            for channel, matrices, mean in self._factors(self.outputs, 2)
        ]

    def _factors(self, layout: FieldLayout, highest: int) -> list[tuple[int, list[Tensor], Tensor]]:
        """For each factor: its channel, its matrices, and the part that the mean field gives."""
        points = [min(size, _WORKING_POINTS[len(self.bases)]) for size in self.outputs.grid]
        samplers = [_samplers(*n, self.bases[0]) for n in zip(layout.grid, points, strict=True)]
        factors = []
        for channel, orders in product(range(layout.channels), _orders(len(self.bases), highest)):
            matrices = [each[order] for each, order in zip(samplers, orders, strict=True)]
            mean = along(layout.mean_pattern[0, channel, ..., None], matrices, 0)
            factors.append((channel, matrices, mean))
        return factors

    def _coefficients(self, y: Tensor) -> Tensor:
        """(n, P) -> (channels, *modes, n)."""
        return along(self.outputs.arranged(y), self.bases, 2).movedim(0, -1).contiguous()

    def _start(self, u: Tensor, start: Tensor | None) -> Tensor:
        if start is None:
            return u.new_zeros(self.outputs.channels, *map(len, self.bases), len(u))
        return self._coefficients(start)

    def __call__(self, u: Tensor, start: Tensor | None) -> tuple[Tensor, Tensor]:
        """The corrected standardised outputs (n, P), and the size (n, 1) of their likely error.

        That size follows the last correction, and has a mean square of one on the training runs.
        """
        terms, first = _Terms(self, u), self._start(u, start)
        c, correction = first, first
        for step in self.steps:
            correction = _correction(step, terms.projected(c, step.terms.tolist()))
            c = c + correction
        change = along((c - first).movedim(-1, 0), [basis.T for basis in self.bases], 2)
        field = self.outputs.flat(change) if start is None else self.outputs.flat(change) + start
        size = _squares(correction) / self.typical_correction
        return field, (_STEADY_SHARE + (1 - _STEADY_SHARE) * size).sqrt()[:, None]

    @classmethod
    def of(
        cls, inputs: FieldLayout, outputs: FieldLayout, u: Tensor, y: Tensor, start: Tensor | None
    ) -> Self:
        """Learn sweeps from `start` (or the mean) towards `y`, while they still help."""
        rows = slice(_MOST_ROWS)
        u, y, start = u[rows], y[rows], None if start is None else start[rows]
        arranged, most = outputs.arranged(y), _MODES[len(outputs.grid)]
        bases = tuple(
            principal_axes(arranged.movedim(axis + 2, -1).reshape(-1, size), most)
            for axis, size in enumerate(outputs.grid)
        )
        sweeps = cls(inputs, outputs, bases)
        terms, pairs = _Terms(sweeps, u), _products(inputs, outputs)
        c, target = sweeps._start(u, start), sweeps._coefficients(y)
        error = (y if start is None else y - start).square().sum(1)
        beyond = (error - _squares(target - c)).clamp_min(0)  # what no sweep can reach
        for _ in range(_MOST_SWEEPS):
            # A few hard runs would otherwise decide the weights for all.
            weight = 1 / error.maximum(error.median()).clamp_min(1e-100).sqrt()
            weight, candidates = weight / weight.mean(), terms.projected(c, pairs)
            chosen, weights, left = _regress(torch.stack(candidates), target - c, weight)
            if sweeps.steps and not left + weight @ beyond < (1 - _SWEEP_GAIN) * weight @ error:
                break
            step = CorrectionSweep(
                u.new_tensor([pairs[k] for k in chosen], dtype=torch.int64), weights
            )
            correction = _correction(step, [candidates[k] for k in chosen])
            c = c + correction
            error = _squares(target - c) + beyond
            typical = float(correction.square().sum()) / len(u) or 1.0
            sweeps = replace(sweeps, steps=(*sweeps.steps, step), typical_correction=typical)
        return sweeps


class _Terms:
    """The products for one block of runs. Each factor is computed once."""

    def __init__(self, sweeps: Sweeps, u: Tensor) -> None:
        self._outputs, self._inputs = sweeps._output_factors, sweeps._input_factors
        self._u = sweeps.inputs.arranged(u)
        self._known: dict[int, Tensor] = {}
        self._projectors = [matrix.T for matrix in self._outputs[0][1]]

    def _of_input(self, factor: int) -> Tensor:
        if factor not in self._known:
            channel, matrices, mean = self._inputs[factor - 1]
            sampled = along(self._u[:, channel], matrices, 1).movedim(0, -1)
            self._known[factor] = sampled.contiguous().add_(mean)
        return self._known[factor]

    def projected(self, c: Tensor, pairs: list[tuple[int, int]]) -> list[Tensor]:
        """Φᵀ(a · b), of shape (*modes, n), for each pair of factors."""

        @cache
        def of_output(factor: int) -> Tensor:
            channel, matrices, mean = self._outputs[factor - 1]
            return along(c[channel], matrices, 0).add_(mean)

        def term(a: int, b: int) -> Tensor:
            if a and b:
                return self._of_input(a) * of_output(b)
            return self._of_input(a) if a else of_output(b)

        return [along(term(a, b), self._projectors, 0) for a, b in pairs]


def _squares(coefficients: Tensor) -> Tensor:
    """Each run's sum of squares."""
    return coefficients.square().flatten(0, -2).sum(0)


def _correction(step: CorrectionSweep, terms: list[Tensor]) -> Tensor:
    total = torch.addcmul(step.weights[0], step.weights[1], terms[0])
    for weight, term in zip(step.weights[2:], terms[1:], strict=True):
        total.addcmul_(weight, term)
    return total


def _regress(terms: Tensor, target: Tensor, weight: Tensor) -> tuple[list[int], Tensor, float]:
    """Backward elimination among (t, *modes, n) terms, for a (channels, *modes, n) target.

    `weight` is that of each run, and has a mean of one.
    Returns the terms chosen, their weights, and the squared error expected on as many new runs
    (generalised cross-validation). Forward selection would miss the terms of an equation, which
    help only together.
    """
    count, n = len(terms), terms.shape[-1]
    both = torch.cat([terms, target]).flatten(1, -2).transpose(0, 1)  # (modes, t + channels, n)
    level = (both * weight).mean(-1, keepdim=True)
    both = (both - level) * weight.sqrt()
    size = both.norm(dim=-1, keepdim=True)
    # A mode that a term hardly reaches holds only rounding, which must not be magnified.
    size = size.maximum(1e-7 * size.amax(0)).clamp_min(1e-150)
    size[:, count:] = 1
    both = both / size
    gram = both @ both.mT
    diagonal(gram)[:, :count] += _RIDGE
    inverse = torch.linalg.inv(gram[:, :count, :count])
    slopes = inverse @ gram[:, :count, count:]
    left = float(diagonal(gram)[:, count:].sum() - (slopes * gram[:, :count, count:]).sum())

    def expected(error: float, kept: int) -> float:
        return error / max(1 - (kept + 1) / n, 1 / n) ** 2

    chosen = list(range(count))
    while (kept := len(chosen)) > 1:
        loss, place = (slopes.square().sum(2) / diagonal(inverse))[:, chosen].sum(0).min(0)
        needed = expected(left, kept) < (1 - _TERM_GAIN) * expected(left + float(loss), kept - 1)
        if needed and kept <= min(_MOST_TERMS, n // 3):
            break
        worst = chosen.pop(int(place))
        pivot = inverse[:, :, worst, None] / inverse[:, worst, worst, None, None]
        slopes, inverse = (
            slopes - pivot * slopes[:, worst, None],
            inverse - pivot * inverse[:, worst, None],
        )
        left += float(loss)

    rows = gram[:, chosen]
    slopes = torch.linalg.solve(rows[:, :, chosen], rows[:, :, count:]) / size[:, chosen]
    constant = level[:, count:].mT - level[:, chosen].mT @ slopes
    weights = torch.cat([constant, slopes], 1).permute(1, 2, 0)
    return chosen, weights.reshape(-1, *target.shape[:-1], 1), expected(left, kept)
