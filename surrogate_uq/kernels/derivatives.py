"""Covariances between derivatives of a stationary Gaussian process.

A point is (x, α): d coordinates, then how often f is differentiated along each. Write the kernel as
g(q), with q = |r|² / 2 and r = (x − x′) / ℓ. Differentiating p times along one axis gives

    Σⱼ p! / (j! (p − 2j)! 2ʲ) · r^(p − 2j) · g⁽ᵖ⁻ʲ⁾,

and these polynomials multiply across axes. A pair of points involves only the few axes along
which one of them is differentiated, so the cost does not grow with d.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations_with_replacement

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.kernels.ard import ArdCovariance, ArdModel
from surrogate_uq.kernels.covariance import Covariance, CovarianceModel, Pullback
from surrogate_uq.kernels.families import FAMILIES
from surrogate_uq.kernels.first_order import FirstOrderRows
from surrogate_uq.kernels.fourier import fourier_features
from surrogate_uq.numerics.random import normal
from surrogate_uq.numerics.tensors import Array
from surrogate_uq.records import record

HIGHEST_ORDER = {"rbf": math.inf, "matern52": 2, "matern32": 1}
"""How often the functions of each family can be differentiated."""

_LOG_WEIGHT = (0.0, 5.0)
_GUESS_WIDTH = 0.7  # in log ℓ: a guess is good to a factor of two
_FREQUENCIES = 128  # for each input, up to four


@cache
def _coefficients(degree: int, rbf: bool) -> Array:
    """[j, power of r, p]. The RBF kernel has g⁽ᵐ⁾ = (−1)ᵐ g, so its sum over j is done here."""
    table = np.zeros((degree // 2 + 1, degree + 1, degree + 1))
    for p in range(degree + 1):
        for j in range(p // 2 + 1):
            pairings = math.comb(p, 2 * j) * math.prod(range(1, 2 * j, 2))
            table[j, p - 2 * j, p] = pairings * (-1) ** ((p - j) * rbf)
    return table.sum(0, keepdims=True) if rbf else table


def _matern_levels(family: str, a: Tensor, b: Tensor) -> Tensor:
    """g, g′, g″, ... stacked. Those that blow up at r = 0 only meet higher powers of r."""
    twice_nu = 2 * FAMILIES[family].smoothness
    # Exact differences: these kernels have a kink at 0 that would magnify a product's rounding.
    distance = torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist")
    t = (math.sqrt(twice_nu) * distance).clamp_min(1e-30)
    one = torch.ones_like(t)
    if family == "matern32":
        levels = [1 + t, -3 * one, 9 / t]
    else:
        levels = [1 + t + t * t / 3, -5 / 3 * (1 + t), 25 / 3 * one, -125 / 3 / t]
        levels.append(625 / 3 * (1 + t) / t**3)
    return torch.stack(levels) * torch.exp(-t)


def _axes(order: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Each row's first differentiated axis and its order there, then its second, and so on."""
    orders, axes = order.sort(descending=True)
    for k in range(int((order > 0).sum(1).max())):
        yield axes[:, k], orders[:, k]


def _unit_covariance(family: str, a: Tensor, alpha: Tensor, b: Tensor, beta: Tensor) -> Tensor:
    """∂^(α + β) k / ∂r^(α + β) at r = a − b, for points (S, n, d) and (S, m, d)."""
    slots = []  # r along an axis, (S, n, m), and the pair's order along it, (n, m)
    for axis, order in _axes(alpha):
        own = a.take_along_dim(axis[None, :, None], -1)
        slots.append((own - b.mT[:, axis], (order[:, None] + beta.T[axis]) * (order > 0)[:, None]))
    for axis, order in _axes(beta):
        own = b.take_along_dim(axis[None, :, None], -1)
        slots.append((a[..., axis] - own.mT, order * (alpha[:, axis] == 0)))

    rbf = family == "rbf"
    terms = [FAMILIES[family](a, b) if rbf else a.new_ones(())]  # by the sum of the j
    for r, p in slots:
        degree = int(p.max())
        product = [a.new_zeros(())] * (len(terms) + (0 if rbf else degree // 2))
        for j, rows in enumerate(a.new_tensor(_coefficients(degree, rbf))):
            polynomial = rows[degree - 2 * j][p]
            for power in reversed(range(degree - 2 * j)):
                polynomial = torch.addcmul(rows[power][p], polynomial, r)
            for k, term in enumerate(terms):
                product[j + k] = torch.addcmul(product[j + k], term, polynomial)
        terms = product
    if rbf:
        return terms[0]
    levels, total = _matern_levels(family, a, b), alpha.sum(1)[:, None] + beta.sum(1)
    picked = (levels.take_along_dim((total - j).clamp_min(0)[None, None], 0)[0] for j in range(9))
    return sum((term * level for term, level in zip(terms, picked, strict=False)), a.new_zeros(()))


def _split(points: Tensor) -> tuple[Tensor, Tensor]:
    """Coordinates, (n, d) or (S, n, d), and their orders (n, d)."""
    x, order = points.chunk(2, -1)
    if points.ndim == 3:
        x, order = x.transpose(0, 1), order[:, 0]
    return x, order.detach().long()


@record("derivative_covariance")
@dataclass(frozen=True, eq=False)
class DerivativeCovariance(Covariance):
    """Derivatives of k = Σⱼ hⱼ(x) hⱼ(x′) + Σₜ wₜ kₜ(x / ℓₜ, x′ / ℓₜ); the hⱼ are monomials.

    Points are (n, 2d), or (n, S, 2d) to give each setting of the batch coordinates of its own.
    """

    families: tuple[str, ...]
    lengthscales: Tensor  # ℓ: (S, terms, d)
    weights: Tensor  # w: (S, terms)
    trend: int  # the highest degree of a monomial; −1 for none

    def monomials(self, points: Tensor) -> Tensor:
        """The derivatives of the hⱼ, (..., n, monomials)."""
        x, order = _split(points)
        if self.trend < 1:
            return (order.sum(1, keepdim=True) == 0).to(x.dtype)[:, : self.trend + 1]
        d = order.shape[1]
        factors = combinations_with_replacement(range(d + 1), self.trend)  # d stands for 1
        powers = x.new_tensor([[chosen.count(axis) for axis in range(d)] for chosen in factors])
        left = (powers - order[:, None]).clamp_min(0)
        falling = (torch.lgamma(powers + 1) - torch.lgamma(left + 1)).exp().round()
        return (falling * (powers >= order[:, None]) * x[..., None, :] ** left).prod(-1)

    def _terms(self, points: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """For each term x / ℓ, (S, n, d), and the chain rule's √w ∏ ℓ^−α, (S, n)."""
        x, order = _split(points)
        for lengths, weight in zip(self.lengthscales.unbind(1), self.weights.T, strict=True):
            log_factor = 0.5 * weight.log()[:, None] - lengths.log() @ order.T.to(x.dtype)
            yield x / lengths[:, None], log_factor.exp()

    def __call__(self, a: Tensor, b: Tensor) -> Tensor:
        alpha, beta = _split(a)[1], _split(b)[1]
        total = self.monomials(a) @ self.monomials(b).mT
        sign = 1 - 2 * (beta.sum(1) % 2)  # ∂/∂x′ = −∂/∂r
        terms = zip(self.families, self._terms(a), self._terms(b), strict=True)
        for family, (za, left), (zb, right) in terms:
            unit = _unit_covariance(family, za, alpha, zb, beta)
            total = torch.addcmul(total, unit * left[..., None], (sign * right)[:, None])
        return total

    def diagonal(self, x: Tensor) -> Tensor:
        order = _split(x)[1]
        kinds, kind = order.unique(dim=0, return_inverse=True) if order.any() else (order[:1], None)
        origins = torch.cat([torch.zeros_like(kinds), kinds], 1).to(x.dtype)
        variances = replace(self, trend=-1)(origins, origins).diagonal(dim1=1, dim2=2)
        stationary = variances if kind is None else variances[:, kind]
        return stationary + self.monomials(x).square().sum(1)

    def prior_paths(
        self, count: int, data: Tensor, rng: np.random.Generator
    ) -> Callable[[Tensor], Tensor]:
        settings, _, d = self.lengthscales.shape
        shape = (settings, _FREQUENCIES * min(d, 4))
        features = [fourier_features(FAMILIES[f], shape, d, rng, data) for f in self.families]
        coefficients = [term.coefficients(count, rng) for term in features]
        # Each frequency gives two waves: its cosine, and that cosine a quarter turn ahead.
        frequencies = [term.frequencies.tile(2) for term in features]
        phases = data.new_tensor(np.repeat([0, math.pi / 2], shape[1]))
        trend = normal(rng, (settings, self.monomials(data[:1]).shape[1], count), data)

        def paths(points: Tensor) -> Tensor:
            order = _split(points)[1]
            turns = order.sum(1, keepdim=True).to(points.dtype)
            total = self.monomials(points) @ trend
            terms = zip(frequencies, coefficients, self._terms(points), strict=True)
            for omega, weights, (z, factor) in terms:
                # Each derivative of a wave multiplies it by ω and advances it a quarter turn.
                waves = (z @ omega + (phases + math.pi / 2 * turns)).cos()
                for axis, times in _axes(order):
                    along = omega[:, axis]
                    for done in range(int(times.max())):
                        waves = waves * along.where((times > done)[:, None], 1.0)
                total = torch.addcmul(total, waves @ weights, factor[..., None])
            return total

        return paths


class DerivativeModel(CovarianceModel):
    """θ is that of the exact GP's kernel; beside a trend, also the log of that kernel's weight."""

    sensitive = True  # bands on derivatives depend far more on θ than bands on values do

    def __init__(
        self, families: tuple[str, ...], x: Tensor, trend: int, guess: Tensor | None = None
    ) -> None:
        self.plain, self.trend = ArdModel(families, x), trend
        self._latest: tuple[Tensor, FirstOrderRows | None] | None = None
        if guess is not None:  # at the lengthscales
            self.plain.prior_mean[: len(guess)] = guess.log()
            self.plain.prior_std[: len(guess)] = _GUESS_WIDTH
        mean, std = x.new_tensor([_LOG_WEIGHT] * (trend > 0)).view(-1, 2).T
        self.prior_mean = torch.cat([self.plain.prior_mean, mean])
        self.prior_std = torch.cat([self.plain.prior_std, std])

    def stationary(self, theta: Tensor) -> ArdCovariance:
        return self.plain.covariance(theta[:, : len(self.plain.prior_mean)])

    def covariance(self, theta: Tensor) -> DerivativeCovariance:
        k = self.stationary(theta)
        weights = k.weights * theta[:, -1:].exp() if self.trend > 0 else k.weights
        return DerivativeCovariance(k.families, k.lengthscales, weights, self.trend)

    def _first_order(self, points: Tensor) -> FirstOrderRows | None:
        """The rows, if the closed form serves. A search asks about the same ones many times."""
        if self._latest is None or self._latest[0] is not points:
            (x, order), rows = _split(points), None
            if set(self.plain.families) == {"rbf"} and order.sum(1).max() <= 1:
                monomials = self.covariance(self.prior_mean[None]).monomials(points)
                rows = FirstOrderRows(x, order.to(x.dtype) if order.any() else None, monomials)
            self._latest = points, rows
        return self._latest[1]

    def gram(self, theta: Tensor, x: Tensor) -> tuple[Tensor, Pullback]:
        if (rows := self._first_order(x)) is None:
            return super().gram(theta, x)
        with torch.enable_grad():
            leaf = theta.detach().requires_grad_()
            kernel = self.covariance(leaf)
            logs = kernel.lengthscales.log(), kernel.weights.log()
        matrix, to_logs = rows.gram(kernel.lengthscales.detach(), kernel.weights.detach())
        return matrix, lambda back: torch.autograd.grad(logs, leaf, to_logs(back))[0]

    def starts(self, rng: np.random.Generator) -> Tensor:
        starts = self.plain.starts(rng)
        return torch.cat([starts, self.prior_mean[starts.shape[1] :].expand(len(starts), -1)], 1)
