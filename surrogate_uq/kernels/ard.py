"""Sums of stationary kernels with one lengthscale for each input, on optionally warped inputs."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.kernels.covariance import MEAN_VARIANCE, Covariance, CovarianceModel, Pullback
from surrogate_uq.kernels.families import FAMILIES
from surrogate_uq.kernels.kernel_sum import KernelSum
from surrogate_uq.numerics.random import normal
from surrogate_uq.records import record

KERNEL_NAMES = ("auto", *FAMILIES)
_BEND_WIDTH = torch.tensor(2.0, dtype=torch.float64, device="cpu")  # mixes with any device

# Priors, as (mean, standard deviation), for standardised inputs.
_LOG_LENGTHSCALE_STD = 1.75  # about a mean of log 2√d
_LOG_RATIO_EACH = (0.0, 2.0)
_LOG_RATIO_COMMON = (0.0, 1.5)
_LOG_WEIGHT = (-2.0, 4.0)
_WARP = (0.0, 0.5)
_START_LENGTHSCALES = (0.5, -0.5, -1.5, -2.5)  # added to the mean of log ℓ: smooth to rough


def _bend(x: Tensor) -> Tensor:
    """A smooth |x|. For |a| < 1, x + a·bend(x) rises with slope 1 − a on the left, 1 + a right."""
    return x.hypot(_BEND_WIDTH) - _BEND_WIDTH


@record("ard_covariance")
@dataclass(frozen=True, eq=False)
class ArdCovariance(Covariance):
    """k(x, x′) = 1 + Σₜ wₜ kₜ(u(x)/ℓₜ, u(x′)/ℓₜ), with u(x) = x + a·bend(x)."""

    families: tuple[str, ...]
    lengthscales: Tensor  # ℓ: (S, terms, d)
    weights: Tensor  # w: (S, terms), summing to one
    warps: Tensor | None = None  # a: (S, d)

    def scaled(self, x: Tensor) -> Tensor:
        """u(x)/ℓ: (S, terms, n, d)."""
        lengthscales, warps = self._by_point
        return (x if warps is None else torch.addcmul(x, warps, _bend(x))) / lengthscales

    @cached_property
    def _by_point(self) -> tuple[Tensor, Tensor | None]:
        warps = None if self.warps is None else self.warps[:, None, None]
        return self.lengthscales[:, :, None], warps

    @property
    def terms(self) -> KernelSum:
        return KernelSum(self.families, self.weights)

    def __call__(self, a: Tensor, b: Tensor) -> Tensor:
        return self.against(b)(a)

    def against(self, b: Tensor) -> Callable[[Tensor], Tensor]:
        cross = self.terms.against(self.scaled(b))
        return lambda a: cross(self.scaled(a)).add_(MEAN_VARIANCE)

    @property
    def effective_lengthscales(self) -> Tensor:
        """(Σₜ wₜ / ℓₜ²)^(−1/2): (S, d)."""
        return (self.weights[..., None] / self.lengthscales.square()).sum(1).rsqrt()

    def diagonal(self, x: Tensor) -> Tensor:
        return x.new_full((1, 1), 1 + MEAN_VARIANCE)

    def prior_paths(
        self, count: int, data: Tensor, rng: np.random.Generator
    ) -> Callable[[Tensor], Tensor]:
        varying = self.terms.prior_paths(count, self.lengthscales.shape[-1], rng)
        level = math.sqrt(MEAN_VARIANCE) * normal(rng, (len(self.weights), 1, count), data)
        return lambda x: varying(self.scaled(x)) + level


class ArdModel(CovarianceModel):
    """θ = (log ℓ of the first term; for each other term, its log ratios of ℓ and w; artanh a).

    Inputs are standardised. A later term's lengthscales follow the first term's, up to a common
    factor and a smaller one for each input, so that it costs little evidence until it is needed.
    """

    def __init__(self, families: tuple[str, ...], x: Tensor, warped: bool = False) -> None:
        self.families, self.warped, self.d = families, warped, x.shape[1]
        d, others = self.d, len(families) - 1
        prior = [(math.log(2 * math.sqrt(d)), _LOG_LENGTHSCALE_STD)] * d
        prior += ([_LOG_RATIO_EACH] * d + [_LOG_RATIO_COMMON, _LOG_WEIGHT]) * others
        prior += [_WARP] * (d * warped)
        self.prior_mean, self.prior_std = x.new_tensor(prior).unbind(1)
        # (log ℓ of every term, log of the unnormalised w, artanh a) is a linear map of θ.
        expand = np.zeros(((others + 1) * (d + 1) + d * warped, len(prior)))
        expand[: (others + 1) * d, :d] = np.tile(np.eye(d), (others + 1, 1))
        for t in range(1, others + 1):
            column = d + (t - 1) * (d + 2)
            expand[t * d : (t + 1) * d, column : column + d + 1] = np.c_[np.eye(d), np.ones(d)]
            expand[(others + 1) * d + t, column + d + 1] = 1
        if warped:
            expand[-d:, -d:] = np.eye(d)
        self._expand = x.new_tensor(expand)

    @classmethod
    def named(cls, kernel: str, x: Tensor) -> Self:
        """One plain family, or for "auto" the sum of all of them on warped inputs."""
        return cls(tuple(FAMILIES), x, warped=True) if kernel == "auto" else cls((kernel,), x)

    def covariance(self, theta: Tensor) -> ArdCovariance:
        terms, d = len(self.families), self.d
        log_l, log_w, a = (theta @ self._expand.T).split([terms * d, terms, d * self.warped], -1)
        lengthscales = log_l.exp().view(-1, terms, d)
        warps = a.tanh() if self.warped else None
        return ArdCovariance(self.families, lengthscales, log_w.softmax(-1), warps)

    def starts(self, rng: np.random.Generator) -> Tensor:
        starts = self.prior_mean.repeat(len(_START_LENGTHSCALES), 1)
        starts[:, : self.d] += starts.new_tensor(_START_LENGTHSCALES)[:, None]
        return starts

    def gram(self, theta: Tensor, x: Tensor) -> tuple[Tensor, Pullback]:
        kernel = self.covariance(theta)
        z = kernel.scaled(x)
        matrix, to_terms = kernel.terms.gram(z)

        def pullback(back: Tensor) -> Tensor:
            by_z, by_w = to_terms(back)
            by_w = kernel.weights * (by_w - (kernel.weights * by_w).sum(1, keepdim=True))
            gradients = [-(by_z * z).sum(2).flatten(1), by_w]
            if kernel.warps is not None:
                by_a = ((by_z * _bend(x)).sum(2) / kernel.lengthscales).sum(1)
                gradients.append(by_a * (1 - kernel.warps.square()))
            return torch.cat(gradients, 1) @ self._expand

        return matrix.add_(MEAN_VARIANCE), pullback
