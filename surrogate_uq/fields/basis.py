"""Linear bases for fields: principal axes, cosines, and patterns for what a basis leaves out."""

import math

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.fields.layout import FieldLayout

_RESOLVED = 1e-13  # eigenvalues of a Gram matrix below this share of the largest are rounding


def principal_axes(rows: Tensor, most: int, left_out: float = 0.0) -> Tensor:
    """Orthonormal axes (k, columns) that leave out at most that share of the sum of squares.

    There are at most `most`. The cost is linear in the longer side of `rows`. Rows that are all
    zero give one axis that is zero.
    """
    wide = len(rows) < rows.shape[1]
    values, vectors = torch.linalg.eigh(rows @ rows.T if wide else rows.T @ rows)
    if values[-1] <= 0:
        return torch.zeros_like(rows[:1])
    needed = (values.cumsum(0) > left_out * values.sum()) & (values > _RESOLVED * values[-1])
    axes = vectors.T.flip(0)[: min(most, int(needed.sum()))]
    if wide:
        axes = torch.linalg.qr((axes @ rows).T).Q.T
    # The sign is fixed so that it does not follow rounding.
    ramp = torch.arange(axes.shape[1], device=axes.device).to(axes).add_(2).log_()
    return (axes * torch.where(axes @ ramp < 0, -1, 1)[:, None]).contiguous()


def patterns(rows: Tensor, most: int) -> Tensor:
    """At most `most` rows whose squares add up to the mean square of `rows` in every column.

    With standard normal weights they make fields like `rows`, of the same variance everywhere.
    """
    if len(rows) <= most:
        return rows / math.sqrt(len(rows))
    mixed = rows.new_tensor(np.random.default_rng(0).standard_normal((most, len(rows)))) @ rows
    ratio = rows.square().mean(0) / mixed.square().sum(0).clamp_min(1e-300)
    return mixed * ratio.sqrt()


def cosines(layout: FieldLayout, most: int, like: Tensor) -> list[Tensor]:
    """For each grid axis, its slowest orthonormal cosines: about `most` products of them in all."""
    counts, budget = list(layout.grid), max(most / layout.channels, 1)
    for place, axis in enumerate(np.argsort(counts)):  # a short axis passes on what it cannot use
        counts[axis] = min(counts[axis], max(round(budget ** (1 / (len(counts) - place))), 1))
        budget /= counts[axis]
    waves = [
        np.cos(np.pi * np.outer(np.arange(count), np.arange(size) + 0.5) / size)
        for count, size in zip(counts, layout.grid, strict=True)
    ]
    return [like.new_tensor(each / np.linalg.norm(each, axis=1, keepdims=True)) for each in waves]
