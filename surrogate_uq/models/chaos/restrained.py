"""Keeping a polynomial within reason where the runs do not determine it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.core.process import Draws, Process
from surrogate_uq.numerics.mixture import Mixture
from surrogate_uq.records import record

# Variances, for a standardised output.
_LOST = 0.25  # at which half of the polynomial's excursion is believed
_MOST = 4.0  # that remains, however large the polynomial's own is


@record("restrained_process")
@dataclass(frozen=True, eq=False)
class Restrained(Process):
    """`process` where it is sure, and else its value at the edge of the runs, with a wide band.

    Just outside the runs, a term of high degree grows by orders of magnitude, and a negligible
    coefficient takes over. The variance grows with it, which shows where that happens. An exact
    fit is sure everywhere, and is left alone.
    """

    process: Process  # one standardised output, whose noise is the same everywhere
    box: Tensor  # (2, d): the lowest and highest inputs of the runs
    span: Tensor  # (2,): and their outputs
    noise_variances: Tensor  # (components, 1, 1)

    @classmethod
    def of(cls, process: Process, x: Tensor, y: Tensor) -> Self:
        noisy, plain = (process.marginals(x[:1], noise).variances for noise in (True, False))
        box, span = torch.stack(x.aminmax(dim=0)), torch.stack(y.aminmax())
        return cls(process, box, span, (noisy - plain).relu())

    def _parts(self, x: Tensor) -> tuple[Mixture, Tensor, Tensor]:
        """The process's own distribution, the new mean, and the factor on deviations from it."""
        own = self.process.marginals(x, False)
        variance = own.variance
        edge = self.process.mean(x.clamp(self.box[0], self.box[1])).clamp(
            self.span[0], self.span[1]
        )
        mean = edge + (own.mean - edge) / (1 + (variance / _LOST).square())
        return own, mean, (1 + (variance / _MOST).square()) ** -0.25

    def marginals(self, x: Tensor, noise: bool) -> Mixture:
        own, mean, factor = self._parts(x)
        variances = factor.square() * own.variances + self.noise_variances * noise
        return Mixture(mean + factor * (own.means - own.mean), variances)

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        draws = self.process.draw(count, rng)

        def values(x: Tensor) -> Tensor:
            own, mean, factor = self._parts(x)
            return mean + factor * (draws.values(x) - own.mean)

        return Draws(values, draws.noise_std)
