"""Choosing among field architectures, and the scale of their inputs, on held-out runs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from surrogate_uq.analysis.validation import Rows
from surrogate_uq.core.estimate import Estimate
from surrogate_uq.core.progress import Progress
from surrogate_uq.fields.bands import FoldFit
from surrogate_uq.fields.data import DistinctRuns, TrainingFields
from surrogate_uq.fields.process import FieldModel
from surrogate_uq.numerics.mixture import Mixture
from surrogate_uq.numerics.tensors import Array, to_numpy

_USUAL_FOLDS, _SMALL_FOLDS = 5, ((48, 20), (100, 10))  # up to so many runs, so many folds
_FIRST_COMPARED, _MOST_COMPARED = 4, 16  # held-out runs; a close race also gets the usual folds
_ENOUGH_HELD_OUT = 100  # runs; after so many, another fold is not worth its time
_MOST_HELD_OUT = 250  # in one fold, which bounds the memory that their fields take
_CONTENDING = 1.25  # times the lowest error, and more on few runs: these go on to the next fold
_BROKEN_SYMMETRY = 1.3  # times the error without the symmetries; a little more may be chance
_CLEARLY_BETTER = 0.9  # the share of the error that a change of the inputs' scale must get below


class Candidate(Protocol):
    """One way to build a field model."""

    handicap: ClassVar[float]  # a factor on its error, so that a simpler one wins a close race

    @property
    def name(self) -> str: ...

    @property
    def calibrated(self) -> Callable[[Any, list[FoldFit], TrainingFields], tuple[Any, Mixture]]:
        """Gives a model of its own the bands that fit its folds, as `bands.calibrated` does."""

    def fit(self, runs: TrainingFields, rng: np.random.Generator) -> FieldModel: ...


class Choice(NamedTuple):
    architecture: Candidate
    sample: DistinctRuns  # without its images, if the symmetries did harm
    fits: list[FoldFit]  # of that architecture on that sample
    comparison: dict[str, Estimate]  # each architecture's error on the first runs held out


def default_folds(runs: int, cheap: bool) -> int:
    """A smooth curve's error can double without a fifth of a few runs, so those get small folds."""
    return next((folds for most, folds in _SMALL_FOLDS if cheap and runs <= most), _USUAL_FOLDS)


def _errors(fits: list[FoldFit]) -> Array:
    return np.concatenate([fit.errors for fit in fits])


def _mean_error(fits: list[FoldFit]) -> float:
    return float(_errors(fits).mean())


def _margin(fits: list[FoldFit]) -> float:
    """How many times the lowest error another may be, and still be the better one."""
    return _CONTENDING + 2 / sum(len(fit.rows) for fit in fits)


@dataclass(frozen=True, eq=False)
class ArchitectureSearch:
    """`folds` split the sample's distinct runs. A run's images are held out with it."""

    sample: DistinctRuns
    folds: list[tuple[Rows, Rows]]
    seed: int
    _fits: dict[str, list[FoldFit]] = field(default_factory=dict, init=False)

    def _fit_fold(self, architecture: Candidate, fold: int, images: bool = True) -> FoldFit:
        runs, (train, test) = self.sample.runs, self.folds[fold]
        origin = np.arange(len(runs.y)) % len(self.sample.rows)  # the run behind each image
        index = np.flatnonzero(np.isin(origin, train)) if images else train
        rng = np.random.default_rng([self.seed, fold])
        process = architecture.fit(runs.take(index.tolist()), rng)
        if len(test) > _MOST_HELD_OUT:
            test = np.sort(rng.permutation(test)[:_MOST_HELD_OUT])
        rows = test.tolist()
        error = process.mean(runs.points.take(rows).packed()) - runs.y[rows]
        squares = (error * runs.outputs.scaling.inverse_scale).square().nan_to_num(np.inf)
        squares = squares if runs.reached is None else squares.where(runs.reached[rows], np.nan)
        return FoldFit(process, test, to_numpy(squares.nanmean(1).sqrt()))

    def _first_folds(self, architecture: Candidate, count: int) -> list[FoldFit]:
        """No fold is fitted twice."""
        fits = self._fits.setdefault(architecture.name, [])
        fits += [self._fit_fold(architecture, fold) for fold in range(len(fits), count)]
        return fits[:count]

    def _stages(self) -> tuple[range, int]:
        """The numbers of folds after which candidates are compared, and that of the validation."""
        held_out = np.cumsum([min(len(test), _MOST_HELD_OUT) for _, test in self.folds])
        first, last, whole = (
            min(int(np.searchsorted(held_out, runs)) + 1, len(held_out))
            for runs in (_FIRST_COMPARED, _MOST_COMPARED, _ENOUGH_HELD_OUT)
        )
        return range(first, max(last, min(whole, _USUAL_FOLDS)) + 1), whole

    def beats(self, own: Candidate, other: "ArchitectureSearch", theirs: Candidate) -> bool:
        """Whether a candidate here is clearly better than one on other forms of the same runs."""
        for count in self._stages()[0]:
            here, there = self._first_folds(own, count), other._first_folds(theirs, count)
            errors = _mean_error(here), _CLEARLY_BETTER * _mean_error(there)
            if max(errors) > _margin(here) * min(errors):
                break
        return errors[0] < errors[1]

    def choose(self, candidates: list[Candidate], announce: Progress) -> Choice:
        """The best candidate; without folds, the first. Those far behind leave after each fold."""
        if not self.folds:
            return Choice(candidates[0], self.sample, [], {})
        offered, (counts, whole) = candidates, self._stages()
        for count in counts:
            fits = {}
            for place, each in enumerate(candidates):
                done = (
                    0.6 + 0.2 * count / whole if count > counts[0] else 0.6 * place / len(offered)
                )
                announce(f"validating {each.name}", done)
                fits[each] = self._first_folds(each, count)
            error = {each: each.handicap * _mean_error(fits[each]) for each in candidates}
            limit = min(error.values()) * _margin(fits[candidates[0]])
            candidates = sorted((c for c in candidates if error[c] <= limit), key=error.__getitem__)
        comparison = {
            c.name: Estimate.of_mean(_errors(self._first_folds(c, counts[0]))) for c in offered
        }
        best = candidates[0]
        choice = Choice(best, self.sample, self._first_folds(best, whole), comparison)
        if self.sample.forms > 1:
            announce("checking the symmetries", 0.8)
            plain = [self._fit_fold(best, fold, False) for fold in range(len(choice.fits))]
            if _mean_error(choice.fits) > _BROKEN_SYMMETRY * _mean_error(plain):
                return choice._replace(sample=self.sample.without_images(), fits=plain)
        return choice
