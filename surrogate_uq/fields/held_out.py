"""The held-out predictions of a field model, in a sixth of the space that a `Validation` takes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch

from surrogate_uq.analysis.scores import Validation
from surrogate_uq.analysis.validation import Rows
from surrogate_uq.fields.basis import single_precision
from surrogate_uq.numerics.mixture import Mixture
from surrogate_uq.numerics.tensors import Array, to_numpy
from surrogate_uq.records import record


@record("held_out_fields")
@dataclass(frozen=True, eq=False)
class HeldOut:
    method: str
    rows: Rows
    outputs: Array  # of all the runs: the model's own array, which an archive holds once
    errors: Array  # (held-out runs, values), NaN where a run does not reach
    stds: Array

    @classmethod
    def of(cls, method: str, rows: Rows, outputs: Array, y: torch.Tensor, found: Mixture) -> Self:
        parts = found.mean - y, found.variance.sqrt()
        return cls(method, rows, outputs, *(to_numpy(single_precision(each)) for each in parts))

    @cached_property
    def validation(self) -> Validation:
        y = self.outputs[self.rows]
        known = np.isfinite(self.errors).reshape(y.shape)
        mean = y.reshape(self.errors.shape) + np.nan_to_num(self.errors)
        found = Mixture(torch.from_numpy(mean[None]), torch.from_numpy(self.stds[None] ** 2))
        return Validation.of_mixture(found, np.where(known, y, np.nan), self.rows, self.method)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "validation"}
