"""A model's gradient in its inputs, with uncertainty."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.core.estimate import Estimate
from surrogate_uq.core.options import require_count
from surrogate_uq.core.paths import MOST_PLAIN_OUTPUTS
from surrogate_uq.core.points import Points
from surrogate_uq.core.surrogate import Surrogate
from surrogate_uq.numerics.tensors import Array, to_numpy

_STEP = 1e-4  # of an input's range: a smaller one would magnify a nearly singular model's rounding
_BLOCK = 256  # rows, whose intermediate results autograd holds at once
_MOST_VALUES = 2**27  # of the draws, which is a gigabyte


def _of_mean(model: Surrogate, x: Tensor) -> Array:
    """(n, d, outputs). Rows do not affect each other, so one pass serves them all."""
    with torch.enable_grad():
        x = x.clone().requires_grad_()
        mean = model.process_.mean(model.pack(Points(x))) + 0 * x[:, :1]  # it may be constant
        slopes = [torch.autograd.grad(total, x, retain_graph=True)[0] for total in mean.sum(0)]
    return to_numpy(torch.stack(slopes, -1))


def gradient(model: Surrogate, X: Any, paths: int) -> Estimate:
    """The mean's gradient by autograd, and its uncertainty by differences of sampled functions.

    Autograd would need a pass for each function.
    """
    require_count("paths", paths, minimum=2)
    x, shape, runs = model.checked_inputs(X).detach(), model.output_shape_, model.X_train_
    if runs.ndim > 2 or math.prod(shape) > MOST_PLAIN_OUTPUTS:
        raise ValueError("gradient is for models of a few numbers, and this is a model of fields")
    if paths * x.numel() * math.prod(shape) > _MOST_VALUES:
        raise ValueError(f"{paths} gradients at {len(x):,} rows are too many; pass fewer at a time")
    value = np.concatenate([_of_mean(model, block) for block in x.split(_BLOCK)])
    functions, points = model.sample_paths(paths), to_numpy(x)
    slopes = np.full((paths, *value.shape), np.nan)
    for k, column in enumerate(model.columns_):
        if column.kind != "categorical" and (span := np.ptp(runs[:, k])) > 0:
            size = points[:, k].clip(runs[:, k].min()) if column.scale == "log" else span
            step = _STEP * np.reshape(size, (-1, 1))
            along = step * (np.arange(x.shape[1]) == k)
            change = functions(points + along) - functions(points - along)
            slopes[:, :, k] = change.reshape(paths, len(x), -1) / (2 * step)
    value = np.where(np.isnan(slopes[0]), np.nan, value).reshape(*x.shape, *shape)
    draws = value + (slopes - slopes.mean(0)).reshape(paths, *value.shape)
    return replace(Estimate.from_draws(draws), value=value)
