"""A user's prior on one number, seen from an unconstrained coordinate."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution, biject_to, constraints
from torch.distributions.transforms import Transform

from surrogate_uq.core.marginals import has_quantiles, is_continuous, quantiles, with_density
from surrogate_uq.numerics.tensors import to_numpy


@dataclass(frozen=True)
class Prior:
    """value = transform(u) for any real u; in u the prior is roughly N(centre, spread²)."""

    log_prob: Callable[[Tensor], Tensor]
    transform: Transform
    centre: float
    spread: float

    @classmethod
    def of(cls, name: str, distribution: Any, like: Tensor) -> Self:
        """From a continuous scalar distribution of torch or Pyro, or any with quantiles."""
        log_prob: Callable[[Tensor], Tensor]
        levels = [0.16, 0.5, 0.84]
        if isinstance(distribution, Distribution) and _is_continuous_scalar(distribution):
            moved = _on_device(distribution, like.device)
            log_prob, support = moved.log_prob, moved.support
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(0)
                marks = np.quantile(to_numpy(distribution.sample((1000,)).double()), levels)
        elif _has_continuous_quantiles(distribution):
            marks, distribution = (
                quantiles(distribution, np.array(levels)),
                with_density(distribution),
            )
            log_prob = _differentiable(distribution.logpdf, 1e-6 * (marks[2] - marks[0]))
            support = _constraint(*map(float, distribution.support()))
        else:
            raise ValueError(
                f"the prior of {name} must be a continuous distribution of one number, such as "
                f"scipy.stats.norm(1, 0.1) or one from torch.distributions, not {distribution!r}"
            )
        transform = biject_to(support)
        low, centre, high = transform.inv(like.new_tensor(marks)).tolist()
        return cls(log_prob, transform, centre, (high - low) / 2)

    def constrain(self, u: Tensor) -> tuple[Tensor, Tensor]:
        """The value at `u`, and the log density of `u`."""
        value = self.transform(u)
        valid = value.isfinite() & self.transform.codomain.check(value)
        safe = value.where(valid, self.transform(u.new_tensor(self.centre)))
        density = self.log_prob(safe) + self.transform.log_abs_det_jacobian(u, value)
        return value, density.where(valid, -torch.inf)

    def unconstrain(self, value: Tensor) -> Tensor:
        """The `u` of `value`; the prior's centre if the prior rules that value out."""
        u = self.transform.inv(value)
        inside = self.transform.codomain.check(value) & u.isfinite()
        return u.where(inside, self.centre)


def _on_device(value: Any, device: torch.device) -> Any:
    """A copy of a torch distribution, or of a part of one, with its tensors on `device`."""
    if isinstance(value, Tensor):
        return value.to(device)
    if isinstance(value, list):
        return [_on_device(each, device) for each in value]
    if isinstance(value, Distribution | Transform):
        value = copy.copy(value)  # a transform's copy forgets its inverse, so this cannot cycle
        vars(value).update({name: _on_device(each, device) for name, each in vars(value).items()})
    return value


def _is_continuous_scalar(distribution: Distribution) -> bool:
    shape = distribution.batch_shape + distribution.event_shape
    return not shape and distribution.support is not None and not distribution.support.is_discrete


def _has_continuous_quantiles(distribution: Any) -> bool:
    try:
        return has_quantiles(distribution) and is_continuous(distribution)
    except (TypeError, ValueError):  # as for a distribution of several numbers
        return False


def _constraint(low: float, high: float) -> constraints.Constraint:
    if math.isinf(low):
        return constraints.real if math.isinf(high) else constraints.less_than(high)
    return constraints.greater_than(low) if math.isinf(high) else constraints.interval(low, high)


def _differentiable(logpdf: Callable[..., Any], step: float) -> Callable[[Tensor], Tensor]:
    """The exact log density with a finite-difference slope, which only guides the proposals."""

    def log_prob(value: Tensor) -> Tensor:
        shifted = np.add.outer([-step, 0.0, step], to_numpy(value))
        below, at, above = value.new_tensor(logpdf(shifted))
        slope = ((above - below) / (2 * step)).nan_to_num(0.0, 0.0, 0.0)
        return at + slope * (value - value.detach())

    return log_prob
