"""The base of models that work on standardised data."""

from abc import abstractmethod
from dataclasses import dataclass
from itertools import compress

import numpy as np
from torch import Tensor

from surrogate_uq.models.estimate import Estimate
from surrogate_uq.models.process import Process, ZeroProcess
from surrogate_uq.models.scaling import Rescaled, Scaling
from surrogate_uq.models.surrogate import Surrogate


@dataclass(frozen=True)
class StandardData:
    """Training data with zero mean and unit variance. Constant outputs are left out."""

    x: Tensor  # (n, d); a constant input is all zero
    y: Tensor  # (n, varying outputs)
    inputs: Scaling
    outputs: Scaling  # of all outputs
    input_names: tuple[str, ...]
    output_names: tuple[str, ...]  # of the varying outputs

    @property
    def output_scale(self) -> Tensor:
        """The standard deviation of each column of `y`, in the user's units."""
        return self.outputs.scale[self.outputs.varies]


class StandardisedSurrogate(Surrogate):
    """Handles units, offsets and constant columns, so that a model need not."""

    @abstractmethod
    def _check_options(self, rows: int, outputs: int) -> None:
        """Refuse bad options and data past the model's limits, before any work."""

    @abstractmethod
    def _fit_standard(self, data: StandardData, rng: np.random.Generator) -> Process:
        """Learn a process from `data.x` to `data.y`, and fill `hyperparameters_`."""

    def _report(self, output: str, estimates: dict[str, Estimate]) -> None:
        """Add one output's hyperparameters. With several outputs, its name comes first."""
        prefix = f"{output}." if len(self.output_names_) > 1 else ""
        self.hyperparameters_ |= {prefix + name: value for name, value in estimates.items()}

    def _fit(self, x: Tensor, y: Tensor, rng: np.random.Generator) -> Process:
        self._check_options(*y.shape)
        inputs, outputs = Scaling.of(x), Scaling.of(y)
        for name in compress(self.output_names_, (~outputs.varies).tolist()):
            self.notices_.append(f"{name} is the same in every run; the model is that constant.")
        if not outputs.varies.any():
            return Rescaled(ZeroProcess(), inputs, outputs)
        for name in compress(self.input_names_, (~inputs.varies).tolist()):
            self.notices_.append(f"{name} is the same in every run; its effect is unknown.")
        names = tuple(compress(self.output_names_, outputs.varies.tolist()))
        targets = outputs.standardise(y)[:, outputs.varies]
        data = StandardData(
            inputs.standardise(x), targets, inputs, outputs, self.input_names_, names
        )
        return Rescaled(self._fit_standard(data, rng), inputs, outputs)
