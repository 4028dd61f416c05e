"""The model that AutoSurrogate settles on where its outputs differ, or where it blends."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from sklearn.base import clone
from torch import Tensor

from surrogate_uq.auto.blend import BlendedProcess
from surrogate_uq.auto.race import in_parallel
from surrogate_uq.core.process import IndependentOutputs, Process
from surrogate_uq.core.surrogate import Surrogate
from surrogate_uq.numerics.random import RandomState
from surrogate_uq.records import record


def _fitted(model: Surrogate, X: Any, y: Any) -> Surrogate:
    return model.fit(X, y)


@record("blend")
class Blend(Surrogate):
    """For each output, a weighted average of some of the named `models`.

    `weights` has a mapping from those names for each output, the largest weight first, and `widths`
    a factor on each output's bands. An output's `hyperparameters_` are those of its members; where
    two have the same, the one with more weight gives it.
    """

    def __init__(
        self,
        models: Mapping[str, Surrogate],
        weights: Sequence[Mapping[str, float]],
        widths: Sequence[float],
        n_jobs: int | None = None,
        device: str | torch.device = "cpu",
        random_state: RandomState = 0,
    ) -> None:
        self.models = models
        self.weights = weights
        self.widths = widths
        self.n_jobs = n_jobs
        self.device = device
        self.random_state = random_state

    def _fit(self, x: Tensor, y: Tensor, rng: np.random.Generator) -> Process:
        import pandas as pd

        if len(self.weights) != y.shape[1]:
            raise ValueError(f"this blend is of {len(self.weights)} outputs, not {y.shape[1]}")
        X, options = self.columns_.frame(self.X_train_), {"device": self.device}
        columns = zip(self.y_train_.reshape(len(x), -1).T, self.output_names_, strict=True)
        calls = [
            (clone(self.models[name]).set_params(random_state=self.seed_, **options), X, column)
            for column, weights in zip(
                (pd.Series(values, name=output) for values, output in columns),
                self.weights,
                strict=True,
            )
            for name in weights
        ]
        fits, processes = iter(in_parallel(_fitted, calls, self.n_jobs)), []
        for output, weights, width in zip(
            self.output_names_, self.weights, self.widths, strict=True
        ):
            members = [next(fits) for _ in weights]
            for member in reversed(members):
                self._report(output, member.hyperparameters_)
                self.notices_ += [each for each in member.notices_ if each not in self.notices_]
            parts = tuple(member.process_ for member in members)
            alone = len(parts) == 1 and width == 1
            processes.append(
                parts[0] if alone else BlendedProcess(parts, (*weights.values(),), width)
            )
        return IndependentOutputs(tuple(processes))
