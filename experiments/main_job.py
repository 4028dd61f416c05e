"""The main job on a problem, run through the command as a user would run it."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

import surrogate_uq as suq
from problems import Simulated
from surrogate_uq.cli.main import main
from surrogate_uq.core.messages import number
from surrogate_uq.report.formats import interval
from surrogate_uq.report.page import DataTable, Page, Section
from surrogate_uq.report.render import to_text

REFERENCE_RUNS = 2**15


def command(*arguments: object) -> None:
    """Show and run one `surrogate-uq` command; stop if it fails."""
    words = list(map(str, arguments))
    print(f"\n$ surrogate-uq {' '.join(words)}\n", flush=True)
    if status := main(words):
        raise SystemExit(status)


def write_table(path: Path, names: list[str], values: np.ndarray) -> None:
    np.savetxt(path, values, fmt="%.12g", delimiter=",", header=",".join(names), comments="")


def study_problem(problem: Simulated, name: str | None = None) -> Path:
    """Simulate a design, fit it, and set the statistics beside the truth. Return the folder."""
    parser = argparse.ArgumentParser(description=problem.description)
    parser.add_argument("--runs", type=int, default=problem.usual_runs)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("out", name or problem.name))
    options = parser.parse_args()
    folder = options.out
    folder.mkdir(parents=True, exist_ok=True)

    runs = np.column_stack(problem.runs(options.runs, options.seed))
    write_table(folder / "runs.csv", [*problem.inputs, *problem.outputs], runs)
    (folder / "inputs.toml").write_text("\n".join(map(_as_toml, problem.inputs.items())))
    files = (folder / "runs.csv", "--inputs", folder / "inputs.toml", "-o", folder)
    command("fit", *files, "--outputs", *problem.outputs, "--seed", options.seed)
    print(f"\n{to_text(_against_the_truth(problem, folder))}")
    return folder


def _as_toml(item: tuple[str, Any]) -> str:
    name, marginal = item
    if marginal.dist.name != "uniform":
        raise ValueError(f"only uniform inputs are written; {name} is {marginal.dist.name}")
    lower, upper = marginal.support()
    return f'[{name}]\ndistribution = "uniform"\nlower = {lower}\nupper = {upper}\n'


def _against_the_truth(problem: Simulated, folder: Path) -> Page:
    study = suq.load(folder / "study.h5")
    found = study.statistics[problem.outputs[0]]
    y = problem.simulate(problem.sample(REFERENCE_RUNS))
    truth: dict[str, Any] = {"mean": y.mean(), "std": y.std()} | dict(problem.reference)
    pairs = {"mean": (found.mean, truth["mean"]), "std": (found.std, truth["std"])}
    for kind in [kind for kind in ("first", "total") if kind in truth]:
        for name, index in zip(problem.inputs, np.asarray(truth[kind]), strict=True):
            pairs[f"{kind} index of {name}"] = getattr(study.sobol, kind)[name], index
    rows = [
        [name, number(found.value, found.std), interval(found), number(true, found.std)]
        for name, (found, true) in pairs.items()
    ]
    table = DataTable(["Statistic", "Surrogate", "95% interval", "Truth"], rows)
    return Page(
        f"From {len(study.rows)} runs, against the truth",
        f"The truth is exact, or else comes from {REFERENCE_RUNS:,} runs of the simulator.",
        [Section("Statistics", [table])],
    )
