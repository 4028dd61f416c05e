"""Tables for comparing emulators: 28 published test functions, and three real simulators."""

import numpy as np
import pandas as pd

from problems.problem import Split
from problems.public_data import data_file

REAL_TABLES = ("cardiac4", "cardiac5", "climate1")
_SUITE = "the test functions of Rumsey, Gibson, Francom and Morris (arXiv 2512.09060)"
_REAL = "the data sets of github.com/alan-turing-institute/autoemulate"
_TEST_SHARE = 5  # one run in this many


def recorded_scores() -> pd.DataFrame:
    """By function: its size, and the scores of version 0.1 and of four peers."""
    return pd.read_csv(data_file("emulator_suite/scores.csv", _SUITE), index_col=0)


def suite_split(name: str, large: bool = False, noise: float = 0.0) -> Split:
    """The small design or the 1000-run one. `noise` is relative to the outputs' spread."""
    with np.load(data_file(f"emulator_suite/{name}.npz", _SUITE)) as arrays:
        keys = ("X_large", "y_large") if large else ("X", "y")
        X, y, X_test, y_test = (arrays[key].astype(float) for key in (*keys, "Xt", "yt"))
    rng, std = np.random.default_rng(0), noise * y_test.std()
    return Split(X, rng.normal(y, std), X_test, rng.normal(y_test, std))


def real_split(name: str) -> Split:
    """A random fifth of the runs is for testing. There are several outputs."""
    header = None if name == "climate1" else 0
    X, y = (
        pd.read_csv(data_file(f"simulators/{name}_{part}.csv", _REAL), header=header).to_numpy(
            float
        )
        for part in ("inputs", "outputs")
    )
    test, train = np.split(np.random.default_rng(0).permutation(len(X)), [len(X) // _TEST_SHARE])
    return Split(X[train], y[train], X[test], y[test])
