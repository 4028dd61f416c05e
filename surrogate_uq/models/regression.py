"""A nonlinear regression problem, and its Bayesian posterior in whitened coordinates.

Axes: n observations, p parameters, g groups of observations that share an unknown noise σ.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import pad, softplus

from surrogate_uq.models.priors import Prior
from surrogate_uq.numerics.least_squares import EPS, Model, Regression, regress
from surrogate_uq.numerics.roots import slope

DEFAULT_PRIOR_WIDTH = 100.0
"""Without a prior of its own, a parameter is normal about its fit, this many errors wide."""


class ConvergenceError(RuntimeError):
    """A fit or a sampler did not converge, so there is no result."""


@dataclass(frozen=True)
class Problem:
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
                f"the function or its gradient is not finite at {where}; choose other initial values"
            )
        if not fit.solution.converged:
            raise ConvergenceError(
                f"least squares did not converge; it stopped at {where}. Start closer to the "
                "answer, and check that the function can describe the data"
            )
        return fit


class WhitenedPosterior:
    """The posterior density of coordinates z, (batch, p + g), that are close to standard normal.

    The unconstrained parameters are û + (σ / σ̂) L z, where û and L Lᵀ are the least-squares fit
    and covariance. Widening with σ removes the funnel: for a linear model the parameters' z are
    exactly standard normal, whatever the noise. Priors enter that fit as extra observations.
    """

    def __init__(self, problem: Problem, priors: Mapping[str, Prior]) -> None:
        self.problem = problem
        self.names = (*problem.names, *problem.noise_names)
        self.priors = {k: priors[name] for k, name in enumerate(problem.names) if name in priors}
        self.noise_priors = [priors.get(name) for name in problem.noise_names]
        fit = self._with_priors_as_data().least_squares()
        if fit.curvature.unidentified.any():
            lost = [
                n for n, u in zip(problem.names, fit.curvature.unidentified[0], strict=True) if u
            ]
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
        self.share = fit.curvature.leverage[0, : len(groups)] @ groups / len(self.centre)
        self.factor = (
            fit.curvature.factor[0] * ((self.noise / fit.noise[0]).log() @ self.share).exp()
        )
        self.default_precision = (DEFAULT_PRIOR_WIDTH * self.factor.norm(dim=1)) ** -2
        self.default_precision[list(self.priors)] = 0
        self.count, self.known_precision = count, (1 - groups.sum(1)) * problem.weight.square()

    def _with_priors_as_data(self) -> Problem:
        problem, columns = self.problem, list(self.priors)
        start = problem.start.clone()
        for k, prior in self.priors.items():
            start[k] = prior.unconstrain(start[k])
        return Problem(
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
                maps.append((1 - variance, math.sqrt(variance)))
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
        log_root = softplus(8 * u, threshold=40).log() - math.log(8)
        return self.noise[group].log() - 1.5 * log_root, -softplus(-8 * u) - log_root

    def _unpack(self, z: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The unconstrained parameters, log σ, and the density's terms that need no model."""
        size = len(self.centre)
        step, log_noise = z[:, :size] @ self.factor.mT, z[:, size:]
        density = z.new_zeros(())
        if self.noise_priors:
            parts = [self._log_noise(column, k) for k, column in enumerate(log_noise.unbind(-1))]
            log_noise = torch.stack([part[0] for part in parts], -1)
            widening = (log_noise - self.noise.log()) @ self.share
            step = step * widening.exp()[:, None]
            density = sum((part[1] for part in parts), size * widening - log_noise @ self.count)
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
