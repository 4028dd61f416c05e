"""A low-rank Gaussian process: a few basis functions with independent standard normal weights."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.kernels.families import FAMILIES
from surrogate_uq.numerics.clusters import cluster_centres
from surrogate_uq.records import record

_CENTRES = 100
_MOST_RATIO = 30  # of lengthscales, so that an input which looks idle is not lost altogether
_LEAST_EIGENVALUE = 1e-7  # over the largest; dividing by smaller ones would magnify rounding
_KERNEL = FAMILIES["matern52"]
_NOISE_RANGE = 8.0  # the log noise variance stays within this of its typical value


@record("smooth_basis")
@dataclass(frozen=True, eq=False)
class SmoothBasis:
    """The d inputs, then the leading eigenfunctions of a Matérn 5/2 kernel, all centred."""

    lengthscales: Tensor  # (d,)
    centres: Tensor  # (m, d), divided by the lengthscales
    projection: Tensor  # (m, functions)
    offset: Tensor  # (d + functions,)

    @classmethod
    def of(
        cls, x: Tensor, relevant: Tensor, reach: float, functions: int, rng: np.random.Generator
    ) -> Self:
        """Lengthscales in the proportions of `relevant`, at `reach` times the data's radius."""
        ratios = (relevant / relevant.min()).clamp_max(_MOST_RATIO)
        lengthscales = ratios * reach * ratios.reciprocal().norm()
        centres = cluster_centres(x.unique(dim=0) / lengthscales, _CENTRES, rng)
        values, vectors = torch.linalg.eigh(_KERNEL(centres, centres))
        kept = min(functions, int((values > _LEAST_EIGENVALUE * values[-1]).sum()))
        projection = vectors[:, -kept:] / values[-kept:].sqrt()
        raw = cls(lengthscales, centres, projection, x.new_zeros(x.shape[1] + kept))
        return replace(raw, offset=raw(x).mean(0))

    def __len__(self) -> int:
        return len(self.offset)

    def __call__(self, x: Tensor) -> Tensor:
        """(n, d + functions). Each of the two parts has a prior variance of about one."""
        z = x / self.lengthscales
        linear = z / self.lengthscales.reciprocal().norm()
        return torch.cat([linear, _KERNEL(z, self.centres) @ self.projection], 1) - self.offset


def soft_limit(values: Tensor, limit: float) -> Tensor:
    return limit * (values / limit).tanh()


@record("noise_shape")
@dataclass(frozen=True, eq=False)
class NoiseShape:
    """How the noise variance varies with the input, as a factor on its typical value."""

    basis: SmoothBasis
    weights: Tensor  # (S, len(basis))

    def __call__(self, x: Tensor) -> Tensor:
        """(S, n)."""
        return noise_factor(self.weights, self.basis(x))


def noise_factor(weights: Tensor, features: Tensor) -> Tensor:
    return soft_limit(weights @ features.T, _NOISE_RANGE).exp()
