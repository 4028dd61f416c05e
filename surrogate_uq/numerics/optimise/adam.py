"""Adam as a value, so that a step can be captured in a graph and a run can be checkpointed."""

from typing import NamedTuple

import torch
from torch import Tensor

_FORGET_MEAN, _FORGET_SQUARE = 0.1, 0.01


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
        steps = self.steps + 1
        mean = self.mean.lerp(gradient, _FORGET_MEAN)
        square = self.square.lerp(gradient.square(), _FORGET_SQUARE)
        size = (square / (1 - (1 - _FORGET_SQUARE) ** steps)).sqrt() + 1e-8
        length = rate / (1 - (1 - _FORGET_MEAN) ** steps)
        return Adam(self.point - length * mean / size, mean, square, steps)
