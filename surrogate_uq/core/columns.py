"""What each input is: real, integer or categorical, with its levels and its scale.

Arrays and tensors of inputs are float64, with one column for each input. In them a level is a
code: a number or a truth value is its own code, and text is its place among the sorted levels.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from surrogate_uq.core.messages import listing
from surrogate_uq.records import record

Array = NDArray[np.float64]
Levels = tuple[Any, ...]  # all text, all numbers or all truth values; sorted
Kind = Literal["real", "integer", "categorical"]

MOST_LEVELS = 100  # more are labels or free text, and no study has the runs to learn them
FEW_VALUES = 12  # a whole-numbered input with no more is taken to have no others
_FEWEST_RUNS = 8  # fewer whole numbers may well be round settings of a real input
_LOG_SPAN = 30.0  # over a smaller ratio of its ends, an input looks much the same on both scales


def as_level(value: Any) -> Any:
    """A plain Python value; a whole number is an int."""
    value = value.item() if isinstance(value, np.generic) else value
    return int(value) if isinstance(value, float) and value.is_integer() else value


def sorted_levels(values: Iterable[Any], name: str) -> Levels:
    """The distinct values as plain Python ones. Unless all are numbers, all become text."""
    found = set(map(as_level, values))
    if not all(isinstance(value, Real) for value in found):
        found = set(map(str, found))
    elif not all(map(math.isfinite, found)):
        raise ValueError(f"the levels of {name} must be finite, not {listing(found)}")
    if not 0 < len(found) <= MOST_LEVELS:
        raise ValueError(
            f"{name} has {len(found):,} levels, and a categorical input takes 1 to {MOST_LEVELS}; "
            "if it holds labels or free text, leave it out"
        )
    return tuple(sorted(found))


@record("column")
@dataclass(frozen=True)
class Column:
    """One input.

    `levels` are all the values of a categorical input, or those of an integer one that has only a
    few. `scale` is "log" if the runs are spread over decades, which suits axes and distances.
    """

    name: str
    kind: Kind = "real"
    levels: Levels = ()
    scale: Literal["linear", "log"] = "linear"

    @classmethod
    def of_numbers(cls, name: str, values: Array) -> Self:
        """The kind and the scale that a numeric input's values show."""
        distinct = np.unique(values)
        if len(distinct) < 2:
            return cls(name)
        low, high, middle = distinct[0], distinct[-1], np.median(distinct)
        decades = 0 < _LOG_SPAN * low < high and middle < np.sqrt(np.sqrt(low * high) * high / 2)
        scale: Any = "log" if decades else "linear"
        if len(values) < _FEWEST_RUNS or (distinct % 1).any() or max(-low, high) > 2**53:
            return cls(name, scale=scale)
        few = len(distinct) <= min(FEW_VALUES, len(values) // 2)
        return cls(name, "integer", tuple(map(int, distinct)) if few else (), scale)

    @property
    def is_text(self) -> bool:
        return bool(self.levels) and isinstance(self.levels[0], str)

    @property
    def codes(self) -> Array:
        """What stands for each level in an array. They rise."""
        return np.array(range(len(self.levels)) if self.is_text else self.levels, dtype=np.float64)

    def encode(self, values: Iterable[Any]) -> Array:
        """The codes of these levels. Any other value is refused."""
        cells = values.tolist() if hasattr(values, "tolist") else list(values)
        known = dict(zip(self.levels, self.codes.tolist(), strict=True))
        spelled = {str(level): code for level, code in known.items()}  # "304" is 304
        for cell in set(cells) - set(known):
            if cell is not None and (text := str(as_level(cell))) in spelled:
                known[cell] = spelled[text]
        if unseen := [cell for cell in dict.fromkeys(cells) if cell not in known]:
            raise ValueError(
                f"{self.name!r} has no level {listing(unseen)}; its levels are "
                f"{listing(self.levels, 20)}"
            )
        return np.array([known[cell] for cell in cells], dtype=np.float64)

    def places(self, codes: Array) -> NDArray[np.intp]:
        """Where in `levels` the level of each code is. Any other number is refused."""
        known = self.codes
        places = np.searchsorted(known, codes).clip(max=len(known) - 1)
        if (wrong := known[places] != codes).any():
            pairs = (f"{k} for {level!r}" for k, level in enumerate(self.levels))
            valid = f"codes {', '.join(pairs):.300}" if self.is_text else listing(self.levels, 20)
            raise ValueError(
                f"{self.name!r} has no level {codes[wrong][0]:g}; in an array it takes {valid}"
            )
        return places

    def decode(self, codes: Array) -> list[Any]:
        """The levels that these codes stand for."""
        return [self.levels[place] for place in self.places(codes).tolist()]


@record("columns")
@dataclass(frozen=True)
class Columns:
    """The inputs in order. Iterate over it, or index it by place or by name."""

    columns: tuple[Column, ...]

    @classmethod
    def of_runs(cls, names: Sequence[str], X: Array, levels: Mapping[str, Levels]) -> Self:
        """From coded runs, and the `levels` of the categorical inputs. A field is all real."""
        X = X.reshape(len(X), -1)
        if len(names) != X.shape[1]:
            return cls(tuple(Column(f"x{k}") for k in range(X.shape[1])))
        return cls(
            tuple(
                Column(name, "categorical", levels[name])
                if name in levels
                else Column.of_numbers(name, values)
                for name, values in zip(names, X.T, strict=True)
            )
        )

    def __iter__(self) -> Iterator[Column]:
        return iter(self.columns)

    def __len__(self) -> int:
        return len(self.columns)

    def __getitem__(self, key: int | str) -> Column:
        return self.columns[self.names.index(key) if isinstance(key, str) else key]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self)

    @property
    def categorical(self) -> NDArray[np.bool_]:
        """Whether each input is categorical."""
        return np.array([column.kind == "categorical" for column in self], dtype=bool)

    @property
    def levels(self) -> dict[str, Levels]:
        """The levels of the categorical inputs."""
        return {column.name: column.levels for column in self if column.kind == "categorical"}

    def encode(self, X: Any) -> Array:
        """A DataFrame, by name, or rows that hold levels or codes, as a float64 array."""
        X = X[list(self.names)] if hasattr(X, "columns") else X
        return np.asarray(encoded(X, self.names, self.levels), dtype=np.float64)

    def frame(self, X: Array) -> Any:
        """Coded rows as a DataFrame. A categorical column keeps all its levels, used or not."""
        import pandas as pd

        def cells(column: Column, x: Array) -> Any:
            if column.kind == "categorical":
                return pd.Categorical.from_codes(column.places(x), column.levels)
            return x.astype(np.int64) if column.kind == "integer" and (x % 1 == 0).all() else x

        return pd.DataFrame(dict(zip(self.names, map(cells, self, np.asarray(X).T), strict=True)))

    def decode(self, X: Array) -> Any:
        """What users and `fit` are given: `frame(X)` if any input is categorical, or else `X`."""
        return self.frame(X) if self.categorical.any() else X


def frame_names(X: Any) -> list[str]:
    """The names that a model gives to a DataFrame's columns."""
    named = all(isinstance(name, str) for name in X.columns)
    return list(X.columns) if named else [f"x{k}" for k in range(X.shape[1])]


def frame_levels(X: Any) -> dict[str, Levels]:
    """The levels of a DataFrame's text, category and boolean columns. An array has none."""
    if not hasattr(X, "iloc") or X.ndim != 2:
        return {}
    found = {}
    for name, (_, values) in zip(frame_names(X), X.items(), strict=True):
        declared = values.dtype.name == "category"
        if not (declared or values.dtype.kind == "b" or _holds_words(values)):
            continue
        if values.isna().any():
            raise ValueError(f"{name!r} is missing in {values.isna().sum():,} runs; give a level")
        found[name] = sorted_levels(values.cat.categories if declared else values, repr(name))
        if not declared and _FEWEST_RUNS <= len(found[name]) == len(values):
            raise ValueError(
                f"{name!r} is different in every run, as labels are; leave it out of the inputs"
            )
    return found


def _holds_words(values: Any) -> bool:
    """Numbers that are stored as text stay numbers. A few words among them are a mistake."""
    if values.dtype.kind not in "OUT":
        return False
    import pandas as pd

    cells = pd.Series(values.dropna().unique(), dtype=object)
    words = cells.map(lambda cell: isinstance(cell, str)) & pd.to_numeric(cells, "coerce").isna()
    truths = cells.map(lambda cell: isinstance(cell, bool | np.bool_))
    return bool(len(cells) and truths.all()) or bool(0 < words.sum() >= len(cells) / 4)


def encoded(X: Any, names: Sequence[str], levels: Mapping[str, Levels]) -> Any:
    """`X`, whose columns are in the order of `names`, with codes in the place of levels.

    A DataFrame holds levels, and stays a DataFrame. Other rows hold codes or text. Whatever has
    another shape is returned as it is, for the usual checks to refuse.
    """
    if not levels or len(shape := np.shape(X)) != 2 or shape[1] != len(names):
        return X
    columns = {k: Column(n, "categorical", levels[n]) for k, n in enumerate(names) if n in levels}
    if hasattr(X, "iloc"):
        X = X.copy(deep=False)
        for k, column in columns.items():
            X.isetitem(k, column.encode(X.iloc[:, k]))
        return X
    if not (isinstance(X, np.ndarray) and X.dtype.kind in "fiub"):
        X = np.array(X, dtype=object)
    for k, column in columns.items():
        if X.dtype == object and any(isinstance(cell, str) for cell in X[:, k]):
            X[:, k] = column.encode(X[:, k])
        column.places(X[:, k].astype(np.float64))
    return X
