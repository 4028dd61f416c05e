"""Choosing among field architectures on held-out runs."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from surrogate_uq.analysis.validation import Rows
from surrogate_uq.core.estimate import Estimate
from surrogate_uq.core.progress import Progress
from surrogate_uq.fields.architectures import Architecture
from surrogate_uq.fields.bands import FoldFit
from surrogate_uq.fields.data import DistinctRuns
from surrogate_uq.numerics.tensors import to_numpy

_ENOUGH_HELD_OUT = 100  # runs; after so many, another fold is not worth its time
_MOST_HELD_OUT = 250  # in one fold, which bounds the memory that their fields take
_CONTENDING = 1.25  # times the lowest error, and more on few runs: these go on to the next fold
_BROKEN_SYMMETRY = 1.3  # times the error without the symmetries; a little more may be chance


class Choice(NamedTuple):
    architecture: Architecture
    sample: DistinctRuns  # without its images, if the symmetries did harm
    fits: list[FoldFit]  # of that architecture on that sample
    comparison: dict[str, Estimate]  # each architecture's error on the first fold


def _mean_error(fits: list[FoldFit]) -> float:
    return float(np.concatenate([fit.errors for fit in fits]).mean())


@dataclass(frozen=True)
class ArchitectureSearch:
    """`folds` split the sample's distinct runs. A run's images are held out with it."""

    sample: DistinctRuns
    folds: list[tuple[Rows, Rows]]
    seed: int

    def _fit_fold(self, architecture: Architecture, fold: int, images: bool = True) -> FoldFit:
        runs, (train, test) = self.sample.runs, self.folds[fold]
        origin = np.arange(len(runs.y)) % len(self.sample.rows)  # the run behind each image
        index = np.flatnonzero(np.isin(origin, train)) if images else train
        rng = np.random.default_rng([self.seed, fold])
        process = architecture.fit(runs.take(index.tolist()), rng)
        if len(test) > _MOST_HELD_OUT:
            test = np.sort(rng.permutation(test)[:_MOST_HELD_OUT])
        error = process.mean(runs.points.take(test.tolist()).packed()) - runs.y[test.tolist()]
        relative = error * runs.outputs.scaling.inverse_scale
        return FoldFit(process, test, to_numpy(relative.square().mean(1).sqrt().nan_to_num(np.inf)))

    def choose(self, candidates: list[Architecture], announce: Progress) -> Choice:
        """The best candidate; without folds, the first. Those far behind leave after each fold."""
        if not self.folds:
            return Choice(candidates[0], self.sample, [], {})
        fits: dict[Architecture, list[FoldFit]] = {each: [] for each in candidates}
        for fold in range(len(self.folds)):
            for place, each in enumerate(candidates):
                done = 0.6 + 0.2 * fold / len(self.folds) if fold else 0.6 * place / len(candidates)
                announce(f"validating {each.name}", done)
                fits[each].append(self._fit_fold(each, fold))
            error = {each: _mean_error(fits[each]) for each in candidates}
            held_out = sum(len(fit.rows) for fit in fits[candidates[0]])
            limit = min(error.values()) * (_CONTENDING + 2 / held_out)
            candidates = sorted((c for c in candidates if error[c] <= limit), key=error.__getitem__)
            if held_out >= _ENOUGH_HELD_OUT:
                break
        comparison = {each.name: Estimate.of_mean(fits[each][0].errors) for each in fits}
        best = candidates[0]
        choice = Choice(best, self.sample, fits[best], comparison)
        if self.sample.forms > 1:
            announce("checking the symmetries", 0.8)
            plain = [self._fit_fold(best, fold, False) for fold in range(len(choice.fits))]
            if _mean_error(choice.fits) > _BROKEN_SYMMETRY * _mean_error(plain):
                return choice._replace(sample=self.sample.without_images(), fits=plain)
        return choice
