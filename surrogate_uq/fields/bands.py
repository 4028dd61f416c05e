"""Setting a field model's bands from its errors on held-out runs."""

import math
from dataclasses import replace
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.analysis.scores import Validation
from surrogate_uq.analysis.validation import Rows
from surrogate_uq.fields.architectures import REST_PATTERNS, beyond_modes
from surrogate_uq.fields.basis import patterns
from surrogate_uq.fields.data import TrainingFields
from surrogate_uq.fields.layout import FieldLayout
from surrogate_uq.fields.process import FieldProcess
from surrogate_uq.numerics.mixture import Mixture
from surrogate_uq.numerics.tensors import Array, to_numpy

_USEFUL_MODES = 16  # assumed, where noise in the modes cannot be told from signal
_PROBES = 16  # inputs at which the widths of two models' bands are compared
_EARNED_NARROWING = 1.12  # √(5/4): the final fit has a quarter more runs than one of five folds
_LEVEL = 0.95
_MOST_RESCALING = 20  # of all the bands, either way: a limit for freak folds
# With this many held-out values, half of the logarithm of the rescaling that they ask for is made.
# Narrowing takes more evidence, as it does more harm if it is wrong. A field counts as 8 values.
_TO_WIDEN, _TO_NARROW, _VALUES_IN_A_FIELD = 20, 100, 8
_TO_SHAPE = 15  # likewise the runs, for the differences between outputs


class FoldFit(NamedTuple):
    """One architecture, fitted on one fold."""

    process: FieldProcess  # fitted without `rows`
    rows: Rows
    errors: Array  # each held-out run's root mean square, in units of the outputs' spread


def _noise_share(outputs: FieldLayout, fields: Tensor) -> float:
    """The share of noise in these fields: all if neighbours are unrelated, none if alike."""
    if not outputs.grid or not fields.any():
        return 0.0
    arranged = outputs.arranged(fields)
    correlation = (arranged[..., 1:] * arranged[..., :-1]).mean() / arranged.square().mean()
    return float((1 - 2 * correlation).clamp(0, 1))


def _spread(errors: Tensor, std: Tensor) -> Tensor:
    """For each output, the factor on `std` that fits these (runs, P) errors, as far as they tell.

    The outputs' factors follow their mean standard scores. Their common level then makes 95%
    bands hold 95% of the errors.
    """
    scores, runs = torch.where(std > 0, errors.abs() / std, 0), len(errors)
    uncertain = scores.amax(0) > 0
    if not uncertain.any():
        return torch.ones_like(std[0])
    typical = scores.mean(0) / scores[:, uncertain].mean()
    shape = torch.where(uncertain, typical.clamp(1e-2, 1e2) ** (runs / (runs + _TO_SHAPE)), 1)
    reach = np.quantile(to_numpy((scores / shape)[:, uncertain]), _LEVEL)
    ratio = np.clip(
        reach / NormalDist().inv_cdf((1 + _LEVEL) / 2), 1 / _MOST_RESCALING, _MOST_RESCALING
    )
    values = runs * min(errors.shape[1], _VALUES_IN_A_FIELD)
    return shape * ratio ** (values / (values + (_TO_WIDEN if ratio > 1 else _TO_NARROW)))


def _narrowing(process: FieldProcess, fits: list[FoldFit], x: Tensor) -> float:
    """How many times narrower the final bands are than the folds', at blends of the runs."""
    pairs = x[: 2 * _PROBES]
    probes = x.mean(0) + (pairs - pairs.roll(1, 0))[::2] / math.sqrt(2)
    widths = [
        (each.marginals(probes, True).variance * process.outputs.scaling.inverse_scale**2).mean(1)
        for each in (process, *(fit.process for fit in fits))
    ]
    ratios = torch.stack(widths[1:]) / widths[0]
    return float(ratios.log().mean().exp().sqrt().nan_to_num(1, 1))


def calibrated(
    process: FieldProcess, fits: list[FoldFit], runs: TrainingFields, method: str
) -> tuple[FieldProcess, Validation]:
    """`process` with bands that fit the held-out errors, and those runs' scores under such bands.

    What the output modes miss is measured on the held-out runs: on its own runs a basis looks
    better than it is. A factor on each output's deviations then sets the coverage.
    """
    scaling, parts = process.outputs.scaling, []
    for fitted, rows, _ in fits:
        x, y = runs.points.take(rows.tolist()).packed(), runs.y[rows.tolist()]
        bare = replace(fitted, rest=0 * fitted.rest).marginals(x, True)
        amplitude = fitted.prepare(x).amplitude
        modes = fitted.modes * fitted.outputs.scaling.scale * scaling.inverse_scale
        missed = beyond_modes((y - bare.mean) * scaling.inverse_scale / amplitude, modes)
        parts.append((y, bare.mean, bare.variance, amplitude, missed))
    y, mean, variance, amplitude, missed = map(torch.cat, zip(*parts, strict=True))
    rest = patterns(missed, REST_PATTERNS)
    variance = variance + amplitude.square() * (rest * scaling.scale).square().sum(0)
    spread = _spread(y - mean, variance.sqrt())
    validation = Validation.of_mixture(
        Mixture(mean[None], spread**2 * variance[None]),
        to_numpy(y).reshape(len(y), *process.outputs.shape),
        np.concatenate([fit.rows for fit in fits]),
        method,
    )
    if process.unresolved == 1:  # its width comes from training residuals, maybe small by chance
        spread = spread * max(
            _narrowing(process, fits, runs.points.packed()) / _EARNED_NARROWING, 1
        )
    in_modes = process.unresolved if process.unresolved < 1 else _USEFUL_MODES / len(runs.y)
    noise_share = _noise_share(process.outputs, missed) * max(1 - in_modes, 0)
    return replace(process, rest=rest, noise_share=noise_share, spread=spread), validation
