"""Learning the local kernel, from the density of some runs given their neighbours.

These are the factors of Vecchia's likelihood, each taken as if its run came last in the order, so
that it judges the kernel at the distances from which predictions are made. The vector of
hyperparameters is (log ℓ, log g), with g the noise variance over the signal's.
"""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from surrogate_uq.kernels.families import Family
from surrogate_uq.models.vecchia.local import Sites, around, krige
from surrogate_uq.models.vecchia.neighbours import NeighbourSearch
from surrogate_uq.numerics.linalg import cholesky, inverse, solve_upper
from surrogate_uq.numerics.optimise.lbfgs import minimise
from surrogate_uq.numerics.tensors import row_blocks

_DOF = 5  # of Student's t, so that a few runs beside a jump do not decide the kernel
_POOLED = 0.05  # the share of each signal variance that is the mean over all neighbourhoods
_LOG_LENGTHSCALE_STD = 1.75  # about a mean of log √d
_LOG_NOISE_PRIOR = (-14.0, 8.0)  # from exact data to noise as large as the signal
_SITES_PER_PARAMETER = 10  # on so few, the sites predict each other and count for only half
_STEPS = 12  # of each search; the neighbours are found again between searches
_TOLERANCE = 1.0  # in log density: a smaller gain is within the sampling error
LEAST_SIGNAL = 1e-26  # the square of rounding, for a standardised output


def prior(x: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and standard deviation of each hyperparameter."""
    each = (0.5 * math.log(x.shape[1]), _LOG_LENGTHSCALE_STD)
    mean, std = x.new_tensor([*[each] * x.shape[1], _LOG_NOISE_PRIOR]).T
    return mean, std


@dataclass(frozen=True, eq=False)
class Conditionals:
    """Some sites, each with its nearest others."""

    own: Sites  # (B,)
    near: Sites  # (B, m)

    @classmethod
    def of(cls, sites: Sites, scored: Tensor, vector: Tensor, count: int) -> Self:
        z = sites.x / vector[:-1].exp()
        rows = NeighbourSearch(z).nearest(z[scored], min(count + 1, len(z)))
        itself_first = (rows != scored[:, None]).to(torch.int8).argsort(dim=1, stable=True)
        return cls(sites.take(scored), sites.take(rows.gather(1, itself_first)[:, 1:]))

    def blocks(self) -> list[Self]:
        rows = row_blocks(self.own.y, 4 * self.near.y.shape[1] ** 2)
        return [type(self)(self.own.take(each), self.near.take(each)) for each in rows]

    def predictions(self, family: Family, vector: Tensor) -> Tensor:
        """(3, B): each error, its variance without noise, and the neighbours' signal variance."""
        parts = []
        for block in self.blocks():
            z = around(block.near, block.own.x, vector[:-1].exp())
            found = krige(family(z, z), z, block.near, vector[-1].exp())
            parts.append(torch.stack([block.own.y - found.mean, found.variance, found.signal]))
        return torch.cat(parts, 1)

    def _with_slopes(self, family: Family, vector: Tensor) -> tuple[Tensor, Tensor]:
        """The `predictions`, (3, B), and their derivatives by the vector, (3, B, d + 1).

        With u = (−kriging weights, 1) and a = (K⁻¹y, 0), a change dK in the covariance changes the
        error by −uᵀ dK a, the variance by uᵀ dK u, and yᵀK⁻¹y by −aᵀ dK a.
        """
        near, noise = self.near, vector[-1].exp()
        z = around(near, self.own.x, vector[:-1].exp())
        kernel, slope = family.with_slope(z, z)
        found = krige(kernel, z, near, noise)
        right = z.new_zeros(*z.shape[:2], 2)
        right[:, -1, 0], right[:, :-1, 1:] = found.variance.sqrt(), found.white
        both = solve_upper(found.factor, right)
        u, a = both.split(1, 2)
        # Σᵢⱼ pᵢ qⱼ slopeᵢⱼ (zᵢ − zⱼ)², expanded so that it takes one matrix product.
        su, sa, szu, sza = (slope @ torch.cat([both, z * u, z * a], 2)).split(
            [1, 1, z.shape[2], z.shape[2]], 2
        )

        def form(p: Tensor, sp: Tensor, q: Tensor, sq: Tensor, szq: Tensor) -> Tensor:
            by_length = (z * (z * (p * sq + q * sp) - 2 * p * szq)).sum(1)
            by_noise = noise * ((p * q)[:, :-1, 0] / near.counts).sum(1, keepdim=True)
            return torch.cat([by_length, by_noise], 1)

        squares = -form(a, sa, a, sa, sza)
        squares[:, -1] -= near.scatter.sum(1) / noise
        slopes = [-form(u, su, a, sa, sza), form(u, su, u, su, szu)]
        slopes.append(squares / near.counts.sum(1, keepdim=True))
        values = [self.own.y - found.mean, found.variance, found.signal]
        return torch.stack(values), torch.stack(slopes)

    def _losses(self, predictions: Tensor, log_noise: Tensor) -> Tensor:
        """The negative log density of each site's runs, up to a constant."""
        (error, variance, signal), noise, own = predictions, log_noise.exp(), self.own
        signal = signal.lerp(signal.mean(), _POOLED) + LEAST_SIGNAL
        total, pure = signal * (variance + noise / own.counts), signal * noise
        of_mean = total.log() + (_DOF + 1) * (error.square() / (_DOF * total)).log1p()
        return 0.5 * (of_mean + (own.counts - 1) * pure.log() + own.scatter / pure)

    def evaluate(self, family: Family, vector: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The negative log posterior, its gradient, and an estimate of its Hessian."""
        parts = zip(*(block._with_slopes(family, vector) for block in self.blocks()), strict=True)
        predictions, slopes = (torch.cat(each, 1) for each in parts)
        weight = 1 / (1 + _SITES_PER_PARAMETER * len(vector) / len(self.own.y))
        with torch.enable_grad():
            leaves = (
                predictions.requires_grad_(),
                vector[-1].repeat(len(self.own.y)).requires_grad_(),
            )
            loss = weight * self._losses(*leaves).sum()
            by_predictions, by_noise = torch.autograd.grad(loss, leaves)
        scores = (by_predictions[..., None] * slopes).sum(0)
        scores[:, -1] += by_noise
        mean, std = prior(self.own.x)
        value = loss.detach() + 0.5 * ((vector - mean) / std).square().sum()
        gradient = scores.sum(0) + (vector - mean) / std.square()
        return (
            value,
            gradient,
            (scores.T @ scores / weight).nan_to_num(0, 0, 0) + torch.diag(std**-2),
        )

    def improved(self, family: Family, vector: Tensor) -> tuple[Tensor, float]:
        """A better vector, by L-BFGS in coordinates that the Hessian whitens, and its value."""
        value, gradient, hessian = self.evaluate(family, vector)
        root = cholesky(inverse(cholesky(hessian)[0]))[0]
        distance = float((gradient @ root).norm().nan_to_num(0))  # to the Newton point
        if distance**2 / 2 < _TOLERANCE / 4:
            return vector, float(value.nan_to_num(math.inf))
        root = root * distance  # L-BFGS's first step has unit length

        def objective(step: Tensor) -> tuple[Tensor, Tensor]:
            here = self.evaluate(family, vector + root @ step) if step.any() else (value, gradient)
            return here[0], here[1] @ root

        start = torch.zeros_like(vector)
        best = minimise(objective, start, max_iterations=_STEPS, tolerance=_TOLERANCE)
        return vector + root @ best.point, best.value
