"""Curves: moving features, ragged runs, calibration, log scales and the size of archives.

`accuracy(seeds)` and the others take a number of seeds. Only `timing` needs a quiet machine.
"""

import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize
from sklearn.decomposition import PCA
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

import surrogate_uq as suq
from experiments.benchmarks.harness import timed, write_table
from experiments.fields.common import field_rmse
from problems import cooling, curves, elliptic
from problems.problem import Array
from problems.random_fields import gaussian_fields
from surrogate_uq.io.series.runs import select_series
from surrogate_uq.io.tables import table_of

PAGE = "curves"
PROBLEMS = curves.PULSE, curves.BURGERS, curves.OSCILLATOR, curves.TWO_FRONTS
READINGS, NOISE = 2000, 0.05


def _components_with_gp(X: Array, y: Array, new: Array) -> Array:
    """scikit-learn: the components of 99.9% of the variance, and a Matérn GP for each."""
    pca, scale = PCA(0.999, svd_solver="full").fit(y), np.ptp(X, axis=0)
    kernel = ConstantKernel() * Matern(np.full(X.shape[1], 0.3), nu=2.5) + WhiteKernel(
        1e-4, (1e-10, 1)
    )
    with warnings.catch_warnings(action="ignore"):
        gp = GaussianProcessRegressor(kernel, normalize_y=True)
        scores = [gp.fit(X / scale, each).predict(new / scale) for each in pca.transform(y).T]
    return pca.inverse_transform(np.transpose(scores))


def _holds(interval: tuple[Array, Array], truth: Array) -> Any:
    return (interval[0] <= truth) & (truth <= interval[1])


def accuracy(seeds: int = 3) -> None:
    rows = []
    for problem in PROBLEMS:
        new, scores = problem.sample(4096, 99), []
        truth = problem.simulate(new)
        std, spread = truth.std(0), np.sqrt(truth.var(0).mean())
        new, truth = new[:256], truth[:256]
        for seed in range(seeds):
            X, y = problem.runs(seed=seed)
            model = suq.FieldSurrogate().fit(X, y)
            posterior, plain = model.posterior(new), suq.FieldSurrogate("two_stage", folds=0)
            means = posterior.mean, plain.fit(X, y).predict(new), _components_with_gp(X, y, new)
            inside = _holds(posterior.interval(), truth)
            found = _holds(suq.propagate(model, problem.inputs, n=2048).std.interval(), std)
            errors = [np.sqrt(np.mean((mean - truth) ** 2)) / spread for mean in means]
            shares = inside, inside[curves.at_feature(truth)], found[std > 0.01 * std.max()]
            scores.append([*errors, *map(np.mean, shares), found.mean()])
        middle, worst = np.median(scores, 0), np.r_[np.max(scores, 0)[:3], np.min(scores, 0)[3:]]
        cells = [f"{middle[0]:.4f} ({worst[0]:.4f})", f"{middle[1]:.2f}", f"{middle[2]:.2f}"]
        cells += [f"{middle[k]:.0%} ({worst[k]:.0%})" for k in (3, 4, 6, 5)]
        rows.append([problem.name, *cells])
    header = ["Problem", "RMSE", "Not aligned", "scikit-learn", "Band holds", "At the feature"]
    write_table(PAGE, "moving", [*header, "Std's interval holds", "Where it varies"], rows)


def _long_table(problem: curves.Curves, runs: int, seed: int) -> pd.DataFrame:
    """Each run has 60 to 100 uneven steps of its own, and stops at 70 to 100% of the range."""
    rng, parts = np.random.default_rng(seed), []
    for run, x in enumerate(problem.design(runs, seed)):
        t = np.r_[0, rng.uniform(0.3, 1, rng.integers(60, 100)).cumsum()]
        t *= problem.grid[-1] * rng.uniform(0.7, 1) / t[-1]
        columns = {"run": run, **dict(zip(problem.inputs, x, strict=True)), "time": t}
        parts.append(pd.DataFrame(columns | {"v": problem.curve(x[None], t)[0]}))
    return pd.concat(parts, ignore_index=True)


def ragged(seeds: int = 3) -> None:
    rows = []
    for problem in (curves.HEATING, curves.PULSE, curves.OSCILLATOR):
        scores = []
        for seed in range(seeds):
            runs: Any = select_series(table_of(_long_table(problem, 40, seed)), ["v"])
            model: Any = suq.FieldSurrogate().fit(*runs.training_data())
            new = problem.sample(256, 99)
            (grid,), held_out = model.coordinates_.axes, model.validation_
            posterior, truth = model.posterior(new), problem.curve(new, grid)
            reported = np.sqrt(np.nanmean((held_out.mean - held_out.observed) ** 2, 1)).mean()
            actual, inside = field_rmse(posterior.mean, truth), _holds(posterior.interval(), truth)
            scores.append([reported, actual, reported / actual, inside.mean()])
        (reported, actual, _, held), ratios = np.median(scores, 0), np.array(scores)[:, 2]
        span = f"{ratios.min():.2f} to {ratios.max():.2f}"
        rows.append([problem.name, f"{reported:.2g}", f"{actual:.2g}", span, f"{held:.0%}"])
    header = ["Problem", "Reported RMSE", "On new runs", "Their ratio", "Band holds"]
    write_table(PAGE, "ragged", header, rows)


def _calibrated(problem: curves.Curves, seed: int) -> tuple[Any, Array, Array, float]:
    """The calibration; the simulator's own posterior, which is Gaussian; and the seconds."""
    rng, (X, y) = np.random.default_rng(seed), problem.runs(seed=seed)
    frame = pd.DataFrame(X, columns=list(problem.inputs))
    model = suq.FieldSurrogate().fit(frame, y, coordinates=problem.grid)
    true = X.mean(0) + 0.6 * (X[0] - X.mean(0))
    t = rng.uniform(problem.grid[0], problem.grid[-1], READINGS)
    readings = rng.normal(problem.curve(true[None], t)[0], NOISE)
    found, seconds = timed(lambda: suq.calibrate(model, {"t": t, "y": readings}, problem.inputs))
    fit = optimize.least_squares(lambda x: problem.curve(x[None], t)[0] - readings, true)
    std = np.sqrt(np.diag(np.linalg.inv(fit.jac.T @ fit.jac)) * np.mean(fit.fun**2))
    return found, fit.x, std, seconds


def calibration(seeds: int = 2) -> None:
    rows = []
    for problem in (curves.HEATING, curves.PULSE, curves.OSCILLATOR):
        shifts, widths = [], []
        for seed in range(seeds):
            found, mean, std, _ = _calibrated(problem, seed)
            shifts += list(np.abs([each.value for each in found.parameters.values()] - mean) / std)
            widths += list([each.std for each in found.parameters.values()] / std)
        rows.append([problem.name, f"{max(shifts):.2f}", f"{min(widths):.2f} to {max(widths):.2f}"])
    write_table(PAGE, "calibration", ["Problem", "Largest shift", "Ratio of the widths"], rows)


def _elliptic_runs(count: int) -> tuple[Array, Array]:
    log_k = gaussian_fields(count, 33, length=0.25, std=1.0)
    return log_k, elliptic.solve(log_k)


def scales() -> None:
    (log_k, T), rows = _elliptic_runs(200), []
    for name, X in (("log k", log_k), ("k", np.exp(log_k))):
        mean = suq.FieldSurrogate().fit(X[:100], T[:100]).predict(X[100:])
        rows.append([name, f"{field_rmse(mean, T[100:]):.4f}"])
    write_table(PAGE, "scales", ["Input", "RMSE"], rows)


def archives() -> None:
    (log_k, T), (X, _), rows = _elliptic_runs(256), curves.HEATING.runs(200), []
    t = np.linspace(0, 10, 1000)
    cases: dict[str, Any] = {f"Elliptic, {n} runs": {"x": log_k[:n], "y": T[:n]} for n in (60, 256)}
    for n in (60, 200):
        cases[f"{n} curves of 1,000 points"] = {"x": X[:n], "y": curves.heating(X[:n], t), "t": t}
    for name, arrays in cases.items():
        with tempfile.TemporaryDirectory() as folder:
            np.savez(path := Path(folder, "runs.npz"), **arrays)
            suq.run_study(path, "y", folder=folder)
            data, size = (Path(folder, each).stat().st_size for each in ("runs.npz", "study.h5"))
        rows.append([name, f"{data / 1e6:.2f}", f"{size / 1e6:.2f}", f"{size / data:.1f}"])
    write_table(PAGE, "archives", ["Study", "Data, MB", "Archive, MB", "Ratio"], rows)


def timing() -> None:
    rows = []
    for problem in (curves.PULSE, curves.OSCILLATOR):
        runs, table = problem.runs(), _long_table(problem, 60, 0)
        seconds = {
            "`fit` on 60 runs": timed(lambda: suq.FieldSurrogate().fit(*runs))[1],  # noqa: B023
            "`run_study` on a long table": timed(lambda: suq.run_study(table, "v"))[1],  # noqa: B023
            "`calibrate` on 2,000 readings": _calibrated(problem, 0)[3],
        }
        rows += [[f"{problem.name}: {work}", f"{s:.1f}"] for work, s in seconds.items()]
    model = suq.ExactGP().fit(*cooling.COOLING.runs(60))
    for count, bias in ((10, False), (40, True), (400, False)):
        t = np.linspace(0.5, 9.5, count)
        data = t, cooling.measure(cooling.newton, t, cooling.TRUE, np.random.default_rng(0))
        took = timed(lambda: suq.calibrate(model, data, cooling.PRIORS, discrepancy=bias))[1]  # noqa: B023
        work = f"cooling: `calibrate` on {count} readings" + ", with a discrepancy" * bias
        rows.append([work, f"{took:.1f}"])
    write_table(PAGE, "timing", ["Work", "Seconds"], rows)


def main() -> None:
    for benchmark in (accuracy, ragged, calibration, scales, archives, timing):
        benchmark()
