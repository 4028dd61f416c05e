"""The interface that every problem implements."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import stats
from scipy.stats import qmc

Array = NDArray[np.float64]

TEST_RUNS = 2048
_TEST_SEED = 99  # every design is scored on the same points


class Split(NamedTuple):
    """Runs to fit on and runs to score on. `y` is 1-D where the problem has one output."""

    X: Array
    y: Array
    X_test: Array
    y_test: Array


@dataclass(frozen=True, kw_only=True)
class Problem(ABC):
    """A named source of runs.

    `inputs` maps each input's name to a frozen SciPy distribution, in column order. It is empty
    where only a table is known. `reference` holds statistics known by an independent route:
    any of "mean", "std", "first" and "total" (the Sobol indices).
    """

    name: str
    description: str
    outputs: tuple[str, ...] = ("y",)
    inputs: Mapping[str, Any] = field(default_factory=dict)
    reference: Mapping[str, ArrayLike] = field(default_factory=dict)

    @abstractmethod
    def split(self, seed: int = 0) -> Split:
        """Return the problem's usual training and test runs; each seed gives another split."""


@dataclass(frozen=True, kw_only=True)
class Simulated(Problem):
    """A problem whose simulator maps an (n, inputs) array to (n,) or (n, outputs)."""

    simulate: Callable[[Array], Array]
    usual_runs: int

    def design(self, n: int, seed: int = 0) -> Array:
        """Return a Latin hypercube of `n` points that follows the input distributions."""
        return self._from_unit_cube(qmc.LatinHypercube(len(self.inputs), seed=seed).random(n))

    def sample(self, n: int, seed: int = 0) -> Array:
        """Return `n` scrambled Sobol points, for test sets and Monte Carlo references."""
        points = qmc.Sobol(len(self.inputs), seed=seed).random_base2((n - 1).bit_length())
        return self._from_unit_cube(points[:n])

    def runs(self, n: int | None = None, seed: int = 0) -> tuple[Array, Array]:
        """Simulate a Latin hypercube of `n` points (default `usual_runs`); return X and y."""
        X = self.design(self.usual_runs if n is None else n, seed)
        return X, self.simulate(X)

    def split(self, seed: int = 0) -> Split:
        """Return a Latin hypercube of the usual size, and Sobol points to test on."""
        X_test = self.sample(TEST_RUNS, _TEST_SEED)
        return Split(*self.runs(seed=seed), X_test, self.simulate(X_test))

    def _from_unit_cube(self, points: Array) -> Array:
        marginals = self.inputs.values()
        return np.column_stack([m.ppf(u) for m, u in zip(marginals, points.T, strict=True)])


def uniform(lower: float, upper: float) -> Any:
    """Return the uniform distribution between two bounds."""
    return stats.uniform(lower, upper - lower)
