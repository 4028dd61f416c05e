"""A weighted average of fitted processes, which is itself a process.

With weights wₖ and members fₖ of mean μₖ, the blend is Σ wₖ μₖ + c Σ wₖ (fₖ − μₖ). Members that
learned from the same runs err alike, so their deviations must not average away: c restores them,
and the variance is the members' own, averaged with weights wₖ². A `width` then scales it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.core.process import Draws, Process
from surrogate_uq.numerics.mixture import Mixture
from surrogate_uq.numerics.random import permutation
from surrogate_uq.records import record

_TINY = 1e-300  # keeps 0 / 0 from an output that is certain


def _variance_shares(weights: Sequence[float], width: float) -> list[float]:
    """c² wₖ²."""
    return [(width * w) ** 2 / math.hypot(*weights) ** 2 for w in weights]


def _weighted(weights: Sequence[float], values: Sequence[Tensor]) -> Tensor:
    return torch.stack([w * value for w, value in zip(weights, values, strict=True)]).sum(0)


def blended(parts: Sequence[Mixture], weights: Sequence[float], width: float) -> Mixture:
    """The blend's marginals. Components are paired off, and scaled to the right variance."""
    if len(parts) == 1 and width == 1:
        return parts[0]
    count, shares = math.lcm(*(len(part.means) for part in parts)), _variance_shares(weights, width)

    def repeated(values: Tensor) -> Tensor:
        return values.repeat(count // len(values), 1, 1)

    offsets = [repeated(part.means - part.mean) for part in parts]
    paired = Mixture(
        _weighted([math.sqrt(share) for share in shares], offsets),
        _weighted(shares, [repeated(part.variances) for part in parts]),
    )
    ratio = (_weighted(shares, [p.variance for p in parts]) + _TINY) / (paired.variance + _TINY)
    mean = _weighted(weights, [part.mean for part in parts])
    return Mixture(mean + ratio.sqrt() * paired.means, ratio * paired.variances)


@record("blended_process")
@dataclass(frozen=True, eq=False)
class BlendedProcess(Process):
    processes: tuple[Process, ...]
    weights: tuple[float, ...]  # summing to one
    width: float  # 1 or more

    def marginals(self, x: Tensor, noise: bool) -> Mixture:
        return blended(
            [each.marginals(x, noise) for each in self.processes], self.weights, self.width
        )

    def mean(self, x: Tensor) -> Tensor:
        return _weighted(self.weights, [each.mean(x) for each in self.processes])

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        """Two paths of a member, as a f + (1 − a) f′, have its mean and c² times its variance.

        That spares evaluating μₖ, which for an output on a log scale takes the variances too.
        """
        parts = [each.draw(2 * count, rng) for each in self.processes]
        seed = int(rng.integers(2**32))
        a = 0.5 + math.sqrt(0.5 * (self.width / math.hypot(*self.weights)) ** 2 - 0.25)
        shares = _variance_shares(self.weights, self.width)

        def in_pairs(each: Tensor) -> Tensor:
            """Shuffled, since a process's paths take its components in turn."""
            order = permutation(np.random.default_rng(seed), 2 * count, each)
            return each[order].unflatten(0, (2, count))

        def values(x: Tensor) -> Tensor:
            first, second = in_pairs(_weighted(self.weights, [part.values(x) for part in parts]))
            return second.lerp(first, a)

        def noise_std(x: Tensor) -> Tensor:
            squares = [part.noise_std(x).square().expand(2 * count, len(x), -1) for part in parts]
            return in_pairs(_weighted(shares, squares))[0].sqrt()

        return Draws(values, noise_std)

    def leave_one_out(self) -> Mixture | None:
        parts = [each.leave_one_out() for each in self.processes]
        return blended([p for p in parts if p], self.weights, self.width) if all(parts) else None
