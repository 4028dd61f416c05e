"""Linear bases for fields: cosines, and patterns for what a basis leaves out."""

import math

import numpy as np
from torch import Tensor

from surrogate_uq.fields.layout import FieldLayout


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
