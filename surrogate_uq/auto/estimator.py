"""Choosing a model by cross-validation."""

import time
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from sklearn.base import clone
from torch import Tensor

from surrogate_uq.analysis.scores import Validation
from surrogate_uq.analysis.validation import Rows, grouped_folds, validate_fold
from surrogate_uq.auto.candidates import Candidate, default_candidates
from surrogate_uq.core.options import require_positive
from surrogate_uq.core.points import Points
from surrogate_uq.core.process import Process
from surrogate_uq.core.progress import Progress, silent
from surrogate_uq.core.surrogate import Surrogate
from surrogate_uq.models.bounded.estimator import BoundedOutput
from surrogate_uq.numerics.random import RandomState
from surrogate_uq.numerics.tensors import Array
from surrogate_uq.records import record

_COMPARED_RUNS = 150  # held out for every candidate; more would seldom change the choice
_ONE_FOLD_FROM_ROWS = 300  # a fold then holds 60 runs or more, and each costs seconds
_VALIDATED_RUNS = 500  # held out for the winner, as far as _EXTRA_SECONDS allow
_EXTRA_SECONDS = 4.0  # by the cost model; on few rows the winner gets one more fold in any case
_MOST_HELD_OUT = 10_000  # in one fold; more would only cost time
_FEW_ROWS = 20  # up to here, ten folds keep as many runs as possible for each fit
_FINAL_FIT_COST = 1.5  # relative to the fit of a fold, which has fewer rows
_COMPARED, _VALIDATED, _LAST_FIT = 0.75, 0.8, 0.85  # the progress that is reported at each stage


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


def _fold_count(rows: int) -> int:
    return 5 if _FEW_ROWS < rows <= 5 * _VALIDATED_RUNS else max(10, rows // _MOST_HELD_OUT)


def _folds_holding(runs: int, rows: int) -> int:
    return -(-runs * _fold_count(rows) // rows)


@record("auto_surrogate")
class AutoSurrogate(Surrogate):
    """The candidate with the best cross-validated CRPS, fitted to all the runs.

    Parameters
    ----------
    time_budget
        Seconds to aim for, the final fit included. Candidates and folds that would overrun it
        are left out, with a notice; one fold of one candidate always runs.
    candidates
        Unfitted models by name, in order of preference. By default they suit the data.
    lower, upper
        Bounds that the outputs cannot pass. Every candidate then keeps inside them.
    progress
        Called with a label and the fraction of the work that is done.
    device
        "cpu", "cuda" or "cuda:N". Every candidate uses it.
    random_state
        The seed of the folds and of every candidate.

    Attributes
    ----------
    best_ : Surrogate
        The chosen candidate, fitted to all the runs.
    best_name_ : str
        Its name. The first candidate is kept unless another beats it by a standard error.
    comparison_ : dict of Validation
        Each candidate's scores, on the same held-out runs.
    validation_ : Validation or None
        The chosen candidate's scores, perhaps on more runs. None without two distinct runs.

    Examples
    --------
    >>> import numpy as np, surrogate_uq as suq
    >>> X = np.linspace(0, 1, 25)[:, None]
    >>> candidates = {
    ...     "rough": suq.ExactGP("matern32", hyperparameters="map"),
    ...     "smooth": suq.ExactGP("rbf", hyperparameters="map"),
    ... }
    >>> suq.AutoSurrogate(candidates=candidates).fit(X, np.sin(6 * X[:, 0])).best_name_
    'smooth'
    """

    best_: Surrogate
    best_name_: str
    comparison_: dict[str, Validation]
    validation_: Validation | None

    def __init__(
        self,
        time_budget: float = 120.0,
        candidates: Mapping[str, Surrogate] | None = None,
        lower: float | None = None,
        upper: float | None = None,
        progress: Progress | None = None,
        device: str | torch.device = "cpu",
        random_state: RandomState = 0,
    ) -> None:
        self.time_budget = time_budget
        self.candidates = candidates
        self.lower = lower
        self.upper = upper
        self.progress = progress
        self.device = device
        self.random_state = random_state

    def archived_params(self) -> dict[str, Any]:
        return super().archived_params() | {"progress": None}

    def _fit(self, x: Tensor, y: Tensor, rng: np.random.Generator) -> Process:
        require_positive("time_budget", self.time_budget)
        deadline, announce = time.monotonic() + self.time_budget, self.progress or silent
        candidates = {each.name: each for each in self._candidates(x, y, rng)}
        folds = grouped_folds(
            self.X_train_, _fold_count(len(x)), self.seed_, _folds_holding(_VALIDATED_RUNS, len(x))
        )
        trial = _Trial(self, deadline, folds, announce)
        few = len(x) < _ONE_FOLD_FROM_ROWS
        trial.compare(
            list(candidates.values()), _folds_holding(_COMPARED_RUNS, len(x)) if few else 1
        )
        self.comparison_ = {name: trial.validation(name) for name in trial.parts}
        self.best_name_ = choose(self.comparison_) if folds else next(iter(candidates))
        winner = candidates[self.best_name_]
        trial.extend(winner, max(int(_EXTRA_SECONDS / winner.cost), few))
        self.validation_ = trial.validation(winner.name) if folds else None
        announce(f"fitting {winner.name} to all runs", _LAST_FIT)
        self.best_ = winner.model.fit_like(self)
        announce("done", 1.0)
        self.notices_ += self.best_.notices_
        self.hyperparameters_ = self.best_.hyperparameters_
        return self.best_.process_

    def _candidates(self, x: Tensor, y: Tensor, rng: np.random.Generator) -> list[Candidate]:
        bounded = self.lower is not None or self.upper is not None
        if self.candidates is None:
            found = default_candidates(x, y, self.time_budget, not bounded, rng)
        elif self.candidates and isinstance(self.candidates, Mapping):
            found = [Candidate(name, clone(model)) for name, model in self.candidates.items()]
        else:
            raise ValueError(f"candidates must be a dict of models, not {self.candidates!r}")
        if bounded:
            found = [
                c._replace(model=BoundedOutput(c.model, self.lower, self.upper)) for c in found
            ]
        for candidate in found:
            candidate.model.set_params(device=self.device, random_state=self.seed_)
        return found


class _Trial:
    """The folds that each candidate has run, within a deadline that leaves time for a last fit."""

    def __init__(
        self,
        owner: AutoSurrogate,
        deadline: float,
        folds: list[tuple[Rows, Rows]],
        announce: Progress,
    ) -> None:
        self.owner, self.deadline, self.folds, self.announce = owner, deadline, folds, announce
        self.parts: dict[str, list[Validation]] = {}
        self.seconds: dict[str, float] = {}  # of each candidate's latest fold

    def _has_time(self, needed: float, final_fit: float) -> bool:
        return time.monotonic() + needed + _FINAL_FIT_COST * final_fit <= self.deadline

    def _run_next_fold(self, candidate: Candidate, progress: float) -> None:
        self.announce(f"validating {candidate.name}", progress)
        done, start = self.parts.setdefault(candidate.name, []), time.monotonic()
        data = Points(self.owner.X_train_), self.owner.y_train_
        done.append(validate_fold(candidate.model, *data, *self.folds[len(done)]))
        self.seconds[candidate.name] = time.monotonic() - start

    def compare(self, candidates: list[Candidate], wanted: int) -> None:
        rounds, first = min(wanted, len(self.folds)), candidates[0]
        for place, candidate in enumerate(candidates if rounds else []):
            expected = self.seconds.get(first.name, 0) * candidate.cost / first.cost
            if place and not self._has_time(expected, max(expected, *self.seconds.values())):
                self.owner.notices_.append(f"The time budget left no room to try {candidate.name}.")
            else:
                self._run_next_fold(candidate, _COMPARED * place / (len(candidates) * rounds))
        running = [candidate for candidate in candidates if candidate.name in self.parts]
        for number in range(1, rounds):
            if not self._has_time(sum(self.seconds.values()), max(self.seconds.values())):
                self.owner.notices_.append(f"The time budget allowed {number} of {rounds} folds.")
                break
            for place, candidate in enumerate(running):
                self._run_next_fold(candidate, _COMPARED * (number + place / len(running)) / rounds)

    def extend(self, winner: Candidate, most: int) -> None:
        for _ in range(min(most, len(self.folds) - len(self.parts.get(winner.name, [])))):
            if self._has_time(self.seconds[winner.name], self.seconds[winner.name]):
                self._run_next_fold(winner, _VALIDATED)

    def validation(self, name: str) -> Validation:
        parts, rows = self.parts[name], len(self.owner.X_train_)
        if sum(len(part.rows) for part in parts) == rows:
            return Validation.joined(parts, f"{len(parts)}-fold cross-validation")
        method = f"{len(parts)} of the folds of a {_fold_count(rows)}-fold cross-validation"
        return Validation.joined(parts, method)
