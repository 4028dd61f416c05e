"""Torch functions of a point of three inputs, which between them use every kind of rule."""

import numpy as np
import torch
from torch.nn import functional

_RNG = np.random.default_rng(0)
A, B = torch.tensor(_RNG.normal(size=(40, 3))), torch.tensor(_RNG.normal(size=(2, 40, 5)))
FACTOR = torch.linalg.cholesky(B @ B.mT + torch.eye(40, dtype=torch.float64))
EDGES = A[:, 0].sort().values


def in_place(x):
    table = x.new_zeros(2, 4)
    row = table[1]
    table[:, 1:] = x
    row.mul_(3).add_(x.sum())
    table.diagonal().exp_()
    table[0, 3] = 7
    return table.T


def neighbours(x):
    nearest = torch.cdist(x, A).topk(4, largest=False).indices
    points = A[nearest] - x[:, None]
    factor = torch.linalg.cholesky(points @ points.mT + torch.eye(4, dtype=x.dtype))
    white = torch.linalg.solve_triangular(factor, points, upper=False)
    return torch.cholesky_solve(points, factor) + white


def interpolated(x):
    place = torch.searchsorted(EDGES, x).clamp(1, 39)
    return torch.lerp(EDGES[place - 1], EDGES[place], x.frac())


def joined(*parts):
    return torch.cat([part.flatten().double() for part in parts])


OPERATIONS = {
    "in place": in_place,
    "neighbours": neighbours,
    "interpolated": interpolated,
    "arithmetic": lambda x: joined(2 - x, -x / 3, x**3, x.abs() ** 0.3, 2**x, 1 / x, x.hypot(A)),
    "logarithms": lambda x: joined(x.abs().log10(), x.abs().log1p(), x.asinh(), x.abs().rsqrt()),
    "exponentials": lambda x: joined(x.expm1(), x.sigmoid(), x.tanh(), x.sinh(), x.cosh()),
    "small": lambda x: 1e12 * joined((1e-12 * x).expm1(), (1e-12 * x).log1p(), (1e-12 * x).asinh()),
    "waves": lambda x: joined(x.sin(), x.cos()),
    "normal": lambda x: joined(x.erf(), (4 * x).erfc().log(), torch.special.ndtr(x)),
    "rounding": lambda x: joined(
        x.floor(), x.ceil(), x.long(), (x.round() + 0.5).round(), x.sign()
    ),
    "logic": lambda x: joined((x > 0) & (x < 1) | ~(x >= -1), (x != 0).all(), (x <= A).any(0)),
    "choices": lambda x: joined(x.where(x > 0, 2), x.masked_fill(x < 0, 1), x.log().nan_to_num(3)),
    "reductions": lambda x: joined((x * A).mean(0), x.prod(), (x * A).amax((0, 1)), x.norm(dim=1)),
    "extremes": lambda x: joined(*(x * A).max(0), (x * A).argmin(), *x.sort(descending=True)),
    "running": lambda x: joined((x * A).cumsum(0), x.cumprod(1), x.diff(), x.softmax(1)),
    "moves": lambda x: joined(x.flip(1).repeat(2, 1), x[:, [2, 0]], functional.pad(x, (1, 2))),
    "picks": lambda x: joined(B[:, x.abs().long()], (x * A).gather(0, x.abs().long()), A[x.long()]),
    "long products": lambda x: joined((x @ A.T) @ B, A.T @ (A @ x[0]), (x * A).T @ (x + A)),
    "solves": lambda x: joined(torch.cholesky_solve(A @ x.T, FACTOR)),
    "decomposed": lambda x: joined(functional.softplus(x), x.logsumexp(1), torch.diag_embed(x)),
}
