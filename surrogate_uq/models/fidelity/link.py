"""How one level of fidelity follows from the coarser ones, and the inference of that link.

A level is g(x, m) + Σⱼ aⱼ(x) eⱼ(x). Here m holds the predictions of the coarser levels, with the
nearest last, eⱼ is the unknown error of mⱼ, and aⱼ = ∂g/∂mⱼ. The link g is a Gaussian process:

    g(x, m) = c + b·x + ρ·m + δ(x) + r(x) (m_last − m₀) + h(x, m_last).

The first four terms are the linear link of Kennedy and O'Hagan (Biometrika 87, 2000). The other two
are a factor that varies with the inputs, and any smooth function of the nearest level. Each term
has its own variance, whose prior lets the data switch it off.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.kernels.covariance import MEAN_VARIANCE, Covariance
from surrogate_uq.kernels.kernel_sum import KernelSum
from surrogate_uq.models.exact.solver import DenseSolver, add_noise
from surrogate_uq.numerics.linalg import cholesky, diagonal, inverse, log_determinant
from surrogate_uq.numerics.optimise.batched_lbfgs import Evaluation, minimise_each
from surrogate_uq.numerics.random import normal
from surrogate_uq.numerics.sampling.hmc import run_chains, start_chains
from surrogate_uq.numerics.tensors import map_rows
from surrogate_uq.records import record

_ADDED = ("rbf", "matern52", "rbf")  # the families of δ, which has two parts, and of h
_STEP = 0.01  # of a finite difference, in a standardised output or a logarithm
_TOLERANCE, _MOST_STEPS = 0.1, 60  # a search stops on a gain in the log posterior below this
_ITERATIONS, _LEAPFROGS, _ACCEPTANCE = 16, 5, 0.7
_NEGLIGIBLE_MASS = 4.0  # a mode whose log mass is this far below the best gets no chain

# Priors, as (mean, standard deviation), for standardised inputs and outputs.
_LOG_LENGTHSCALE_STD = 1.5
_PRIORS = {
    "smooth": (-9.0, 4.0),  # these are the log variances of δ's two parts, h, r, b and the noise
    "rough": (-18.0, 4.0),
    "nonlinear": (-18.0, 4.0),
    "factor": (-18.0, 4.0),
    "trend": (-18.0, 4.0),
    "noise": (-22.0, 4.0),
    "nearest": (-0.5, 1.5),  # and of ρ, for the nearest level and for the others
    "farther": (-4.0, 3.0),
    "smooth reach": (0.0, 0.5),  # the log of a factor on ℓ, for each of the four kernels
    "rough reach": (0.0, 1.0),
    "nonlinear reach": (2.0, 2.0),
    "factor reach": (0.5, 1.0),
    "coarse reach": (0.7, 0.7),  # the log lengthscale of h along m
    "origin": (0.0, 3.0),  # m₀
}
_PLACE = {name: place - len(_PRIORS) for place, name in enumerate(_PRIORS)}  # from θ's end
# The prior is a mixture, in each part of which a few terms are switched on by these means. With all
# of them half on at once, a handful of runs could not single out a simple link.
_OF_THE_INPUTS = (
    {"smooth": -1.0},
    {"smooth": 6.0, "smooth reach": 2.0},  # nearly a polynomial of low degree
    {"smooth": -4.0, "rough": -3.0},
    {"smooth": -3.0, "noise": -5.0},
    {"smooth": -14.0, "trend": -3.0},
)
_OF_THE_LEVELS = (
    {"nonlinear": 0.0},
    {"factor": -2.0},
    {"smooth": -4.0, "nonlinear": -2.0, "factor": -4.0, "noise": -7.0},
)


@record("link_covariance")
@dataclass(frozen=True, eq=False)
class LinkCovariance(Covariance):
    """The covariance of g, at points (x, m) of D columns."""

    linear: Tensor  # the standard deviations of b and ρ: (S, D)
    rates: Tensor  # inverse lengthscales of δ, h and r; zero where a term ignores m: (S, 4, D)
    variances: Tensor  # of the same terms: (S, 4)
    origin: Tensor  # m₀: (S, 1, 1)

    def _sums(self) -> tuple[KernelSum, KernelSum]:
        return KernelSum(_ADDED, self.variances[:, :3]), KernelSum(("rbf",), self.variances[:, 3:])

    def _parts(self, z: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The coordinates of δ and h, those of r, what multiplies r, and the linear features."""
        scaled = z * self.rates[:, :, None]
        return scaled[:, :3], scaled[:, 3:], z[:, -1:] - self.origin, z * self.linear[:, None]

    def __call__(self, a: Tensor, b: Tensor) -> Tensor:
        return self.against(b)(a)

    def against(self, b: Tensor) -> Callable[[Tensor], Tensor]:
        (added, factor), (of_added, of_factor, lever, features) = self._sums(), self._parts(b)
        to_added, to_factor = added.against(of_added), factor.against(of_factor)

        def cross(a: Tensor) -> Tensor:
            at_added, at_factor, own_lever, own_features = self._parts(a)
            total = torch.baddbmm(to_added(at_added), own_features, features.mT) + MEAN_VARIANCE
            return torch.addcmul(total, to_factor(at_factor), own_lever * lever.mT)

        return cross

    def diagonal(self, x: Tensor) -> Tensor:
        _, _, lever, features = self._parts(x)
        steady = MEAN_VARIANCE + self.variances[:, :3].sum(1, keepdim=True)
        return steady + features.square().sum(2) + self.variances[:, 3:] * lever[..., 0].square()

    def prior_paths(
        self, count: int, data: Tensor, rng: np.random.Generator
    ) -> Callable[[Tensor], Tensor]:
        settings, columns = self.linear.shape
        added, factor = (each.prior_paths(count, columns, rng) for each in self._sums())
        slopes = normal(rng, (settings, columns, count), data)
        level = math.sqrt(MEAN_VARIANCE) * normal(rng, (settings, 1, count), data)

        def paths(z: Tensor) -> Tensor:
            at_added, at_factor, lever, features = self._parts(z)
            return level + features @ slopes + added(at_added) + lever * factor(at_factor)

        return paths


@record("kernel_expansion")
@dataclass(frozen=True, eq=False)
class Expansion:
    """A posterior mean, averaged over S settings: k(z, centres) · weights."""

    covariance: Covariance
    centres: Tensor  # (n, D)
    weights: Tensor  # (S, n, 1)

    def __call__(self, z: Tensor) -> Tensor:
        cross, width = self.covariance.against(self.centres), 2 * self.weights.numel()
        return map_rows(lambda at: cross(at).bmm(self.weights).mean(0)[:, 0], z, width, at_least=16)

    def slopes(self, z: Tensor, inputs: int) -> Tensor:
        """aⱼ, the derivatives by the columns after the first `inputs`: (n, coarser levels)."""
        steps = _STEP * torch.eye(z.shape[1], dtype=z.dtype, device=z.device)[inputs:]
        return torch.stack([self(z + step) - self(z - step) for step in steps], 1) / (2 * _STEP)


class Mode(NamedTuple):
    theta: Tensor
    prior_mean: Tensor  # of its part of the prior
    spread: Tensor  # the lower factor of the Laplace approximation's covariance
    log_mass: float  # its estimate of the log evidence


@dataclass(frozen=True, eq=False)
class LinkEvidence:
    """The posterior density of θ: log ℓ for each input, and then the entries of _PRIORS."""

    z: Tensor  # (n, D): the inputs, and then m
    y: Tensor  # (n,)
    errors: Tensor  # joint draws of e, over the root of their number: (n, coarser levels, draws)
    slopes: Tensor  # a: (n, coarser levels)
    log_lengthscales: Tensor  # their prior mean: (d,)

    @classmethod
    def of(cls, z: Tensor, y: Tensor, errors: Tensor, log_lengthscales: Tensor) -> Self:
        """With the slopes of a ridge regression on m, until better ones are known."""
        m = z[:, len(log_lengthscales) :]
        m = m - m.mean(0)
        slopes = torch.linalg.solve(m.T @ m + torch.diag(torch.ones_like(m[0])), m.T @ y)
        return cls(z, y, errors, slopes.expand_as(m), log_lengthscales)

    def unlinked(self) -> Self:
        """The same model with m and its errors at zero, where it is one of the inputs alone."""
        z = torch.cat([self.z[:, : len(self.log_lengthscales)], 0 * self.slopes], 1)
        return replace(self, z=z, slopes=0 * self.slopes)

    @property
    def prior(self) -> tuple[Tensor, Tensor]:
        mean, std = self.y.new_tensor(list(_PRIORS.values())).unbind(1)
        spread = torch.full_like(self.log_lengthscales, _LOG_LENGTHSCALE_STD)
        return torch.cat([self.log_lengthscales, mean]), torch.cat([spread, std])

    def covariance(self, theta: Tensor) -> LinkCovariance:
        d, levels = len(self.log_lengthscales), self.slopes.shape[1]

        def entries(*names: str) -> Tensor:
            return theta[:, [_PLACE[name] for name in names]]

        reach = entries("smooth reach", "rough reach", "nonlinear reach", "factor reach")
        along_m = theta.new_zeros(len(theta), 4, levels)
        along_m[:, 2, -1:] = (-entries("coarse reach")).exp()
        rates = torch.cat([(-theta[:, None, :d] - reach[..., None]).exp(), along_m], 2)
        linear = entries(*["trend"] * d, *["farther"] * (levels - 1), "nearest")
        variances = entries("smooth", "rough", "nonlinear", "factor").exp()
        return LinkCovariance((linear / 2).exp(), rates, variances, entries("origin")[..., None])

    def noise(self, theta: Tensor) -> Tensor:
        """Its variance: (S,)."""
        return theta[:, _PLACE["noise"]].exp()

    def _matrix(self, theta: Tensor) -> Tensor:
        carried = (self.slopes[..., None] * self.errors).sum(1)
        gram = self.covariance(theta)(self.z, self.z) + carried @ carried.T
        return add_noise(gram, self.noise(theta)[:, None])

    def __call__(self, theta: Tensor, prior_mean: Tensor) -> tuple[Tensor, Tensor]:
        """The negative log posterior of each θ of a batch, and its gradient."""
        with torch.enable_grad():
            leaf = theta.detach().requires_grad_()
            matrix = self._matrix(leaf)
        solver, failed = DenseSolver.attempt(matrix.detach())
        white = solver.whiten(self.y[:, None])
        back = solver.matrix_gradient(solver.solve_whitened(white), torch.ones_like(theta[:, :1]))
        std = self.prior[1]
        scores = (theta - prior_mean) / std
        value = (white.square().sum((1, 2)) + solver.log_determinant() + scores.square().sum(1)) / 2
        gradient = torch.autograd.grad(matrix, leaf, back / 2)[0] + scores / std
        return value.masked_fill(failed, math.inf), gradient.masked_fill(failed[:, None], 0)

    def expansion(self, theta: Tensor) -> Expansion:
        """The posterior mean of g."""
        weights = DenseSolver(*cholesky(self._matrix(theta))).solve(self.y[:, None])
        return Expansion(self.covariance(theta), self.z, weights)

    def with_slopes_of(self, theta: Tensor) -> Self:
        return replace(
            self, slopes=self.expansion(theta).slopes(self.z, len(self.log_lengthscales))
        )

    def _laplace(self, theta: Tensor, prior_mean: Tensor, value: float) -> Mode:
        """The curvature is the prior's and Fisher's information, which is never indefinite."""
        matrix = self._matrix(theta[None])
        solver = DenseSolver(*cholesky(matrix))
        changes = (self._matrix(theta + torch.diag(torch.full_like(theta, _STEP))) - matrix) / _STEP
        whitened = solver.whiten(solver.whiten(changes).mT).flatten(1)
        information = whitened @ whitened.T / 2
        diagonal(information).add_(self.prior[1] ** -2)
        spread = cholesky(inverse(cholesky(information)[0]))[0]
        return Mode(theta, prior_mean, spread, float(log_determinant(spread)) / 2 - value)

    def modes(self) -> list[Mode]:
        """The mode in each part of the prior, the heaviest first."""
        parts = (*_OF_THE_INPUTS, *_OF_THE_LEVELS * bool(self.z[:, -1].any()))
        means, std = self.prior[0].repeat(len(parts), 1), self.prior[1]
        for mean, changes in zip(means, parts, strict=True):
            mean[[_PLACE[name] for name in changes]] = mean.new_tensor(list(changes.values()))

        def objective(theta: Tensor, index: Tensor) -> Evaluation:
            return Evaluation(*self(theta, means[index]), std.expand_as(theta))

        starts = means.clone()  # short lengthscales grow more readily than long ones shrink
        starts[:, : len(self.log_lengthscales)] -= 1
        found = minimise_each(
            objective, starts, max_iterations=_MOST_STEPS, tolerance=_TOLERANCE, patience=5
        )
        modes = map(self._laplace, found.point, means, found.value.tolist())
        return sorted(modes, key=lambda mode: -mode.log_mass)

    def sample(self, modes: list[Mode], chains: int, rng: np.random.Generator) -> Tensor:
        """The ends of short HMC chains, which start at the modes in proportion to their mass."""
        masses = np.array([mode.log_mass - modes[0].log_mass for mode in modes])
        ladder = np.cumsum(np.exp(masses) * (masses > -_NEGLIGIBLE_MASS))
        chosen = np.searchsorted(ladder / ladder[-1], (np.arange(chains) + 0.5) / chains)

        means = torch.stack([modes[k].prior_mean for k in chosen])

        def potential(theta: Tensor) -> tuple[Tensor, Tensor]:  # each chain has its own scale
            value, gradient = self(theta[:, 0], means)
            return value[:, None], gradient[:, None]

        starts = torch.stack([modes[k].theta[None] for k in chosen])
        state = start_chains(potential, starts, torch.stack([modes[k].spread for k in chosen]))
        run = run_chains(potential, state, _ITERATIONS, _LEAPFROGS, rng, _ACCEPTANCE)
        return run.last.position[:, 0]
