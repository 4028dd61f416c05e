"""One kernel for several outputs: each column of Y is N(0, σₖ² A), with A = K(θ) + g I."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from surrogate_uq.kernels.ard import ArdModel
from surrogate_uq.kernels.covariance import CovarianceModel
from surrogate_uq.models.exact.evidence import NUGGET
from surrogate_uq.numerics.linalg import diagonal, inverse, log_determinant
from surrogate_uq.numerics.optimise.lbfgs import minimise

_FAMILIES = ("rbf", "matern32")
_LOG_NOISE_PRIOR = (-10.0, 6.0)
_START_NOISES = (-3.0, -8.0)
_START_LENGTHSCALES = (1.0, 0.0, -1.0, -2.0)  # added to the prior mean of log ℓ


class TiedModel(ArdModel):
    """Two kernels whose log lengthscales are `ties` (d, k) times k free ones."""

    def __init__(self, x: Tensor, ties: Tensor) -> None:
        super().__init__(_FAMILIES, x)
        free = ArdModel(_FAMILIES, ties)
        self.prior_mean, self.prior_std = free.prior_mean, free.prior_std
        self.prior_mean[: ties.shape[1]] = math.log(2 * math.sqrt(x.shape[1]))
        self._expand = self._expand @ torch.block_diag(ties, ties, torch.diag(x.new_ones(2)))


@dataclass(frozen=True, eq=False)
class SharedEvidence:
    """The negative log posterior of (θ, log g), with each σₖ² at its best value.

    Columns count in proportion to their standard deviation, so that the kernel suits those that
    matter to the sum. Together they count as 1/Σ share² columns.
    """

    model: CovarianceModel
    x: Tensor  # (n, d)
    y: Tensor  # (n, r)

    @property
    def prior(self) -> tuple[Tensor, Tensor]:
        mean, std = self.x.new_tensor(_LOG_NOISE_PRIOR).split(1)
        return torch.cat([self.model.prior_mean, mean]), torch.cat([self.model.prior_std, std])

    def __call__(self, vector: Tensor) -> tuple[Tensor, Tensor]:
        """The value and its gradient."""
        share = self.y.norm(dim=0) / self.y.norm(dim=0).sum()
        columns, n, noise = 1 / share.square().sum(), len(self.y), vector[-1:].exp()
        matrix, pullback = self.model.gram(vector[None, :-1], self.x)
        diagonal(matrix).mul_(1 + NUGGET).add_(noise)
        factor = torch.linalg.cholesky(matrix[0])
        alpha = torch.cholesky_solve(self.y, factor)
        squares = (alpha * self.y).sum(0)
        value = n * share @ squares.log() + log_determinant(factor)
        back = inverse(factor).addmm_(alpha * (n * share / squares), -alpha.T)
        by_noise = noise * diagonal(back).sum()
        gradient = torch.cat([pullback(back[None])[0], by_noise])
        mean, std = self.prior
        white = (vector - mean) / std
        return (columns * value + white @ white) / 2, columns * gradient / 2 + white / std


def find_shared_mode(evidence: SharedEvidence, lengthscales: int) -> Tensor:
    """(θ, log g) at the mode. The first `lengthscales` entries of θ are log lengthscales."""
    mean, std = evidence.prior
    starts = mean.repeat(len(_START_NOISES), len(_START_LENGTHSCALES), 1)
    starts[..., :lengthscales] += mean.new_tensor(_START_LENGTHSCALES)[:, None]
    starts[..., -1] = mean.new_tensor(_START_NOISES)[:, None]
    start = min(starts.flatten(0, 1), key=lambda vector: float(evidence(vector)[0]))
    spread = 0.5 * std.sqrt()

    def objective(white: Tensor) -> tuple[Tensor, Tensor]:
        value, gradient = evidence(start + spread * white)
        return value, spread * gradient

    found = minimise(objective, torch.zeros_like(start), tolerance=0.2, max_iterations=60)
    return start + spread * found.point
