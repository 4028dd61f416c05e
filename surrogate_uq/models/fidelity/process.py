"""One Gaussian process over all the levels, so that every run informs every level.

Level l is fₗ = gₗ(x, m) + Σⱼ aₗⱼ(x) (fⱼ − mⱼ), as in link.py. The predictions m and the slopes a
are fixed functions, so the levels are jointly Gaussian. Unrolled, fₗ = μₗ(x) + Σⱼ wₗⱼ(x) gⱼ(x, m),
with independent gⱼ. There are L levels, counted from the coarsest.
"""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial, reduce
from operator import add
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from surrogate_uq.core.process import Draws, Process
from surrogate_uq.core.scaling import Scaling
from surrogate_uq.kernels.covariance import Covariance
from surrogate_uq.models.exact.process import ExactProcess
from surrogate_uq.models.features.process import InputMap
from surrogate_uq.models.fidelity.link import Expansion
from surrogate_uq.numerics.mixture import Mixture
from surrogate_uq.numerics.random import permutation
from surrogate_uq.records import record


@record("fidelity_level")
@dataclass(frozen=True, eq=False)
class Level:
    """What one level adds to the coarser ones, for S settings of its hyperparameters."""

    covariance: Covariance  # of g
    variance: Tensor  # a factor on it: (S,)
    noise: Tensor  # the variance of a run's noise: (S,)
    prediction: Expansion  # m

    @property
    def columns(self) -> int:
        """How many of (x, m) it depends on: only those of x, if it is not linked."""
        return self.prediction.centres.shape[1]

    def select(self, index: Tensor) -> Self:
        covariance, noise = self.covariance.select(index), self.noise[index]
        return replace(self, covariance=covariance, variance=self.variance[index], noise=noise)


def unrolled(levels: Sequence[Level], x: Tensor, which: Tensor) -> tuple[Tensor, Tensor]:
    """The points (x, m, w) of a `LevelCovariance`, and μ. `which` is each row's level, one-hot."""
    z, count, rows = x, len(levels), list[Tensor]()  # a row holds a level's w and then its μ
    for k, level in enumerate(levels):
        row = pad(torch.ones_like(x[:, :1]), (k, count - k))
        if level.columns > x.shape[1]:
            slopes = level.prediction.slopes(z, x.shape[1])
            errors = torch.stack(rows, 1) - pad(z[:, x.shape[1] :, None], (count, 0))
            row = row + (slopes[..., None] * errors).sum(1)
        rows.append(row)
        if k + 1 < count:
            z = torch.cat([z, level.prediction(z[:, : level.columns])[:, None]], 1)
    own = (which[..., None] * torch.stack(rows, 1)).sum(1)
    return torch.cat([z, own[:, :-1]], 1), own[:, -1:]


@record("level_covariance")
@dataclass(frozen=True, eq=False)
class LevelCovariance(Covariance):
    """Σⱼ wⱼ(a) wⱼ(b) kⱼ(a, b), at the points that `unrolled` gives."""

    levels: tuple[Level, ...]

    def _parts(self, points: Tensor) -> list[tuple[Tensor, Tensor]]:
        """For each level, its own coordinates, and w times its standard deviation: (S, n, 1)."""
        weights = points[:, -len(self.levels) :].unbind(1)
        return [
            (points[:, : level.columns], level.variance.sqrt()[:, None, None] * w[:, None])
            for level, w in zip(self.levels, weights, strict=True)
        ]

    def __call__(self, a: Tensor, b: Tensor) -> Tensor:
        return self.against(b)(a)

    def against(self, b: Tensor) -> Callable[[Tensor], Tensor]:
        terms = []
        for level, (z, w) in zip(self.levels, self._parts(b), strict=True):
            first = int((w != 0).any(0).int().argmax())  # runs at coarser levels come before it
            terms.append((level.covariance.against(z[first:]), w[:, first:].mT, first))

        def cross(a: Tensor) -> Tensor:
            pairs = zip(terms, self._parts(a), strict=True)
            return reduce(add, (pad(k(z) * w * v, (first, 0)) for (k, v, first), (z, w) in pairs))

        return cross

    def diagonal(self, x: Tensor) -> Tensor:
        pairs = zip(self.levels, self._parts(x), strict=True)
        return reduce(add, (each.covariance.diagonal(z) * w[..., 0] ** 2 for each, (z, w) in pairs))

    def select(self, index: Tensor) -> Self:
        return replace(self, levels=tuple(level.select(index) for level in self.levels))

    def prior_paths(
        self, count: int, data: Tensor, rng: np.random.Generator
    ) -> Callable[[Tensor], Tensor]:
        terms = [
            level.covariance.prior_paths(count, data[:, : level.columns], rng)
            for level in self.levels
        ]
        return lambda x: reduce(
            add, (w * term(z) for term, (z, w) in zip(terms, self._parts(x), strict=True))
        )


def conditioned(
    levels: Sequence[Level], x: Tensor, y: Tensor, which: Tensor
) -> tuple[ExactProcess, Tensor]:
    """The process of f − μ given standardised runs, and their μ. It omits a new run's noise."""
    points, mean = unrolled(levels, x, which)
    noise = torch.stack([level.noise for level in levels], 1) @ which.T
    ones, covariance = torch.ones_like(noise[:, 0]), LevelCovariance(tuple(levels))
    return ExactProcess(covariance, points, y - mean[:, 0], ones, noise, 0 * ones), mean


@record("fidelity_process")
@dataclass(frozen=True, eq=False)
class FidelityProcess(Process):
    """One output in the user's units. After the features, a column may give each point's level."""

    joint: ExactProcess
    levels: tuple[Level, ...]
    inputs: Scaling
    outputs: Scaling  # of each level
    finest_mean: Tensor  # μ at each of the runs in `joint.given_rows`: (n, 1)

    @property
    def linked(self) -> list[bool]:
        """Whether each level follows the coarser ones."""
        return [level.columns > self.levels[0].columns for level in self.levels]

    def _unpacked(self, points: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The points of `joint`; the offset and scale of its values; the noise variance, (S, n)."""
        d, count = len(self.inputs.offset), len(self.levels)
        level = points[:, d:] if points.shape[1] > d else torch.full_like(points[:, :1], count - 1)
        which = (level == torch.arange(count, device=points.device)).to(points.dtype)
        z, mean = unrolled(self.levels, self.inputs.standardise(points[:, :d]), which)
        scale = which @ self.outputs.scale[:, None]
        noise = torch.stack([level.noise for level in self.levels], 1) @ which.T
        return z, which @ self.outputs.offset[:, None] + scale * mean, scale, noise

    def marginals(self, x: Tensor, noise: bool) -> Mixture:
        z, offset, scale, variance = self._unpacked(x)
        inner = self.joint.marginals(z, noise).with_noise(variance[..., None] * noise)
        return Mixture(offset + scale * inner.means, scale.square() * inner.variances)

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        inner, settings = self.joint.draw(count, rng), len(self.levels[0].noise)
        turns = permutation(rng, settings, self.finest_mean).repeat(count)[:count]

        def values(x: Tensor) -> Tensor:
            z, offset, scale, _ = self._unpacked(x)
            return offset + scale * inner.values(z)

        def noise_std(x: Tensor) -> Tensor:
            _, _, scale, variance = self._unpacked(x)
            return scale * variance[turns, :, None].sqrt()

        return Draws(values, noise_std)

    def leave_one_out(self) -> Mixture:
        inner, scale = self.joint.leave_one_out(), self.outputs.scale[-1]
        means = self.outputs.offset[-1] + scale * (inner.means + self.finest_mean)
        return Mixture(means, scale.square() * inner.variances)


@record("any_level")
@dataclass(frozen=True, eq=False)
class AnyLevel(Process):
    """The `finest` process on the inputs, unless a further column asks for a coarser level."""

    finest: Process
    levels: Process  # on the features, and then the level
    features: InputMap | None
    inputs: int
    count: int  # of the levels

    def _split(self, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The points of each process, and which rows are of the finest level."""
        x, level = points[:, : self.inputs], points[:, self.inputs :]
        mapped = x if self.features is None else self.features(x)
        return x, torch.cat([mapped, level], 1), level == self.count - 1

    def mean(self, x: Tensor) -> Tensor:
        return self.finest.mean(x) if x.shape[1] == self.inputs else super().mean(x)

    def marginals(self, x: Tensor, noise: bool) -> Mixture:
        if x.shape[1] == self.inputs:
            return self.finest.marginals(x, noise)
        x, with_level, is_finest = self._split(x)
        both = self.finest.marginals(x, noise), self.levels.marginals(with_level, noise)
        common = math.lcm(*(len(each.means) for each in both))

        def chosen(*parts: Tensor) -> Tensor:
            fine, coarse = (part.repeat(common // len(part), 1, 1) for part in parts)
            return torch.where(is_finest, fine, coarse)

        return Mixture(chosen(*(m.means for m in both)), chosen(*(m.variances for m in both)))

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        """Where `finest` wraps `levels`, equal generators make their paths joint."""
        levels = cache(partial(self.levels.draw, count, copy.deepcopy(rng)))
        finest = self.finest.draw(count, rng)

        def by_level(of: Callable[[Draws, Tensor], Tensor], points: Tensor) -> Tensor:
            if points.shape[1] == self.inputs:
                return of(finest, points)
            x, with_level, is_finest = self._split(points)
            return torch.where(is_finest, of(finest, x), of(levels(), with_level))

        return Draws(
            partial(by_level, lambda draws, x: draws.values(x)),
            partial(by_level, lambda draws, x: draws.noise_std(x)),
        )

    def leave_one_out(self) -> Mixture | None:
        return self.finest.leave_one_out()
