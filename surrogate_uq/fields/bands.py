"""Setting a field model's bands from its errors on held-out runs."""

import math
from dataclasses import replace
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.analysis.validation import Rows
from surrogate_uq.fields.basis import REST_PATTERNS, beyond_modes, patterns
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

    process: Any  # the kind of `FieldModel` that the architecture gives, fitted without `rows`
    rows: Rows
    errors: Array  # each held-out run's root mean square, in units of the outputs' spread


def _noise_share(outputs: FieldLayout, fields: Tensor) -> float:
    """The share of noise in these fields: all if neighbours are unrelated, none if alike."""
    if not outputs.grid or not fields.any():
        return 0.0
    arranged = outputs.arranged(fields)
    correlation = (arranged[..., 1:] * arranged[..., :-1]).mean() / arranged.square().mean()
    return float((1 - 2 * correlation).clamp(0, 1))


def rescaling(scores: Tensor, weights: Tensor | None = None) -> float:
    """The factor on the bands that these (runs, P) errors, in standard deviations, ask for.

    It makes 95% bands hold 95% of them, as far as so many runs tell. NaN marks no score.
    """
    known = scores.isfinite()
    if not known.any():
        return 1.0
    mass = to_numpy(weights[known]) if weights is not None and weights[known].any() else None
    method: Any = "linear" if mass is None else "inverted_cdf"
    reach = np.quantile(to_numpy(scores[known]), _LEVEL, method=method, weights=mass)
    ratio = np.clip(
        reach / NormalDist().inv_cdf((1 + _LEVEL) / 2), 1 / _MOST_RESCALING, _MOST_RESCALING
    )
    values = len(scores) * min(scores.shape[1], _VALUES_IN_A_FIELD)
    return float(ratio ** (values / (values + (_TO_WIDEN if ratio > 1 else _TO_NARROW))))


def _spread(errors: Tensor, std: Tensor) -> Tensor:
    """For each output, the factor on `std` that fits these (runs, P) errors, as far as they tell.

    The outputs' factors follow their mean standard scores, and `rescaling` sets their level.
    """
    scores, runs = torch.where(std > 0, errors.abs() / std, 0 * errors), errors.isfinite().sum(0)
    uncertain = (scores > 0).any(0)
    if not uncertain.any():
        return torch.ones_like(std[0])
    typical = scores.nanmean(0) / scores[:, uncertain].nanmean()
    power = runs.double() / (runs + _TO_SHAPE)
    shape = torch.where(uncertain, typical.clamp(1e-2, 1e2) ** power, 1)
    return shape * rescaling((scores / shape)[:, uncertain])


def held_out(fits: list[FoldFit], runs: TrainingFields) -> Mixture:
    """What each fold predicts for the runs that it left out."""
    parts = [f.process.marginals(runs.points.take(f.rows.tolist()).packed(), True) for f in fits]
    return Mixture(
        *(
            torch.cat(each)[None]
            for each in zip(*((p.mean, p.variance) for p in parts), strict=True)
        )
    )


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
    process: FieldProcess, fits: list[FoldFit], runs: TrainingFields, noise: Tensor | None = None
) -> tuple[FieldProcess, Mixture]:
    """`process` with bands that fit the held-out errors, and those runs' predictions in such bands.

    What the output modes miss is measured on the held-out runs: on its own runs a basis looks
    better than it is. A factor on each output's deviations then sets the coverage. Resampled
    runs hide their `noise`, so its standard deviation is then given.
    """
    scaling, parts = process.outputs.scaling, []
    for fitted, rows, _ in fits:
        x, y = runs.points.take(rows.tolist()).packed(), runs.y_with_gaps[rows.tolist()]
        bare = replace(fitted, rest=0 * fitted.rest).marginals(x, True)
        amplitude = fitted.prepare(x).amplitude
        modes = fitted.modes * fitted.outputs.scaling.scale * scaling.inverse_scale
        error = ((y - bare.mean) * scaling.inverse_scale / amplitude).nan_to_num(0)
        missed = beyond_modes(error, modes)
        parts.append((y, bare.mean, bare.variance, amplitude, missed))
    y, mean, variance, amplitude, missed = map(torch.cat, zip(*parts, strict=True))
    rest = patterns(missed, REST_PATTERNS)
    variance = variance + amplitude.square() * (rest * scaling.scale).square().sum(0)
    spread = _spread(y - mean, variance.sqrt())
    predictions = Mixture(mean[None], spread**2 * variance[None])
    if process.unresolved == 1:  # its width comes from training residuals, maybe small by chance
        spread = spread * max(
            _narrowing(process, fits, runs.points.packed()) / _EARNED_NARROWING, 1
        )
    in_modes = process.unresolved if process.unresolved < 1 else _USEFUL_MODES / len(runs.y)
    if noise is None:
        share = _noise_share(process.outputs, missed)
    else:
        typical = (spread * rest).square().sum(0).median().clamp_min(1e-300)
        share = float(((noise * scaling.inverse_scale).square().median() / typical).clamp_max(1))
    noise_share = share * max(1 - in_modes, 0)
    return replace(process, rest=rest, noise_share=noise_share, spread=spread), predictions
