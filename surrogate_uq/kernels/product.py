"""A product of one-input kernels, for responses that are nearly sums or products of curves.

With small weights it is an additive kernel with weak interactions, and with weights near one a
tensor product. Axes: S settings of the hyperparameters, d inputs, P pairs of runs.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from operator import mul

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from surrogate_uq.kernels.ard import WARP_PRIOR, bend
from surrogate_uq.kernels.covariance import (
    MEAN_VARIANCE,
    Covariance,
    Pullback,
    SlopedModel,
    Slopes,
)
from surrogate_uq.kernels.families import FAMILIES
from surrogate_uq.kernels.fourier import fourier_features
from surrogate_uq.numerics.random import normal
from surrogate_uq.records import record

_TERMS = (FAMILIES["rbf"], FAMILIES["matern32"])  # a smooth curve, and a rough one for kinks
# Priors for standardised inputs, in the order of θ: the mean and standard deviation of a part that
# all inputs share, and the standard deviation of each input's own part.
_PRIORS = (
    (0.7, 1.0, 1.0),  # log ℓ of the smooth term
    (0.0, 1.0, 0.5),  # log of the rough term's ℓ over that
    (-1.0, 2.5, 2.0),  # log of the smooth term's weight over the constant's
    (-2.0, 3.0, 2.0),  # log of the rough term's weight over the smooth term's
    (0.0, 0.1, WARP_PRIOR[1]),  # artanh a
)
_IDLE_BELOW = -6.0  # log weight, below which it falls quadratically, so that an input can be idle
_START_LENGTHSCALES, _START_WEIGHTS = (0.5, -0.5, -1.5), (1.0, -2.0)  # added to the shared parts
_INPUTS_PER_COST = 2  # this many factors cost about as much as the default sum of ARD kernels
_FREQUENCIES, _FEATURES = 32, 32  # of each curve of a prior path, and products of curves in it


def _factor(weights: Tensor, kernels: list[Tensor]) -> Tensor:
    """c + w₁k₁ + w₂k₂. The weights' second axis is (c, w₁, w₂)."""
    constant, smooth, rough = weights.unbind(1)
    return torch.addcmul(constant, smooth, kernels[0]).addcmul_(rough, kernels[1])


@record("product_covariance")
@dataclass(frozen=True, eq=False)
class ProductCovariance(Covariance):
    """k(x, x′) = 1 + Πᵢ (cᵢ + Σₜ wₜᵢ kₜ((uᵢ − uᵢ′)/ℓₜᵢ)), with u(x) = x + a·bend(x)."""

    lengthscales: Tensor  # ℓ: (S, 2, d)
    weights: Tensor  # c and w: (S, 3, d), summing to one for each input
    warps: Tensor  # a: (S, d)

    def warped(self, x: Tensor) -> Tensor:
        """u: (S, d, n)."""
        return torch.addcmul(x.T, self.warps[..., None], bend(x.T))

    def rates(self) -> list[Tensor]:
        """For each term, the (S, d) multiple of a squared gap that `Family.of_scaled` takes."""
        return [term.rate / self.lengthscales[:, t].square() for t, term in enumerate(_TERMS)]

    def _factors(self, u: Tensor, others: Tensor, inputs: slice) -> Tensor:
        """Those of some inputs between two sets of warped points: (S, inputs, n, m)."""
        squares = (u[:, inputs, :, None] - others[:, inputs, None]).square()
        pairs = zip(_TERMS, self.rates(), strict=True)
        kernels = [term.of_scaled(squares * rate[:, inputs, None, None])[0] for term, rate in pairs]
        return _factor(self.weights[:, :, inputs, None, None], kernels)

    def __call__(self, a: Tensor, b: Tensor) -> Tensor:
        u, others = self.warped(a), self.warped(b)
        if len(a) == 1:  # few operations matter more than staying in cache
            return self._factors(u, others, slice(None)).prod(1) + MEAN_VARIANCE
        factors = (self._factors(u, others, slice(i, i + 1))[:, 0] for i in range(a.shape[1]))
        return reduce(mul, factors) + MEAN_VARIANCE

    def diagonal(self, x: Tensor) -> Tensor:
        return x.new_full((1, 1), 1 + MEAN_VARIANCE)

    @property
    def effective_lengthscales(self) -> Tensor:
        """(Σₜ wₜ / ℓₜ²)^(−1/2): (S, d)."""
        return (self.weights[:, 1:] / self.lengthscales.square()).sum(1).rsqrt()

    def prior_paths(
        self, count: int, data: Tensor, rng: np.random.Generator
    ) -> Callable[[Tensor], Tensor]:
        """Gaussian combinations of products of independent curves, one curve for each factor.

        Such a product has the product's covariance. Each curve is conditioned to be 1 at u = 0,
        which keeps its second moments and spares the product very heavy tails.
        """
        settings, d = self.warps.shape
        shape, scales = (settings, d, _FREQUENCIES), self.weights.sqrt()[..., None, None]
        bases = [fourier_features(term, shape, 1, rng, data) for term in _TERMS]
        amounts = [b.coefficients(_FEATURES, rng) * scales[:, t + 1] for t, b in enumerate(bases)]
        constant = scales[:, 0] * normal(rng, (settings, d, 1, _FEATURES), data)
        mixing = normal(rng, (settings, _FEATURES, count), data) / math.sqrt(_FEATURES)
        level = math.sqrt(MEAN_VARIANCE) * normal(rng, (settings, 1, count), data)

        def curves(u: Tensor, i: int) -> Tensor:
            """(S, n, features)."""
            z = u[:, None, i, :, None] / self.lengthscales[:, :, i, None, None]
            parts = (b.select(i).series(z[:, t], amounts[t][:, i]) for t, b in enumerate(bases))
            return sum(parts, constant[:, i])

        origin = data.new_zeros(settings, d, 1)
        shortfalls = [1 - curves(origin, i) for i in range(d)]

        def paths(x: Tensor) -> Tensor:
            u = self.warped(x)
            reach = self._factors(u, origin, slice(None))
            pinned = (curves(u, i).addcmul(reach[:, i], shortfalls[i]) for i in range(d))
            return torch.baddbmm(level, reduce(mul, pinned), mixing)

        return paths


class _Pairs:
    """The pairs of distinct runs, so that work on symmetric matrices is done only once."""

    def __init__(self, x: Tensor) -> None:
        self.x, n = x, len(x)
        rows, columns = torch.triu_indices(n, n, 1, device=x.device)
        self.gaps, self.bends = ((u[rows] - u[columns]).T.contiguous() for u in (x, bend(x)))
        self.upper = rows * n + columns
        self._places = rows.new_full((n, n), len(rows))
        self._places[rows, columns] = self._places[columns, rows] = torch.arange(
            len(rows), device=x.device
        )

    def matrices(self, values: Tensor, diagonal: float = 0.0) -> Tensor:
        """From (..., P) to (..., n, n)."""
        flat = pad(values, (0, 1), value=diagonal).flatten(0, -2)
        gathered = flat.gather(1, self._places.view(1, -1).expand(len(flat), -1))
        return gathered.view(*values.shape[:-1], *self._places.shape)


class ProductModel(SlopedModel):
    """θ holds, for each entry of `_PRIORS`, the shared part and then each input's own."""

    def __init__(self, x: Tensor) -> None:
        self.d = d = x.shape[1]
        prior = [
            each for mean, shared, own in _PRIORS for each in [(mean, shared), *[(0.0, own)] * d]
        ]
        self.prior_mean, self.prior_std = x.new_tensor(prior).unbind(1)
        self.cost = max(1.0, d / _INPUTS_PER_COST)
        self._pairs: _Pairs | None = None

    def _kernel(self, theta: Tensor) -> tuple[ProductCovariance, Tensor]:
        """The covariance, and the slope of the smooth term's log weight in its parts of θ."""
        parts = theta.reshape(len(theta), len(_PRIORS), self.d + 1)
        log_l, log_ratio, log_w, log_rough, a = (parts[..., :1] + parts[..., 1:]).unbind(1)
        shortfall = (_IDLE_BELOW - log_w).relu()
        log_w = (log_w - shortfall.square()).clamp_min(math.log(torch.finfo(theta.dtype).eps))
        weights = torch.stack([torch.zeros_like(log_w), log_w, log_w + log_rough], 1).softmax(1)
        lengthscales = torch.stack([log_l, log_l + log_ratio], 1).exp()
        return ProductCovariance(lengthscales, weights, a.tanh()), 1 + 2 * shortfall

    def covariance(self, theta: Tensor) -> ProductCovariance:
        return self._kernel(theta)[0]

    def starts(self, rng: np.random.Generator) -> Tensor:
        shifts = [(length, 0, w, 0, 0) for length in _START_LENGTHSCALES for w in _START_WEIGHTS]
        return self.prior_mean + pad(
            self.prior_mean.new_tensor(shifts)[..., None], (0, self.d)
        ).flatten(1)

    def linearised(self, theta: Tensor, x: Tensor) -> tuple[Tensor, Pullback, Slopes]:
        if self._pairs is None or self._pairs.x is not x:
            self._pairs = _Pairs(x)
        pairs, (kernel, growth) = self._pairs, self._kernel(theta)
        gaps = torch.addcmul(pairs.gaps, kernel.warps[..., None], pairs.bends)  # (S, d, P)
        squares, rates = gaps.square(), kernel.rates()
        terms = [
            f.of_scaled(squares * r[..., None], True) for f, r in zip(_TERMS, rates, strict=True)
        ]
        factors = _factor(kernel.weights[..., None], [k for k, _ in terms])
        product = factors.prod(1)
        weights = kernel.weights[:, 1:]
        pulls = weights / kernel.lengthscales.square()

        def to_theta(
            total: Callable[[Tensor], Tensor], others: Tensor, of_product: Tensor
        ) -> Tensor:
            """The chain rule. `total` is linear, and takes (S, d, P) to (..., S, d)."""
            by_w = [
                weights[:, t] * (total(k * others) - of_product) for t, (k, _) in enumerate(terms)
            ]
            steep = [others * slope for _, slope in terms]
            by_l = [pulls[:, t] * total(each * squares) for t, each in enumerate(steep)]
            both = steep[0].mul_(pulls[:, 0, :, None]).addcmul_(steep[1], pulls[:, 1, :, None])
            by_a = total(both.mul_(gaps).mul_(pairs.bends)) * (kernel.warps.square() - 1)
            own = [by_l[0] + by_l[1], by_l[1], (by_w[0] + by_w[1]) * growth, by_w[1], by_a]
            each = torch.stack(own, -2)
            return torch.cat([each.sum(-1, keepdim=True), each], -1).flatten(-2)

        def pullback(back: Tensor) -> Tensor:
            weighted = 2 * back.flatten(1)[:, pairs.upper] * product
            return to_theta(lambda v: v.sum(2), weighted[:, None] / factors, weighted.sum(1, True))

        def slopes(alpha: Tensor) -> Tensor:
            def times_alpha(values: Tensor) -> Tensor:
                rows = pairs.matrices(values).flatten(1, 2) @ alpha
                return rows.view(len(alpha), -1, len(x)).movedim(2, 0)

            whole = product[:, None]
            return to_theta(times_alpha, whole / factors, times_alpha(whole)).transpose(0, 1)

        return pairs.matrices(product, 1.0).add_(MEAN_VARIANCE), pullback, slopes
