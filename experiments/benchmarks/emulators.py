"""AutoSurrogate against free emulators, on a published suite and on real simulators' tables.

The defaults were tuned on every other function of the suite, and on two outputs of each table.
"""

from collections.abc import Mapping
from typing import Any

from experiments.benchmarks.harness import peer
from experiments.benchmarks.scoring import gaussian_scores
from problems.problem import Split

PEERS = ("scikit-learn", "GPy", "BoTorch", "OpenTURNS")
_FLOOR = 1e-4  # of the outputs' spread: smaller scores count as this
Scores = dict[str, float]


def peer_scores(name: str, splits: Mapping[str, Split]) -> dict[str, Scores]:
    arrays: dict[str, Any] = {}
    for k, (X, y, X_test, _) in enumerate(splits.values()):
        arrays |= {f"X {k}": X, f"y {k}": y, f"X_test {k}": X_test}
    found = peer("emulators.on_tables", name=name, count=len(splits), **arrays)
    parts = ("mean", "std", "seconds", "predict_seconds")
    return {
        table: gaussian_scores({part: found[f"{part} {k}"] for part in parts}, split.y_test)
        for k, (table, split) in enumerate(splits.items())
    }
