"""The distributions over functions that a formula and its fitted parameters give."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.core.process import Draws, Process
from surrogate_uq.models.parametric.formula import Formula, for_each
from surrogate_uq.models.parametric.parameters import Linearised, Sampled, noise_ratios
from surrogate_uq.numerics.mixture import Mixture
from surrogate_uq.numerics.optimise.least_squares import linearise
from surrogate_uq.numerics.random import normal
from surrogate_uq.numerics.tensors import map_rows
from surrogate_uq.records import record

_STUDENT_COMPONENTS = 128
_SAMPLED_COMPONENTS = 256
_SMOOTHING = 0.1  # the share of the variance between draws that goes into each component


def evaluate(formula: Formula, x: Tensor, parameters: Tensor, outputs: int) -> Tensor:
    """The formula at points (n, d) for a batch of parameters (b, p): (b, n, outputs)."""
    values = for_each(lambda row: formula(x, **formula.named(row)), parameters)
    shape = tuple(values.shape[1:])
    if not shape:  # a constant
        return values[:, None, None].expand(-1, len(x), outputs)
    if shape != (len(x), outputs) and (outputs, shape) != (1, (len(x),)):
        raise ValueError(
            f"function must return {outputs} value(s) for each row of x: x has shape "
            f"{tuple(x.shape)}, and it returned shape {shape}. Input k is x[:, k]"
        )
    return values.reshape(len(parameters), len(x), outputs)


@record("linearised_process")
@dataclass(frozen=True, eq=False)
class LinearisedProcess(Process):
    """The formula to first order in its parameters, as the delta method has it."""

    formula: Formula
    parameters: Linearised
    noise_std: Tensor  # of a new observation, (outputs,)

    def _expansion(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The fit, (n, outputs), and its change along each whitened parameter, (n, outputs, p)."""
        values, jacobian = linearise(
            lambda theta: evaluate(self.formula, x, theta, len(self.noise_std)),
            self.parameters.support,
            differentiable=x.requires_grad and torch.is_grad_enabled(),
        )
        return values[0], jacobian[0] @ self.parameters.factor

    def _levels(self, count: int) -> Tensor:
        return self.noise_std.new_tensor((np.arange(count) + 0.5) / count)

    def mean(self, x: Tensor) -> Tensor:
        return evaluate(self.formula, x, self.parameters.support, len(self.noise_std))[0]

    def marginals(self, x: Tensor, noise: bool) -> Mixture:
        """Student's t, as a mixture over the noise level."""
        values, slopes = self._expansion(x)
        variance = slopes.square().sum(-1) + self.noise_std.square() * noise
        dof = self.parameters.dof
        ratios = noise_ratios(self._levels(1 if np.isinf(dof) else _STUDENT_COMPONENTS), dof)
        return Mixture(
            values.expand(len(ratios), -1, -1), ratios.square()[:, None, None] * variance
        )

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        ratios = noise_ratios(self.noise_std.new_tensor(1 - rng.random(count)), self.parameters.dof)
        white = normal(rng, (len(self.parameters.centre), count), ratios) * ratios

        def block(x: Tensor) -> Tensor:
            values, slopes = self._expansion(x)
            return values + (slopes @ white).movedim(-1, 0)

        return Draws(
            lambda x: map_rows(block, x, count, dim=1, at_least=1024),
            lambda x: ratios[:, None, None] * self.noise_std,
        )


@record("sampled_process")
@dataclass(frozen=True, eq=False)
class SampledProcess(Process):
    """The formula at posterior draws of its parameters."""

    formula: Formula
    parameters: Sampled
    noise_std: Tensor  # of a new observation at each draw, (draws, outputs)

    def marginals(self, x: Tensor, noise: bool) -> Mixture:
        """Evenly spaced draws, smoothed into a density with the same mean and variance."""
        chosen = slice(None, None, len(self.noise_std) // _SAMPLED_COMPONENTS)
        values = evaluate(self.formula, x, self.parameters.support[chosen], self.noise_std.shape[1])
        means = values.lerp(values.mean(0), 1 - (1 - _SMOOTHING) ** 0.5)
        spread = _SMOOTHING * values.var(0, correction=0)
        return Mixture(means, spread + self.noise_std[chosen, None].square() * noise)

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        total, outputs = self.noise_std.shape
        chosen = rng.choice(total, count, replace=count > total).tolist()
        parameters, noise_std = self.parameters.support[chosen], self.noise_std[chosen, None]

        def block(x: Tensor) -> Tensor:
            return evaluate(self.formula, x, parameters, outputs)

        return Draws(lambda x: map_rows(block, x, count, dim=1, at_least=16), lambda x: noise_std)
