"""Curves that each have their own coordinates, on one grid."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from scipy.interpolate import CubicSpline, PchipInterpolator, make_interp_spline

from surrogate_uq.numerics.tensors import Array

Interpolator = Callable[[Array, Array], Callable[[Array], Array]]

MOST_POINTS = 4096  # of a grid that is made here
_FEWEST_POINTS = 128
_GOOD_ENOUGH = 1e-3  # of the spread between runs: what the grid may lose of a run's own points
_LEAST_REACH = 0.25  # the share of the runs that must reach a coordinate for it to be modelled
_TRIED_RUNS = 24
_INTERPOLATORS: tuple[Interpolator, ...] = (
    CubicSpline,
    PchipInterpolator,  # for jumps and kinks, at which a spline rings
    partial(make_interp_spline, k=1),  # for noise
)


def best_interpolator(coordinates: Sequence[Array], curves: Sequence[Array]) -> Interpolator:
    """The one that best predicts the odd points of some runs from the even ones."""
    runs = [run for run in zip(coordinates, curves, strict=True) if len(run[0]) > 4][:_TRIED_RUNS]

    def error(interpolator: Interpolator) -> float:
        with np.errstate(over="ignore"):  # PCHIP takes the inverse of slopes that all but vanish
            misses = [interpolator(t[::2], y[::2])(t[1:-1:2]) - y[1:-1:2] for t, y in runs]
        return sum(float(np.abs(each).sum()) for each in misses)

    return min(_INTERPOLATORS, key=error)


def resampled(
    coordinates: Sequence[Array], curves: Sequence[Array], places: Sequence[Array] | Array
) -> Array:
    """(runs, points): each curve at its own row of `places`, and NaN beyond its ends."""
    interpolator, rows = best_interpolator(coordinates, curves), []
    for t, y, at in zip(coordinates, curves, places, strict=True):
        inside = at.clip(t[0], t[-1])
        with np.errstate(over="ignore"):
            values = interpolator(t, y)(inside)
        rows.append(np.where(np.abs(inside - at) <= 1e-9 * (t[-1] - t[0]), values, np.nan))
    return np.array(rows)


def in_order(t: Array, y: Array) -> tuple[Array, Array]:
    """The finite points by rising coordinate. Of a repeated coordinate, the last value counts."""
    known = np.isfinite(t) & np.isfinite(y)
    t, last = np.unique(t[known][::-1], return_index=True)
    return t, y[known][::-1][last]


def common_grid(coordinates: Sequence[Array], curves: Sequence[Array]) -> Array:
    """A grid over the range that enough runs reach, dense where their points are."""
    starts, ends = (np.sort([t[end] for t in coordinates]) for end in (0, -1))
    needed = min(max(round(_LEAST_REACH * len(ends)), 3), len(ends))
    pooled = np.concatenate(coordinates)
    pooled = np.sort(pooled[(starts[needed - 1] <= pooled) & (pooled <= ends[-needed])])
    distinct, longest = np.unique(pooled), max(map(len, coordinates))
    if len(distinct) < 2:
        raise ValueError("the curves have no range of their coordinate in common")
    if len(distinct) <= 2 * longest:
        return distinct
    reaching = np.searchsorted(starts, pooled, "right") - np.searchsorted(ends, pooled)
    share, some = np.cumsum(1 / reaching), slice(_TRIED_RUNS)
    size, most = min(_FEWEST_POINTS, 2 * longest), min(2 * longest, MOST_POINTS)
    while True:
        grid = np.unique(np.interp(np.linspace(share[0], share[-1], size), share, pooled))
        if size >= most or _lost(coordinates[some], curves[some], grid) <= _GOOD_ENOUGH:
            return grid
        size = min(2 * size, most)


def _lost(coordinates: Sequence[Array], curves: Sequence[Array], grid: Array) -> float:
    """The error of a trip to the grid and back, over the spread between runs."""
    there = np.ma.masked_invalid(resampled(coordinates, curves, [grid] * len(curves)))
    squares = [
        np.square(CubicSpline(grid[~row.mask], row.compressed(), extrapolate=False)(t) - y)
        for t, y, row in zip(coordinates, curves, there, strict=True)
        if row.count() > 1
    ]
    return float(np.nanmean(np.concatenate(squares)) / (there.var(0).mean() + 1e-300)) ** 0.5


def on_grid(coordinates: Sequence[Array], curves: Sequence[Array], grid: Array) -> Array:
    """(runs, points), with NaN where a run does not reach. Its points may come in any order."""
    runs = [in_order(t, y) for t, y in zip(coordinates, curves, strict=True)]
    if short := [k for k, (t, _) in enumerate(runs) if len(t) < 2]:
        raise ValueError(f"run {short[0]} (counting from 0) has fewer than two points with values")
    return resampled([t for t, _ in runs], [y for _, y in runs], [grid] * len(runs))
