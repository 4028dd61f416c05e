"""The effects that a design cannot show: polynomials that are zero at every run.

Any multiple of one can be added to a response without changing a single result. Runs at two levels
of an input hide its curvature in this way, and runs that move one input at a time hide every
interaction. They are looked for in each input and each pair of inputs that has repeated values, so
a space-filling design has none.
"""

from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from surrogate_uq.core.columns import Columns
from surrogate_uq.numerics.tensors import Array, map_rows, to_numpy
from surrogate_uq.records import record

Whole = NDArray[np.intp]

_SINGLE_DEGREE, _PAIR_DEGREE = 7, 4  # higher terms are too small to matter, by the prior
_MANY_PAIRS = 100  # from here on only their products count, as the cost grows with the terms
_REPEATED = 0.75  # an input has repeated values if it has fewer than this for each different run
_SAME_LEVEL = 0.04  # values within 2% of the range, with none near them, are one level
_SEARCHED_RUNS = 512  # what vanishes on these is then checked on all
_SAMPLED_RUNS = 2048  # whose values are mixed
_NEVER_MOVED = 4.0  # the variance of each such term; it may be a switch that changes everything
_ZERO = 1e-8  # of a polynomial's size over the box
_ROUNDING = 1e-6  # relative; a constant input that passed through float32 has not moved


def mixed_values(x: Tensor, count: int) -> Tensor:
    """Points that combine each input's values at random, whatever the order of the runs."""
    rng = np.random.default_rng(0)
    values = [np.unique(column) for column in to_numpy(x[:: -(-len(x) // _SAMPLED_RUNS)]).T]
    picks = [each[rng.permutation(count) * len(each) // count] for each in values]
    return x.new_tensor(np.column_stack(picks))


@record("unit_box")
@dataclass(frozen=True, eq=False)
class UnitBox:
    """Maps each input's range onto -1 to 1, and what lies beyond onto those ends.

    An input that never moved has no range to measure by. It is -1, 0 or 1: below, at or above.
    """

    low: Tensor
    high: Tensor
    logged: Tensor

    @classmethod
    def of(cls, x: Tensor, columns: Columns) -> Self:
        logged = x.new_tensor([column.scale == "log" for column in columns], dtype=torch.bool)
        return cls(x.amin(0), x.amax(0), logged)

    @property
    def varies(self) -> Tensor:
        return self.high - self.low > 4 * torch.finfo(self.low.dtype).eps * self.high.abs()

    def __call__(self, x: Tensor) -> Tensor:
        def scaled(values: Tensor) -> Tensor:
            return torch.where(self.logged, torch.where(self.logged, values, 1).log(), values)

        low, high, offset = scaled(self.low), scaled(self.high), x - self.low
        inside = scaled(x.maximum(self.low).minimum(self.high))
        ranged = 2 * (inside - low) / torch.where(self.varies, high - low, 1) - 1
        moved = offset.sign() * (offset.abs() > _ROUNDING * self.low.abs())
        return torch.where(self.varies, ranged, moved)


def _at_levels(values: Array) -> Array:
    """An input's values in the unit box, moved onto their levels if they scatter about a few."""
    distinct, places = np.unique(values, return_inverse=True)
    first = np.flatnonzero(np.diff(distinct, prepend=-np.inf) > _SAME_LEVEL)
    last = np.r_[first[1:], len(distinct)] - 1
    crowded = (last - first >= 2).sum()  # one knot alone is the bulk of a heavy-tailed input
    widest = (distinct[last] - distinct[first]).max()
    if crowded < 2 or 2 * len(first) > len(distinct) or widest > _SAME_LEVEL:
        return values
    return np.repeat((distinct[first] + distinct[last]) / 2, last - first + 1)[places]


def _vanishing(values: Array) -> tuple[NDArray[np.bool_], Array]:
    """Gram-Schmidt on features of shape (sets, features, runs).

    It gives whether earlier features reproduce each one, and the coefficients of what they leave.
    """
    sets, count, runs = values.shape
    left = np.concatenate([values, np.broadcast_to(np.eye(count), (sets, count, count))], -1)
    vanishes = np.zeros((sets, count), dtype=bool)
    for k in range(count):
        size = np.linalg.norm(left[:, k, :runs], axis=-1)
        vanishes[:, k] = size < _ZERO * np.sqrt(runs)
        unit = left[:, k] / np.where(vanishes[:, k], np.inf, size)[:, None]
        left[:, k + 1 :] -= left[:, k + 1 :, :runs] @ unit[:, :runs, None] * unit[:, None]
    return vanishes, left[..., runs:]


@record("unseen_terms")
@dataclass(frozen=True, eq=False)
class Terms:
    """G polynomials, each in the same F monomials of its own pair of inputs.

    Each has a mean square of one over the box. One of a single input names it twice.
    """

    inputs: Tensor  # (G, 2)
    powers: Tensor  # (F, 2)
    coefficients: Tensor  # (G, F)
    degrees: Tensor  # (G,)

    @classmethod
    def hidden_by(
        cls, u: Tensor, sample: Array, inputs: Whole, powers: Whole, wanted: NDArray[np.bool_]
    ) -> Self:
        """For each row of `inputs`, those led by a `wanted` monomial that vanish at all of `u`."""
        table = sample.T[:, None] ** np.arange(powers.max() + 1)[:, None]
        blocks = [
            _vanishing(table[part[:, :1], powers[:, 0]] * table[part[:, 1:], powers[:, 1]])
            for part in np.array_split(inputs, len(inputs) // _MANY_PAIRS + 1)
        ]
        vanishes, coefficients = map(np.concatenate, zip(*blocks, strict=True))
        sets, leading = np.nonzero(vanishes & wanted)
        sums = powers[:, None] + powers
        moments = np.where(sums % 2, 0, 1 / (sums + 1)).prod(-1)
        found = coefficients[sets, leading]
        found /= np.sqrt((found @ moments * found).sum(-1, keepdims=True))
        whole = (inputs[sets], powers, powers[leading].sum(-1))
        pairs, exponents, degrees = (u.new_tensor(each, dtype=torch.int64) for each in whole)
        terms = cls(pairs, exponents, u.new_tensor(found), degrees)
        if not len(found):
            return terms
        largest = torch.stack([terms(part).abs().amax(0) for part in u.split(4096)]).amax(0)
        zero = largest < _ZERO**0.5  # normalising magnifies what rounding left
        return cls(pairs[zero], exponents, terms.coefficients[zero], degrees[zero])

    def __call__(self, u: Tensor) -> Tensor:
        """(n, G), at points of the unit box."""

        def block(points: Tensor) -> Tensor:
            table = [torch.ones_like(points)]
            for _ in range(highest):
                table.append(table[-1] * points)
            flat = torch.cat(table, 1)
            return (flat[:, places[..., 0]] * flat[:, places[..., 1]] * self.coefficients).sum(-1)

        highest, places = int(self.powers.max()), self.inputs[:, None] + u.shape[1] * self.powers
        return map_rows(block, u, 2 * self.coefficients.numel(), at_least=16)


@record("unseen_effects")
@dataclass(frozen=True, eq=False)
class Unseen:
    """All the terms that a design cannot show, and their prior sizes."""

    box: UnitBox
    parts: tuple[Terms, ...]

    @classmethod
    def of(cls, x: Tensor, columns: Columns) -> Self | None:
        """Those of runs at `x`, or None. Categories have no order, unless there are only two."""
        box = UnitBox.of(x, columns)
        runs = np.column_stack([_at_levels(each) for each in to_numpy(box(x)).T])
        u, rows = x.new_tensor(runs), np.random.default_rng(0).permutation(len(x))[:_SEARCHED_RUNS]
        rare = [np.unique(each, return_index=True)[1][: _SINGLE_DEGREE + 1] for each in runs.T]
        sample = np.unique(runs[np.concatenate([rows, *rare])], axis=0)
        levels = 1 + (np.diff(np.sort(sample, 0), axis=0) > 0).sum(0)
        repeated, moves = levels <= max(1, _REPEATED * len(sample)), to_numpy(box.varies)
        if not repeated.any():
            return None
        singles = np.flatnonzero(repeated & (levels <= _SINGLE_DEGREE) & ~columns.categorical)
        degrees = np.arange(_SINGLE_DEGREE + 1)
        first_two = (degrees - levels[singles, None]) // 2 == 0
        searches = [(np.c_[singles, singles], np.c_[degrees, 0 * degrees], first_two)]

        ordered = np.flatnonzero(moves & (~columns.categorical | (levels == 2)))
        pairs = np.array([pair for pair in combinations(ordered, 2) if repeated[[*pair]].any()])
        if len(pairs):
            most = _PAIR_DEGREE if len(pairs) < _MANY_PAIRS else 2
            powers = np.array([(k - b, b) for k in range(most + 1) for b in range(k + 1)])
            powers = powers[np.lexsort([powers.all(1), powers.sum(1)])]  # products last in a degree
            crossed = ((powers > 0) & (powers < levels[pairs][:, None])).all(-1)
            searches.append((pairs, powers, crossed))
        found = (Terms.hidden_by(u, sample, *search) for search in searches if len(search[0]))
        parts = tuple(terms for terms in found if len(terms.degrees))
        return cls(box, parts) if parts else None

    @property
    def inputs(self) -> Tensor:
        return torch.cat([terms.inputs for terms in self.parts])

    @property
    def degrees(self) -> Tensor:
        return torch.cat([terms.degrees for terms in self.parts])

    def __call__(self, x: Tensor) -> Tensor:
        """Each term at each point: (n, G)."""
        u = self.box(x)
        return torch.cat([terms(u) for terms in self.parts], 1)

    def variances(self, decay: Tensor) -> Tensor:
        """(G, outputs), as shares of each output's variance. They fall by `decay` a degree.

        The curvature of all inputs together may be as large as all that the runs show, and so may
        all their interactions. An input that never moved may be larger still.
        """
        first, second = self.inputs.T
        degrees, moving = self.degrees.to(decay.dtype), self.box.varies.sum().clamp_min(1)
        pairs = (moving * (moving - 1) / 2).clamp_min(1)
        share = torch.where(first == second, 1 / moving, 1 / (pairs * (degrees - 1).clamp_min(1)))
        share = torch.where(self.box.varies[first], share, _NEVER_MOVED)
        return share[:, None] * decay ** (degrees[:, None] - 2).clamp_min(0)
