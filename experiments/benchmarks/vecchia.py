"""VecchiaGP on large tables, against GPBoost and SparseGP."""

from functools import partial
from typing import Any

import numpy as np
from scipy.stats import gmean

import surrogate_uq as suq
from experiments.benchmarks.harness import in_new_process, peak_gb, peer, timed, write_table
from experiments.benchmarks.scoring import gaussian_scores
from problems.large import DEVELOPMENT, HELD_OUT
from problems.problem import Simulated, Split

table = partial(write_table, "vecchia")
_POINTS = 2000
_FLOOR = 1e-4  # of a CRPS in a ratio, so that one exact fit does not carry the mean


def _split(problem: Simulated) -> Split:
    X, y, X_test, y_test = problem.split()
    return Split(X, y, X_test[:_POINTS], y_test[:_POINTS])


def _ours(model: suq.Surrogate, split: Split) -> dict[str, float]:
    fit = timed(lambda: model.fit(split.X, split.y))[1]
    posterior = model.posterior(split.X_test)
    (mean, std), predict = timed(lambda: (posterior.mean, posterior.std))
    prediction = {"mean": mean, "std": std, "band": posterior.interval()}
    return gaussian_scores(prediction | {"seconds": fit, "predict_seconds": predict}, split.y_test)


def _gpboost(split: Split) -> dict[str, float]:
    found = peer("vecchia.gpboost", X=split.X, y=split.y, X_test=split.X_test)
    return gaussian_scores(found, split.y_test)


def accuracy() -> None:
    rows, ratios = [], []
    for problem in DEVELOPMENT + HELD_OUT:
        split = _split(problem)
        scores = _ours(suq.VecchiaGP(), split), _gpboost(split), _ours(suq.SparseGP(), split)
        ratios.append(max(scores[0]["crps"], _FLOOR) / max(scores[1]["crps"], _FLOOR))
        cells = [f"{each['crps']:.2g} ({each['coverage']:.0%})" for each in scores]
        rows.append([problem.name, len(problem.inputs), *cells, f"{ratios[-1]:.2g}"])
    rows.append(["Geometric mean", "", "", "", "", f"{gmean(ratios):.2f}"])
    header = ["Function", "Inputs", "`VecchiaGP`", "GPBoost", "`SparseGP`", "Over GPBoost"]
    table("accuracy", header, rows)


def speed() -> None:
    rows = []
    for problem in DEVELOPMENT:
        split = _split(problem)
        ours, theirs = (
            s["total_seconds"] for s in (_ours(suq.VecchiaGP(), split), _gpboost(split))
        )
        rows.append([problem.name, f"{ours:.1f} s", f"{theirs:.1f} s", f"{theirs / ours:.1f}x"])
    table("speed", ["Function", "`VecchiaGP`", "GPBoost", "Speed"], rows)


def measure_million() -> dict[str, Any]:
    robot = DEVELOPMENT[0]
    X = np.random.default_rng(0).random((1_000_000, len(robot.inputs)))
    split = _split(robot)._replace(X=X, y=robot.simulate(X))
    return _ours(suq.VecchiaGP(), split) | {"gb": peak_gb()}


def million() -> None:
    found = in_new_process(__name__, "measure_million")
    row = [f"{found['crps']:.2g}", f"{found['coverage']:.0%}", f"{found['gb']:.1f} GB"]
    table("million", ["CRPS", "Coverage", "Peak memory"], [row])


def main() -> None:
    accuracy()
    speed()
    million()
