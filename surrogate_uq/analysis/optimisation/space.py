"""The designs that can be made, as points of the unit cube.

A real variable is linear in its coordinate, or else its logarithm is. A variable with L values
has a cell of width 1/L for each, and its designs lie at their centres. Between the centres of an
ordered one the value is interpolated, so that a search may treat it as real for a while.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from surrogate_uq.analysis.inputs import Categorical, Inputs
from surrogate_uq.analysis.optimisation.linear import coefficients
from surrogate_uq.analysis.optimisation.requirements import Requirements
from surrogate_uq.core.columns import Column, Columns
from surrogate_uq.core.marginals import quantiles
from surrogate_uq.core.messages import listing
from surrogate_uq.numerics.random import sobol_points
from surrogate_uq.numerics.tensors import Array

Mask = NDArray[np.bool_]

_OPEN_ENDS = np.array([0.001, 0.999])  # the quantiles that bound an unbounded distribution
_MOST_VALUES = 100_001  # of an integer variable; a wider one moves in longer steps
_ROUNDING = 1e-9  # of a range, by which a design may pass a bound or a linear constraint
_PROJECTIONS = 500  # sweeps over the linear constraints; most designs need one or two
_DRAWS = 4096  # at least, when linear constraints reject some
_SHORTEST, _LONGEST = 3e-3, 0.3  # typical move of a variation, in the unit cube
_MOVED = 5  # variables that a typical variation moves, so that one in many variables stays near


def _ends(marginal: Any) -> Array:
    support = np.array(marginal.support()) if hasattr(marginal, "support") else np.inf
    return np.where(np.isfinite(support), support, quantiles(marginal, _OPEN_ENDS))


def _values(marginal: Any, column: Column) -> Array | None:
    """All that a discrete variable may be; None for a real one."""
    if isinstance(marginal, Categorical):
        return marginal.codes[np.array(marginal.probabilities) > 0]
    if hasattr(listed := getattr(marginal, "dist", marginal), "xk"):  # SciPy's table of values
        return quantiles(marginal, (listed.pk.cumsum() - listed.pk / 2)[listed.pk > 0])
    if column.kind != "integer":
        return None
    low, high = _ends(marginal)
    count = int(min(high - low + 1, _MOST_VALUES))
    return column.codes if column.levels else np.linspace(low, high, count).round()


@dataclass(frozen=True, eq=False)
class DesignSpace:
    """Designs have a column for each of a run's inputs, and are zero in the uncertain ones."""

    low: Array
    high: Array
    logarithmic: Mask
    values: dict[int, Array]  # of the discrete variables, by column
    unordered: Mask
    sums: tuple[str, ...]  # the linear constraints: limits[0] <= factors @ x <= limits[1]
    factors: Array  # (sums, inputs)
    limits: Array  # (2, sums)

    @classmethod
    def of(
        cls,
        wanted: Requirements,
        inputs: Inputs,
        fitted: Columns | None = None,
        outputs: Collection[str] = (),
    ) -> Self:
        """`inputs` are those of a run, and `fitted` is what a model takes them for."""
        names, columns = inputs.names, fitted or inputs.columns
        sums, factors, limits = list[str](), list[Array](), list[list[float]]()
        for subject, *ends in wanted.constraints:
            if subject not in outputs and (row := coefficients(subject, names)) is not None:
                for name in np.compress(row != 0, names).tolist():
                    if name not in wanted.design.names or inputs.columns[name].is_text:
                        raise ValueError(f"{name!r}, in {subject!r}, is no numeric design variable")
                sums, factors, limits = [*sums, subject], [*factors, row], [*limits, ends]
        matrix = np.reshape(factors, (len(sums), len(names)))
        low, high, values = np.zeros(len(names)), np.zeros(len(names)), {}
        for k, (name, marginal) in enumerate(inputs.marginals.items()):
            if name in wanted.design.names:
                allowed = _values(marginal, inputs.columns[k])
                low[k], high[k] = _ends(marginal) if allowed is None else allowed[[0, -1]]
                if allowed is not None and len(allowed) > 1:
                    values[k] = allowed
        pairs = zip(columns, inputs.columns, strict=True)
        decades = np.array(["log" in (a.scale, b.scale) for a, b in pairs])
        logarithmic = decades & (low > 0) & ~matrix.any(0)
        bounds = np.reshape(limits, (len(sums), 2)).T
        return cls(low, high, logarithmic, values, columns.categorical, tuple(sums), matrix, bounds)

    @cached_property
    def discrete(self) -> Mask:
        return np.isin(np.arange(len(self.low)), list(self.values))

    @cached_property
    def real(self) -> Mask:
        return (self.high > self.low) & ~self.discrete

    def _warped(self, X: Array) -> Array:
        return np.log(X.clip(np.finfo(float).tiny), where=self.logarithmic, out=X.copy())

    def _centres(self, k: int) -> Array:
        return (np.arange(len(self.values[k])) + 0.5) / len(self.values[k])

    def designs(self, U: Array) -> Array:
        """The designs at these points of the cube."""
        low, high = self._warped(self.low), self._warped(self.high)
        X = low + U * (high - low)
        X = np.exp(X, where=self.logarithmic, out=X).clip(self.low, self.high)
        for k, values in self.values.items():
            X[:, k] = np.interp(U[:, k], self._centres(k), values)
        return X

    def points(self, X: Array) -> Array:
        """The points of the nearest designs to the rows `X`, linear constraints aside."""
        low, high = self._warped(self.low), self._warped(self.high)
        U = (self._warped(X) - low) / np.where(high > low, high - low, np.inf)
        for k, values in self.values.items():
            U[:, k] = np.interp(X[:, k], values, self._centres(k))
        return self.snapped(U)

    def snapped(self, U: Array) -> Array:
        """Inside the cube, and at the centres of the cells."""
        U = U.clip(0, 1) * (self.high > self.low)
        for k, values in self.values.items():
            U[:, k] = self._centres(k)[(U[:, k] * len(values)).astype(int).clip(0, len(values) - 1)]
        return U

    def contains(self, X: Array) -> Mask:
        """Which rows are designs."""
        near = np.abs(self.designs(self.points(X)) - X)
        slack = _ROUNDING * (self.high - self.low + np.abs(X))
        return (near <= slack).all(1) & self.keeps_sums(X)

    @cached_property
    def _sum_scales(self) -> Array:
        spans = np.abs(self.factors) @ (self.high - self.low)
        return np.where(spans > 0, spans, 1)

    def sum_excess(self, X: Array) -> Array:
        """(designs, 2, sums): how far each sum is below its lower limit, and above its upper."""
        return ((X @ self.factors.T)[:, None] - self.limits) * [[-1], [1]] / self._sum_scales

    def keeps_sums(self, X: Array) -> Mask:
        return np.asarray((self.sum_excess(X) <= _ROUNDING).all((1, 2)))

    def repaired(self, U: Array) -> Array:
        """The points moved to designs, by alternating projections. Those that fail are left out."""
        U = self.snapped(U)
        slopes = self.factors * (self.high - self.low) * self.real / self._sum_scales[:, None]
        movable = np.flatnonzero(slopes.any(1))
        for _ in range(_PROJECTIONS if len(movable) else 0):
            if (self.sum_excess(self.designs(U))[..., movable] <= _ROUNDING / 1000).all():
                break
            for j in movable:
                below, above = self.sum_excess(self.designs(U))[..., j].clip(0).T
                push = (below - above)[:, None] * slopes[j]
                free = slopes[j] * np.where(push > 0, U < 1, U > 0)
                size = np.square(free).sum(1, keepdims=True)
                U = (U + (below - above)[:, None] * free / np.where(size, size, 1)).clip(0, 1)
        return U[self.keeps_sums(self.designs(U))]

    def sample(self, count: int, rng: Generator) -> Array:
        """Up to `count` different, evenly spread points."""
        U = sobol_points(rng, max(count, _DRAWS) if self.sums else count, len(self.low))
        U = self.snapped(U)
        inside = self.keeps_sums(self.designs(U))
        U = np.vstack([U[inside], self.repaired(U[~inside & (inside.sum() < count)])])
        if not len(U):
            raise ValueError(
                "the problem is infeasible: no design in the variables' ranges meets the "
                f"constraints on {listing(self.sums)}"
            )
        return U[np.sort(np.unique(U, axis=0, return_index=True)[1])][:count]

    def variations(self, parents: Array, count: int, rng: Generator) -> Array:
        """Up to `count` points at all distances from the `parents`, which take turns."""
        U, free = parents[np.arange(count) % len(parents)], self.high > self.low
        moved = rng.random(U.shape) < _MOVED / max(free.sum(), 1)
        lengths = _SHORTEST * (_LONGEST / _SHORTEST) ** rng.random((count, 1))
        steps = moved * lengths * rng.standard_normal(U.shape)
        jumps = rng.random(U.shape) < 0.5 / max(len(self.values), 1)
        for k, values in self.values.items():
            step = rng.choice([-1, 1], count) / len(values)
            other = rng.random(count) - U[:, k]
            steps[:, k] = (
                jumps[:, k] * other if self.unordered[k] else steps[:, k] + jumps[:, k] * step
            )
        return self.repaired(U + steps)

    def neighbours(self, point: Array) -> Array:
        """The points that differ by one step in an ordered variable, or in one level."""
        found = [point[None][:0]]
        for k, values in self.values.items():
            steps = np.abs((centres := self._centres(k)) - point[k]) * len(values)
            others = centres[(steps > 0.5) & (self.unordered[k] | (steps < 1.5))]
            found.append(np.tile(point, (len(others), 1)))
            found[-1][:, k] = others
        return self.repaired(np.vstack(found))
