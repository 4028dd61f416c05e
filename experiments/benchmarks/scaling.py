"""Time and peak memory of each model and analysis at three sizes, and the smallest calls."""

import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

import surrogate_uq as suq
from experiments.benchmarks.harness import in_new_process, peak_gb, peer, timed, write_table
from problems.ishigami import ISHIGAMI
from problems.problem import Array
from surrogate_uq.report.describe import describe
from surrogate_uq.report.render import write_html

PAGE = "scaling"
INPUTS = {name: stats.uniform() for name in "abcd"}


def _arm(X: Array) -> Array:
    """The reach of a two-link arm, which no other benchmark or test uses."""
    return np.abs((1 + X[:, 0]) + (0.5 + X[:, 1]) * np.exp(2.5j * X[:, 2])) * (1 + 0.2 * X[:, 3])


def _runs(n: int) -> tuple[Array, Array]:
    rng = np.random.default_rng(n)
    X = rng.random((n, 4))
    return X, _arm(X) + rng.normal(0, 0.01, n)


def _waves(X: Array, count: int) -> Array:
    return np.sin(np.outer(_arm(X), np.linspace(0, 2, count)) + X[:, :1])


def _curve(x: Any, a: Any, b: Any, c: Any) -> Any:
    return a + b * x[:, 0] + c * (2.5 * x[:, 2]).cos()


def _fit(model: Any) -> Callable[[int], Callable[[], Any]]:
    return lambda n: lambda: model.fit(*_runs(n))


def _with_model(work: Callable[[Any, int], Any]) -> Callable[[int], Callable[[], Any]]:
    def prepare(n: int) -> Callable[[], Any]:
        model = suq.ExactGP().fit(*_runs(100))
        return lambda: work(model, n)

    return prepare


def _archive(n: int) -> Callable[[], Any]:
    model, folder = suq.SparseGP(64).fit(*_runs(n)), tempfile.TemporaryDirectory()

    def work() -> None:
        suq.save(model, Path(folder.name, "model.h5"))
        write_html(
            describe(suq.load(Path(folder.name, "model.h5"))), Path(folder.name, "model.html")
        )

    return work


def _calibrate(model: Any, n: int) -> Any:
    X = _runs(n)[0]
    X[:, :2] = 0.5
    measured = {"x2": X[:, 2], "x3": X[:, 3], "y": _arm(X)}
    return suq.calibrate(
        model, measured, {"x0": stats.uniform(), "x1": stats.uniform()}, noise=0.02
    )


# name: (sizes, what prepares the work at a size)
JOBS: dict[str, tuple[tuple[int, int, int], Callable[[int], Callable[[], Any]]]] = {
    "ExactGP, runs": ((20, 200, 2000), _fit(suq.ExactGP())),
    "SparseGP, runs": ((2000, 20_000, 200_000), _fit(suq.SparseGP())),
    "DeepGP sampled, runs": ((15, 150, 1500), _fit(suq.DeepGP(inference="sampled"))),
    "DeepGP minibatch, runs": ((500, 5000, 50_000), _fit(suq.DeepGP(inference="minibatch"))),
    "DeepGP collapsed, runs": ((20, 200, 2000), _fit(suq.DeepGP(inference="collapsed"))),
    "DerivativeGP, runs": ((10, 100, 1000), _fit(suq.DerivativeGP())),
    "ParametricModel by HMC, runs": (
        (20, 200, 2000),
        _fit(suq.ParametricModel(_curve, dict.fromkeys("abc", 1.0), "hmc")),
    ),
    "AutoSurrogate, runs": ((10, 100, 1000), _fit(suq.AutoSurrogate())),
    "GPLVM, rows of 20": (
        (30, 300, 3000),
        lambda n: lambda: suq.GPLVM().fit(_waves(_runs(n)[0], 20)),
    ),
    "FieldSurrogate, values in 100 runs": (
        (100, 1000, 10_000),
        lambda n: lambda: suq.FieldSurrogate().fit(_runs(100)[0], _waves(_runs(100)[0], n)),
    ),
    "predict with std, points": (
        (1000, 10_000, 100_000),
        _with_model(lambda m, n: m.predict(_runs(n)[0], return_std=True)),
    ),
    "64 paths, points": (
        (1000, 10_000, 100_000),
        _with_model(lambda m, n: m.sample_paths(64)(_runs(n)[0])),
    ),
    "propagate, points": (
        (1024, 8192, 81_920),
        _with_model(lambda m, n: suq.propagate(m, INPUTS, n=n).mean),
    ),
    "sobol, points": ((256, 2048, 20_480), _with_model(lambda m, n: suq.sobol(m, INPUTS, n=n))),
    "suggest, runs": ((1, 8, 80), _with_model(lambda m, n: suq.suggest(m, INPUTS, n))),
    "failure_probability, points": (
        (2048, 2**14, 10 * 2**14),
        _with_model(lambda m, n: suq.failure_probability(m, INPUTS, above=3.6, n=n)),
    ),
    "calibrate, measurements": ((2, 10, 100), _with_model(_calibrate)),
    "save, load and report, runs": ((1000, 10_000, 100_000), _archive),
}


def measure(name: str) -> dict[str, Any]:
    sizes, prepare = JOBS[name]
    seconds, peaks = [], []
    for size in sizes:
        seconds.append(timed(prepare(size))[1])
        peaks.append(peak_gb())
    return {"seconds": seconds, "peaks": peaks}


def sizes() -> None:
    rows = []
    for name, (counts, _) in JOBS.items():
        found = in_new_process(__name__, "measure", name=name)
        cells = zip(counts, found["seconds"], found["peaks"], strict=True)
        rows.append([name, *(f"{n:,}: {s:.2g} s, {gb:.1f} GB" for n, s, gb in cells)])
        print(rows[-1], flush=True)
    write_table(PAGE, "sizes", ["Work, and what grows", "Small", "Usual", "Ten times"], rows)


def small_calls() -> None:
    X, y = _runs(200)
    theirs = peer("regression.scikit_learn_one_row", X=X, y=y)["seconds"]
    rows = []
    for model in (suq.ExactGP("matern52", hyperparameters="map"), suq.ExactGP()):
        predict = model.fit(X, y).predict
        ours = min(timeit.repeat(partial(predict, X[:1]), number=50, repeat=20)) / 50
        rows.append(
            [f"One row, `{model}`", f"{1e6 * ours:.0f} µs", f"scikit-learn: {1e6 * theirs:.0f} µs"]
        )

    X, y = ISHIGAMI.runs(200)
    found = peer(
        "regression.botorch_salib", X=X, y=y, bounds=np.pi * np.array([[-1], [1]]), n=8192, paths=64
    )
    error = np.abs(found["first"] - ISHIGAMI.reference["first"]).max()
    rival = f"BoTorch and SALib: {found['seconds']:.1f} s (error {error:.3f})"
    for model in (suq.ExactGP("rbf", hyperparameters="map"), suq.ExactGP()):
        model.fit(X, y)
        indices, seconds = timed(partial(suq.sobol, model, ISHIGAMI.inputs, n=8192, paths=64))
        error = np.abs(indices.first.value - ISHIGAMI.reference["first"]).max()
        rows.append([f"Sobol, 64 paths, `{model}`", f"{seconds:.2g} s (error {error:.3f})", rival])

    for label, code in (("`import surrogate_uq`", ""), ("Import and a first model", "s.ExactGP")):
        command = [sys.executable, "-c", f"import surrogate_uq as s; {code}"]
        rows.append(
            [label, f"{timed(partial(subprocess.run, command, check=True), 3)[1]:.2f} s", ""]
        )
    write_table(PAGE, "small-calls", ["Call", "surrogate_uq", "Peer"], rows)


def main() -> None:
    sizes()
    small_calls()
