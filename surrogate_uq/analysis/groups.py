"""Which runs to hold out together, so that a held-out run lacks what a new prediction would.

A run of a sweep is easy to predict from the other runs of its design, and one of an optimiser's
last runs from its neighbours. A new point has no such help. So runs are grouped until the distance
from a run to the nearest one outside its group resembles that from a new point to the runs, as in
nearest-neighbour distance matching.
"""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from surrogate_uq.core.columns import Columns
from surrogate_uq.numerics.tensors import Array

Labels = NDArray[np.intp]

_FEWEST_GROUPS = 4  # with fewer, a fit without one of them says little about the fit with all
_MEASURED_RUNS, _PROBES = 4000, 400  # distances from a sample of the runs to a larger sample
_TOO_EASY = 1.4  # a ratio of distances that chance seldom gives a random design of 15 runs or more
_CENTRES_KEPT = 0.7  # from one clustering to the next, coarser one


def same_rows(X: NDArray[Any]) -> Labels:
    """A label for each row, from 0 up, that equal rows share."""
    X = X.reshape(len(X), -1)
    order = np.lexsort(X.T)
    labels = np.empty(len(X), dtype=np.intp)
    labels[order] = np.r_[0, (X[order[1:]] != X[order[:-1]]).any(1).cumsum()]
    return labels


def given_groups(groups: Any, rows: int) -> Labels:
    """The user's labels, of any type, as integers."""
    import pandas as pd

    if np.shape(groups) != (rows,):
        raise ValueError(
            f"groups must have one label for each of the {rows} runs, not shape {np.shape(groups)}"
        )
    labels, names = pd.factorize(pd.Series(groups), sort=True)
    if (labels < 0).any():
        raise ValueError(f"groups has no label for {(labels < 0).sum():,} runs")
    if len(names) < 2:
        raise ValueError("groups must have two or more different labels, to hold one out")
    return np.asarray(labels, dtype=np.intp)


def shared_inputs(X: Array, labels: Labels) -> NDArray[np.bool_]:
    """Whether each input varies between the groups, but never within one."""
    _, first, places = np.unique(labels, return_index=True, return_inverse=True)
    return (X[first[places]] == X).all(0) & (np.ptp(X, axis=0) > 0)


class _Geometry:
    """Mean distances to the nearest run, with every input scaled to the range of the runs."""

    def __init__(self, X: Array, columns: Columns) -> None:
        self.low, self.high = X.min(0), X.max(0)
        self.logged = np.array([column.scale == "log" for column in columns])
        self.rows = np.random.default_rng(0).permutation(len(X))[:_MEASURED_RUNS]
        self.runs = self.scaled(X[self.rows])
        self.between = cdist(self.runs[:_PROBES], self.runs)

    def scaled(self, X: Array) -> Array:
        """Points beyond the runs' box move onto it: no fold could resemble them."""
        values = np.vstack([self.low, self.high, X.clip(self.low, self.high)])
        values[:, self.logged] = np.log(values[:, self.logged])
        span = values[1] - values[0]
        return (values[2:] - values[0]) / np.where(span > 0, span, 1)

    def first_as_far(self, options: Iterable[Labels], points: Array, slack: float) -> Labels:
        """The first grouping whose distances reach those of `points` / `slack`, or the last."""
        needed = cdist(points[:_PROBES], self.runs).min(1).mean() / slack
        for labels in options:
            if self.from_held_out(labels) >= needed:
                break
        return labels

    def from_held_out(self, labels: Labels) -> float:
        groups = labels[self.rows]
        apart = np.where(groups[:_PROBES, None] == groups, np.inf, self.between)
        return float(apart.min(1).mean())

    def between_levels(self, real: NDArray[np.bool_]) -> Array:
        """Runs whose real inputs are moved half way to where another of their values is nearer."""
        points = self.runs.copy()
        for k in np.flatnonzero(real):
            levels, places = np.unique(points[:, k], return_inverse=True)
            if len(levels) > 1:
                points[:, k] += np.r_[np.diff(levels), levels[-2] - levels[-1]][places] / 4
        return points

    def clusterings(self, X: Array) -> Iterator[Labels]:
        """Ever coarser cells around runs that are far apart, so that a dense knot stays whole."""
        centres: list[Array] = []
        gaps = np.full(len(self.runs), np.inf)
        while len(centres) < _CENTRES_KEPT * len(self.runs) and gaps.any():
            centres.append(self.runs[gaps.argmax()])
            gaps = np.minimum(gaps, np.linalg.norm(self.runs - centres[-1], axis=1))
        points = self.scaled(X)
        while len(centres) > _FEWEST_GROUPS:
            yield KDTree(centres).query(points)[1]
            del centres[int(_CENTRES_KEPT * len(centres)) :]


def _by_repeated_inputs(X: Array, categorical: NDArray[np.bool_], distinct: int) -> list[Labels]:
    """The runs sorted by each input that has few values, and by the first few of those together."""
    each = [np.unique(x, return_inverse=True)[1] for x in X.T[~categorical]]
    each = sorted((labels for labels in each if 0 < 2 * labels.max() < distinct), key=np.max)
    found, joint = list(each), each[0] if each else np.zeros(0, np.intp)
    for labels in each[1:]:
        joint = np.unique(joint * len(X) + labels, return_inverse=True)[1]
        if 2 * joint.max() >= distinct:
            break
        found.append(joint)
    return [labels for labels in found if _can_be_held_out(labels, X[:, categorical])]


def _can_be_held_out(labels: Labels, categories: Array) -> bool:
    """No group is most of the runs, and none is a whole category, which nothing could predict."""
    sizes = np.bincount(labels)
    if len(sizes) < _FEWEST_GROUPS or 2 * sizes.max() > len(labels) or np.median(sizes) < 2:
        return False
    return not any(same_rows(np.c_[labels, x]).max() == same_rows(x).max() for x in categories.T)


def _is_sweep(X: Array, labels: Labels) -> bool:
    """Whether two inputs have other values in most groups, as those of unrelated designs do."""
    designs = X[np.unique(labels, return_index=True)[1]][:, shared_inputs(X, labels)]
    return sum(2 * len(np.unique(x)) > len(designs) for x in designs.T) > 1


def find_groups(
    X: Array, columns: Columns, groups: Any = None, questions: Array | None = None
) -> Labels:
    """A label for each run. Runs with one label are held out together.

    The user's `groups` are taken as they are. Otherwise equal runs share a label, and so do the
    runs of one design of a sweep, or of one level if the levels are further apart than the runs
    within them. `questions` is a sample of the input distribution: if its points lie much further
    from the runs than those groups do from each other, neighbouring runs are grouped instead.
    """
    if groups is not None:
        return given_groups(groups, len(X))
    labels = same_rows(X)
    if labels.max() < 2 * _FEWEST_GROUPS - 1 or X.shape[1:] != (len(columns),):
        return labels
    repeated = _by_repeated_inputs(X, columns.categorical, int(labels.max()) + 1)
    if not repeated and questions is None:
        return labels
    geometry = _Geometry(X, columns)
    repeated.sort(key=geometry.from_held_out)
    if sweeps := [each for each in repeated if _is_sweep(X, each)]:
        return sweeps[-1]
    real = np.array([column.kind == "real" for column in columns])
    labels = geometry.first_as_far([labels, *repeated], geometry.between_levels(real), 1)
    if questions is None:
        return labels
    options = chain([labels], geometry.clusterings(X))
    return geometry.first_as_far(options, geometry.scaled(questions), _TOO_EASY)
