"""The runs below the finest level, which go with the finest runs into every fit."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from surrogate_uq.numerics.tensors import Array, to_numpy
from surrogate_uq.records import record

MOST_LEVELS = 8  # more suggests a continuous setting, which is better taken as an input


def checked_fidelity(fidelity: Any, rows: int) -> Array:
    """The user's levels, as a number for each row."""
    try:
        levels = np.broadcast_to(np.asarray(to_numpy(fidelity), dtype=np.float64), rows)
    except (TypeError, ValueError):
        levels = np.full(1, np.nan)
    if not np.isfinite(levels).all():
        raise ValueError(
            f"fidelity must be a number for each of the {rows} rows, and larger for finer runs; "
            f"got {fidelity!r:.60}"
        )
    return levels


@record("coarse_runs")
@dataclass(frozen=True, eq=False, repr=False)
class CoarseRuns:
    """`twin` gives the finest run that has the same inputs as each of these, or −1."""

    X: Array
    y: Array  # (runs, outputs)
    fidelity: Array
    twin: NDArray[np.intp]
    finest: float  # the fidelity of the runs that are not here

    @classmethod
    def split(cls, X: Array, y: Array, fidelity: Any) -> tuple[Self, NDArray[np.intp]]:
        """The coarse runs, and the positions of the others."""
        levels = checked_fidelity(fidelity, len(X))
        if (count := len(np.unique(levels))) > MOST_LEVELS:
            raise ValueError(
                f"fidelity has {count} different values, and at most {MOST_LEVELS} levels are "
                "taken; if it is a continuous setting, make it an input"
            )
        finest, coarse = np.flatnonzero(levels == levels.max()), levels < levels.max()
        places = {tuple(row): place for place, row in enumerate(X[finest])}
        twin = np.array([places.get(tuple(row), -1) for row in X[coarse]], dtype=np.intp)
        outputs = y.reshape(len(X), -1)[coarse]
        return cls(X[coarse], outputs, levels[coarse], twin, float(levels.max())), finest

    def beside(self, rows: NDArray[np.intp]) -> Self:
        """What goes with these finest runs. A new prediction has no coarse run at its inputs."""
        places = {row: place for place, row in enumerate(rows.tolist())}
        twin = np.array([places.get(row, -1) for row in self.twin.tolist()], dtype=np.intp)
        keep = (self.twin < 0) | (twin >= 0)
        return type(self)(self.X[keep], self.y[keep], self.fidelity[keep], twin[keep], self.finest)

    def __repr__(self) -> str:
        return f"CoarseRuns({len(self.X)} runs)"
