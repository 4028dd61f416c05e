"""Whether a simulator's failed runs cluster, and where."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from surrogate_uq.numerics.tensors import Array
from surrogate_uq.records import record

_SHUFFLES = 199
_LEVEL = 0.02
_MOST_ROWS = 1000  # of each kind of run, in the search


@record("failure_region")
@dataclass(frozen=True, eq=False)
class FailureRegion:
    """The box lower < x <= upper, infinite where it is open, and the runs inside it."""

    lower: Array
    upper: Array
    failed: int
    completed: int


def failure_region(completed: Array, failed: Array, seed: int = 0) -> FailureRegion | None:
    """The box of inputs richest in failed runs, or None if chance explains where they lie.

    A shallow decision tree proposes boxes. Such a search finds something in any data, so its
    best box must beat those that it finds when the failures are dealt out at random.
    """
    if len(failed) < 2:
        return None
    rng = np.random.default_rng(seed)
    kinds = [rng.permutation(runs)[:_MOST_ROWS] for runs in (completed, failed)]
    X = np.vstack(kinds)
    ranks = stats.rankdata(X, method="dense", axis=0)  # trees round their inputs to float32
    fails = np.arange(len(X)) >= len(kinds[0])

    log_chance, tree, node = _best_box(ranks, fails)
    matched = 0
    for _ in range(_SHUFFLES):
        matched += _best_box(ranks, rng.permutation(fails))[0] <= log_chance
        if matched + 1 > _LEVEL * (_SHUFFLES + 1):
            return None

    lower, upper = np.full(X.shape[1], -np.inf), np.full(X.shape[1], np.inf)
    while node:
        parent = np.flatnonzero((tree.children_left == node) | (tree.children_right == node))[0]
        column = tree.feature[parent]
        below = ranks[:, column] <= tree.threshold[parent]
        cut = (X[below, column].max() + X[~below, column].min()) / 2
        if tree.children_left[parent] == node:
            upper[column] = min(upper[column], cut)
        else:
            lower[column] = max(lower[column], cut)
        node = parent
    counts = (int(((x > lower) & (x <= upper)).all(axis=1).sum()) for x in (failed, completed))
    return FailureRegion(lower, upper, *counts)


def _best_box(ranks: Array, fails: NDArray[np.bool_]) -> tuple[float, Any, int]:
    """The log chance of so many failures in the tree's richest node; the tree; that node."""
    from sklearn.tree import DecisionTreeClassifier

    search = DecisionTreeClassifier(criterion="entropy", max_depth=3, random_state=0)
    tree = search.fit(ranks, fails).tree_
    inside = tree.n_node_samples
    failed_inside = np.round(tree.value[:, 0, 1] * inside)
    log_chance = stats.hypergeom.logpmf(failed_inside, len(fails), fails.sum(), inside)
    log_chance[failed_inside <= fails.mean() * inside] = 0
    return log_chance.min(), tree, int(log_chance.argmin())
