"""Polynomials that are orthonormal under each input's distribution, and their products.

A term is a row of d degrees, one for each input. Axes: n points, d inputs, M terms.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import special
from torch import Tensor

from surrogate_uq.core.columns import FEW_VALUES
from surrogate_uq.core.marginals import is_continuous, quantiles
from surrogate_uq.core.scaling import snap
from surrogate_uq.numerics.tensors import Array, to_numpy
from surrogate_uq.records import record

MAX_DEGREE = 64  # in one input
_USUAL_DEGREE = 24  # the limit for up to 256 runs
_LARGEST = 1e50  # of a term far outside the runs, so that its variance can still be squared
_SCORES = np.linspace(-8, 8, 2049)  # normal scores; beyond 8, float64 cannot tell Φ from 1
_FAR_SCORE = 7.5
_FAR_SHARE = 1e-3  # a polynomial with more of its variance beyond that score has not converged


def highest_degrees(columns: Array, limit: int = MAX_DEGREE) -> list[int]:
    """For each of (d, n) columns. Past about 1.5 √n, a polynomial swings wildly between runs."""
    limit = min(limit, max(_USUAL_DEGREE, int(1.5 * columns.shape[1] ** 0.5)))
    return [min(limit, len(np.unique(column)) - 1) for column in columns]


class Measure(NamedTuple):
    """One input's distribution as a quadrature rule."""

    nodes: Array
    weights: Array
    far: NDArray[np.bool_]  # whether each node is in the last part of a tail

    @classmethod
    def of(cls, marginal: Any) -> "Measure":
        """The trapezoid rule in normal scores, or the values of a discrete distribution."""
        nodes, weights = quantiles(marginal, special.ndtr(_SCORES)), np.exp(-0.5 * _SCORES**2)
        if hasattr(marginal, "pmf") and not is_continuous(marginal):
            nodes, first = np.unique(nodes, return_index=True)
            weights = marginal.pmf(nodes)
            return cls(nodes, weights / weights.sum(), _SCORES[first] > _FAR_SCORE)
        kept = np.isfinite(nodes)
        nodes, weights = nodes[kept], weights[kept]
        return cls(nodes, weights / weights.sum(), np.abs(_SCORES[kept]) > _FAR_SCORE)

    @classmethod
    def of_runs(cls, values: Array) -> "Measure":
        """The runs' own distribution: their levels if a few repeat, or else spread between them.

        Polynomials that are orthonormal on many separate values are huge between those.
        """
        levels, counts = np.unique(values, return_counts=True)
        if len(levels) <= max(2, min(FEW_VALUES, len(values) // 2)):
            return cls(levels, counts / len(values), np.zeros(len(levels), bool))
        middles = (counts.cumsum() - counts / 2) / len(values)
        reach = (levels[-1] - levels[0]) / (2 * len(levels) - 2)  # half of the mean gap
        ends = np.r_[levels[0] - reach, levels, levels[-1] + reach]
        scores = _SCORES[512:-512:4]
        nodes = np.interp(special.ndtr(scores), np.r_[0, middles, 1], ends)
        weights = np.exp(-0.5 * scores**2)
        return cls(nodes, weights / weights.sum(), np.zeros(len(nodes), bool))

    def recurrence(self, degree: int) -> tuple[Array, Array]:
        """The aₖ and bₖ of `Polynomials`, by Lanczos's method, up to at most `degree`.

        They end early where the distribution has too few values, or its tails are too heavy.
        """
        vectors = np.zeros((degree + 1, len(self.nodes)))
        vectors[0] = np.sqrt(self.weights)
        centres, norms = [], []
        for k in range(degree):
            raised = self.nodes * vectors[k]
            overlap = vectors @ raised
            rest = raised - overlap @ vectors
            rest -= (vectors @ rest) @ vectors
            norm = np.sqrt(rest @ rest)
            if norm <= 1e-7 * np.sqrt(raised @ raised) or rest**2 @ self.far > _FAR_SHARE * norm**2:
                break
            vectors[k + 1] = rest / norm
            centres.append(overlap[k])
            norms.append(norm)
        return np.array(centres), np.array(norms)


@record("orthonormal_polynomials")
@dataclass(frozen=True, eq=False)
class Polynomials:
    """bₖ pₖ₊₁(x) = (x − aₖ) pₖ(x) − bₖ₋₁ pₖ₋₁(x) for each input, with p₀ = 1."""

    centres: Tensor  # a: (degree, d)
    norms: Tensor  # b: (degree, d); zero past an input's highest degree, and so is p there

    @classmethod
    def of(cls, measures: Sequence[Measure], degrees: Sequence[int], like: Tensor) -> Self:
        both = np.zeros((2, max(1, *degrees), len(measures)))
        for i, (measure, degree) in enumerate(zip(measures, degrees, strict=True)):
            centres, norms = measure.recurrence(degree)
            both[:, : len(norms), i] = centres, norms
        return cls(*like.new_tensor(both))

    @classmethod
    def of_runs(cls, x: Tensor, limit: int = MAX_DEGREE) -> Self:
        """Orthonormal under the distribution of each column of `x`. Replicates count once."""
        columns = to_numpy(snap(x)).T
        if len(np.unique(columns[0])) < len(x):
            columns = np.unique(columns, axis=1)
        return cls.of(list(map(Measure.of_runs, columns)), highest_degrees(columns, limit), x)

    def table(self, x: Tensor) -> Array:
        """(degree + 1, d, n), as the search for terms takes them."""
        return to_numpy(self(x).permute(1, 2, 0).contiguous())

    @property
    def degrees(self) -> Tensor:
        """The highest degree of each input."""
        return (self.norms > 0).sum(0)

    def up_to(self, degree: int) -> Self:
        return replace(self, centres=self.centres[:degree], norms=self.norms[:degree])

    @cached_property
    def _steps(self) -> list[tuple[Tensor, ...]]:
        inverse = torch.where(self.norms > 0, 1 / self.norms, 0)
        return list(zip(self.centres, inverse, self.norms.roll(1, 0) * inverse, strict=True))

    def __call__(self, x: Tensor) -> Tensor:
        """(n, degree + 1, d)."""
        values = [torch.zeros_like(x), torch.ones_like(x)]
        for centre, inverse, ratio in self._steps:
            values.append((x - centre) * inverse * values[-1] - ratio * values[-2])
        return torch.stack(values[1:], 1)


@record("chaos_basis")
@dataclass(frozen=True, eq=False)
class Basis:
    """ψ(x) = Πᵢ p(xᵢ; the term's degree in input i), for each term."""

    polynomials: Polynomials
    terms: Tensor  # (M, d) integers

    @classmethod
    def of(cls, polynomials: Polynomials, terms: Any) -> Self:
        degrees = polynomials.norms.new_tensor(terms, dtype=torch.int64)
        return cls(polynomials.up_to(int(degrees.max())), degrees)

    @cached_property
    def _factors(self) -> tuple[Tensor, ...]:
        """Where each term's factors lie among the flattened polynomials. Padding points at p₀."""
        order = max(1, int((self.terms > 0).sum(1).max()))
        degrees, inputs = self.terms.topk(order, 1)
        return (degrees * self.terms.shape[1] + inputs).T.contiguous().unbind()

    def __call__(self, x: Tensor) -> Tensor:
        """(n, M)."""
        table = self.polynomials(x).flatten(1).T.contiguous()
        product = table[self._factors[0]]
        for factor in self._factors[1:]:
            product = product * table[factor]
        return product.T.clamp(-_LARGEST, _LARGEST)
