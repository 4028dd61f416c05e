"""Independent Gaussians: the variational posterior of weights, latents and inducing outputs."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from torch import Tensor

from surrogate_uq.records import record


@record("gaussian_posterior")
@dataclass(frozen=True, eq=False)
class Gaussian:
    """Independent Gaussians. A variance of zero is a known value."""

    mean: Tensor
    variance: Tensor

    @classmethod
    def known(cls, values: Tensor) -> "Gaussian":
        return cls(values, values.new_zeros(()))

    @cached_property
    def column_squares(self) -> Tensor:
        """The sum of E[value²] over the rows."""
        return (self.mean**2 + self.variance).sum(-2)

    def __getitem__(self, index: Any) -> "Gaussian":
        return Gaussian(self.mean[index], self.variance[index])

    def divergence_from_standard(self) -> Tensor:
        """KL(self ‖ N(0, 1)), summed over the last axis."""
        return 0.5 * (self.mean**2 + self.variance - self.variance.log() - 1).sum(-1)

    def entropy(self) -> Tensor:
        """Summed over the last axis."""
        return 0.5 * (self.variance.log() + math.log(2 * math.pi * math.e)).sum(-1)
