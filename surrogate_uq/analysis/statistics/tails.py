"""Moments under heavy-tailed inputs, and the share of a statistic that comes from past the runs.

A quarter of the variance of lognorm(1.5) lies beyond the largest of 8,192 points, so plain sampling
understates it and cannot tell that it does. Extra points are spread evenly over the normal scores
of each heavy tail, and all points are weighted by the balance heuristic of importance sampling.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import special, stats

from surrogate_uq.analysis.inputs import Inputs
from surrogate_uq.analysis.statistics.monte_carlo import BATCHES, PathValues, batched_unit_points
from surrogate_uq.core.marginals import quantiles
from surrogate_uq.numerics.tensors import Array
from surrogate_uq.records import record

_FIRST, _LAST = 2.0, 7.0  # normal scores; at 7, float64 still resolves the probability to 0.01%
_HEAVY_FROM, _HEAVY_SHARE = 3.0, 0.04  # of the variance; a normal tail holds 1.5% past that score
_TAIL_POINTS = 512  # for each tail
_CONVERGING = 0.7  # the last unit of scores adds less than this share of what the one before did
_COMPARED_PATHS = 32


def _heavy_tails(inputs: Inputs) -> list[tuple[int, int]]:
    """Each one's input, and its side as -1 or 1."""
    scores = np.linspace(-_LAST, _LAST, 57)
    found = []
    for column, marginal in enumerate(inputs.marginals.values()):
        if not (hasattr(marginal, "support") and np.isinf(marginal.support()).any()):
            continue
        values = quantiles(marginal, special.ndtr(scores))
        terms = stats.norm.pdf(scores) * (values - np.median(values)) ** 2
        far = {side: terms[side * scores > _HEAVY_FROM].sum() for side in (-1, 1)}
        found += [(column, side) for side in far if _HEAVY_SHARE * terms.sum() < far[side] < np.inf]
    return found


def _converges(terms: Array, depth: Array) -> NDArray[np.bool_]:
    """Whether most paths' sums of `terms`, of shape (paths, points, ...), die away with depth."""
    last, before = (terms[:, np.ceil(_LAST - depth) == k].sum(1) for k in (1, 2))
    return np.mean(last <= _CONVERGING * before, 0) >= 0.5


@record("tail_moments")
@dataclass(frozen=True, eq=False)
class TailMoments:
    """For each path and batch, the mean and the mean squared deviation; NaN if there is none."""

    means: Array  # (paths, BATCHES, *output shape)
    squares: Array

    @classmethod
    def of(
        cls,
        paths: Callable[[Array], Array],
        inputs: Inputs,
        unit: Array,
        values: Array,
        rng: np.random.Generator,
    ) -> Self | None:
        """From the `values` of `paths` at the batched `unit` points. None without a heavy tail."""
        if not (tails := _heavy_tails(inputs)):
            return None
        parts = [unit]
        for column, side in tails:
            parts.append(batched_unit_points(rng, _TAIL_POINTS, unit.shape[1]))
            scores = _FIRST + (_LAST - _FIRST) * parts[-1][:, column]
            parts[-1][:, column] = special.ndtr(side * scores)
        batch = np.concatenate([np.arange(len(part)) * BATCHES // len(part) for part in parts])
        points, (columns, sides) = np.vstack(parts), np.transpose(tails)
        depths = sides * special.ndtri(points[:, columns])
        denser = (depths > _FIRST) / ((_LAST - _FIRST) * stats.norm.pdf(depths))
        weights = 1 / (len(unit) + _TAIL_POINTS * denser.sum(1))
        by_batch = weights * (batch == np.arange(BATCHES)[:, None])
        by_batch /= by_batch.sum(1, keepdims=True)

        values = np.concatenate([values, paths(inputs.from_unit_cube(points[len(unit) :]))], 1)
        means = np.einsum("bn,pn...->pb...", by_batch, values)
        squares = (values - means.mean(1, keepdims=True)) ** 2
        centred = np.abs(values - np.median(values[:, : len(unit)], 1, keepdims=True))
        has_mean, has_variance = (
            _converges(np.einsum("n,pn...->pn...", weights, centred**power), depths.max(1))
            for power in (1, 2)
        )
        squares = np.einsum("bn,pn...->pb...", by_batch, squares)
        return cls(np.where(has_mean, means, np.nan), np.where(has_variance, squares, np.nan))

    def at(self, index: tuple[int, ...]) -> Self:
        place: Any = (..., *index)
        return type(self)(self.means[place], self.squares[place])


def outside_share(
    outside: NDArray[np.bool_], values: PathValues | None = None, tails: TailMoments | None = None
) -> float:
    """The probability `outside` the runs, or the share of a variance that is lost without it.

    The larger counts. `values` has shape (paths, points, ...); for a field, only the first does.
    """
    if not isinstance(values, np.ndarray) or not outside.any() or (~outside).sum() < 2:
        return float(outside.mean())
    values = values[:_COMPARED_PATHS]
    whole: Any = tails.squares[:_COMPARED_PATHS].mean(1) if tails else values.var(1)
    kept = np.divide(values[:, ~outside].var(1), whole, out=np.ones_like(whole), where=whole != 0)
    return float(max(outside.mean(), 1 - np.median(np.nan_to_num(kept), 0).min()))
