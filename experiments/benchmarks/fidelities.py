"""Fidelities against SMT, pass or fail against scikit-learn, outliers, and their times."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy import special, stats
from scipy.stats import qmc
from sklearn.gaussian_process import GaussianProcessClassifier, kernels

import surrogate_uq as suq
from experiments.benchmarks.harness import peer, timed, write_table
from problems.fidelities import FIDELITIES, Levels
from problems.limit_states import CANTILEVER, FOUR_BRANCH
from problems.problem import Array
from problems.smooth import SMOOTH
from surrogate_uq.analysis.outliers import find_outliers

PAGE = "fidelities"
_FLOOR = 1e-3  # of the spread; smaller errors are raised to it before they are compared
Function = Callable[[Array], Array]


def _test_points(inputs: int) -> Array:
    return np.asarray(qmc.Sobol(inputs, seed=99).random(1024))


def _error(mean: Array, truth: Array) -> float:
    return max(float(np.sqrt(np.mean((mean - truth) ** 2)) / truth.std()), _FLOOR)


def _mfk(name: str, seed: int) -> dict[str, Any]:
    X, y, level = FIDELITIES[name].design(seed)
    return peer("fidelities.mfk", X=X, y=y, level=level, X_test=_test_points(X.shape[1]))


def _with_noise_below(problem: Levels, seed: int) -> Levels:
    noise = np.random.default_rng(seed).standard_normal(problem.runs[0])
    levels = (lambda u: noise, problem.simulators[-1])
    return replace(problem, simulators=levels, runs=(problem.runs[0], problem.runs[-1]))


def against_mfk(seeds: int = 10) -> None:
    rows, ratios = [], []
    for name, problem in FIDELITIES.items():
        points, scores = _test_points(problem.inputs), []
        truth = problem.simulators[-1](points)
        for seed in range(seeds):
            ours = suq.MultiFidelityGP().fit(*problem.design(seed)).posterior(points)
            theirs = _mfk(name, seed)
            held = [np.abs(ours.cdf(truth) - 0.5) <= 0.475]
            held.append(np.abs(theirs["mean"] - truth) <= 1.96 * theirs["std"])
            errors = _error(ours.mean, truth), _error(theirs["mean"], truth)
            scores.append([*errors, *np.mean(held, 1)])
        error, peer_error, coverage, peer_coverage = np.median(scores, 0)
        ratios.append(error / peer_error)
        sizes = problem.inputs, ", ".join(map(str, problem.runs))
        cells = f"{error:.2g}", f"{peer_error:.2g}", f"{ratios[-1]:.2f}"
        rows.append([name, *sizes, *cells, f"{coverage:.0%}", f"{peer_coverage:.0%}"])
    rows.append(["Geometric mean", "", "", "", "", f"{stats.gmean(ratios):.2f}", "", ""])
    header = ["Problem", "Inputs", "Runs", "RMSE", "MFK's RMSE", "Ratio", "Holds", "MFK holds"]
    write_table(PAGE, "mfk", header, rows)


def useless_level(seeds: int = 10) -> None:
    rows = []
    for name, problem in FIDELITIES.items():
        points, scores = _test_points(problem.inputs), []
        truth = problem.simulators[-1](points)
        for seed in range(seeds):
            X, y, level = _with_noise_below(problem, seed).design(seed)
            both = suq.MultiFidelityGP().fit(X, y, fidelity=level)
            alone = suq.ExactGP().fit(both.X_train_, both.y_train_)
            scores.append([_error(model.predict(points), truth) for model in (both, alone)])
        error, of_fine = np.median(scores, 0)
        rows.append([name, f"{error:.2g}", f"{of_fine:.2g}", f"{error / of_fine:.2f}"])
    write_table(PAGE, "useless", ["Problem", "RMSE", "Fine runs alone", "Ratio"], rows)


def _above(name: str, share: float, softness: float) -> tuple[int, Function]:
    """The chance that a function, with noise of this share of its spread, is in its top `share`."""
    problem = SMOOTH[name]
    values = problem.simulate(_test_points(len(problem.inputs)))
    threshold, noise = np.quantile(values, 1 - share), softness * values.std() + 1e-12
    return len(problem.inputs), lambda X: special.ndtr((problem.simulate(X) - threshold) / noise)


def classifier(seeds: int = 10) -> None:
    rows = []
    cases = [("branin", 60, 0.3, 0), ("bell", 100, 0.2, 0), ("piston", 150, 0.08, 0)]
    for name, runs, share, softness in [*cases, ("friedman", 150, 0.3, 0.5)]:
        (inputs, chance), scores = _above(name, share, softness), []
        truth = chance(points := _test_points(inputs))
        for seed in range(seeds):
            X = qmc.LatinHypercube(inputs, seed=seed).random(runs)
            y = np.random.default_rng(seed).random(runs) < chance(X)
            kernel = 1.0 * kernels.Matern(np.ones(inputs), nu=2.5)
            with warnings.catch_warnings(action="ignore"):
                models = suq.GPClassifier().fit(X, y), GaussianProcessClassifier(kernel).fit(X, y)
            logs = [np.log(model.predict_proba(points).clip(1e-12)) for model in models]
            low, high = np.quantile(models[0].sample_paths(256)(points).mean(1), [0.025, 0.975])
            losses = [-np.mean((1 - truth) * each[:, 0] + truth * each[:, 1]) for each in logs]
            scores.append([*losses, low <= truth.mean() <= high])
        ours, theirs, held = np.transpose(scores)
        medians = f"{np.median(ours):.3f}", f"{np.median(theirs):.3f}"
        kind = "by chance" if softness else "sharp"
        rows.append([name, inputs, runs, kind, *medians, f"{held.sum():.0f} of {seeds}"])
    header = ["Function", "Inputs", "Runs", "Boundary", "Log loss", "scikit-learn", "Rate held"]
    write_table(PAGE, "classifier", header, rows)


def outliers(seeds: int = 10) -> None:
    base = SMOOTH["park"].simulate
    real: dict[str, Function] = {
        "spike": lambda X: base(X) + 5 * np.exp(-200 * ((X[:, :2] - 0.3) ** 2).sum(1)),
        "jump": lambda X: base(X) + 3.0 * (X[:, 1] + X[:, 2] > 1.5),
        "steep tail": lambda X: np.exp(2 * base(X)),
        "heavy-tailed noise": lambda X: base(X) + 0.05 * rng.standard_t(3, len(X)),
    }
    spoiled = {name: SMOOTH[name] for name in ("currin", "park", "wave", "circuit")}
    rows = []
    for name in [*spoiled, *real]:
        found = false = 0
        for seed in range(seeds):
            rng, count = np.random.default_rng(seed), 3 * (name in spoiled)
            inputs = len(spoiled[name].inputs) if count else 4
            X = qmc.LatinHypercube(inputs, seed=100 + seed).random(80)
            y, bad = (
                (spoiled[name].simulate if count else real[name])(X),
                rng.permutation(80)[:count],
            )
            y[bad] += y.std() * rng.choice([-1, 1], count) * rng.uniform(0.5, 3, count)
            named = np.isin(find_outliers(torch.tensor(X), torch.tensor(y)[:, None], rng), bad)
            found, false = found + int(named.sum()), false + int(not named.all())
        rows.append([name, f"{found} of {count * seeds}" * bool(count), f"{false} of {seeds}"])
    write_table(PAGE, "outliers", ["Response", "Outliers found", "Designs with a false one"], rows)


def timing() -> None:
    rows = []
    for name in ("Currin", "Borehole", "Hartmann"):
        data = FIDELITIES[name].design()
        seconds = timed(partial(suq.MultiFidelityGP().fit, *data), repeats=3)[1]
        rows.append(
            [f"`MultiFidelityGP`, {name}", f"{seconds:.1f}", f"{_mfk(name, 0)['seconds']:.1f}"]
        )
    for problem in (FOUR_BRANCH, CANTILEVER):
        X = problem.design(100)
        X = X.mean(0) + 1.6 * (X - X.mean(0))
        model = suq.ExactGP().fit(X, problem.simulate(X))
        seconds = timed(partial(suq.failure_probability, model, problem.inputs, below=0), 3)[1]
        rows.append([f"`failure_probability`, {problem.name}", f"{seconds:.1f}", ""])
    write_table(PAGE, "timing", ["Task", "Seconds", "MFK's seconds"], rows)


def main() -> None:
    for benchmark in (against_mfk, useless_level, classifier, outliers, timing):
        benchmark()
