"""The exports of the default model on 200 runs of the borehole function: error, speed and size."""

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

RUNS, POINTS, REPEATS = 200, 200, 9
X_NEW = BOREHOLE.sample(256)[:POINTS]

# Prints each point's answers, and then the microseconds for a mean alone and with its std.
_DRIVER = r"""
#include <stdio.h>
#include <time.h>
void model_predict(const double *x, double *mean, double *std);
int main(void) {
    static double x[POINTS][8];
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
def _model() -> suq.AutoSurrogate:
    return suq.AutoSurrogate().fit(*BOREHOLE.runs(RUNS))


@contextmanager
def _exported(*suffixes: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        for suffix in suffixes:
            suq.export(_model(), Path(folder, f"model{suffix}"))
        yield Path(folder)


def _compiled(folder: Path) -> Any:
    (folder / "main.c").write_text(_DRIVER)
    build = ["cc", "-std=c99", "-O2", f"-DPOINTS={POINTS}", "model.c", "main.c", "-lm"]
    subprocess.run(build, cwd=folder, check=True)
    printed = subprocess.check_output([folder / "a.out"], input=X_NEW.tobytes())
    return np.loadtxt(printed.decode().splitlines())


def agreement() -> None:
    """The largest difference from the library, over the output's spread."""
    import fmpy
    import onnxruntime

    model, found = _model(), dict[str, Any]()
    with _exported(".py", ".c", ".onnx", ".fmu", ".html") as folder, chromium() as browser:
        found[".py"] = runpy.run_path(str(folder / "model.py"))["predict"](X_NEW)
        found[".c"] = _compiled(folder)[:-1].T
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


def _scikit_learn() -> list[str]:
    """Its time does not depend on the hyperparameters, so they are not searched for."""
    X, y = BOREHOLE.runs(RUNS)
    kernel = ConstantKernel() * RBF(X.std(0)) + WhiteKernel()
    gp = GaussianProcessRegressor(kernel, normalize_y=True, optimizer=None).fit(X, y)

    def microseconds(return_std: bool) -> str:
        seconds = timed(lambda: [gp.predict(x[None], return_std) for x in X_NEW], REPEATS)[1]
        return f"{1e6 * seconds / POINTS:.0f}"

    return [microseconds(False), microseconds(True)]


def times() -> None:
    with _exported(".py", ".c", ".html") as folder:
        rows = [["scikit-learn, one GP", *_scikit_learn()]]
        rows.append(["The C export", *(f"{each:.0f}" for each in _compiled(folder)[-1])])
        write_table("export", "point", ["One point", "Mean (μs)", "With its std (μs)"], rows)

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
