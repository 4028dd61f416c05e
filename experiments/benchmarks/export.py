"""The exports of the default model on 200 runs: error, speed and size."""

import runpy
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

import surrogate_uq as suq
from experiments.benchmarks.harness import timed, write_table
from experiments.browser import chromium
from problems.borehole import BOREHOLE
from problems.ishigami import ISHIGAMI
from surrogate_uq.numerics.tensors import Array

RUNS, POINTS, REPEATS = 200, 200, 9
PROBLEMS = {"Borehole": BOREHOLE, "Ishigami": ISHIGAMI}
X_NEW = BOREHOLE.sample(256)[:POINTS]

# Prints each point's answers, and then the microseconds for a mean alone and with its std.
_DRIVER = r"""
#include <stdio.h>
#include <time.h>
void model_predict(const double *x, double *mean, double *std);
int main(void) {
    static double x[POINTS][INPUTS];
    double mean, std;
    if (fread(x, sizeof x, 1, stdin) != 1) return 1;
    for (int k = 0; k < POINTS; k++) {
        model_predict(x[k], &mean, &std);
        printf("%.17g %.17g\n", mean, std);
    }
    for (int both = 0; both < 2; both++) {
        clock_t start = clock();
        for (int k = 0; k < 10 * POINTS; k++) model_predict(x[k % POINTS], &mean, both ? &std : 0);
        printf("%g ", 1e5 * (clock() - start) / CLOCKS_PER_SEC / POINTS);
    }
    return 0;
}
"""
# From a slider's event to the frame that shows it, and to the curves being complete.
_REDRAW = """
const [share, done] = arguments, slider = document.querySelector("input[type=range]");
const start = performance.now();
slider.value = Number(slider.min) + share * (slider.max - slider.min);
slider.dispatchEvent(new Event("input"));
requestAnimationFrame(() => {
  document.body.getBoundingClientRect();
  const drawn = performance.now() - start;
  const finish = () => done([drawn, performance.now() - start]);
  const wait = () => (surrogate.pending ? setTimeout(wait) : finish());
  wait();
});
"""


@cache
def _model(problem: str) -> suq.AutoSurrogate:
    return suq.AutoSurrogate().fit(*PROBLEMS[problem].runs(RUNS))


@contextmanager
def _exported(problem: str, *suffixes: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        for suffix in suffixes:
            suq.export(_model(problem), Path(folder, f"model{suffix}"))
        yield Path(folder)


def _compiled(folder: Path, X: Array) -> Any:
    (folder / "main.c").write_text(_DRIVER)
    sizes = f"-DPOINTS={len(X)}", f"-DINPUTS={X.shape[1]}"
    build = ["cc", "-std=c99", "-O2", *sizes, "model.c", "main.c", "-lm"]
    subprocess.run(build, cwd=folder, check=True)
    printed = subprocess.check_output([folder / "a.out"], input=X.tobytes())
    return np.loadtxt(printed.decode().splitlines())


def agreement() -> None:
    """The largest difference from the library, over the output's spread."""
    import fmpy
    import onnxruntime

    model, found = _model("Borehole"), dict[str, Any]()
    with (
        _exported("Borehole", ".py", ".c", ".onnx", ".fmu", ".html") as folder,
        chromium() as browser,
    ):
        found[".py"] = runpy.run_path(str(folder / "model.py"))["predict"](X_NEW)
        found[".c"] = _compiled(folder, X_NEW)[:-1].T
        session = onnxruntime.InferenceSession(folder / "model.onnx")
        found[".onnx"] = session.run(["mean", "std"], {"X": X_NEW})
        timed_rows = np.column_stack([np.arange(POINTS), X_NEW]).copy(order="C")
        signals = timed_rows.view([(name, float) for name in ("time", *model.input_names_)])[:, 0]
        steps = {"stop_time": POINTS, "output_interval": 1, "fmi_type": "CoSimulation"}
        result = fmpy.simulate_fmu(str(folder / "model.fmu"), input=signals, **steps)
        found[".fmu"] = result["y"][1:], result["y_std"][1:]  # recorded at the end of each step
        browser.get((folder / "model.html").as_uri())
        rows = browser.execute_script("return arguments[0].map(surrogate.predict)", X_NEW.tolist())
        found[".html"] = [[row[key][0] for row in rows] for key in ("mean", "std")]
        sizes = {suffix: (folder / f"model{suffix}").stat().st_size for suffix in found}
    expected, spread = model.predict(X_NEW, return_std=True), model.y_train_.std()
    errors = {
        key: np.abs(np.subtract(each, expected)).max(1) / spread for key, each in found.items()
    }
    table = [
        [f"`{key}`", *(f"{error:.0e}" for error in errors[key]), f"{sizes[key] / 1e6:.1f}"]
        for key in found
    ]
    write_table("export", "agreement", ["Format", "Mean", "Standard deviation", "Size (MB)"], table)


def _one_point(problem: str) -> list[str]:
    """Scikit-learn's time does not depend on its hyperparameters, so they are not searched for."""
    (X, y), new = PROBLEMS[problem].runs(RUNS), PROBLEMS[problem].sample(256)[:POINTS]
    kernel = ConstantKernel() * RBF(X.std(0)) + WhiteKernel()
    gp = GaussianProcessRegressor(kernel, normalize_y=True, optimizer=None).fit(X, y)

    def microseconds(return_std: bool) -> float:
        return (
            1e6 / POINTS * timed(lambda: [gp.predict(x[None], return_std) for x in new], REPEATS)[1]
        )

    with _exported(problem, ".c") as folder:
        mean, both = _compiled(folder, new)[-1]
    taken = mean, microseconds(False), both, microseconds(True)
    return [problem, _model(problem).best_name_, *(f"{each:.0f}" for each in taken)]


def times() -> None:
    header = ["Function", "Model", "Mean: C", "scikit-learn", "With its std: C", "scikit-learn"]
    write_table("export", "point", header, list(map(_one_point, PROBLEMS)))
    with _exported("Borehole", ".py", ".html") as folder:
        program = f"import model; model.predict([{X_NEW[0].tolist()}])"
        run = [sys.executable, "-B", "-c", program]  # -B: never from cached bytecode
        cold = timed(lambda: subprocess.run(run, cwd=folder, check=True), REPEATS)[1]
        with chromium() as browser:
            browser.get((folder / "model.html").as_uri())
            time.sleep(1)
            shares = np.linspace(0.1, 0.9, REPEATS)
            moves = [browser.execute_async_script(_REDRAW, share) for share in shares]
    drawn, complete = np.median(moves, axis=0)
    waits = {
        "A new Python process imports the export and predicts": 1e3 * cold,
        "The page redraws after a slider moves": drawn,
        "The page has filled in all of its curves": complete,
    }
    table = [[name, f"{value:.0f}"] for name, value in waits.items()]
    write_table("export", "waits", ["Wait", "Milliseconds"], table)


def main() -> None:
    agreement()
    times()
