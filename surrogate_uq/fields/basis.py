"""Linear bases for fields: cosines, and patterns for what a basis leaves out."""

import math

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.fields.layout import FieldLayout

REST_PATTERNS = 16  # random fields that represent what the output modes cannot express
_SAFE_SIZE = 1e15  # leaves float32 over twenty decades for the smaller values of an array


def single_precision(values: Tensor) -> Tensor:
    """Rounded to float32, if its range allows. An archive then needs half the space."""
    size = values.nan_to_num(0).abs().max()
    return values.float().double() if 1 / _SAFE_SIZE < size < _SAFE_SIZE else values


def beyond_modes(fields: Tensor, modes: Tensor) -> Tensor:
    """The part of each field that no sum of the modes can give."""
    return fields - fields @ modes.T @ torch.linalg.pinv(modes @ modes.T, hermitian=True) @ modes


def patterns(rows: Tensor, most: int) -> Tensor:
    """At most `most` rows whose squares add up to the mean square of `rows` in every column.

    With standard normal weights they make fields like `rows`, of the same variance everywhere.
    """
    if len(rows) <= most:
        return single_precision(rows / math.sqrt(len(rows)))
    mixed = rows.new_tensor(np.random.default_rng(0).standard_normal((most, len(rows)))) @ rows
    ratio = rows.square().mean(0) / mixed.square().sum(0).clamp_min(1e-300)
    return single_precision(mixed * ratio.sqrt())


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
