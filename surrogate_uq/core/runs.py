"""The description of a simulator's runs. Readers produce it; studies and campaigns consume it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from surrogate_uq.core.messages import Guess
from surrogate_uq.core.packing import Packing
from surrogate_uq.core.units import Units

Array = NDArray[np.float64]

FEWEST_RUNS = 3  # to validate a model on


@dataclass(frozen=True, eq=False)
class Runs:
    """The runs of a table, of a file of arrays or of a campaign, and all that is known of them.

    Attributes
    ----------
    source
        The name of the file that they came from.
    input_names, output_names, units
        What each column, or each named array, is.
    X, y
        The inputs and outputs of the completed runs, with the runs along the first axis.
    rows
        Each completed run's place in its source.
    failed
        The inputs of the runs that did not finish.
    groups
        By text column, integer codes of the kinds into which it sorts the completed runs.
    low_fidelity
        A cheap model's outputs for the completed runs, or None.
    packings
        For arrays, how the named ones make up "inputs", "outputs" and "low_fidelity".
    left_out, notes, guesses
        The unused columns; sentences on all that was not used; the decisions that a verdict shows.
    """

    source: str
    input_names: tuple[str, ...]
    output_names: tuple[str, ...]
    X: Array
    y: Array
    rows: NDArray[np.int64]
    failed: Array
    units: Units = field(default_factory=Units)
    groups: Mapping[str, NDArray[np.intp]] = field(default_factory=dict)
    low_fidelity: Array | None = None
    packings: Mapping[str, Packing] = field(default_factory=dict)
    left_out: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    guesses: tuple[Guess, ...] = ()

    @classmethod
    def of(cls, inputs: Sequence[str], outputs: Sequence[str], X: Array, y: Array) -> Self:
        """From two matrices in which an output of NaN marks a failed run."""
        done = np.isfinite(y).all(1)
        return cls(
            "", tuple(inputs), tuple(outputs), X[done], y[done], np.flatnonzero(done), X[~done]
        )

    @property
    def attempted(self) -> Array:
        """The inputs of the completed runs, and then of the failed ones."""
        return np.concatenate([self.X, self.failed])

    def training_data(self) -> tuple[Any, ...]:
        """The arguments of a model's `fit`. A table's columns keep their names."""
        import pandas as pd

        if self.packings:
            return self.X, self.y, self.low_fidelity
        y = pd.DataFrame(self.y, columns=self.output_names).squeeze("columns")
        return pd.DataFrame(self.X, columns=self.input_names), y
