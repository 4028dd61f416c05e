"""Categorical inputs against SMT and BoTorch, and inputs that span decades."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.stats import qmc

import surrogate_uq as suq
from experiments.benchmarks.harness import peer, write_table
from problems.mixed import MIXED, Mixed
from problems.problem import Array

PAGE = "mixed"
_TEST_RUNS, _TEST_SEED = 512, 99
_HYPERSPHERE = "SMT, hypersphere"
_PEERS: dict[str, tuple[str, dict[str, str]]] = {
    "SMT": ("mixed.smt", {"kernel": "CONT_RELAX"}),
    "BoTorch": ("mixed.botorch", {}),
    _HYPERSPHERE: ("mixed.smt", {"kernel": "HOMO_HSPHERE"}),
}
_DECADES: dict[str, Callable[[Array, Array, Array], Array]] = {
    "Smooth in the logs": lambda a, b, c: np.sin(np.log10(a)) + np.log10(b) * np.log10(c) / 10,
    "A power law": lambda a, b, c: a**0.8 * b**-0.3 * c**0.2,
    "Linear in one, saturating in another": lambda a, b, c: a / 10 + b / (1 + b),
}


def predicted(system: str, problem: Mixed, seed: int, X_test: Array) -> dict[str, Any]:
    """The mean, the std or 95% band, and the processor seconds of one fit."""
    X, y = problem.runs(seed=seed)
    if system in _PEERS:
        target, options = _PEERS[system]
        return peer(target, X=X, y=y, X_test=X_test, levels=list(problem.levels), **options)
    start = time.process_time()
    model = suq.ExactGP().fit(problem.frame(X), y)
    seconds, posterior = time.process_time() - start, model.posterior(X_test)
    return {"mean": posterior.mean, "band": posterior.interval(), "seconds": seconds}


def _medians(system: str, problem: Mixed, seeds: int) -> Array:
    """RMSE over the outputs' spread, the coverage of the 95% band, and seconds."""
    X_test, rows = problem.sample(_TEST_RUNS, _TEST_SEED), []
    y = problem.simulate(X_test)
    for seed in range(seeds):
        found = predicted(system, problem, seed, X_test)
        mean = found["mean"]
        low, high = found.get("band") or (mean - 1.96 * found["std"], mean + 1.96 * found["std"])
        error = np.sqrt(np.mean((mean - y) ** 2)) / y.std()
        rows.append([error, np.mean((low <= y) & (y <= high)), found["seconds"]])
    return np.asarray(np.median(rows, axis=0))


def accuracy(seeds: int = 10, hypersphere_levels: int = 3) -> None:
    """With 12 levels, one fit of SMT's hypersphere kernel takes minutes."""
    rows = []
    for name, problem in MIXED.items():
        skipped = [_HYPERSPHERE] * (max(problem.levels) > hypersphere_levels)
        systems = [each for each in ("surrogate_uq", *_PEERS) if each not in skipped]
        ours, *theirs = (_medians(each, problem, seeds) for each in systems)
        cells = [f"{error:.2g} ({coverage:.1%})" for error, coverage, _ in (ours, *theirs)]
        cells += ["not run"] * len(skipped)
        levels = " × ".join(map(str, problem.levels))
        ratio = ours[0] / min(each[0] for each in theirs)
        rows.append([name, levels, problem.usual_runs, *cells, f"{ratio:.2f}"])
    header = ["Problem", "Levels", "Runs", "surrogate_uq", *_PEERS, "Ours over the best"]
    write_table(PAGE, "accuracy", header, rows)


def timing() -> None:
    systems = "surrogate_uq", "SMT", "BoTorch"
    _medians(systems[0], MIXED["branin"], 1)  # the first fit of a process also imports
    rows = [
        [name, *(f"{_medians(each, problem, 1)[2]:.2g}" for each in systems)]
        for name, problem in MIXED.items()
    ]
    write_table(PAGE, "timing", ["Problem", *systems], rows)


def decades(seeds: int = 5) -> None:
    def runs(n: int, seed: int) -> Array:
        return np.asarray(10 ** (qmc.LatinHypercube(3, rng=seed).random(n) * [3, 4, 6] - 2))

    def error(f: Callable[..., Array], seed: int, given: Callable[[Array], Array]) -> float:
        X, X_test = runs(60, seed), runs(_TEST_RUNS, _TEST_SEED)
        model = suq.ExactGP(output_scale="learned").fit(given(X), f(*X.T))
        errors = model.predict(given(X_test)) - f(*X_test.T)
        return float(np.sqrt(np.mean(errors**2)) / f(*X_test.T).std())

    # Negated inputs have no log, and so show what the model does on a linear scale.
    forms = np.positive, np.log, np.negative
    rows = [
        [name, *(f"{np.median([error(f, s, form) for s in range(seeds)]):.2g}" for form in forms)]
        for name, f in _DECADES.items()
    ]
    write_table(PAGE, "decades", ["Response", "As given", "Logged by hand", "Kept linear"], rows)


def main() -> None:
    accuracy()
    timing()
    decades()
