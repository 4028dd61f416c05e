"""A field between its own points, with the error of the interpolation.

A value is a weighted sum of nearby ones. A rule of lower order gives a second value, and their
difference measures the error: it vanishes at the points, and is large only where the predicted
field is too sharp for them. Axes: Q places asked for, k neighbours of each, C channels.
"""

from dataclasses import dataclass
from functools import reduce
from itertools import combinations_with_replacement
from math import comb
from typing import Self

import numpy as np
from scipy.spatial import KDTree
from torch import Tensor

from surrogate_uq.core.process import Draws
from surrogate_uq.fields.coordinates import Coordinates
from surrogate_uq.fields.process import Wrapper
from surrogate_uq.numerics.mixture import Mixture
from surrogate_uq.numerics.random import normal
from surrogate_uq.numerics.tensors import Array, map_rows
from surrogate_uq.records import record

_SAFETY = 2.0  # on the difference of the rules: the band then holds a jump within one step
_MOST_GAIN = 3.0  # the weights' absolute sum, past which a polynomial gives way to a line
_SLACK = 1e-6  # of the range, by which a place may pass its ends, as rounded numbers do
_SMOOTHING = 0.1  # beside cubed distances of up to 8
_BLOCK = 4096  # places whose small systems are solved together
_UNLIKE_SCALES = 1e3  # coordinates whose ranges differ more are taken to be in different units

Rule = tuple[
    np.ndarray, Array
]  # (Q, k) neighbours, and their (3, Q, k) weights: best, lower, lower


def _lagrange(nodes: Array, at: Array, used: np.ndarray) -> Array:
    """The weights of the polynomial through the `used` ones of each row of nodes."""
    others = used[:, None] & ~np.eye(nodes.shape[1], dtype=bool)
    gaps = np.where(others, nodes[:, :, None] - nodes[:, None], 1)
    return used * np.where(others, (at[:, None] - nodes)[:, None] / gaps, 1).prod(2)


def _along_axis(axis: Array, at: Array, name: str) -> Rule:
    """A cubic, and the quadratics that lean to either side."""
    low, high = sorted(axis[[0, -1]])
    if (beyond := np.abs(at.clip(low, high) - at) > _SLACK * (high - low)).any():
        raise ValueError(f"{name} = {at[beyond][0]:g} is outside the runs' {low:g} to {high:g}")
    axis, at = (np.sign(axis[-1] - axis[0]) * each for each in (axis, at.clip(low, high)))
    width, left = min(4, len(axis)), (np.searchsorted(axis, at) - 1).clip(0, len(axis) - 2)[:, None]
    index = (left - 1).clip(0, len(axis) - width) + np.arange(width)
    ends, every = (index == left) | (index == left + 1), np.ones(index.shape, bool)
    line, best = (_lagrange(axis[index], at, used) for used in (ends, every))
    spare = np.where(ends, 0, np.cumsum(~ends, 1))  # 1 and 2 mark the points beyond the step
    lower = [_lagrange(axis[index], at, spare != k) for k in (1, 2)]
    unstable = (np.abs(best).sum(1) > _MOST_GAIN)[:, None] | (width < 4)
    nearest = 1.0 * (line == line.max(1, keepdims=True))
    rough = [line, *[(3 * line + nearest / nearest.sum(1, keepdims=True)) / 4] * 2]
    return index, np.where(unstable, rough, [best, *lower])


def _product(first: Rule, second: Rule, size: int) -> Rule:
    index = first[0][:, :, None] * size + second[0][:, None]
    weights = first[1][..., None] * second[1][:, :, None]
    return index.reshape(len(index), -1), weights.reshape(3, len(index), -1)


def _spline_weights(offsets: Array, degree: int, ridge: float = 1e-10) -> Array:
    """Of the spline Σ wᵢ rᵢ³ plus a polynomial, at the origin of each (k, dimensions) cloud."""
    count, k, dimensions = offsets.shape
    factors = np.concatenate([np.ones((count, k, 1)), offsets], 2)
    terms = list(combinations_with_replacement(range(dimensions + 1), degree))
    powers = factors[..., terms].prod(3)
    cubes = np.linalg.norm(offsets[:, :, None] - offsets[:, None], axis=3) ** 3
    # The ridge makes the system solvable for repeated nodes, and for nodes on a surface.
    corner = np.broadcast_to(-1e-10 * np.eye(len(terms)), (count, len(terms), len(terms)))
    system = np.block([[cubes + ridge * np.eye(k), powers], [powers.mT, corner]])
    right = np.zeros((count, k + len(terms), 1))
    right[:, :k, 0], right[:, k] = np.linalg.norm(offsets, axis=2) ** 3, 1
    return np.linalg.solve(system, right)[:, :k, 0]


def _stable_weights(offsets: Array, degree: int) -> Array:
    """Where nodes nearly coincide the spline is smoothed. If that fails too, the degree falls."""
    blocks = np.split(offsets, range(_BLOCK, len(offsets), _BLOCK))
    weights = np.concatenate([_spline_weights(block, degree) for block in blocks])
    for lower in range(degree, -1, -1):
        if (unstable := np.abs(weights).sum(1) > _MOST_GAIN**2).any():
            weights[unstable] = _spline_weights(offsets[unstable], lower, _SMOOTHING)
    return weights


def _among_nodes(nodes: Array, at: Array) -> Rule:
    """Splines through the nearest nodes, with a quadratic part; and with fewer and a linear one."""
    ranges, dimensions = np.ptp(nodes, axis=0).clip(1e-300), nodes.shape[1]
    if ranges.max() > _UNLIKE_SCALES * ranges.min():
        nodes, at = nodes / ranges, at / ranges
    many, few = (min(2 * comb(dimensions + p, p) + p, len(nodes)) for p in (2, 1))
    tree = KDTree(nodes)
    distances, index = tree.query(at, range(1, many + 1))
    spacing = tree.query(nodes[index[:, 0]], [many])[0][:, 0]
    if (beyond := distances[:, 0] > spacing).any():
        raise ValueError(f"point {beyond.argmax()} (counting from 0) lies outside the mesh")
    offsets = (nodes[index] - at[:, None]) / distances[:, -1:, None].clip(1e-300)
    rules = (many, 2), (few, 1), ((few + many) // 2, 1)
    weights = [
        np.pad(_stable_weights(offsets[:, :k], p), ((0, 0), (0, many - k))) for k, p in rules
    ]
    return index, np.array(weights)


@record("stencil")
@dataclass(frozen=True, eq=False)
class Stencil:
    index: Tensor  # (Q, k)
    weights: Tensor  # (Q, k)
    errors: Tensor  # (2, Q, k): the root sum of squares of these two sums is the error

    @classmethod
    def of(cls, coordinates: Coordinates, at: Array, like: Tensor) -> Self:
        """For places of shape (Q, coordinates). One outside the field is refused."""
        if coordinates.nodes is not None:
            index, weights = _among_nodes(coordinates.nodes, at)
        else:
            rules = map(_along_axis, coordinates.axes, at.T, coordinates.names)
            sized = zip(rules, coordinates.shape, strict=True)
            index, weights = reduce(lambda a, b: (_product(a[0], *b), 0), sized)[0]
        errors = (weights[1:] - weights[0]) * _SAFETY / 2**0.5
        return cls(like.new_tensor(index).long(), *map(like.new_tensor, (weights[0], errors)))

    def take(self, rows: np.ndarray) -> Self:
        at = self.index.new_tensor(rows)
        return type(self)(self.index[at], self.weights[at], self.errors[:, at])

    def values(self, near: Tensor) -> Tensor:
        """(..., Q, k, C) -> (..., Q, C)."""
        first = near[..., :1, :]  # subtracted first, so that a constant stays exact
        return first[..., 0, :] + ((near - first) * self.weights[..., None]).sum(-2)

    def error(self, near: Tensor) -> Tensor:
        squares = sum(((near - near[..., :1, :]) * e[..., None]).sum(-2) ** 2 for e in self.errors)
        return (squares + near.new_tensor(1e-300)).sqrt()

    def marginals(self, mean: Tensor, variance: Tensor) -> Mixture:
        """From the neighbours' moments. Their errors are taken to be alike."""
        std, weights = (variance + 1e-300).sqrt(), self.weights.clamp_min(0)[..., None]
        variance = ((std * weights).sum(-2) / weights.sum(-2)).square() + self.error(mean).square()
        return Mixture(self.values(mean)[None], variance[None])


@record("interpolated_field")
@dataclass(frozen=True, eq=False)
class Interpolated(Wrapper):
    stencil: Stencil
    channels: int

    def near(self, flat: Tensor) -> Tensor:
        return flat.unflatten(-1, (-1, self.channels))[..., self.stencil.index, :]

    def marginals(self, x: Tensor, noise: bool) -> Mixture:
        inner = self.inner.marginals(x, noise)
        found = self.stencil.marginals(self.near(inner.mean), self.near(inner.variance))
        return Mixture(found.means.flatten(2), found.variances.flatten(2))

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        inner, shocks = (
            self.inner.draw(count, rng),
            normal(rng, (count, 1, 1, 1), self.stencil.weights),
        )

        def values(x: Tensor) -> Tensor:
            near = self.near(inner.values(x))
            return (self.stencil.values(near) + shocks * self.stencil.error(near)).flatten(2)

        def noise_std(x: Tensor) -> Tensor:
            return self.near(inner.noise_std(x)).mean(-2).flatten(2)

        width = count * max(self.core.outputs.size, self.stencil.index.numel() * self.channels)
        return Draws(lambda x: map_rows(values, x, width, dim=1, at_least=32), noise_std)
