"""Which numeric columns are not inputs: counters that the outputs ignore, and further results.

A column's name and pattern raise the question. Small Gaussian-process fits answer it, by their
leave-one-out errors on a sample of the completed runs.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from surrogate_uq.core.messages import Guess, listing
from surrogate_uq.core.units import split_unit
from surrogate_uq.io.parsing.layout import name_words

Array = NDArray[np.float64]

_ID_WORD = (
    r"(run|case|sample|job|trial|sim|simulation|exp|experiment|eval|test|row|record|random|rng|std"
    r"|design|point|id|no|nr|num|number|index|idx|order|seed|block|batch|rep|replicate|unnamed)s?"
)
_LABEL_NAME = re.compile(rf"{_ID_WORD}( ?{_ID_WORD})?( \d+)?|[ijk]|")
_FEWEST_RUNS = 8  # with fewer, the data cannot testify
_INTEGER_DESIGN = 3  # so many counters in different orders are a design
_MOST_RUNS = 150
_MOST_OUTPUTS = 3  # those that a counter is most likely to affect
# Gains in the leave-one-out log score that show an effect: for any counter, and one named as such.
_EFFECT, _EFFECT_OF_LABEL = 6.0, 12.0
# The most of a column's variance that the inputs may leave unexplained if it is a result: on that
# evidence alone; if those inputs are independent, as in a design; if it is named like an output.
_EXACT, _AMONG_DESIGNED, _NAMED_ALIKE = 1e-3, 0.15, 0.5
_WORTH_A_FIT = 0.7, 0.02  # the share left by a quadratic in each input, in a design and otherwise
_SMOOTH = 0.35  # change of slope from step to step; sorted random values give 0.5 or more
_MORE_TIED = 0.05  # a margin on the variance that a column shares with the others


class Ruling(NamedTuple):
    """Why a column is no input, or "" if it is one, and what the verdict should say of that."""

    column: str
    reason: str
    guess: Guess | None = None
    is_result: bool = False

    @classmethod
    def leaving_out(cls, name: str, reason: str, is_result: bool = True) -> "Ruling":
        reason += ", so it is a result and not an input" * is_result
        guess = Guess(f"{name!r} was left out: {reason}. --use overrules this.")
        return cls(name, reason, guess, is_result)


def named_as_label(name: str) -> bool:
    """Whether a name is one that labels of runs have, such as "case no"."""
    return bool(_LABEL_NAME.fullmatch(" ".join(name_words(name))))


def is_label(name: str, values: Array) -> bool:
    """Whether a column is named as a label of the runs, and looks like one.

    Its numbers are whole. If they repeat, they count from 0 or 1, unless they are seeds.
    """
    known = values[np.isfinite(values)]
    if not named_as_label(name) or (known % 1).any() or not len(known):
        return False
    levels = np.unique(known)
    counted = levels[0] in (0, 1) and levels[-1] <= 2 * len(levels) and len(known) >= _FEWEST_RUNS
    return counted or len(levels) > 0.9 * len(known) or "seed" in "".join(name_words(name))


def counts_runs(name: str, values: Array) -> bool:
    """Whether a column may only number the runs: by its name, or by counting them in any order."""
    known = values[np.isfinite(values)]
    if is_label(name, known):
        return True
    if (known % 1 != 0).any() or len(np.unique(known)) <= 0.9 * len(known):
        return False
    dense, testable = bool(np.ptp(known) < 1.5 * len(known)), len(known) >= _FEWEST_RUNS
    if name_words(name)[-1:] == ["id"]:
        return dense or testable
    from_one = 0 <= known.min() <= 3 or known.min() % 100 == 1  # the first few may have failed
    return dense and testable and bool(from_one or (np.diff(known) > 0).all())


def rule_on_columns(
    columns: Mapping[str, Array],
    outputs: Mapping[str, Array],
    suspects: Collection[str],
    outputs_first: bool,
) -> Iterator[Ruling]:
    """Rulings on the columns that are in doubt. All arrays hold the completed runs.

    `suspects` are the counters and clocks. Results are looked for from the outputs' side.
    """
    rows = _sample(len(next(iter(outputs.values()))))
    columns = {name: values[rows] for name, values in columns.items() if np.ptp(values[rows])}
    y = np.column_stack([values[rows] for values in outputs.values()])
    counters = [name for name in columns if name in suspects and not is_label(name, columns[name])]
    if (
        len(counters) >= _INTEGER_DESIGN
        and _shared_variance(np.column_stack([columns[n] for n in counters])).max() < 0.9
    ):
        suspects = set(suspects) - set(counters)
    others = {name: values for name, values in columns.items() if name not in suspects}
    for name in [name for name in others if _marks_design_points(name, others)]:
        del others[name]
        yield Ruling.leaving_out(
            name, "it only tells the kinds of point in the design apart", False
        )

    # Counters with names of their own come first, and so win over a label that repeats them.
    doubted = sorted((n for n in columns if n in suspects), key=lambda n: is_label(n, columns[n]))
    if doubted and _is_swept(doubted[0], columns[doubted[0]], list(others.values())):
        results = {
            key: Ruling.leaving_out(key, f"it follows from {doubted[0]!r}") for key in others
        }
    else:
        results = {r.column: r for r in _results(others, list(outputs), outputs_first, y)}
    inputs = {n: v for n, v in others.items() if n not in results or not results[n].reason}
    inputs |= {name: columns[name] for name in doubted}
    for name in reversed(doubted):  # each is tested beside all that may still be inputs
        values, label = inputs.pop(name), is_label(name, columns[name])
        if inputs and not _matters(values, inputs, y, label):
            text = f"{name!r} seems only to number or time the runs, and was left out: the outputs "
            guess = Guess(f"{text}show no further dependence on it. --use can make it an input.")
            reason = "it numbers the runs" if not (values % 1).any() else "it times the runs"
            obvious = label and len(np.unique(values)) == len(values)
            yield Ruling(name, reason, None if obvious else guess)
            continue
        inputs[name] = values
        if len(inputs) == 1:
            continue
        text = f"{name!r} could be a mere label, but the outputs depend on it, so it is an input."
        drift = " If it is a label, the runs drift with it or an input is missing." * label
        yield Ruling(name, "", Guess(f"{text}{drift} --ignore leaves it out.", doubtful=label))
    yield from results.values()


def _sample(count: int) -> NDArray[np.int64]:
    return np.random.default_rng(0).choice(count, min(count, _MOST_RUNS), replace=False)


def ranked_levels(codes: Array, y: Array) -> Array:
    """Levels numbered by their mean output, so that the fits here can take them as numbers."""
    places = np.unique(codes, return_inverse=True)[1]
    means = np.bincount(places, y) / np.bincount(places)
    return means.argsort(kind="stable").argsort()[places].astype(np.float64)


def unexplained(y: Array, inputs: Collection[Array]) -> float:
    """The share of a column's variance that the inputs leave unexplained."""
    rows = _sample(len(y))
    if not inputs or len(y) < _FEWEST_RUNS or not np.ptp(y[rows]):
        return 1.0
    return _leave_one_out(np.column_stack(list(inputs))[rows], y[rows])[0]


def _marks_design_points(name: str, columns: Mapping[str, Array]) -> bool:
    """Whether a code, such as centre, axial or corner, is set by how many inputs are at centre."""
    values, rest = columns[name], [each for key, each in columns.items() if key != name]
    if len(rest) < 2 or (values % 1).any() or len(np.unique(values)) > 4:
        return False
    centred = sum(np.abs(x - (x.min() + x.max()) / 2) < 1e-3 * np.ptp(x) for x in rest)
    kinds = [values[centred == count] for count in np.unique(centred)]
    return len(values) >= _FEWEST_RUNS and not any(np.ptp(kind) for kind in kinds)


def _named_alike(names: Sequence[str], outputs: Sequence[str]) -> list[str]:
    """Those that differ from an output by numbers alone, unless all do, as x1 to x5 would."""

    def stem(name: str) -> str:
        return re.sub(r"[-+]?[\d.]+", "", split_unit(name)[0]).casefold()

    alike = [name for name in names if stem(name) in map(stem, outputs)]
    return alike if len(alike) < len(names) and not any(" - " in name for name in alike) else []


def _results(
    columns: Mapping[str, Array], outputs: Sequence[str], outputs_first: bool, y: Array
) -> Iterator[Ruling]:
    """Rulings on the columns that follow, or nearly follow, from those before them."""
    alike = _named_alike(list(columns), outputs)
    order = sorted(reversed(list(columns)) if outputs_first else columns, key=lambda n: n in alike)
    if len(order) < 2:
        return
    table = np.column_stack([columns[name] for name in order])
    shared, even = _shared_variance(table), _is_evenly_spread(table)
    kept: list[int] = []
    for last, name in enumerate(order):
        kept.append(last)
        # Where y = f(a, b), b may also follow from a and y. The result is the one that is tied to
        # all the others, and that was not spread evenly by a design.
        ties = shared[np.ix_(kept, kept)].sum(1) - 2 * _MORE_TIED * even[kept]
        rival = kept[ties.argmax()]
        rival = rival if ties.max() > ties[-1] + _MORE_TIED and not even[rival] else last
        for k in [last] if name in alike else dict.fromkeys([rival, last]):
            rest = [other for other in kept if other != k]
            surely = k == last and (name in alike or last == len(order) - 1 or len(order) < 7)
            left, limit = _unexplained(table[:, rest], table[:, k], y, surely)
            if name in alike:
                limit = _NAMED_ALIKE
            elif even[last] and not even[kept].all():
                limit *= k != last
            elif rival != last and left < limit:  # the outputs decide between the two
                scores = [_score(table[:, [n for n in kept if n != m]], y) for m in (rival, last)]
                better = scores[0] > scores[1] if k == rival else scores[1] > scores[0] + _EFFECT
                limit *= better
            inputs = listing([order[other] for other in rest], 4)
            if left < limit:
                kept.remove(k)
                yield Ruling.leaving_out(order[k], f"it follows from {inputs}")
                break
            if k == last and ((name in alike and not even[k]) or left < _AMONG_DESIGNED):
                hint = "is named like an output" if name in alike else f"largely follows {inputs}"
                text = f"{name!r} {hint}, but was kept as an input. If it is a result, --ignore it."
                yield Ruling(name, "", Guess(text, doubtful=name in alike))


def _unexplained(X: Array, values: Array, y: Array, surely: bool) -> tuple[float, float]:
    """The share of a column that `X` leaves unexplained, and the share that marks a result."""
    if not 0 < X.shape[1] < len(X):
        return 1.0, _EXACT
    levels = len(np.unique(values))
    is_factor = levels < max(_FEWEST_RUNS, len(values) / 5)
    rows = np.unique(np.column_stack([X, values]), axis=0, return_index=True)[1]
    X, values, y = X[rows], values[rows], y[rows]
    n, d = X.shape
    if is_factor or n < d + 5:
        return 1.0, _EXACT
    designed = _shared_variance(X).max() < 0.1 + 8 / n
    if not surely and _left_by_polynomial(X, values, 2) > _WORTH_A_FIT[not designed]:
        return 1.0, _EXACT
    left = _leave_one_out(X, values)[0]
    if d > 1 and _restates(values, y):
        return left, _NAMED_ALIKE if n >= 10 + 3 * d else _EXACT
    # An input that is merely correlated with another follows it along a line, with scatter.
    correlated = min(_left_by_polynomial(x[:, None], values, 1) for x in X.T) < 3 * left
    if not (_EXACT < left < _AMONG_DESIGNED and designed and not correlated and n >= 10 + 3 * d):
        return left, _EXACT
    # If the outputs follow the part that the inputs leave unexplained, then it was set freely.
    outputs = [each for each in y.T[:_MOST_OUTPUTS] if np.ptp(each)]
    without = [_leave_one_out(X, each)[0] for each in outputs]
    needed = any(
        share > max(0.3, 5 * left) and _leave_one_out(np.c_[X, values], each)[0] < 0.3 * share
        for each, share in zip(outputs, without, strict=True)
    )
    return left, _EXACT if needed else _AMONG_DESIGNED


def _is_swept(name: str, counter: Array, others: Sequence[Array]) -> bool:
    """Whether the other columns all change smoothly along a counted input.

    If the first of them takes even steps, then it is what was swept.
    """
    places, rows = np.unique(counter, return_index=True)
    if not others or is_label(name, counter) or name == "n" or len(places) < _FEWEST_RUNS:
        return False
    scales = [others[0], np.log(others[0])] if others[0].min() > 0 else others[:1]
    slopes = np.diff(np.column_stack(others)[rows], axis=0) / np.diff(places)[:, None]
    bends, sizes = (np.median(np.abs(each), axis=0) for each in (np.diff(slopes, axis=0), slopes))
    return bool((bends < _SMOOTH * sizes).all()) and all(
        _left_by_polynomial(counter[:, None], each, 1) > 1e-6 for each in scales
    )


def _matters(values: Array, inputs: Mapping[str, Array], y: Array, label: bool) -> bool:
    """Whether some output is predicted much better with a column than without it."""
    y = y[:, np.ptp(y, axis=0) > 0]
    if len(values) < _FEWEST_RUNS:
        return False
    X = np.column_stack(list(inputs.values()))
    if _restates(values, X):
        return False
    both = np.column_stack([X, values])
    hints = [_left_by_polynomial(both, each, 2) / _left_by_polynomial(X, each, 2) for each in y.T]
    for each in y.T[np.argsort(hints)[:_MOST_OUTPUTS]]:
        (without, before), (left, after) = _leave_one_out(X, each), _leave_one_out(both, each)
        without = min(without, _left_by_quadratic(X, each))
        least, share = (_EFFECT_OF_LABEL, 0.5) if label else (_EFFECT, 0.9)
        if after - before > least and left < share * without:
            return True
    return False


def _restates(values: Array, columns: Array) -> bool:
    """Whether one of the columns only rises, or only falls, as the values rise."""
    steps = np.diff(columns[values.argsort()], axis=0)
    return bool(((steps > 0).all(0) | (steps < 0).all(0)).any())


def _standardised(X: Array) -> Array:
    return (X - X.mean(0)) / np.where(np.ptp(X, axis=0) > 0, X.std(0), 1)


def _score(X: Array, y: Array) -> float:
    return sum(_leave_one_out(X, each)[1] for each in y.T[:_MOST_OUTPUTS] if np.ptp(each))


def _leave_one_out(X: Array, y: Array) -> tuple[float, float]:
    """The share of the variance that a Gaussian process leaves unexplained, and its log score."""
    from surrogate_uq.analysis.validation import cross_validate
    from surrogate_uq.models.exact.estimator import ExactGP

    found = cross_validate(ExactGP("matern52", hyperparameters="map"), X, y, folds="loo")
    return float(np.mean((found.mean - y) ** 2) / y.var()), float(-found.pointwise_nlpd.sum())


def _left_by_polynomial(X: Array, y: Array, degree: int) -> float:
    """The share of the variance that powers of each input leave, allowing for their number."""
    degree = max(min(degree, (len(X) - 3) // (2 * X.shape[1])), 1)
    z = _standardised(X)
    basis = np.column_stack([np.ones(len(X)), *(z**k for k in range(1, degree + 1))])
    weights, _, rank, _ = np.linalg.lstsq(basis, y - y.mean())
    residual = y - y.mean() - basis @ weights
    return max(float(residual @ residual / max(len(X) - rank, 1) / y.var(ddof=1)), 1e-30)


def _left_by_quadratic(X: Array, y: Array) -> float:
    """Likewise for a full quadratic, which small designs are made for and a GP fits less well."""
    z, (first, second) = _standardised(X), np.triu_indices(X.shape[1])
    terms = np.c_[z, z[:, first] * z[:, second]] if len(first) < len(X) else z
    return _left_by_polynomial(terms, y, 1) if terms.shape[1] + _FEWEST_RUNS <= len(X) else 1.0


def _shared_variance(X: Array) -> Array:
    """For each pair of columns, the larger share of one that a cubic in the other explains."""
    z = _standardised(X)
    powers = np.stack([z.T**k - (z.T**k).mean(1, keepdims=True) for k in (1, 2, 3)], -1)
    shares = np.square(np.linalg.qr(powers)[0].mT @ z).sum(1) / len(X)
    beyond_chance = (np.maximum(shares, shares.T) - 3 / len(X)).clip(0)
    return beyond_chance * (1 - np.eye(X.shape[1]))


def _is_evenly_spread(X: Array) -> NDArray[np.bool_]:
    """Whether each column's values are as even as those of a Latin hypercube, or are levels."""
    even = np.linspace(X.min(0), X.max(0), len(X))
    is_factor = np.array([len(np.unique(x)) < len(X) / 2 for x in X.T])
    return is_factor | (np.abs(np.sort(X, axis=0) - even).max(0) < 2 * np.ptp(X, axis=0) / len(X))
