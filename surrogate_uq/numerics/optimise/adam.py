"""Adam as a value, so that a step can be captured in a graph and a run can be checkpointed."""

from typing import NamedTuple

import torch
from torch import Tensor

_FORGET_MEAN = 0.1  # 1 − β₁


class Adam(NamedTuple):
    """The point, the running moments of its gradient, and the number of steps taken."""

    point: Tensor
    mean: Tensor
    square: Tensor
    steps: Tensor  # ()

    @classmethod
    def at(cls, point: Tensor) -> "Adam":
        return cls(point, torch.zeros_like(point), torch.zeros_like(point), point.new_zeros(()))

    def stepped(self, gradient: Tensor, rate: Tensor | float) -> "Adam":
        """One step downhill. `rate` broadcasts against the point."""
        return self.stepped_with_gain(gradient, rate)[0]

    def stepped_with_gain(
        self, gradient: Tensor, rate: Tensor | float, forget: float = 0.01, floor: float = 1e-8
    ) -> tuple["Adam", Tensor]:
        """`stepped`, and how far each coordinate moved for a unit of its mean gradient.

        `forget` is 1 − β₂ and `floor` is ε, in the symbols of Kingma and Ba (2015).
        """
        steps = self.steps + 1
        mean = self.mean.lerp(gradient, _FORGET_MEAN)
        square = self.square.lerp(gradient.square(), forget)
        gain = rate / ((square / (1 - (1 - forget) ** steps)).sqrt() + floor)
        point = self.point.addcdiv(gain * mean, (1 - _FORGET_MEAN) ** steps - 1)
        return Adam(point, mean, square, steps), gain
