"""Catching a fit that goes wild at a few places, which held-out runs are too few to show."""

import numpy as np
from numpy.typing import NDArray

from surrogate_uq.core.surrogate import Surrogate

_PROBES_PER_RUN, _MOST_PROBES = 20, 5000
_WILD = 0.5  # of an output's range: how far past it a prediction between two runs may lie


def wild_outputs(model: Surrogate, rng: np.random.Generator) -> NDArray[np.intp]:
    """The outputs whose mean leaves the runs' range by far, somewhere on a line between runs."""
    X, y = model.X_train_, model.y_train_.reshape(len(model.X_train_), -1)
    count = min(_PROBES_PER_RUN * len(X), _MOST_PROBES)
    starts, ends = X[rng.integers(len(X), size=(2, count))]
    shares = rng.random((count, 1)) * ~model.columns_.categorical
    mean = model.predict(starts + shares * (ends - starts)).reshape(count, -1)
    low, high = y.min(0), y.max(0)
    tame = np.abs(mean - (low + high) / 2) <= (0.5 + _WILD) * (high - low)
    return np.flatnonzero(~tame.all(0) & (high > low))
