"""One response of the real inputs, which each combination of levels scales and shifts.

A stationary kernel on places of levels has to learn a response that changes from level to level.
Where a material only multiplies it, perhaps by a negative number, all runs inform a single one.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.kernels.ard import ArdCovariance, ArdModel
from surrogate_uq.kernels.covariance import MEAN_VARIANCE, Covariance, Pullback, SlopedModel, Slopes
from surrogate_uq.numerics.distances import squared_distance
from surrogate_uq.numerics.random import normal
from surrogate_uq.records import record

# Priors, as (mean, standard deviation).
_FACTOR, _LOG_OWN, _LOG_SHIFT = (0.5, 0.75), (-10.0, 6.0), (-1.0, 3.0)
_TIED_LOG_OWN = -5.0
_FIRST_LOG_OWN = -2.0  # levels start half independent, so that each factor can find its sign


def _cases(x: Tensor, levels: Tensor, cases: Tensor) -> Tensor:
    """(n, cases), with a one for the combination of levels that each point has."""
    nearest = squared_distance(x[:, levels], cases).argmin(1, keepdim=True)
    return (nearest == torch.arange(len(cases), device=x.device)).to(x.dtype)


@record("scaled_levels_covariance")
@dataclass(frozen=True, eq=False)
class ScaledLevels(Covariance):
    """k = (a_c a_c′ + ω [c = c′]) k₀(x, x′) + β [c = c′] + 1, for cases c and c′."""

    shared: ArdCovariance  # k₀ + 1, on the real inputs
    reals: Tensor  # columns of x
    levels: Tensor  # the other columns
    cases: Tensor  # (cases, len(levels)): their values in each combination of levels
    factors: Tensor  # a: (S, cases)
    own: Tensor  # ω: (S, 1, 1)
    shift: Tensor  # β: (S, 1, 1)

    def parts(self, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        """The factor on k₀, and [c = c′], from the indicators of two sets of points."""
        same, factors = a @ b.T, self.factors[..., None]
        return (a @ factors) * (b @ factors).mT + self.own * same, same

    def __call__(self, a: Tensor, b: Tensor) -> Tensor:
        factor, same = self.parts(*(_cases(x, self.levels, self.cases) for x in (a, b)))
        response = self.shared(a[:, self.reals], b[:, self.reals]) - MEAN_VARIANCE
        return factor * response + self.shift * same + MEAN_VARIANCE

    def diagonal(self, x: Tensor) -> Tensor:
        squares = self.factors.square() @ _cases(x, self.levels, self.cases).T
        return squares + (self.own + self.shift)[:, 0] + MEAN_VARIANCE

    def select(self, index: Tensor) -> Self:
        chosen = {name: getattr(self, name)[index] for name in ("factors", "own", "shift")}
        return replace(self, shared=self.shared.select(index), **chosen)

    def prior_paths(
        self, count: int, data: Tensor, rng: np.random.Generator
    ) -> Callable[[Tensor], Tensor]:
        (settings, cases), shared = self.factors.shape, self.shared
        responses = shared.terms.prior_paths(count * (1 + cases), len(self.reals), rng)
        shifts = self.shift.sqrt() * normal(rng, (settings, cases, count), data)
        shifts += math.sqrt(MEAN_VARIANCE) * normal(rng, (settings, 1, count), data)

        def paths(x: Tensor) -> Tensor:
            case = _cases(x, self.levels, self.cases)
            weights = torch.cat([case @ self.factors[..., None], self.own.sqrt() * case], -1)
            values = responses(shared.scaled(x[:, self.reals])).unflatten(-1, (count, 1 + cases))
            return (values * weights[:, :, None]).sum(-1) + case @ shifts

        return paths


class ScaledLevelsModel(SlopedModel):
    """θ = (that of the shared kernel, a, log ω, log β). `is_level` marks the features of levels."""

    found: Tensor | None = None  # (1, k): a mode from an earlier search, to start from

    def __init__(self, x: Tensor, is_level: Tensor) -> None:
        self.reals, self.levels = (~is_level).nonzero()[:, 0], is_level.nonzero()[:, 0]
        self.cases = x[:, self.levels].unique(dim=0)
        self.shared = ArdModel.named("auto", x[:, self.reals])
        mean, std = x.new_tensor([_FACTOR] * len(self.cases) + [_LOG_OWN, _LOG_SHIFT]).unbind(1)
        self.prior_mean = torch.cat([self.shared.prior_mean, mean])
        self.prior_std = torch.cat([self.shared.prior_std, std])

    def _split(self, theta: Tensor) -> list[Tensor]:
        return list(theta.split([len(self.shared.prior_mean), len(self.cases), 1, 1], -1))

    def covariance(self, theta: Tensor) -> ScaledLevels:
        shared, factors, *logs = self._split(theta)
        own, shift = (each.exp()[..., None] for each in logs)
        columns = self.reals, self.levels, self.cases
        return ScaledLevels(self.shared.covariance(shared), *columns, factors, own, shift)

    def starts(self, rng: np.random.Generator) -> Tensor:
        if self.found is not None:
            return self.found
        shared = self.shared.starts(rng)
        starts = self.prior_mean.repeat(len(shared), 1)
        starts[:, : shared.shape[1]], starts[:, -2] = shared, _FIRST_LOG_OWN
        return starts

    def detours(self, start: Tensor) -> list[Tensor]:
        """Levels that start nearly proportional, for runs too few to show each on its own."""
        variant = start.clone()
        variant[len(self.prior_mean) - 2] = _TIED_LOG_OWN
        return [variant] if self.found is None else []

    def flipped(self, vector: Tensor) -> list[Tensor]:
        """Fresh starts from a mode: proportional levels, with the sign of one factor reversed."""
        first, cases = len(self.shared.prior_mean), len(self.cases)
        starts = vector.repeat(1 + cases, 1)
        starts[:, :first], starts[:, first + cases] = self.shared.prior_mean, _TIED_LOG_OWN
        starts[1:, first : first + cases].diagonal().neg_()
        return list(starts)

    def linearised(self, theta: Tensor, x: Tensor) -> tuple[Tensor, Pullback, Slopes]:
        kernel, case = self.covariance(theta), _cases(x, self.levels, self.cases)
        response, to_shared, of_shared = self.shared.linearised(
            self._split(theta)[0], x[:, self.reals]
        )
        response = response - MEAN_VARIANCE
        factor, same = kernel.parts(case, case)

        def pullback(back: Tensor) -> Tensor:
            between = case.T @ (back * response) @ case
            by_own = kernel.own[:, 0] * between.diagonal(0, 1, 2).sum(1, keepdim=True)
            by_shift = (kernel.shift * back * same).sum((1, 2))[:, None]
            by_factors = 2 * (between @ kernel.factors[..., None])[..., 0]
            return torch.cat([to_shared(back * factor), by_factors, by_own, by_shift], 1)

        def slopes(alpha: Tensor) -> Tensor:
            a = case @ kernel.factors[..., None]
            within = sum(rows * of_shared(rows * alpha) for rows in case.T[..., None])
            by_shared = a * of_shared(a * alpha) + kernel.own * within
            by_case = response @ (case * alpha)
            by_factors = case * (response @ (a * alpha)) + a * by_case
            by_own = kernel.own * (case * by_case).sum(-1, keepdim=True)
            return torch.cat([by_shared, by_factors, by_own, kernel.shift * (same @ alpha)], -1)

        return factor * response + kernel.shift * same + MEAN_VARIANCE, pullback, slopes
