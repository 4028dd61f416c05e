"""Wrote the folder `studies` with release 0.1: what its commands leave on a user's disk."""

import contextlib
import io
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import surrogate_uq as suq
from problems.energy_curves import shipped_path
from surrogate_uq.cli.main import main

STUDY = """budget = 8
start = 6
batch = 2
inputs.x = { distribution = "uniform", lower = 0, upper = 1 }
[simulator]
command = ["awk", "-v", "x={{x}}", "BEGIN { if (x > 0.85) exit 3; print x * x }"]
[goal]
statistic = "mean"
"""


def run(name, *words):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert main([*map(str, words), "--json"]) == 0
    result = json.loads(printed.getvalue())
    if isinstance(result, dict):
        del result["files"]
    Path(f"{name}.json").write_text(json.dumps(result))


folder = Path(__file__).parent / "studies"
folder.mkdir()
os.chdir(folder)
a, b = stats.qmc.LatinHypercube(2, rng=0).random(14).T
y = np.where(a > 0.9, np.nan, np.sin(3 * a) + b)
pd.DataFrame({"run": range(14), "a": a, "b": b, "y": y}).to_csv("runs.csv", index=False)
np.savez("runs.npz", x=np.c_[a, b], u=np.sin(np.linspace(0, 2, 40) * a[:, None] + b[:, None]))
Path("study.toml").write_text(STUDY)
run("table", "fit", "runs.csv", "-o", "table", "--time-budget", 0.1)
run("predicted", "predict", "table/study.h5", "runs.csv")
run("field", "fit", "runs.npz", "--outputs", "u", "-o", "field")
assert main(["predict", "field/study.h5", "runs.npz", "-o", "predicted.npz"]) == 0
options = "--forms", "birch", "--methods", "delta", "--window", 14.5, 16.2, "--no-pressures"
run("eos", "eos", shipped_path("Pd"), "-o", "eos", *options)
run("campaign", "run", "study.toml", "--workers", 1, "--folder", "campaign")
shutil.rmtree("campaign/runs")

model = suq.ExactGP("rbf", hyperparameters="map").fit(np.c_[a, b], a + 2 * b)
found = suq.calibrate(model, ([0.2, 0.7], [1.2, 1.7]), {"b": stats.uniform()}, noise=0.05)
suq.save(found, "calibration.h5")
Path("calibration.json").write_text(json.dumps(found.predict([0.5]).value.tolist()))
for page in Path().glob("*/report.html"):  # only its ends are needed to know a report
    page.write_text("<!DOCTYPE html>\n<footer>" + page.read_text().rpartition("<footer>")[2])
