"""Places for the levels of categorical inputs: levels that act alike lie close together."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from surrogate_uq.models.features.pilot import Fit, Pilot
from surrogate_uq.numerics.tensors import Array

# The rank of each search, and whether its first column starts from the levels' mean outputs.
_STARTS = ((1, False), (1, True), (2, False), (2, True), (3, False))
_WIDEST_START = 1.5  # levels that start farther apart would hardly feel each other
_LEAST_LOG_NOISE = -9.0  # at a start, so that the places can move
_FADING = 0.7  # each column starts at this share of the one before
_NEGLIGIBLE = 0.03  # of the widest column's spread


def _pulls(alike: Fit, c: int) -> Array:
    """The columns of places that would raise the evidence most, best first, from no places.

    To second order, a column e changes the misfit by a multiple of eᵀ L e, where L is the graph
    Laplacian of the misfit's gradient by the distances between levels.
    """
    pilot, indicators = alike.pilot, alike.pilot.indicators(c)
    at = pilot.solve(alike.theta)
    assert at is not None
    between = indicators.T @ (pilot.by_matrix(at) * at.by_distance) @ indicators
    laplacian = np.diag(between.sum(1)) - between
    # The added constant sends the direction that moves all levels together to the end.
    return np.linalg.eigh(laplacian + 2 * np.abs(laplacian).max())[1] * math.sqrt(len(between))


def _means(pilot: Pilot, c: int) -> Array:
    indicators = pilot.indicators(c)
    means = pilot.y @ indicators / indicators.sum(0).clip(1)
    return np.asarray((means - means.mean()) / (means.std() or 1))


def learn_places(pilot: Pilot) -> Fit:
    """The fit with the best evidence: all levels equally alike, or placed in a few dimensions."""
    fits = [alike := pilot.fit()]
    pulls = {c: _pulls(alike, c) for c, count in enumerate(pilot.counts) if count > 2}
    for rank, by_means in _STARTS:
        if rank >= max(pilot.counts) or not pulls:
            continue
        placed = replace(pilot, rank=rank)
        theta, std = (each.copy() for each in placed.prior)
        theta[: placed.head] = alike.theta
        theta[placed.head - 1] = max(theta[placed.head - 1], _LEAST_LOG_NOISE)
        for c, columns in pulls.items():
            starts = np.c_[_means(pilot, c), columns] if by_means else columns
            size = _FADING * min(alike.own(c), _WIDEST_START)
            theta[pilot.x.shape[1] + c] = math.log(size)
            for j, block in enumerate(block for k, block in placed.blocks if k == c):
                std[block] = size * _FADING**j
                theta[block] = _FADING * std[block] * starts[:, j]
        fits.append(placed.fit(theta, std))
    return min(fits, key=lambda fit: fit.score)


def level_features(
    fits: Sequence[Fit], c: int, seen: Sequence[bool], keep_own: bool
) -> tuple[Array, list[int | None]]:
    """Each level's features, for the outputs of all `fits`, and the level that each singles out.

    They are the principal axes of the places, and then a column for each level, unless what the
    levels have of their own is negligible. A level without runs lies at the centre.
    """
    rows = np.flatnonzero(seen)
    if len(rows) < 3:
        column = np.zeros((len(seen), 1))
        column[rows, 0] = np.arange(len(rows)) - (len(rows) - 1) / 2
        return column, [None]
    axes, own = [], _NEGLIGIBLE * keep_own
    for fit in fits:
        places = fit.places(c)[rows] - fit.places(c)[rows].mean(0)
        left, spreads, _ = np.linalg.svd(places, full_matrices=False)
        apart = fit.own(c) / math.sqrt(2)
        widest = max(spreads.max(initial=0) / math.sqrt(len(rows)), apart)
        kept = spreads / math.sqrt(len(rows)) > _NEGLIGIBLE * widest
        axes.append((left * spreads)[:, kept] / widest)
        own = max(own, apart / widest)
    singled = rows if own >= _NEGLIGIBLE else rows[:0]
    found = np.hstack([*axes, own * (rows[:, None] == singled)])
    table = np.zeros((len(seen), found.shape[1]))
    table[rows] = found - found.mean(0)
    return table, [None] * (found.shape[1] - len(singled)) + singled.tolist()
