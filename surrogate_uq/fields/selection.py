"""Choosing among field designs on held-out runs."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from surrogate_uq.analysis.validation import Rows
from surrogate_uq.core.estimate import Estimate
from surrogate_uq.core.progress import Progress
from surrogate_uq.fields.architectures import Builder, Design
from surrogate_uq.fields.bands import Trial
from surrogate_uq.fields.data import Sample
from surrogate_uq.numerics.tensors import to_numpy

_ENOUGH_HELD_OUT = 100  # runs
_MOST_HELD_OUT = 250  # in one fold
_CONTENDING = 1.25  # designs within this factor of the lowest error go on to the next fold
_BROKEN_SYMMETRY = 1.3  # times the error without the symmetries


class Choice(NamedTuple):
    design: Design
    sample: Sample  # without its images, if the symmetries did harm
    trials: list[Trial]  # of that design on that sample
    comparison: dict[str, Estimate]  # each design's error on the first fold


def _mean_error(trials: list[Trial]) -> float:
    return float(np.concatenate([trial.errors for trial in trials]).mean())


@dataclass(frozen=True)
class Contest:
    """`folds` split the sample's distinct runs. A run's images are held out with it."""

    builder: Builder
    sample: Sample
    folds: list[tuple[Rows, Rows]]
    seed: int

    def _trial(self, design: Design, fold: int, images: bool = True) -> Trial:
        runs, (train, test) = self.sample.runs, self.folds[fold]
        index = np.flatnonzero(np.isin(self.sample.origin, train)) if images else train
        rng = np.random.default_rng([self.seed, fold])
        process = self.builder.build(design, runs.rows(index.tolist()), rng)
        rows = (
            np.sort(rng.permutation(test)[:_MOST_HELD_OUT]) if len(test) > _MOST_HELD_OUT else test
        )
        error = process.mean(runs.x[rows.tolist()]) - runs.y[rows.tolist()]
        relative = error * runs.outputs.scaling.inverse_scale
        return Trial(process, rows, to_numpy(relative.square().mean(1).sqrt().nan_to_num(np.inf)))

    def _compare(
        self, designs: list[Design], announce: Progress
    ) -> tuple[Design, dict[str, list[Trial]]]:
        """The winner, and every design's trials. Those far behind leave after the first fold."""
        trials: dict[str, list[Trial]] = {design.name: [] for design in designs}
        for fold in range(len(self.folds)):
            for place, design in enumerate(designs):
                share = 0.6 + 0.2 * fold / len(self.folds) if fold else 0.6 * place / len(designs)
                announce(f"validating {design.name}", share)
                trials[design.name].append(self._trial(design, fold))
            score = {design: _mean_error(trials[design.name]) for design in designs}
            held_out = sum(len(trial.rows) for trial in trials[designs[0].name])
            limit = min(score.values()) * (_CONTENDING + 2 / held_out)
            designs = sorted(
                (each for each in designs if score[each] <= limit), key=score.__getitem__
            )
            if held_out >= _ENOUGH_HELD_OUT:
                break
        return designs[0], trials

    def choose(self, designs: list[Design], announce: Progress) -> Choice:
        """Without folds, the first design."""
        if not self.folds:
            return Choice(designs[0], self.sample, [], {})
        design, trials = self._compare(designs, announce)
        comparison = {name: Estimate.of_mean(each[0].errors) for name, each in trials.items()}
        choice = Choice(design, self.sample, trials[design.name], comparison)
        if self.sample.forms > 1:
            announce("checking the symmetries", 0.8)
            plain = [self._trial(design, fold, False) for fold in range(len(choice.trials))]
            if _mean_error(choice.trials) > _BROKEN_SYMMETRY * _mean_error(plain):
                return choice._replace(sample=self.sample.without_images(), trials=plain)
        return choice
