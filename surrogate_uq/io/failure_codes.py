"""Numbers that stand for a failed run. The same rule serves tables and campaigns."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from surrogate_uq.core.messages import Guess, listing

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]

_NINES = [sign * (10.0**k - 1) for sign in (-1, 1) for k in range(3, 10)] + [-999.9, -999.99, -99]
_HUGE = 1e20
# Distances from the other results, in units of their range.
_APART, _FAR, _REMOTE = 0.5, 3.0, 100.0


@dataclass(frozen=True)
class Declared:
    """What the user has said of failed runs.

    `failed` values mark one, and `real` values do not. `finished` gives, for status columns by
    name, the values of a finished run.
    """

    failed: tuple[float, ...]
    real: tuple[float, ...]
    finished: Mapping[str, Sequence[str]]

    @classmethod
    def of(cls, failed_values: Any = (), real_values: Any = (), finished: Any = None) -> Self:
        given = failed_values, real_values
        failed, real = (tuple(np.ravel(np.array(each, dtype=object))) for each in given)
        if not all(isinstance(value, Real) for value in failed + real):
            raise ValueError(f"failed and real values must be numbers, not {given!r}")
        if twice := set(failed) & set(real):
            raise ValueError(f"{listing(twice)} cannot be both a failed and a real value")
        if not isinstance(finished or {}, Mapping):
            raise ValueError(f"finished must give values by column, not {finished!r}")
        words = {key: list(map(str, np.ravel(each))) for key, each in (finished or {}).items()}
        return cls(failed, real, words)


NOTHING_DECLARED = Declared.of()


class Repeat(NamedTuple):
    """A value that stands out in an output, and the runs that hold it."""

    value: float
    column: int
    rows: Mask


def standing_out(y: Array) -> Iterator[Repeat]:
    """Values that may be codes: conventional ones, extremes, 0, -1, and those that fill a run."""
    same = np.unique(y[(y == y[:, :1]).all(1), 0] if y.shape[1] > 1 else y[:0, 0])
    filling = same if len(same) <= 3 else same[:0]
    for column, values in enumerate(y.T):
        known = values[np.isfinite(values)]
        conventional = np.unique(known[_is_conventional(known)])
        conventional = conventional[:0] if len(conventional) > 2 else conventional
        rest = known[~np.isin(known, conventional)]
        ends = [rest.min(), rest.max(), 0.0] if len(rest) else []
        for value in dict.fromkeys([*conventional, *filling, *ends, -1.0]):
            rows = values == value
            lone = value in conventional or value in filling or _is_round(value)
            if rows.sum() > 1 or (rows.any() and lone):
                yield Repeat(float(value), column, rows)


def find_codes(
    X: Array, responses: Array, names: Sequence[str], declared: Declared
) -> tuple[Array, list[Guess]]:
    """Each run's failure code, or NaN, and what the user should know of that choice.

    The first columns of `responses` are the outputs, which `names` names. Any others are further
    results of the same runs, and serve as evidence.
    """
    y, guesses = responses[:, : len(names)], []
    given = np.isin(y, declared.failed)
    codes = np.where(given.any(1), y[np.arange(len(y)), given.argmax(1)], np.nan)
    left = np.where(given.any(1, keepdims=True), np.nan, responses)
    for value, column, rows in standing_out(left[:, : len(names)].copy()):
        rows = rows & np.isfinite(left[:, column])
        if value in declared.real or not rows.any():
            continue
        sharing = np.flatnonzero((left[rows] == value).all(0))
        verdict = _judge(value, X[rows], left[:, sharing], rows)
        if verdict is None:
            continue
        which = listing([names[k] for k in sharing.tolist() if k < len(names)])
        others = " and in other results" * (int(sharing[-1]) >= len(names))
        count, shown = rows.sum(), f"{value:.12g}"
        facts = f"{count:,} run{'s hold' if count > 1 else ' holds'} {shown} in {which}{others}"
        real, failed = f"--real-value={shown}", f"--failed-value={shown}"
        if verdict == "code":
            codes[rows], left[rows] = value, np.nan
            text = f"{facts}, which was taken to mark a failed run. If it is a result, give {real}."
            guesses.append(Guess(text, doubtful=0 <= value < _HUGE and value not in _NINES))
        else:
            left[np.ix_(rows, sharing)] = np.nan
            text = f"{facts}, which was kept as a result. If it marks a failed run, give {failed}"
            guesses.append(Guess(f"{text}; if it is real, {real}.", doubtful=verdict == "doubtful"))
    return codes, guesses


def _judge(value: float, X: Array, sharing: Array, rows: Mask) -> str | None:
    """Is it a "code", "doubtful" or "explained" by the inputs? None if it does not stand out.

    `sharing` are the responses that hold `value` in `rows`, and `X` the inputs of those rows.
    """
    rests = [r[np.isfinite(r) & (r != value)] for r in sharing.T]
    rests = [
        r[~_is_conventional(r)] if _is_conventional(r).mean() < 0.2 else r for r in rests if len(r)
    ]
    conventional = bool(_is_conventional(np.array(value)))
    if not rests:
        return "code" if conventional and (value < -99 or value > 999) else None
    apart = max(_distance(value, rest) for rest in rests)
    opposite = value < 0 and any(rest.min() >= 0 for rest in rests)
    if (conventional and apart > _FAR) or (value and _is_round(value) and apart > _REMOTE):
        return "code"

    # Otherwise the evidence is an exact repeat, in results that do not repeat as a rule.
    runs, counts = len(np.unique(X[:1000], axis=0)), np.unique(rests[0], return_counts=True)[1]
    if len(counts) < 5:
        return None
    repeated = runs > 1 and (apart > _APART or rows.sum() >= 3 * counts.max())
    shared = len(rests) > 1 and (sharing[~rows] == sharing[~rows, :1]).all(1).mean() < 0.2
    if value == 0 and repeated and (X == 0).any(1).all():
        return "explained"
    if value == 0:  # a response that dies away reaches 0 gradually
        detached = shared and apart > 2 * _APART and not (X == 0).any(1).all()
        return "code" if detached else "doubtful" if repeated or apart > _FAR else None
    inside = any(rest.min() < value < rest.max() for rest in rests)
    if shared and (opposite or apart > _APART or (repeated and inside and _is_round(value))):
        return "code"
    if (conventional and (repeated or opposite)) or (repeated and opposite and _is_round(value)):
        return "code"
    return "doubtful" if repeated or (_is_round(value) and apart > _FAR) else None


def _distance(value: float, rest: Array) -> float:
    """How far outside `rest` a value lies. Few values show no range, so their size stands in."""
    few = len(np.unique(rest[:1000])) < 5
    scale = max(np.ptp(rest), few * np.abs(rest).max()) or 1.0
    return float(max(rest.min() - value, value - rest.max(), 0) / scale)


def _is_conventional(values: Array) -> Mask:
    return np.isin(values, _NINES) | (np.abs(values) >= _HUGE)


def _is_round(value: float) -> bool:
    return float(f"{value:.0e}") == value
