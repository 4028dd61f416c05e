"""The peers' scores on the suite. suite_peers.json keeps them; delete it to run them again."""

import json
from pathlib import Path
from typing import Any

from experiments.benchmarks.harness import peer
from experiments.benchmarks.scoring import gaussian_scores
from problems.problem import Simulated

CACHE = Path(__file__).with_suffix(".json")
PEERS: dict[str, tuple[str, dict[str, Any]]] = {
    "scikit-learn": ("regression.scikit_learn", {"kernel": "matern52", "restarts": 5}),
    "SMT": ("regression.smt", {}),
    "dgpsi RBF": ("deep_regression.dgpsi", {"kernel": "sexp"}),
    "dgpsi Matérn": ("deep_regression.dgpsi", {"kernel": "matern2.5"}),
    "GPyTorch deep": ("deep_regression.gpytorch_deep", {}),
}


def peer_scores(name: str, problem: Simulated, seed: int) -> dict[str, float]:
    """The CRPS and coverage of one peer on one design."""
    cache = json.loads(CACHE.read_text()) if CACHE.exists() else {}
    key = f"{problem.name}, design {seed}, {name}"
    if key not in cache:
        (target, options), (X, y, X_test, y_test) = PEERS[name], problem.split(seed)
        scores = gaussian_scores(peer(target, X=X, y=y, X_test=X_test, **options), y_test)
        cache[key] = {score: float(f"{scores[score]:.4g}") for score in ("crps", "coverage")}
        CACHE.write_text(json.dumps(cache, indent=1, sort_keys=True, ensure_ascii=False) + "\n")
    return cache[key]
