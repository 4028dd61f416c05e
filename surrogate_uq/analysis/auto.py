"""Choosing a model by cross-validation."""

import time
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

import numpy as np
import torch
from sklearn.base import clone
from torch import Tensor

from surrogate_uq.analysis.candidates import Candidate, default_candidates
from surrogate_uq.analysis.scores import Validation
from surrogate_uq.analysis.validation import Rows, grouped_folds, validate_fold
from surrogate_uq.models.process import Process
from surrogate_uq.models.surrogate import Surrogate
from surrogate_uq.numerics.random import RandomState
from surrogate_uq.numerics.tensors import Array
from surrogate_uq.records import record

_ENOUGH_HELD_OUT = 500  # runs; further folds would not change the choice
_MOST_HELD_OUT = 10_000


def _relative_crps(validation: Validation) -> Array:
    """For each run, summed over outputs in units of their spread."""
    spread = validation.observed.std(0)
    scores = validation.pointwise_crps / np.where(spread > 0, spread, np.inf)
    return scores.reshape(len(scores), -1).sum(1)


def choose(comparison: Mapping[str, Validation]) -> str:
    """The lowest CRPS, if it beats the first candidate by a standard error; else the first."""
    scores = {name: _relative_crps(validation) for name, validation in comparison.items()}
    first, lowest = next(iter(scores)), min(scores, key=lambda name: scores[name].mean())
    gain = scores[first] - scores[lowest]
    return lowest if gain.mean() > gain.std() / np.sqrt(len(gain)) else first


def _folds(X: Array, seed: int) -> tuple[list[tuple[Rows, Rows]], int]:
    """The folds worth running, and how many the runs were split into."""
    count = 5 if 40 < len(X) <= 5 * _ENOUGH_HELD_OUT else max(10, len(X) // _MOST_HELD_OUT)
    wanted = -(-_ENOUGH_HELD_OUT * count // len(X))
    folds = grouped_folds(X, count, seed, wanted)
    return folds, count if len(folds) == wanted else len(folds)


@record("auto_surrogate")
class AutoSurrogate(Surrogate):
    """The candidate with the best cross-validated CRPS, fitted to all the runs.

    Parameters
    ----------
    time_budget
        Seconds to aim for, the final fit included. Candidates and folds that would overrun it
        are left out, with a notice; one fold of one candidate always runs.
    candidates
        Unfitted models by name, in order of preference. By default they suit the data's size.
    progress
        Called with a label and the fraction of the work that is done.
    """

    best_: Surrogate
    best_name_: str
    comparison_: dict[str, Validation]  # all on the same held-out runs
    validation_: Validation | None  # the winner's; None if all runs are at one input

    def __init__(
        self,
        time_budget: float = 120.0,
        candidates: Mapping[str, Surrogate] | None = None,
        progress: Callable[[str, float], None] | None = None,
        device: str | torch.device = "cpu",
        random_state: RandomState = 0,
    ) -> None:
        self.time_budget = time_budget
        self.candidates = candidates
        self.progress = progress
        self.device = device
        self.random_state = random_state

    def archived_params(self) -> dict[str, Any]:
        return super().archived_params() | {"progress": None}

    def _fit(self, x: Tensor, y: Tensor, rng: np.random.Generator) -> Process:
        if not (isinstance(self.time_budget, Real) and float(self.time_budget) > 0):
            raise ValueError(f"time_budget must be a positive number, not {self.time_budget!r}")
        candidates = self._candidates(*y.shape)
        self.comparison_ = self._compare(candidates, time.monotonic() + self.time_budget)
        self.best_name_ = choose(self.comparison_) if self.comparison_ else candidates[0].name
        self.validation_ = self.comparison_.get(self.best_name_)
        self._announce(f"fitting {self.best_name_} to all runs", 0.85)
        winner = next(each.model for each in candidates if each.name == self.best_name_)
        self.best_ = winner.fit_like(self)
        self._announce("done", 1.0)
        self.notices_ += self.best_.notices_
        self.hyperparameters_ = self.best_.hyperparameters_
        return self.best_.process_

    def _announce(self, label: str, fraction: float) -> None:
        if self.progress is not None:
            self.progress(label, fraction)

    def _candidates(self, rows: int, outputs: int) -> list[Candidate]:
        if self.candidates is None:
            found = default_candidates(rows, outputs, self.time_budget)
        elif self.candidates and isinstance(self.candidates, Mapping):
            found = [Candidate(name, clone(model)) for name, model in self.candidates.items()]
        else:
            raise ValueError(f"candidates must be a dict of models, not {self.candidates!r}")
        for candidate in found:
            candidate.model.set_params(device=self.device, random_state=self.seed_)
        return found

    def _compare(self, candidates: list[Candidate], deadline: float) -> dict[str, Validation]:
        folds, count = _folds(self.X_train_, self.seed_)
        parts: dict[str, list[Validation]] = {}
        seconds: dict[str, float] = {}

        def has_time(needed: float) -> bool:
            final_fit = 1.5 * max(seconds.values())
            return time.monotonic() + needed + final_fit <= deadline

        for number, (train, test) in enumerate(folds):
            if number and not has_time(sum(seconds.values())):
                self.notices_.append(f"The time budget allowed {number} of {len(folds)} folds.")
                break
            for place, (name, model, cost) in enumerate(candidates):
                if number and name not in parts:
                    continue
                if place and not number:
                    expected = seconds[candidates[0].name] * cost / candidates[0].cost
                    if not has_time(expected):
                        self.notices_.append(f"The time budget left no room to try {name}.")
                        continue
                done = (number + place / len(candidates)) / len(folds)
                self._announce(f"validating {name}", 0.85 * done)
                start = time.monotonic()
                fold = validate_fold(model, self.X_train_, self.y_train_, train, test)
                seconds[name] = time.monotonic() - start
                parts.setdefault(name, []).append(fold)
        return {
            name: Validation.joined(done, _method(len(done), count)) for name, done in parts.items()
        }


def _method(done: int, count: int) -> str:
    whole = f"{count}-fold cross-validation"
    return whole if done == count else f"{done} of the folds of a {whole}"
