"""Choosing among field architectures on held-out runs."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from surrogate_uq.analysis.validation import Rows
from surrogate_uq.core.estimate import Estimate
from surrogate_uq.core.progress import Progress
from surrogate_uq.fields.architectures import Architecture, FieldModelBuilder
from surrogate_uq.fields.bands import FoldFit
from surrogate_uq.fields.data import DistinctRuns
from surrogate_uq.numerics.tensors import to_numpy

_ENOUGH_HELD_OUT = 100  # runs
_MOST_HELD_OUT = 250  # in one fold
_CONTENDING = 1.25  # architectures within this factor of the lowest error go on to the next fold
_BROKEN_SYMMETRY = 1.3  # times the error without the symmetries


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

    builder: FieldModelBuilder
    sample: DistinctRuns
    folds: list[tuple[Rows, Rows]]
    seed: int

    def _fit_fold(self, architecture: Architecture, fold: int, images: bool = True) -> FoldFit:
        runs, (train, test) = self.sample.runs, self.folds[fold]
        index = np.flatnonzero(np.isin(self.sample.origin, train)) if images else train
        rng = np.random.default_rng([self.seed, fold])
        process = self.builder.build(architecture, runs.take(index.tolist()), rng)
        if len(test) > _MOST_HELD_OUT:
            test = np.sort(rng.permutation(test)[:_MOST_HELD_OUT])
        error = process.mean(runs.points.take(test.tolist()).packed()) - runs.y[test.tolist()]
        relative = error * runs.outputs.scaling.inverse_scale
        return FoldFit(process, test, to_numpy(relative.square().mean(1).sqrt().nan_to_num(np.inf)))

    def _compare(
        self, architectures: list[Architecture], announce: Progress
    ) -> tuple[Architecture, dict[str, list[FoldFit]]]:
        """The winner, and the fits of all. Those far behind leave after the first fold."""
        fits: dict[str, list[FoldFit]] = {architecture.name: [] for architecture in architectures}
        for fold in range(len(self.folds)):
            for place, architecture in enumerate(architectures):
                share = (
                    0.6 + 0.2 * fold / len(self.folds) if fold else 0.6 * place / len(architectures)
                )
                announce(f"validating {architecture.name}", share)
                fits[architecture.name].append(self._fit_fold(architecture, fold))
            score = {
                architecture: _mean_error(fits[architecture.name]) for architecture in architectures
            }
            held_out = sum(len(fit.rows) for fit in fits[architectures[0].name])
            limit = min(score.values()) * (_CONTENDING + 2 / held_out)
            architectures = sorted(
                (each for each in architectures if score[each] <= limit), key=score.__getitem__
            )
            if held_out >= _ENOUGH_HELD_OUT:
                break
        return architectures[0], fits

    def choose(self, architectures: list[Architecture], announce: Progress) -> Choice:
        """Without folds, the first architecture."""
        if not self.folds:
            return Choice(architectures[0], self.sample, [], {})
        architecture, fits = self._compare(architectures, announce)
        comparison = {name: Estimate.of_mean(each[0].errors) for name, each in fits.items()}
        choice = Choice(architecture, self.sample, fits[architecture.name], comparison)
        if self.sample.forms > 1:
            announce("checking the symmetries", 0.8)
            plain = [self._fit_fold(architecture, fold, False) for fold in range(len(choice.fits))]
            if _mean_error(choice.fits) > _BROKEN_SYMMETRY * _mean_error(plain):
                return choice._replace(sample=self.sample.without_images(), fits=plain)
        return choice
