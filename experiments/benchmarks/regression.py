"""Exact and sparse regression: speed, accuracy and calibration."""

from typing import Any

import numpy as np

import surrogate_uq as suq
from experiments.benchmarks.harness import in_new_process, peak_gb, peer, timed, write_table
from experiments.benchmarks.scoring import gaussian_scores, medians, our_scores
from problems.borehole import BOREHOLE
from problems.ishigami import ISHIGAMI
from problems.problem import Split
from problems.smooth import SMOOTH
from problems.uci import UCI

PAGE = "regression"
_RBF_PEERS: dict[str, tuple[str, dict[str, Any]]] = {
    "GPy": ("regression.gpy", {}),
    "scikit-learn": ("regression.scikit_learn", {"kernel": "rbf"}),
    "BoTorch": ("regression.botorch", {}),
}


def _peer_scores(target: str, split: Split, **options: Any) -> dict[str, float]:
    prediction = peer(target, X=split.X, y=split.y, X_test=split.X_test, **options)
    return gaussian_scores(prediction, split.y_test)


def _speed_table(key: str, scores: dict[str, dict[str, float]]) -> None:
    ours = next(iter(scores.values()))["seconds"]
    rows = [
        [
            name,
            f"{s['seconds']:.3g}",
            f"{s['seconds'] / ours:.1f}",
            f"{s['log_likelihood']:.3f}",
            f"{s['rmse']:.4g}",
        ]
        for name, s in scores.items()
    ]
    write_table(PAGE, key, ["System", "Fit, s", "Times ours", "Log-likelihood", "RMSE"], rows)


def exact_speed() -> None:
    X, y = UCI["kin8nm"].load()
    for rows, repeats in ((200, 7), (2000, 1)):
        split = Split(X[:rows], y[:rows], X[-2000:], y[-2000:])
        scores = {
            "surrogate_uq": our_scores(suq.ExactGP("rbf", hyperparameters="map"), split, repeats)
        }
        for name, (target, options) in _RBF_PEERS.items():
            scores[name] = _peer_scores(target, split, repeats=repeats, **options)
        _speed_table(f"exact-{rows}", scores)


def sparse_speed() -> None:
    split = UCI["protein"].split(0)
    ours = our_scores(suq.SparseGP(), split)
    theirs = _peer_scores("regression.gpytorch_svgp", split, inducing=500, epochs=30)
    _speed_table("protein", {"surrogate_uq": ours, "GPyTorch SVGP": theirs})


def million_rows() -> dict[str, float]:
    rng = np.random.default_rng(0)
    X, new = rng.random((2, 10**6, 7))
    truth = SMOOTH["piston"].simulate
    model, fit = timed(lambda: suq.SparseGP().fit(X, truth(X) + rng.normal(0, 0.01, len(X))))
    after_fit = peak_gb()
    (mean, _), predict = timed(lambda: model.predict(new, return_std=True))
    error = float(np.sqrt(np.mean((mean - truth(new)) ** 2)))
    return {
        "fit": fit,
        "after_fit": after_fit,
        "predict": predict,
        "end": peak_gb(),
        "error": error,
    }


def million() -> None:
    found = in_new_process(__name__, "million_rows")
    rows = [
        ["Fit", f"{found['fit']:.0f}", f"{found['after_fit']:.2f}"],
        [
            f"Then predict (RMSE {found['error']:.1e})",
            f"{found['predict']:.0f}",
            f"{found['end']:.2f}",
        ],
    ]
    write_table(PAGE, "million", ["Step", "Seconds", "Peak memory, GB"], rows)


def small_designs() -> None:
    peers = _RBF_PEERS | {
        "scikit-learn": ("regression.scikit_learn", {"kernel": "matern52", "restarts": 5})
    }
    rows, table = [], []
    for problem in (BOREHOLE, *SMOOTH.values()):
        splits = [problem.split(seed) for seed in range(3)]
        line = [medians([our_scores(suq.ExactGP(), split) for split in splits])]
        for target, options in peers.values():
            line.append(medians([_peer_scores(target, split, **options) for split in splits]))
        table.append([[each["crps"], each["coverage"]] for each in line])
        cells = [f"{each['crps']:.2g} ({each['coverage']:.0%})" for each in line]
        rows.append([problem.name, problem.usual_runs, *cells])
    crps, coverage = np.moveaxis(np.array(table), -1, 0)
    overall = zip(np.exp(np.log(crps).mean(0)), np.median(coverage, 0), strict=True)
    rows.append(["Geometric mean (median)", "", *(f"{a:.2g} ({b:.0%})" for a, b in overall)])
    write_table(PAGE, "small-designs", ["Function", "Runs", "surrogate_uq", *peers], rows)


def sobol_speed() -> None:
    X, y = ISHIGAMI.runs(200)
    indices, seconds = timed(lambda: suq.sobol(suq.ExactGP().fit(X, y), ISHIGAMI.inputs))
    errors = [
        np.abs(getattr(indices, k).value - ISHIGAMI.reference[k]).max() for k in ("first", "total")
    ]
    row = [f"{seconds:.1f}", *(f"{error:.4f}" for error in errors)]
    write_table(
        PAGE, "sobol", ["Fit and indices, s", "Worst first-order error", "Worst total error"], [row]
    )


def interval_coverage(designs: int = 30) -> None:
    held: dict[str, list[Any]] = {"mean": [], "std": [], "first": [], "total": []}
    worst = []
    for seed in range(designs):
        model = suq.ExactGP(random_state=seed).fit(*ISHIGAMI.runs(200, seed))
        statistics = suq.propagate(model, ISHIGAMI.inputs, random_state=seed)
        indices = suq.sobol(model, ISHIGAMI.inputs, random_state=seed)
        errors = []
        for name, record in held.items():
            estimate = getattr(indices if name in ("first", "total") else statistics, name)
            (low, high), truth = estimate.interval(0.95), ISHIGAMI.reference[name]
            record.append((low <= truth) & (truth <= high))
            errors.append(np.abs(estimate.value - truth).max())
        worst.append(max(errors[2:]))
    row = [designs, *(f"{np.mean(record):.0%}" for record in held.values()), f"{max(worst):.3f}"]
    header = ["Designs", "Mean", "Spread", "First-order", "Total", "Worst index error"]
    write_table(PAGE, "interval-coverage", header, [row])


def main() -> None:
    for benchmark in (
        exact_speed,
        sparse_speed,
        million,
        small_designs,
        sobol_speed,
        interval_coverage,
    ):
        benchmark()
