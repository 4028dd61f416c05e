"""An exact GP on values and derivatives, in the user's units."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.core.points import Points
from surrogate_uq.core.process import Draws, Process
from surrogate_uq.core.scaling import Scaling
from surrogate_uq.models.exact.process import ExactProcess
from surrogate_uq.numerics.linalg import identity_like
from surrogate_uq.numerics.mixture import Mixture
from surrogate_uq.numerics.optimise.roots import Taylor
from surrogate_uq.records import record

_SET_SIZE = 128  # paths for each hyperparameter draw; a set costs the square of this


@record("derivative_process")
@dataclass(frozen=True, eq=False)
class DerivativeProcess(Process):
    """One output. It takes packed `Points`, which are values unless they have an order."""

    standard: ExactProcess
    inputs: Scaling
    output: Scaling  # of scalars
    kinds: Tensor  # the orders that were observed, (k, d)
    kind_noise: Tensor  # the variance of each, relative to the signal's, (S, k)

    def _standardise(self, x: Tensor) -> tuple[Points, Tensor, Tensor]:
        """Standard points with their orders, and the offset and scale of each one's result."""
        given = Points.unpacked(x, len(self.inputs.scale), "order")
        order = torch.zeros_like(x) if given.order is None else given.order.detach()
        scale = self.output.scale * (self.inputs.inverse_scale**order).prod(-1, keepdim=True)
        offset = self.output.offset * (order.sum(-1, keepdim=True) == 0)
        return Points(self.inputs.standardise(given.inputs), order), offset, scale

    def _noise_variance(self, order: Tensor) -> Tensor:
        """(S, n, 1). A kind that was never observed has none."""
        matches = (order == self.kinds[:, None]).all(-1).to(order.dtype)
        return (self.standard.signal_variance[:, None] * self.kind_noise @ matches)[..., None]

    def mean(self, x: Tensor) -> Tensor:
        points, offset, scale = self._standardise(x)
        return offset + scale * self.standard.mean(points.packed())

    def marginals(self, x: Tensor, noise: bool) -> Mixture:
        points, offset, scale = self._standardise(x)
        inner = self.standard.marginals(points.packed(), noise)
        added = self._noise_variance(points.order) if noise else 0.0
        return Mixture(offset + scale * inner.means, scale.square() * (inner.variances + added))

    def leave_one_out(self) -> Mixture | None:
        if self.kinds.any():
            return None
        return self.output.restore_mixture(self.standard.leave_one_out())

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        paths = self.standard.draw(count, rng)
        chosen = rng.integers(len(self.kind_noise), size=count).tolist()

        def values(x: Tensor) -> Tensor:
            points, offset, scale = self._standardise(x)
            return offset + scale * paths.values(points.packed())

        def noise_std(x: Tensor) -> Tensor:
            points, _, scale = self._standardise(x)
            return scale * self._noise_variance(points.order)[chosen].sqrt()

        return Draws(values, noise_std)


class SeparatePaths:
    """At least `count` sample paths, each of which can be evaluated at a point of its own.

    There are equally many for each hyperparameter draw. Paths that are drawn together can only be
    evaluated at one another's points too, so they are drawn in small sets.
    """

    def __init__(self, process: DerivativeProcess, count: int, rng: np.random.Generator) -> None:
        self._standardise, self._draws = process._standardise, len(process.kind_noise)
        each = -(-count // self._draws)
        self._sizes = [min(_SET_SIZE, each - done) for done in range(0, each, _SET_SIZE)]
        self._sets = [process.standard.draw(self._draws * n, rng).values for n in self._sizes]

    def shared(self, x: Tensor) -> Tensor:
        """(paths, n): every path at all the (n, d) points."""
        points, offset, scale = self._standardise(x)
        values = torch.cat([paths(points.packed()) for paths in self._sets])
        return (offset + scale * values)[..., 0]

    def own(self, x: Tensor, order: Tensor) -> Tensor:
        """(paths,): each path's derivative of this (d,) order, at its own row of `x`."""
        points, offset, scale = self._standardise(Points(x, order.expand_as(x)).packed())
        by_set = points.packed().unflatten(0, (-1, self._draws)).split(self._sizes)
        values = [  # successive paths belong to successive hyperparameter draws
            paths(at).reshape(len(at), self._draws, -1).diagonal(0, 0, 2).T
            for paths, at in zip(self._sets, by_set, strict=True)
        ]
        return (offset + scale * torch.cat(values).reshape(-1, 1))[:, 0]

    def expansion(self, x: Tensor) -> Taylor:
        """Each path's value, gradient and Hessian at its own row of `x`."""
        d = x.shape[1]
        unit = identity_like(x[0])
        i, j = torch.triu_indices(d, d, device=x.device)
        orders = torch.cat([0 * unit[:1], unit, unit[i] + unit[j]])
        values = torch.stack([self.own(x, order) for order in orders], 1)
        hessian = x.new_empty(len(x), d, d)
        hessian[:, i, j] = hessian[:, j, i] = values[:, 1 + d :]
        return Taylor(x, values[:, 0], values[:, 1 : 1 + d], hessian)
