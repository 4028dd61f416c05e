"""Choosing a few terms from all products of polynomials, by a stepwise search on the evidence.

The candidates start as the simplest terms. Each chosen term then offers its neighbours, so the
degree grows only in the inputs and interactions that need it. The search is a long sequence of
small steps that yields integers, so it runs in NumPy on the host.

Axes: n runs, d inputs, k chosen terms, P candidates.
"""

import math
from dataclasses import dataclass
from functools import cache
from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from scipy import special

from surrogate_uq.numerics.tensors import Array

Terms = NDArray[np.int64]  # (terms, d) degrees; or positions among the candidates

MAX_TERMS = 256
EXACT = 1e-11  # a residual below this share of the output's spread is rounding
_CLEAR = 1e-6  # a coefficient this large stands well clear of rounding
_MOST_SHARE = 0.75  # terms for each run; the remaining runs are needed to judge the fit
_INDEPENDENT = 1e-7  # of a candidate's square, what must be left beyond the chosen terms
_VISIBLE = 1e-6  # a term's mean square at the runs, where its distribution gives it one
_TIE = 1e-4  # log odds this close are equal but for rounding, as those of aliased terms are
_FIRST_CANDIDATES = 300
_MOST_PAIRS = 1200  # with more pairs of inputs, only those of strong inputs are offered
_PARTNERS = 12  # a chosen term is offered a new factor in this many of the strongest inputs

# The prior and the patience were tuned on every other function of the emulator suite.
_PATIENCE = 25  # steps without a better score
_DEGREE_DECAY = 1.5  # the odds of a class of terms fall as this power of its total degree
_STEPS = np.array([1, 2, -1])  # from a term's degree in one input to its neighbours' degrees
_STEP_ODDS = np.array([0.3, 0.2, 0.3])  # what a chosen term adds to those neighbours' odds
_LOG_COEFFICIENT_COST = 2.0  # the size of a coefficient is not known beforehand
_PRIOR_WEIGHT = 1.5  # in the score; the odds of terms that offered each other are too kind


@dataclass(frozen=True)
class Selection:
    chosen: Terms  # the constant is first
    others: Terms  # the candidates that were not chosen, the likeliest first
    odds: Array  # of the others
    score: float  # the log evidence, with the log prior of the chosen terms
    error: float  # the root mean square of what they leave


def _log_count(d: int, order: Array | Terms | int, degree: Array | Terms | int) -> Array:
    """The log of the number of terms that have `order` inputs and a total `degree`."""
    return np.log(special.binom(d, order) * special.binom(degree - 1, order - 1))


@cache
def _simplest_terms(d: int, highest: int) -> Terms:
    """Whole classes of terms, those of low degree and few members first."""
    classes = [(r, p) for r in range(1, min(d, 4) + 1) for p in range(r, highest * r + 1)]
    classes.sort(key=lambda c: float(_log_count(d, *c)) + c[1] * math.log(2))
    terms: list[Terms] = []
    for order, degree in classes:
        count = math.comb(d, order) * math.comb(degree - 1, order - 1)
        if degree > 2 and len(terms) + count > _FIRST_CANDIDATES + 3 * d:
            break
        if order > 1 and count > _MOST_PAIRS:
            continue
        for cuts in combinations(range(1, degree), order - 1):
            parts = np.diff([0, *cuts, degree])
            for inputs in combinations(range(d), order):
                terms.append(np.zeros(d, np.int64))
                terms[-1][list(inputs)] = parts
    return np.array(terms)


def total_degree_terms(degrees: Terms, limit: int) -> Terms:
    """The largest full polynomial with at most `limit` terms, in rising degree.

    Taken one at a time, the terms of a dense polynomial hide each other.
    """
    terms = np.zeros((1, len(degrees)), np.int64)
    while math.comb(np.count_nonzero(degrees), terms.sum(1).max() + 1) <= limit:
        raised = (terms[:, None] + np.eye(len(degrees), dtype=np.int64)).reshape(-1, len(degrees))
        more = np.unique(np.r_[terms, raised[(raised <= degrees).all(1)]], axis=0)
        if not len(terms) < len(more) <= limit:
            break
        terms = more
    return terms[terms.sum(1).argsort(stable=True)]


def _hidden_pairs(linear: Array) -> NDArray[np.bool_]:
    """(d, d): whether the product of two of the (d, n) inputs is a plane at the runs.

    So it is where inputs move one at a time. Their interactions would stand in for main effects.
    """
    z = linear - linear.mean(1, keepdims=True)
    z /= z.std(1, keepdims=True).clip(1e-12)
    r, skew, fourth = z @ z.T / z.shape[1], z**2 @ z.T / z.shape[1], z**2 @ z.T**2 / z.shape[1]
    spanned = skew**2 + (skew.T - r * skew) ** 2 / (1 - r**2).clip(1e-12)
    return (fourth - r**2 - spanned < _INDEPENDENT) & ~np.eye(len(z), dtype=bool)


class _Candidates:
    """The terms on offer, with their values at the runs and their prior odds."""

    def __init__(self, table: Array, degrees: Terms, whiten: Array | None) -> None:
        self.table, self.degrees, self.whiten = table, degrees, whiten
        _, d, n = table.shape
        self.hidden = 1.0 * _hidden_pairs(table[1])
        self.place: dict[bytes, int] = {}
        self.terms, self.values = np.zeros((1024, d), np.int64), np.empty((1024, n))
        self.odds, self.squares, self.free = np.zeros((3, 1024))

    def __len__(self) -> int:
        return len(self.place)

    def allowed(self, terms: Terms) -> NDArray[np.bool_]:
        hidden = terms * ((terms > 0) @ self.hidden) > 0 if self.hidden.any() else False
        return ~np.any((terms < 0) | (terms > self.degrees) | hidden, 1)

    def find(self, terms: Terms) -> Terms:
        """The positions of `terms`, which are added if they are new."""
        old = len(self)
        places = np.array([self.place.setdefault(t.tobytes(), len(self.place)) for t in terms], int)
        if len(self) == old:
            return places
        if len(self) > len(self.odds):
            for name in ("terms", "values", "odds", "squares", "free"):
                held = getattr(self, name)
                setattr(self, name, np.empty((2 * len(self), *held.shape[1:]), held.dtype))
                getattr(self, name)[:old] = held[:old]
        self.terms[places] = terms
        new = slice(old, len(self))
        terms, order = self.terms[new], np.maximum(np.count_nonzero(self.terms[new], axis=1), 1)
        inputs = np.argsort(-terms, 1)[:, : order.max()]
        factors = self.table[terms[np.arange(len(terms))[:, None], inputs], inputs]
        values = factors.prod(1, out=self.values[new])
        values[np.einsum("pn,pn->p", values, values) < _VISIBLE * values.shape[1]] = 0
        if self.whiten is not None:
            values[:] = values @ self.whiten.T
        self.squares[new] = np.einsum("pn,pn->p", values, values)
        degree = np.maximum(terms.sum(1), 1)
        members = np.exp(_log_count(int(np.count_nonzero(self.degrees)), order, degree))
        self.odds[new] = 1 / (members * degree**_DEGREE_DECAY)
        return places


class _Stepwise:
    """Least squares that takes or drops one term in O(n P), by Greville's updates."""

    def __init__(self, pool: _Candidates, y: Array, most: int) -> None:
        self.pool, self.y, self.residual = pool, y, y.copy()
        self.columns, self.dual = np.empty((2, most + 1, len(y)))  # Aᵀ, and (AᵀA)⁻¹Aᵀ
        self.chosen: list[int] = []
        self.offers: list[tuple[Terms, Array]] = []
        self.log_volume = 0.0  # ½ log |AᵀA|
        self.correlation = np.zeros(0)  # of each candidate with the residual

    def find(self, terms: Terms) -> Terms:
        pool, old, k = self.pool, len(self.pool), len(self.chosen)
        places = pool.find(terms)
        values = pool.values[old : len(pool)]
        spanned = ((values @ self.columns[:k].T) * (values @ self.dual[:k].T)).sum(1)
        pool.free[old : len(pool)] = pool.squares[old : len(pool)] - spanned
        self.correlation = np.concatenate([self.correlation, values @ self.residual])
        return places

    @property
    def coefficients(self) -> Array:
        return self.dual[: len(self.chosen)] @ self.y

    @property
    def misfit(self) -> float:
        return max(float(self.residual @ self.residual), len(self.y) * EXACT**2)

    def _turn(self, direction: Array, amount: float, sign: int) -> None:
        """A unit `direction` joins the span of the chosen terms (+1) or leaves it (−1)."""
        along = self.pool.values[: len(self.pool)] @ direction
        self.residual -= sign * amount * direction
        self.correlation -= sign * amount * along
        self.pool.free[: len(along)] -= sign * along**2

    def take(self, place: int) -> bool:
        k, column = len(self.chosen), self.pool.values[place]
        columns, dual = self.columns[:k], self.dual[:k]
        overlap = dual @ column
        rest = column - overlap @ columns
        rest -= (dual @ rest) @ columns
        square = rest @ rest
        if square <= _INDEPENDENT * self.pool.squares[place]:
            self.pool.free[place] = 0
            return False
        self.columns[k], self.dual[k] = column, rest / square
        dual -= np.outer(overlap, self.dual[k])
        direction = rest / math.sqrt(square)
        self._turn(direction, direction @ self.residual, 1)
        self.log_volume += 0.5 * math.log(square)
        self.chosen.append(place)
        self._offer(self.pool.terms[place])
        return True

    def _offer(self, term: Terms) -> None:
        """Raise the odds of the terms that differ a little from `term` in one input."""
        inputs = np.flatnonzero(self.pool.degrees if term.any() else term)
        if len(inputs) > _PARTNERS:
            strength = self.coefficients**2 @ (self.pool.terms[self.chosen] > 0)
            inputs = np.union1d(np.argsort(-strength, stable=True)[:_PARTNERS], term.nonzero())
        near = np.tile(term, (len(inputs), len(_STEPS), 1))
        near[np.arange(len(inputs)), :, inputs] += _STEPS
        near = near.reshape(-1, len(term))
        allowed = self.pool.allowed(near)
        places = self.find(near[allowed])
        shares = np.where(term[inputs] > 0, 1, 1 / max(1, len(inputs)))  # new factors share theirs
        odds = np.outer(shares, _STEP_ODDS).ravel()[allowed]
        self.pool.odds[places] += odds
        self.offers.append((places, odds))

    def _drop(self, j: int) -> None:
        k, length = len(self.chosen), math.sqrt(self.dual[j] @ self.dual[j])
        direction = self.dual[j] / length
        self._turn(direction, direction @ self.y, -1)
        self.dual[:k] -= np.outer(self.dual[:k] @ direction, direction)
        for rows in (self.dual, self.columns):
            rows[j : k - 1] = rows[j + 1 : k]
        self.log_volume += math.log(length)
        del self.chosen[j]
        places, odds = self.offers.pop(j)
        self.pool.odds[places] = np.maximum(self.pool.odds[places] - odds, 1e-12)

    def _log_prior(self, places: slice | list[int], coefficients: Array) -> Array:
        """The squared coefficients sum to the output's variance, so few are much above one."""
        of_size = _LOG_COEFFICIENT_COST + 2 * np.log1p(coefficients**2 / 4)
        return np.log(np.minimum(self.pool.odds[places], 1)) - of_size

    def best_to_take(self) -> tuple[int, float]:
        """The candidate that raises the posterior most, and the log of that factor."""
        every = slice(len(self.pool))
        free, spare = self.pool.free[every], len(self.y) - len(self.chosen)
        usable = free > _INDEPENDENT * self.pool.squares[every]
        coefficients = self.correlation / np.where(usable, free, np.inf)
        left = np.maximum(1 - coefficients * self.correlation / self.misfit, 1e-9)
        gain = -0.5 * spare * np.log(left) + self._log_prior(every, coefficients)
        gain[~usable] = -np.inf
        best = int(np.argmax(gain > gain.max() - _TIE))
        return best, float(gain[best])

    def drop_worse_than(self, least: float, keep_last: bool = False) -> None:
        """Drop terms, for as long as taking one of them again would gain under `least`."""
        while (k := len(self.chosen)) > 1 + keep_last:
            loss = self.coefficients**2 / np.einsum("kn,kn->k", self.dual[:k], self.dual[:k])
            gain = 0.5 * (len(self.y) - k + 1) * np.log1p(loss / self.misfit)
            gain = (gain + self._log_prior(self.chosen, self.coefficients))[1 : k - keep_last]
            if gain.min() >= least:
                return
            self._drop(1 + int(np.argmax(gain < gain.min() + _TIE)))

    def score(self) -> float:
        """The log evidence, when each coefficient's prior is as wide as the coefficient."""
        dual, spare = self.dual[1 : len(self.chosen)], len(self.y) - len(self.chosen)
        variance = self.misfit / spare
        widths = self.coefficients[1:] ** 2 + variance * np.einsum("kn,kn->k", dual, dual)
        fit = -0.5 * spare * math.log(variance) - self.log_volume - 0.5 * np.log(widths).sum()
        return float(
            fit + _PRIOR_WEIGHT * self._log_prior(self.chosen, self.coefficients)[1:].sum()
        )


def select_terms(
    table: Array,
    degrees: Terms,
    y: Array,
    start: Terms | None = None,
    most: int = MAX_TERMS,
    covariance: Array | None = None,
) -> Selection:
    """The terms of highest posterior probability that a stepwise search meets.

    `table` is (degree + 1, d, n): each input's polynomials at the runs, up to its `degrees`. The
    search begins with the terms of `start`, or with the constant alone. It keeps at `most` so
    many. What they leave of `y` is white, or has some multiple of `covariance`.
    """
    n, d, varied = len(y), len(degrees), np.flatnonzero(degrees)
    most = max(1, min(most, n - 1, math.ceil(_MOST_SHARE * n)))
    most = most if start is None else max(most, len(start))
    whiten = None if covariance is None else np.linalg.inv(np.linalg.cholesky(covariance))
    if whiten is not None:  # with a determinant of one, scores compare between covariances
        whiten /= np.exp(np.log(whiten.diagonal()).mean())
    pool = _Candidates(table, degrees, whiten)
    state = _Stepwise(pool, y if whiten is None else whiten @ y, most)
    state.take(state.find(np.zeros((1, d), np.int64))[0])
    if len(varied):
        simplest = _simplest_terms(len(varied), int(degrees.max()))
        first = np.zeros((len(simplest), d), np.int64)
        first[:, varied] = simplest
        state.find(first[pool.allowed(first)])
    for place in [] if start is None else state.find(start[pool.allowed(start)][1:]):
        state.take(place)
    state.drop_worse_than(0)
    best, chosen, odds, misfit, waited = -np.inf, [0], pool.odds[:1], state.misfit, 0
    while waited <= _PATIENCE:
        score, waited = state.score() if n > 1 else 0.0, waited + 1
        if score > best + _TIE:
            best, chosen, odds = score, list(state.chosen), pool.odds[: len(pool)].copy()
            misfit, waited = state.misfit, 0
        if len(state.chosen) >= most or state.misfit <= n * EXACT**2:
            break
        place, gain = state.best_to_take()
        if gain == -np.inf:
            break
        if state.take(place):
            state.drop_worse_than(min(1, gain - 0.5), keep_last=True)  # a margin against cycles
    others = np.setdiff1d(np.arange(len(odds)), chosen)
    if state.misfit <= n * EXACT**2 and np.abs(state.coefficients[1:]).min(initial=1) > _CLEAR:
        others = others[:0]  # a polynomial, and not a series that has converged
    others = others[np.argsort(-odds[others].astype(np.float32), stable=True)]
    return Selection(
        pool.terms[chosen], pool.terms[others], odds[others], best, math.sqrt(misfit / n)
    )
