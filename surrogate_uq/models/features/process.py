"""The map from inputs to features, and the processes that work through it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.core.process import Draws, Process
from surrogate_uq.kernels.families import FAMILIES
from surrogate_uq.numerics.mixture import Mixture
from surrogate_uq.numerics.random import normal
from surrogate_uq.numerics.tensors import map_rows
from surrogate_uq.records import record


@record("input_map")
@dataclass(frozen=True, eq=False)
class InputMap:
    """Points (n, d) to features (n, D). The levels of all categorical inputs are numbered through.

    A log is that of x + shift. Below a floor it goes on as its own mirror image through that point,
    so that it is finite, smooth and rising for any x.
    """

    logged: Tensor  # (d,) bool
    shifts: Tensor  # (d,)
    floors: Tensor  # (d,)
    sources: Tensor  # (D,): the input behind each feature
    passed: Tensor  # (D,): 1 for a number, and 0 for a feature of levels
    level_inputs: Tensor  # (levels,): the input of each level
    level_codes: Tensor  # (levels,)
    table: Tensor  # (levels, D): what each level adds to the features

    @cached_property
    def _has_logs(self) -> bool:
        return bool(self.logged.any())

    def scaled(self, x: Tensor) -> Tensor:
        """The inputs, each on its scale."""
        if not self._has_logs:
            return x
        past = (x + self.shifts) / self.floors - 1
        logs = torch.where(past < 0, -(-past).relu().log1p(), past.clamp_min(0).log1p())
        return torch.where(self.logged, logs + self.floors.log(), x)

    def indicators(self, x: Tensor) -> Tensor:
        """(n, levels), with a one for each level that a point has."""
        return (x[:, self.level_inputs] == self.level_codes).to(x.dtype)

    def __call__(self, x: Tensor) -> Tensor:
        if not len(self.table):
            return self.scaled(x)
        return self.scaled(x)[:, self.sources] * self.passed + self.indicators(x) @ self.table


@record("mapped_process")
@dataclass(frozen=True, eq=False)
class Mapped(Process):
    """A process on features, as one on inputs."""

    process: Process
    features: InputMap

    def marginals(self, x: Tensor, noise: bool) -> Mixture:
        return self.process.marginals(self.features(x), noise)

    def mean(self, x: Tensor) -> Tensor:
        return self.process.mean(self.features(x))

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        inner, features = self.process.draw(count, rng), self.features
        return Draws(
            lambda x: inner.values(features(x)),
            lambda x: inner.noise_std(features(x)),
            inner.observer and (lambda x, rng: inner.observe(features(x), rng)),
        )

    def leave_one_out(self) -> Mixture | None:
        return self.process.leave_one_out()


@record("pilot_variants")
@dataclass(frozen=True, eq=False)
class Variants:
    """A pilot's posterior mean at its mode, and at S nearby settings of its hyperparameters."""

    centre: Tensor  # (d + levels,): of the scaled inputs, followed by their indicators
    projections: Tensor  # (1 + S, d + levels, coordinates)
    runs: Tensor  # (1 + S, n, coordinates)
    weights: Tensor  # (1 + S, 1, 1): w
    alphas: Tensor  # (1 + S, n, 1)
    logs: tuple[float, float] | None  # the runs' mean and largest, if it fits the output's log

    def __call__(self, expanded: Tensor) -> Tensor:
        """How each setting changes the mean: (points, S)."""
        z = (expanded - self.centre) @ self.projections
        smooth, rough = (FAMILIES[name](z, self.runs) for name in ("rbf", "matern52"))
        means = ((1 + smooth + self.weights * (rough - smooth)) @ self.alphas)[..., 0].T
        changes = means[:, 1:] - means[:, :1]
        if self.logs is None:
            return changes
        return changes * (means[:, :1] + self.logs[0]).clamp_max(self.logs[1]).exp()


@record("level_doubt")
@dataclass(frozen=True, eq=False)
class LevelDoubt(Process):
    """`process`, which takes the places of levels as known, plus the effect of their uncertainty.

    That is a sum of terms with independent normal coefficients: the changes that `variants` give,
    which vanish at exact runs, and a constant for each level that has no runs.
    """

    process: Process
    features: InputMap
    variants: tuple[Variants, ...]
    unseen: Tensor  # the numbers of the levels without runs
    stds: Tensor  # of the coefficients: (terms, outputs)

    def _terms(self, x: Tensor) -> Tensor:
        def block(points: Tensor) -> Tensor:
            indicators = self.features.indicators(points)
            expanded = torch.cat([self.features.scaled(points), indicators], 1)
            changes = [each(expanded) for each in self.variants]
            return torch.cat([*changes, indicators[:, self.unseen]], 1)

        width = 4 * max((each.alphas.numel() for each in self.variants), default=1)
        return map_rows(block, x, width, at_least=16)

    @torch.no_grad()
    def tempered(self, probes: Tensor) -> Self:
        """With the variants adding no more than the process's own variance at a typical point.

        A process that is far more accurate than the pilot has corrected most of its errors.
        """
        count = len(self.stds) - len(self.unseen)
        if not count:
            return self
        added = self._terms(probes)[:, :count].square() @ self.stds[:count].square()
        ratios = self.process.marginals(probes, False).variance / added
        share = ratios.nan_to_num(1).median(0).values.clamp_max(1).sqrt()
        return replace(self, stds=torch.cat([share * self.stds[:count], self.stds[count:]]))

    def marginals(self, x: Tensor, noise: bool) -> Mixture:
        own = self.process.marginals(x, noise)
        return Mixture(own.means, own.variances + self._terms(x).square() @ self.stds.square())

    def mean(self, x: Tensor) -> Tensor:
        return self.process.mean(x)

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        own, stds = self.process.draw(count, rng), self.stds
        weights = stds * normal(rng, (count, *stds.shape), stds)
        return Draws(
            lambda x: own.values(x) + self._terms(x) @ weights,
            own.noise_std,
            own.observer and (lambda x, rng: own.observe(x, rng) + self._terms(x) @ weights),
        )

    def leave_one_out(self) -> Mixture | None:
        return self.process.leave_one_out()
