"""The models worth comparing on given data, and the signs that call for the costly ones."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import stats

from surrogate_uq.analysis.groups import same_rows
from surrogate_uq.analysis.scores import Validation
from surrogate_uq.core.surrogate import Surrogate
from surrogate_uq.models.chaos.estimator import PolynomialChaos
from surrogate_uq.models.deep.estimator import DeepGP
from surrogate_uq.models.exact.estimator import ExactGP
from surrogate_uq.models.exact.hyperparameters import MOST_SEARCH_ROWS
from surrogate_uq.models.sparse.estimator import SparseGP
from surrogate_uq.models.vecchia.estimator import VecchiaGP
from surrogate_uq.numerics.tensors import Array

_LARGE_ROWS = 1500  # past this, sparse and minibatch models replace a second exact GP and sampling
_EXACT_UP_TO_ROWS = 12_000  # where one covariance matrix takes over a gigabyte
_EXACT_AS_VECCHIA_ROWS = 5000  # whose factorisation takes about as long as a fit of VecchiaGP
_MANY_INDUCING = 2048  # points of the sparse GP that then takes the exact GP's place
_MANY_INPUTS = 24  # past this, the product kernel takes five times as long as the first, and ties
_DEEP_FROM_ROWS, _DEEP_ROWS_PER_INPUT = 20, 5  # fewer runs say too little about a hidden layer
_VARYING_NOISE_FROM_ROWS = 50  # fewer runs say too little about how the noise changes
_VISIBLE_ERROR = 0.03  # of the output's spread; a jump or a kink leaves more than this
_FINE_FROM_RUNS, _FINE_ERROR = 300, 3e-4  # among so many held-out runs, a kink leaves far less
_LARGE_ERROR = 0.2  # of the spread; a jump across many inputs leaves more, and passes for noise
_WORST_SHARE, _LOCAL_ERROR = 0.1, 0.55  # of the runs, and of the squared error: 0.44 if Gaussian
_EXACT_FROM_ALL_ROWS = 300  # with more, a polynomial that all the runs reveal shows in a fold too
_MOSTLY = 0.5  # of the squared error
_SIGNIFICANT = 0.01


class Lead(NamedTuple):
    """The best candidate so far for one output, and the signs that another might do better."""

    scores: Validation
    X: Array  # of the held-out runs
    noise_variance: float  # as it estimates that

    @property
    def _squared_errors(self) -> Array:
        return (self.scores.observed - self.scores.mean).ravel() ** 2

    def errs_visibly(self, least: float = _VISIBLE_ERROR) -> bool:
        return bool(self._squared_errors.mean() > least**2 * self.scores.observed.var())

    def _is_scatter(self) -> bool:
        """Whether the runs at one input differ by enough to explain the error."""
        groups, y = same_rows(self.X), self.scores.observed.ravel()
        means = np.bincount(groups, y) / np.bincount(groups)
        scatter = ((y - means[groups]) ** 2).sum()
        return bool(scatter > _MOSTLY * (len(y) - len(means)) * self._squared_errors.mean())

    def errs_locally(self) -> bool:
        """Whether a few runs hold most of the error, as those beside a jump or a kink do."""
        errors = np.sort(self._squared_errors)
        worst = errors[-max(1, round(_WORST_SHARE * len(errors))) :]
        local = worst.sum() > _LOCAL_ERROR * errors.sum()
        least = _FINE_ERROR if len(errors) >= _FINE_FROM_RUNS else _VISIBLE_ERROR
        return bool(local) and self.errs_visibly(least) and not self._is_scatter()

    def misses_structure(self) -> bool:
        """Whether the error is local, or more than noise, or so large that it may hide a jump."""
        error = self._squared_errors.mean()
        large = error > _LARGE_ERROR**2 * self.scores.observed.var() and not self._is_scatter()
        unexplained = self.errs_visibly() and self.noise_variance < _MOSTLY * error
        return bool(large or unexplained) or self.errs_locally()

    def errs_unevenly(self) -> bool:
        """Whether standardised errors grow along an input or the mean, or towards their ends."""
        ranks = stats.rankdata(np.c_[self.X, self.scores.mean], axis=0)
        drivers = np.c_[ranks, np.abs(ranks - ranks.mean(0))]
        drivers = drivers[:, drivers.std(0) > 0]
        sizes = stats.rankdata(np.abs(self.scores.pit.ravel() - 0.5))
        if not (self.errs_visibly() and sizes.std() > 0 and drivers.size):
            return False
        chances = stats.pearsonr(drivers, sizes[:, None], axis=0).pvalue
        return bool(chances.min() * len(chances) < _SIGNIFICANT)


class Candidate(NamedTuple):
    name: str
    model: Surrogate
    cost: float = 1.0  # of a fit, relative to the first candidate's; the clock measures that one
    sign: Callable[[Lead], bool] | None = None  # if given, it is tried only where this holds
    may_be_exact: bool = False  # whether a fit that claims no error is to be believed


def _for_large_tables(exact: Candidate, distinct: int) -> list[Candidate]:
    vecchia = Candidate("VecchiaGP", VecchiaGP())
    found = [vecchia, Candidate("SparseGP", SparseGP(), 2)]
    if distinct <= MOST_SEARCH_ROWS:
        found.insert(0, exact)
    elif distinct <= _EXACT_UP_TO_ROWS:  # its search, and factorising all the rows
        found.append(exact._replace(cost=5 + (distinct / _EXACT_AS_VECCHIA_ROWS) ** 3))
    else:
        name = f"SparseGP ({_MANY_INDUCING} points)"
        found.append(Candidate(name, SparseGP(_MANY_INDUCING), 6, Lead.errs_visibly))
    return [*found, Candidate("DeepGP", DeepGP(inference="minibatch"), 6, Lead.errs_visibly)]


def default_candidates(runs: int, distinct: int, inputs: int, bounded: bool) -> list[Candidate]:
    """For `runs` at `distinct` points. The first is kept if there is time for no other."""
    scale = "linear" if bounded else "learned"
    exact = Candidate("ExactGP", ExactGP(output_scale=scale))
    found = [exact] if distinct <= _LARGE_ROWS else _for_large_tables(exact, distinct)
    needs_all = distinct <= _EXACT_FROM_ALL_ROWS
    found.append(Candidate("PolynomialChaos", PolynomialChaos(), 0.5, may_be_exact=needs_all))
    if distinct <= _LARGE_ROWS and 1 < inputs <= _MANY_INPUTS:
        found.append(Candidate("ExactGP (product)", ExactGP("product", output_scale=scale), 1.5))
    if runs >= _VARYING_NOISE_FROM_ROWS and distinct <= MOST_SEARCH_ROWS:
        varying = ExactGP(noise="varying")
        found.append(Candidate("ExactGP (varying noise)", varying, 3, Lead.errs_unevenly))
    many = inputs > _MANY_INPUTS  # the deep GP is then costly too, and seldom better
    if max(_DEEP_FROM_ROWS, _DEEP_ROWS_PER_INPUT * inputs * (1 + many)) <= runs <= _LARGE_ROWS:
        sign = Lead.errs_locally if many else Lead.misses_structure
        found.append(Candidate("DeepGP", DeepGP(inference="sampled"), 8, sign))
    return found
