"""One kernel for several outputs: each column of Y is N(0, σₖ² A), with A = K(θ) + g I."""

import math
from functools import cached_property

import torch
from torch import Tensor

from surrogate_uq.kernels.ard import ArdModel
from surrogate_uq.models.exact.evidence import Evidence
from surrogate_uq.models.exact.hyperparameters import descend, first_spread

_FAMILIES = ("rbf", "matern32")
_START_NOISES = (-3.0, -8.0)  # log g
_START_LENGTHSCALES = (1.0, 0.0, -1.0, -2.0)  # added to the prior mean of log ℓ
_TOLERANCE, _MOST_STEPS = 0.2, 60  # a rough mode will do, and every band of modes needs one


class TiedModel(ArdModel):
    """Two kernels whose log lengthscales are `ties` (d, k) times k free ones."""

    def __init__(self, x: Tensor, ties: Tensor) -> None:
        super().__init__(_FAMILIES, x)
        free = ArdModel(_FAMILIES, ties)
        self.prior_mean, self.prior_std = free.prior_mean, free.prior_std
        self.prior_mean[: ties.shape[1]] = math.log(2 * math.sqrt(x.shape[1]))
        self._expand = self._expand @ torch.block_diag(ties, ties, torch.diag(x.new_ones(2)))


class SharedEvidence(Evidence):
    """The negative log posterior of (θ, log g) for y of shape (n, r), each σₖ² at its best value.

    Columns count in proportion to their standard deviation, so that the kernel suits those that
    matter to the sum. Together they count as 1/Σ share² columns.
    """

    log_noise_prior = (-10.0, 6.0)

    @cached_property
    def _shares(self) -> Tensor:
        return self.y.norm(dim=0) / self.y.norm(dim=0).sum()

    @cached_property
    def _weight(self) -> float:
        return 1 / float(self._shares.square().sum())

    def _misfit(self, squares: Tensor, vectors: Tensor) -> tuple[Tensor, Tensor]:
        rows = len(self.y) * self._shares
        return squares.log() @ rows, rows / squares


def find_shared_mode(evidence: SharedEvidence, lengthscales: int) -> Tensor:
    """(θ, log g) at the mode. The first `lengthscales` entries of θ are log lengthscales."""
    mean = evidence.prior[0]
    starts = mean.repeat(len(_START_NOISES), len(_START_LENGTHSCALES), 1)
    starts[..., :lengthscales] += mean.new_tensor(_START_LENGTHSCALES)[:, None]
    starts[..., -1] = mean.new_tensor(_START_NOISES)[:, None]
    start = starts.flatten(0, 1)[evidence.value(starts.flatten(0, 1)).argmin()]
    return descend(evidence, [start], first_spread(evidence), _TOLERANCE, _MOST_STEPS).vector
