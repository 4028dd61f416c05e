"""An exact GP on values and derivatives, in the user's units."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.core.process import Draws, Process
from surrogate_uq.core.scaling import Scaling
from surrogate_uq.models.exact.process import ExactProcess
from surrogate_uq.numerics.linalg import identity_like
from surrogate_uq.numerics.mixture import Mixture
from surrogate_uq.numerics.optimise.roots import Expansion
from surrogate_uq.records import record

_SET_SIZE = 128


class OwnPoints(NamedTuple):
    """Sampled functions of one output that can each be evaluated at a point of its own."""

    shared: Callable[[Tensor], Tensor]  # points (n, d) -> (count, n)
    own: Callable[[Tensor, Tensor], Tensor]  # points (count, d), an order (d,) -> (count,)

    def expansion(self, x: Tensor) -> Expansion:
        d = x.shape[1]
        unit = identity_like(x[0])
        i, j = torch.triu_indices(d, d, device=x.device)
        orders = torch.cat([0 * unit[:1], unit, unit[i] + unit[j]])
        values = torch.stack([self.own(x, order) for order in orders], 1)
        hessian = x.new_empty(len(x), d, d)
        hessian[:, i, j] = hessian[:, j, i] = values[:, 1 + d :]
        return Expansion(x, values[:, 0], values[:, 1 : 1 + d], hessian)


@record("derivative_process")
@dataclass(frozen=True, eq=False)
class DerivativeProcess(Process):
    """One output. Points are (n, d) for values, or (n, 2d): coordinates, then orders."""

    standard: ExactProcess
    inputs: Scaling
    output: Scaling  # of scalars
    kinds: Tensor  # the orders that were observed, (k, d)
    kind_noise: Tensor  # the variance of each, relative to the signal's, (S, k)

    def _standardise(self, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Standard points with their orders, and the offset and scale of each one's result."""
        d = len(self.inputs.scale)
        x = points[..., :d]
        order = points[..., d:].detach() if points.shape[-1] > d else torch.zeros_like(x)
        scale = self.output.scale * (self.inputs.inverse_scale**order).prod(-1, keepdim=True)
        offset = self.output.offset * (order.sum(-1, keepdim=True) == 0)
        return torch.cat([self.inputs.standardise(x), order], -1), offset, scale

    def _noise_variance(self, standard: Tensor) -> Tensor:
        """(S, n, 1). A kind that was never observed has none."""
        order = standard.chunk(2, -1)[1]
        matches = (order == self.kinds[:, None]).all(-1).to(order.dtype)
        return (self.standard.signal_variance[:, None] * self.kind_noise @ matches)[..., None]

    def mean(self, x: Tensor) -> Tensor:
        points, offset, scale = self._standardise(x)
        return offset + scale * self.standard.mean(points)

    def marginals(self, x: Tensor, noise: bool) -> Mixture:
        points, offset, scale = self._standardise(x)
        inner = self.standard.marginals(points, noise)
        added = self._noise_variance(points) if noise else 0.0
        return Mixture(offset + scale * inner.means, scale.square() * (inner.variances + added))

    def leave_one_out(self) -> Mixture | None:
        if self.kinds.any():
            return None
        return self.output.restore_mixture(self.standard.leave_one_out())

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        paths = self.standard.draw(count, rng)
        members = rng.integers(len(self.kind_noise), size=count).tolist()

        def values(x: Tensor) -> Tensor:
            points, offset, scale = self._standardise(x)
            return offset + scale * paths.values(points)

        def noise_std(x: Tensor) -> Tensor:
            points, _, scale = self._standardise(x)
            return scale * self._noise_variance(points)[members].sqrt()

        return Draws(values, noise_std)

    def own_points(self, count: int, rng: np.random.Generator) -> OwnPoints:
        """At least `count` paths: the same number for each hyperparameter draw."""
        members = len(self.kind_noise)
        each = -(-count // members)
        # Every path is evaluated at the points of all that share its member, so sets stay small.
        sizes = [min(_SET_SIZE, each - done) for done in range(0, each, _SET_SIZE)]
        sets = [self.standard.draw(members * size, rng).values for size in sizes]

        def shared(x: Tensor) -> Tensor:
            points, offset, scale = self._standardise(x)
            return (offset + scale * torch.cat([paths(points) for paths in sets]))[..., 0]

        def own(x: Tensor, order: Tensor) -> Tensor:
            points, offset, scale = self._standardise(torch.cat([x, order.expand_as(x)], 1))
            parts = zip(sets, points.unflatten(0, (each, members)).split(sizes), strict=True)
            # Successive paths belong to successive members.
            values = [
                paths(at).reshape(len(at), members, -1).diagonal(0, 0, 2).T for paths, at in parts
            ]
            return (offset + scale * torch.cat(values).reshape(-1, 1))[:, 0]

        return OwnPoints(shared, own)
