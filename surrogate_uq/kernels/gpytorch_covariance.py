"""Any GPyTorch kernel as a covariance."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from surrogate_uq.kernels.covariance import MEAN_VARIANCE, Covariance, CovarianceModel
from surrogate_uq.kernels.generic_paths import interpolated_paths
from surrogate_uq.numerics.optimise.lbfgs import with_gradient
from surrogate_uq.numerics.random import normal
from surrogate_uq.records import record

_PRIOR_STD = 2.0  # of θ about the kernel's initial values
_STD_UNDER_OWN_PRIOR = 10.0  # so wide that the kernel's own prior decides
_STARTS = 32  # many, because a kernel such as the periodic one has many optima


@dataclass(frozen=True)
class _Slot:
    """A learned parameter, whose part of θ is the log of its distance from a lone lower bound."""

    name: str
    raw: Tensor
    constraint: Any

    @property
    def label(self) -> str:
        return self.name.replace("raw_", "")

    @property
    def is_logarithmic(self) -> bool:
        return self.constraint is not None and bool(
            self.constraint.lower_bound.isfinite().all()
            and self.constraint.upper_bound.isinf().all()
        )

    @property
    def initial(self) -> Tensor:
        if not self.is_logarithmic:
            return self.raw.flatten()
        return (self.constraint.transform(self.raw) - self.constraint.lower_bound).log().flatten()

    def raw_from(self, theta: Tensor) -> Tensor:
        theta = theta.view_as(self.raw)
        if not self.is_logarithmic:
            return theta
        return self.constraint.inverse_transform(theta.exp() + self.constraint.lower_bound)

    def value_from(self, theta: Tensor) -> Tensor:
        raw = self.raw_from(theta)
        return (raw if self.constraint is None else self.constraint.transform(raw)).flatten()

    def log_jacobian(self, theta: Tensor) -> Tensor:
        """log |∂value/∂θ|, up to a constant."""
        if self.constraint is None:
            return 0 * theta.sum()
        return (theta if self.is_logarithmic else logsigmoid(theta) + logsigmoid(-theta)).sum()


class _Evaluator(torch.nn.Module):
    """Applies a function to a private copy of the kernel, with its parameters set from θ."""

    def __init__(self, kernel: Any, device: torch.device) -> None:
        super().__init__()
        self.kernel = copy.deepcopy(kernel).to(device, torch.float64)
        self.slots = [
            _Slot(name, raw.detach(), constraint)
            for name, raw, constraint in self.kernel.named_parameters_and_constraints()
            if raw.requires_grad
        ]

    def forward(self, function: Callable[[Any], Tensor]) -> Tensor:
        return function(self.kernel)

    def parts(self, theta: Tensor) -> Iterator[tuple[_Slot, Tensor]]:
        return zip(self.slots, theta.split([slot.raw.numel() for slot in self.slots]), strict=True)

    def each(self, thetas: Tensor, function: Callable[[Any], Tensor]) -> Tensor:
        results = []
        for theta in thetas:
            raws = {f"kernel.{slot.name}": slot.raw_from(part) for slot, part in self.parts(theta)}
            results.append(torch.func.functional_call(self, raws, (function,)))
        return torch.stack(results)


@record("gpytorch_covariance")
@dataclass(frozen=True, eq=False)
class GPyTorchCovariance(Covariance):
    """1 + k(x, x′), for a kernel k whose learned parameters are set from each row of `theta`."""

    kernel: Any
    theta: Tensor  # (S, k)

    @cached_property
    def _evaluator(self) -> _Evaluator:
        return _Evaluator(self.kernel, self.theta.device)

    def _with(self, theta: Tensor) -> Self:
        other = replace(self, theta=theta)
        vars(other)["_evaluator"] = self._evaluator  # copying a kernel is slow
        return other

    def __call__(self, a: Tensor, b: Tensor) -> Tensor:
        return self._evaluator.each(self.theta, lambda k: k(a, b).to_dense()) + MEAN_VARIANCE

    def diagonal(self, x: Tensor) -> Tensor:
        return self._evaluator.each(self.theta, lambda k: k(x, diag=True)) + MEAN_VARIANCE

    def select(self, index: Tensor) -> Self:
        return self._with(self.theta[index])

    def prior_paths(
        self, count: int, data: Tensor, rng: np.random.Generator
    ) -> Callable[[Tensor], Tensor]:
        return interpolated_paths(self, count, data, rng)

    def parameters(self) -> dict[str, Tensor]:
        """The value of each learned parameter, (S, size), by its name in the kernel."""
        values: dict[str, list[Tensor]] = {}
        for theta in self.theta:
            for slot, part in self._evaluator.parts(theta):
                values.setdefault(slot.label, []).append(slot.value_from(part))
        return {name: torch.stack(rows) for name, rows in values.items()}


class GPyTorchModel(CovarianceModel):
    """Learns the kernel's parameters, under its own priors where it has them."""

    overhead = 6e7  # GPyTorch's Python calls, which cannot be batched over θ

    def __init__(self, kernel: Any, x: Tensor) -> None:
        self._template = GPyTorchCovariance(copy.deepcopy(kernel), x.new_zeros(1, 0))
        evaluator = self._template._evaluator
        priors = {name for name, *_ in evaluator.kernel.named_priors()}
        self._with_prior = {s.name for s in evaluator.slots if f"{s.label}_prior" in priors}
        self.prior_mean = torch.cat([x.new_zeros(0), *(slot.initial for slot in evaluator.slots)])
        self.prior_std = torch.full_like(self.prior_mean, _PRIOR_STD)
        for slot, std in evaluator.parts(self.prior_std):
            if slot.name in self._with_prior:
                std.fill_(_STD_UNDER_OWN_PRIOR)
        shape = self.covariance(self.prior_mean[None])(x[:2], x[:1]).shape
        if shape != (1, 2, 1):
            raise ValueError("kernel must have no batch shape and give one value for two points")

    def covariance(self, theta: Tensor) -> GPyTorchCovariance:
        return self._template._with(theta)

    def starts(self, rng: np.random.Generator) -> Tensor:
        offsets = normal(rng, (_STARTS, len(self.prior_mean)), self.prior_mean)
        offsets[0] = 0
        return self.prior_mean + offsets

    def penalty(self, theta: Tensor) -> tuple[Tensor, Tensor] | None:
        if not self._with_prior:
            return None
        evaluator = self._template._evaluator

        def log_prior(kernel: Any) -> Tensor:
            terms = [p.log_prob(get(owner)).sum() for _, owner, p, get, _ in kernel.named_priors()]
            return torch.stack(terms).sum()

        def log_jacobian(row: Tensor) -> Tensor:
            parts = [(s, part) for s, part in evaluator.parts(row) if s.name in self._with_prior]
            return torch.stack([slot.log_jacobian(part) for slot, part in parts]).sum()

        def energy(rows: Tensor) -> Tensor:
            return -evaluator.each(rows, log_prior) - torch.stack(list(map(log_jacobian, rows)))

        return with_gradient(energy)(theta.clamp(-100, 100))
