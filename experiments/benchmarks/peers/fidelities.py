"""Multi-fidelity kriging by SMT."""

import time
import warnings
from typing import Any

import numpy as np


def mfk(X: Any, y: Any, level: Any, X_test: Any) -> dict[str, Any]:
    """With its default settings. Levels are 0, 1, ..., and the last is the finest."""
    from smt.applications.mfk import MFK

    warnings.simplefilter("ignore")
    start = time.perf_counter()
    model = MFK(theta0=[0.01] * X.shape[1], print_global=False, seed=0)
    for k in range(level.max()):
        model.set_training_values(X[level == k], y[level == k], name=k)
    model.set_training_values(X[level == level.max()], y[level == level.max()])
    model.train()
    seconds = time.perf_counter() - start
    std = np.sqrt(np.maximum(model.predict_variances(X_test), 1e-20))
    return {"mean": model.predict_values(X_test).ravel(), "std": std.ravel(), "seconds": seconds}
