"""A nonlinear regression problem, and its Bayesian posterior in whitened coordinates.

Axes: n observations, p parameters, g groups of observations that share an unknown noise σ.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad, softplus

from surrogate_uq.models.parametric.priors import Prior
from surrogate_uq.numerics.linalg import identity_like
from surrogate_uq.numerics.optimise.least_squares import EPS, Model, Regression, regress
from surrogate_uq.numerics.optimise.roots import slope
from surrogate_uq.numerics.optimise.separable import Ridge
from surrogate_uq.numerics.random import normal
from surrogate_uq.numerics.sampling.convergence import ConvergenceError

DEFAULT_PRIOR_WIDTH = 100.0
"""Without a prior of its own, a parameter is normal about its fit, this many errors wide."""
NOISE_PRIOR_LIMIT = 50.0
"""Without a prior of its own, a noise is flat in its logarithm up to this many times its fit."""
_TOLERABLE_DISTORTION = 1.0  # nats; past it, coordinates that follow a ridge are tried


@dataclass(frozen=True)
class RegressionProblem:
    """y = model(parameters) + noise. `weight` and `groups` are as `regress` takes them."""

    model: Model
    names: tuple[str, ...]
    start: Tensor  # (p,)
    y: Tensor  # (n,)
    weight: Tensor  # (n,)
    groups: Tensor  # (n, g)
    noise_names: tuple[str, ...]

    def least_squares(self) -> Regression:
        fit = regress(self.model, self.start[None], self.y[None], self.weight[None], self.groups)
        where = dict(zip(self.names, fit.solution.parameters[0].tolist(), strict=True))
        if not fit.solution.cost.isfinite():
            raise ValueError(
                f"the function or its gradient is not finite at {where}; start elsewhere"
            )
        if not fit.solution.converged:
            raise ConvergenceError(
                f"least squares did not converge; it stopped at {where}. Start closer to the "
                "answer, and check that the function can describe the data"
            )
        return fit

    def unidentified(self, fit: Regression) -> tuple[str, ...]:
        return tuple(compress(self.names, fit.curvature.unidentified[0].tolist()))


class WhitenedPosterior:
    """The posterior density of coordinates z, (batch, p + g), that are close to standard normal.

    The unconstrained parameters are û + (σ / σ̂) L z, where û and L Lᵀ are the least-squares fit
    and covariance. Widening with σ removes the funnel: for a linear model the parameters' z are
    exactly standard normal, whatever the noise. Priors enter that fit as extra observations.
    Where that leaves a curved ridge, a `Ridge` takes the place of L.
    """

    def __init__(self, problem: RegressionProblem, priors: Mapping[str, Prior]) -> None:
        self.problem = problem
        self.names = (*problem.names, *problem.noise_names)
        self.priors = {k: priors[name] for k, name in enumerate(problem.names) if name in priors}
        self.noise_priors = [priors.get(name) for name in problem.noise_names]
        augmented = self._with_priors_as_data()
        fit = augmented.least_squares()
        if lost := problem.unidentified(fit):
            raise ValueError(
                f"the data do not identify {', '.join(lost)}; give priors, or fix some of them"
            )
        self.centre = fit.solution.parameters[0]
        self.freedom = fit.freedom[0]
        groups, count = problem.groups, problem.groups.sum(0)
        for name, freedom, prior in zip(
            problem.noise_names, self.freedom, self.noise_priors, strict=True
        ):
            if freedom < 0.5 and prior is None:
                raise ValueError(f"too few observations to learn {name}; give it, or a prior on it")
        # Residuals near the rounding of y are not smooth in the parameters; keep σ well above it.
        self.floor = (1e3 * EPS * (problem.y.square() @ groups / count).sqrt()).clamp_min(1e-100)
        self.noise = fit.noise[0].hypot(self.floor * (count / self.freedom.clamp_min(1)).sqrt())
        upper = torch.linalg.qr(fit.curvature.factor[0].T).R
        root = upper.T * upper.diagonal().sign()  # Cholesky's, which no order of the rows changes
        # Axes along which each noise acts separately, and the share of each in their precision.
        white = fit.solution.jacobian[0, : len(groups)] @ root
        ranks = groups @ groups.new_tensor(range(1, len(count) + 1))
        axes = torch.linalg.eigh(white.T @ (ranks[:, None] * white)).eigenvectors
        axes = axes * axes.gather(0, axes.abs().argmax(0, keepdim=True)).sign()
        if not len(count) or (groups.all() and not self.priors):
            axes = identity_like(self.centre)  # any would do; these are repeatable
        self.share = groups.T @ (white @ axes).square()
        self.fixed_share = (1 - self.share.sum(0)).clamp_min(0)
        floored = ((fit.noise[0] / self.noise).square() @ self.share + self.fixed_share).rsqrt()
        self.factor = root @ axes * floored
        self.count, self.known_precision = count, (1 - groups.sum(1)) * problem.weight.square()

        self.ridge: Ridge | None = None
        widths = self.factor * self._noises(self.centre.new_zeros(1, len(count)))[1].exp()
        self.default_precision = (DEFAULT_PRIOR_WIDTH * widths.norm(dim=1)) ** -2
        self.default_precision[list(self.priors)] = 0
        if (straight := self._distortion()) > _TOLERABLE_DISTORTION:
            learned = pad(groups, (0, 0, 0, len(self.priors)))
            weight = learned @ self.noise.reciprocal() + (1 - learned.sum(1)) * augmented.weight
            self.ridge = Ridge.of(augmented.model, augmented.y, weight, self.centre, self.factor)
            if self.ridge is not None and self._distortion() > straight:
                self.ridge = None

    def _distortion(self) -> float:
        """How far the log density strays from a standard normal's, over typical points."""
        z = normal(np.random.default_rng(0), (64, len(self.names)), self.centre)
        excess = (self.log_density(z) + 0.5 * z.square().sum(1)).nan_to_num(-1e100, -1e100, -1e100)
        return float(excess.quantile(0.9) - excess.quantile(0.1))

    def _with_priors_as_data(self) -> RegressionProblem:
        problem, columns = self.problem, list(self.priors)
        start = problem.start.clone()
        for k, prior in self.priors.items():
            start[k] = prior.unconstrain(start[k])
        return RegressionProblem(
            lambda u: torch.cat([problem.model(self._constrain(u)), u[:, columns]], -1),
            problem.names,
            start,
            torch.cat([problem.y, start.new_tensor([p.centre for p in self.priors.values()])]),
            torch.cat(
                [problem.weight, start.new_tensor([1 / p.spread for p in self.priors.values()])]
            ),
            pad(problem.groups, (0, 0, 0, len(columns))),
            problem.noise_names,
        )

    def _constrain(self, u: Tensor) -> Tensor:
        if not self.priors:
            return u
        columns = enumerate(u.unbind(-1))
        return torch.stack(
            [self.priors[k].transform(c) if k in self.priors else c for k, c in columns], -1
        )

    @cached_property
    def _noise_maps(self) -> list[tuple[float, float]]:
        """For each group, the offset and slope from z to the coordinate that `_log_noise` uses."""
        maps = []
        for noise, freedom, prior in zip(
            self.noise, self.freedom.tolist(), self.noise_priors, strict=True
        ):
            if prior is None:
                variance = 2 / (9 * max(freedom, 1))
                maps.append((1 - variance - NOISE_PRIOR_LIMIT ** (-2 / 3), math.sqrt(variance)))
                continue
            with torch.enable_grad():
                u = prior.unconstrain(noise).requires_grad_()
                data = 2 * freedom * float(slope(prior.transform(u).log(), u).detach()) ** 2
            precision = data + prior.spread**-2
            offset = (data * u.item() + prior.centre * prior.spread**-2) / precision
            maps.append((offset, precision**-0.5))
        return maps

    def _log_noise(self, z: Tensor, group: int) -> tuple[Tensor, Tensor]:
        """log σ, and the log prior density of z."""
        offset, rate = self._noise_maps[group]
        u, prior = offset + rate * z, self.noise_priors[group]
        if prior is not None:
            noise, density = prior.constrain(u)
            return noise.log(), density
        # The default is flat in log σ. Then σ̂² / σ² is χ² / ν, whose cube root is nearly normal.
        log_root = (softplus(8 * u, threshold=40) / 8 + NOISE_PRIOR_LIMIT ** (-2 / 3)).log()
        return self.noise[group].log() - 1.5 * log_root, -softplus(-8 * u) - log_root

    def _noises(self, z: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """log σ, the log of the factor that widens each axis, and their part of the density."""
        if not self.noise_priors:
            return z, z.new_zeros(len(z), 1), z.sum(1)
        parts = [self._log_noise(column, k) for k, column in enumerate(z.unbind(-1))]
        log_noise = torch.stack([part[0] for part in parts], -1)
        precision = (2 * (self.noise.log() - log_noise)).exp()
        widening = -0.5 * torch.addmm(self.fixed_share, precision, self.share).log()
        density = widening.sum(1) - log_noise @ self.count
        return log_noise, widening, sum((part[1] for part in parts), density)

    def _unpack(self, z: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The unconstrained parameters, log σ, and the density's terms that need no residuals."""
        white, rest = z.tensor_split([len(self.centre)], 1)
        log_noise, widening, density = self._noises(rest)
        if self.ridge is None:
            step = (white * widening.exp()) @ self.factor.mT
        else:
            step, volume = self.ridge(white * widening.mean(1, keepdim=True).exp())
            density = density + volume
        return self.centre + step, log_noise, density - 0.5 * step.square() @ self.default_precision

    def values(self, z: Tensor) -> Tensor:
        """The parameters and then the noises, in the user's units."""
        u, log_noise, _ = self._unpack(z)
        return torch.cat([self._constrain(u), log_noise.exp()], -1)

    def log_density(self, z: Tensor) -> Tensor:
        """Up to a constant; NaN where the model is undefined."""
        u, log_noise, density = self._unpack(z)
        for k, prior in self.priors.items():
            density = density + prior.constrain(u[:, k])[1]
        squares = (self.problem.y - self.problem.model(self._constrain(u))).square()
        learned = torch.addmm(self.count * self.floor.square(), squares, self.problem.groups)
        misfit = squares @ self.known_precision + (learned * (-2 * log_noise).exp()).sum(-1)
        return density - 0.5 * misfit
