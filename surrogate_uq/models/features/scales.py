"""Which positive inputs the runs favour on a logarithmic scale."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from surrogate_uq.core.columns import Column
from surrogate_uq.models.features.pilot import Fit, Pilot
from surrogate_uq.numerics.tensors import Array

Mask = NDArray[np.bool_]

LEAST_SPAN = 10.0  # within one decade, a log differs too little from the input itself
_HINT = 3.0  # a gain in the log likelihood of a polynomial that is worth a Gaussian process
# The evidence that it takes to depart from the scale on which an input's runs are spread. Evenly
# spread runs may start near zero by accident, so their log must also cut the errors by a third.
_TO_LINEAR, _TO_LOG, _TO_LOG_PER_RUN = 2.0, 5.0, 0.4
_MOST_TRIED = 6  # inputs that are tried one by one, the most relevant first
_TRIAL_STEPS = 12
_GRID = 2.0**24  # as `snap` has it


def standardised(values: Array) -> Array:
    """Columns of zero mean and unit variance, rounded so that units do not alter a search."""
    centred = values - values.mean(0)
    return np.round(centred / np.where(np.ptp(values, axis=0), centred.std(0), 1) * _GRID) / _GRID


def spans_decades(values: Array) -> bool:
    return Column.of_numbers("", values).scale == "log"


class Scales(NamedTuple):
    """Real inputs that could be taken as log(x + shift), and those whose runs are spread so."""

    possible: Mask
    spread: Mask
    shifts: Array  # zero, but for an input that reaches zero its smallest positive value

    @classmethod
    def of(cls, x: Array, loggable: Mask, shifts: Array) -> "Scales":
        """Between two values, a log would change nothing that the runs could judge."""
        possible = loggable.copy()
        for k in np.flatnonzero(possible):
            possible[k] = len(np.unique(x[:, k])) > 2
        spread = [
            ok and spans_decades(each[each > 0]) for ok, each in zip(possible, x.T, strict=True)
        ]
        return cls(possible, np.array(spread, dtype=bool), shifts)

    def applied(self, x: Array, logged: Mask) -> Array:
        return standardised(np.log(x + self.shifts, out=x.copy(), where=logged))


def _hints_at_logs(scales: Scales, x: Array, pilot: Pilot) -> bool:
    """Whether some input's log adds more to an additive polynomial than its next power would."""
    (n, d), z = x.shape, standardised(x)
    levels = [pilot.indicators(c) for c in range(len(pilot.counts))]
    degree = min(3, (n - sum(pilot.counts)) // (2 * d))
    if degree < 1:
        return False
    basis = np.hstack([np.ones((n, 1)), *levels, *(z**k for k in range(1, degree + 1))])
    extras = np.c_[pilot.y, scales.applied(x, scales.possible), z ** (degree + 1)]
    left = extras - basis @ np.linalg.lstsq(basis, extras)[0]
    sizes = np.square(left).sum(0) + n / _GRID**2 * 100  # rounding shows nothing
    by_log, by_power = np.split(1 - (left[:, 0] @ left[:, 1:]) ** 2 / (sizes[0] * sizes[1:]), 2)
    return bool((n / 2 * np.log(by_power / by_log)[scales.possible] > _HINT).any())


def choose_logs(
    scales: Scales, x: Array, responses: Sequence[Sequence[tuple[Pilot, float]]]
) -> Mask:
    """The inputs to log, by the evidence of all outputs together.

    For each output, `responses` holds a pilot for every scale that it may have, with the log of
    that scale's Jacobian. Most runs need no pilot fit, since nothing about them hints at a log.
    """
    possible, spread = scales.possible, scales.spread
    if not possible.any() or not (
        spread.any() or any(_hints_at_logs(scales, x, each[0][0]) for each in responses)
    ):
        return spread

    def price(logged: Mask) -> float:
        to_log = _TO_LOG + _TO_LOG_PER_RUN * len(x)
        return float(to_log * (logged & ~spread).sum() + _TO_LINEAR * (spread & ~logged).sum())

    def fitted(logged: Mask) -> tuple[float, Mask, list[tuple[Fit, float]]]:
        z = scales.applied(x, logged)
        options = ([(replace(pilot, x=z).fit(), j) for pilot, j in each] for each in responses)
        fits = [min(each, key=lambda pair: pair[0].score - pair[1]) for each in options]
        return sum(fit.score - j for fit, j in fits) + price(logged), logged, fits

    first = np.unique([spread, possible, possible & False], axis=0)
    best, logged, fits = min(map(fitted, first), key=lambda found: found[0])
    relevance = np.max([fit.theta[: x.shape[1]] for fit, _ in fits], axis=0)
    order = np.argsort(np.where(possible, -relevance, math.inf), kind="stable")
    for k in order[: min(_MOST_TRIED, possible.sum()) if possible.sum() > 1 else 0]:
        other = logged ^ (np.arange(len(logged)) == k)
        z = scales.applied(x, other)
        trials = [(replace(f.pilot, x=z).fit(f.theta, steps=_TRIAL_STEPS), j) for f, j in fits]
        if (score := sum(fit.score - j for fit, j in trials) + price(other)) < best:
            best, logged, fits = score, other, trials
    return logged
