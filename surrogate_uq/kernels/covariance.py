"""Covariance functions for a batch of S settings of their hyperparameters.

A `Covariance` is what a fitted process needs. A `CovarianceModel` is what fitting needs: a map from
a vector θ of k unconstrained numbers to a covariance, with a Gaussian prior on θ.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.numerics.tensors import map_rows

MEAN_VARIANCE = 1.0  # of the unknown constant mean, relative to the signal variance

Pullback = Callable[[Tensor], Tensor]  # ∂L/∂K (S, n, n), which it may overwrite -> ∂L/∂θ (S, k)
Slopes = Callable[[Tensor], Tensor]  # α (S, n, 1) -> ∂K/∂θᵢ α for every i, (S, n, k)


class Covariance(ABC):
    """Points are (n, d) and shared by the batch."""

    @abstractmethod
    def __call__(self, a: Tensor, b: Tensor) -> Tensor:
        """(S, len(a), len(b)), a new tensor."""

    def against(self, b: Tensor) -> Callable[[Tensor], Tensor]:
        """a -> k(a, b). Override it where work on `b` can be done once."""
        return lambda a: self(a, b)

    def matrix(self, a: Tensor, b: Tensor | None = None) -> Tensor:
        """k(a, b), or k(a, a), built in blocks that stay in cache."""
        other = a if b is None else b
        return map_rows(self.against(other), a, 2 * len(other), dim=1, at_least=64)

    @abstractmethod
    def diagonal(self, x: Tensor) -> Tensor:
        """k(x, x), broadcasting to (S, n)."""

    def select(self: Any, index: Tensor) -> Any:
        """These settings of the batch, for a dataclass whose tensors all have the batch first."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(self, **{k: v[index] for k, v in values.items() if isinstance(v, Tensor)})

    @abstractmethod
    def prior_paths(
        self, count: int, data: Tensor, rng: np.random.Generator
    ) -> Callable[[Tensor], Tensor]:
        """`count` prior functions for each setting: points -> (S, n, count).

        `data` are the points on which the functions will be conditioned.
        """


class CovarianceModel(ABC):
    """The covariance should have a variance near one: the evidence supplies the overall scale."""

    prior_mean: Tensor  # (k,)
    prior_std: Tensor  # (k,)
    cost: float = 1.0  # of an entry of K and its gradient, relative to a sum of ARD kernels
    sensitive: bool = False  # whether bands depend so much on θ that it needs thorough sampling
    overhead: float = 0.0  # what an evaluation at one θ costs whatever its size, in flops

    @abstractmethod
    def covariance(self, theta: Tensor) -> Covariance:
        """For θ of shape (S, k); differentiable."""

    @abstractmethod
    def starts(self, rng: np.random.Generator) -> Tensor:
        """A few values of θ, (starts, k), worth trying as the start of a search."""

    def penalty(self, theta: Tensor) -> tuple[Tensor, Tensor] | None:
        """Any further negative log prior, and its gradient."""
        return None

    def gram(self, theta: Tensor, x: Tensor) -> tuple[Tensor, Pullback]:
        """K(x, x) and its pullback to θ. Override it with a faster closed form."""
        with torch.enable_grad():
            leaf = theta.detach().requires_grad_()
            matrix = self.covariance(leaf)(x, x)
        return matrix.detach().clone(), lambda back: torch.autograd.grad(matrix, leaf, back)[0]


class SlopedModel(CovarianceModel):
    """A model that also gives ∂K/∂θ α in closed form, so that Newton's method can fit it."""

    @abstractmethod
    def linearised(self, theta: Tensor, x: Tensor) -> tuple[Tensor, Pullback, Slopes]:
        """As `gram`, with the slopes. Those must be used before the pullback."""

    def detours(self, start: Tensor) -> list[Tensor]:
        """Variants of a vector that begins with θ, from which a search may find other modes."""
        return []

    def gram(self, theta: Tensor, x: Tensor) -> tuple[Tensor, Pullback]:
        return self.linearised(theta, x)[:2]
