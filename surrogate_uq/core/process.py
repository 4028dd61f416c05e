"""What every fitted model is underneath: a distribution over functions.

Axes: n points, d inputs, p outputs.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.numerics.mixture import Mixture
from surrogate_uq.numerics.random import normal
from surrogate_uq.numerics.tensors import map_rows
from surrogate_uq.records import record


class Draws(NamedTuple):
    """Sampled functions. `values` and `noise_std` take (n, d) points and are deterministic."""

    values: Callable[[Tensor], Tensor]  # -> (count, n, p), differentiable
    noise_std: Callable[[Tensor], Tensor]  # -> broadcasts to (count, n, p)
    observer: Callable[[Tensor, np.random.Generator], Tensor] | None = None  # if noise does not add

    def observe(self, x: Tensor, rng: np.random.Generator) -> Tensor:
        """The values with fresh noise."""
        if self.observer is not None:
            return self.observer(x, rng)
        values = self.values(x)
        return values + self.noise_std(x) * normal(rng, values.shape, values)


class Process(ABC):
    """A fitted, immutable distribution over functions: tensors in, tensors out.

    Subclasses are frozen dataclasses marked with `record`. They keep their working memory bounded
    by evaluating in blocks of rows, and a row's result does not depend on the other rows.
    """

    @abstractmethod
    def marginals(self, x: Tensor, noise: bool) -> Mixture:
        """The distribution at each point: of a new observation, or of the function itself."""

    @abstractmethod
    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        """`count` functions from the distribution."""

    def mean(self, x: Tensor) -> Tensor:
        """The posterior mean, (n, p). Override it where skipping the variances saves time."""
        return map_rows(lambda block: self.marginals(block, False).mean, x, width=64)

    def leave_one_out(self) -> Mixture | None:
        """Each training observation predicted from the others, where there is a closed form."""
        return None

    def __getstate__(self) -> dict[str, Any]:
        """What is cached is left out of pickles and copies."""
        kind = type(self)
        cached = {
            name for name in vars(self) if isinstance(getattr(kind, name, None), cached_property)
        }
        return {name: value for name, value in vars(self).items() if name not in cached}


@record("zero_process")
@dataclass(frozen=True, eq=False)
class ZeroProcess(Process):
    """One output that is zero everywhere."""

    def marginals(self, x: Tensor, noise: bool) -> Mixture:
        return Mixture(x.new_zeros(1, len(x), 1), x.new_zeros(1, len(x), 1))

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        return Draws(lambda x: 0 * x[:, :1].expand(count, -1, -1), lambda x: x.new_zeros(1, 1, 1))


def _side_by_side(mixtures: list[Mixture]) -> Mixture:
    common = math.lcm(*(len(mixture.means) for mixture in mixtures))
    return Mixture(
        torch.cat([m.means.repeat(common // len(m.means), 1, 1) for m in mixtures], -1),
        torch.cat([m.variances.repeat(common // len(m.means), 1, 1) for m in mixtures], -1),
    )


@record("independent_outputs")
@dataclass(frozen=True, eq=False)
class IndependentOutputs(Process):
    """One single-output process for each output."""

    processes: tuple[Process, ...]

    def marginals(self, x: Tensor, noise: bool) -> Mixture:
        return _side_by_side([process.marginals(x, noise) for process in self.processes])

    def mean(self, x: Tensor) -> Tensor:
        means = [process.mean(x) for process in self.processes]
        return means[0] if len(means) == 1 else torch.cat(means, -1)

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        parts = [process.draw(count, rng) for process in self.processes]
        return Draws(
            lambda x: torch.cat([part.values(x) for part in parts], -1),
            lambda x: torch.cat([part.noise_std(x).expand(count, len(x), 1) for part in parts], -1),
        )

    def leave_one_out(self) -> Mixture | None:
        parts = [process.leave_one_out() for process in self.processes]
        return _side_by_side([part for part in parts if part]) if all(parts) else None
