"""What the three ways of fitting a deep GP have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from surrogate_uq.core.estimate import Estimate
from surrogate_uq.core.process import Process
from surrogate_uq.models.standardised import StandardData
from surrogate_uq.numerics.runtime.ranks import Ranks


class DeepFit(NamedTuple):
    process: Process
    shared: dict[str, Estimate]  # the hyperparameters that belong to all outputs
    by_output: list[dict[str, Estimate]]
    attributes: dict[str, Any]  # for the estimator, such as `n_iter_`


@dataclass(frozen=True)
class DeepInference(ABC):
    """One way of fitting. Its fields are the arguments of `DeepGP` that it takes."""

    name: ClassVar[str]

    hidden_layers: int
    hidden_width: int | None

    def obstacles(self, rows: int, ranks: Ranks) -> Iterator[str]:
        """Each reason why it cannot make this fit, as a phrase that follows its name."""
        if not self.hidden_layers:
            yield "needs a hidden layer"
        if not ranks.alone:
            yield "runs in one process only, unlike 'collapsed'"

    @abstractmethod
    def fit(self, data: StandardData, rng: np.random.Generator, seed: int) -> DeepFit:
        """`seed` is the model's own, which is the same on all ranks."""
