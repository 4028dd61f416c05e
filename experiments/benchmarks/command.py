"""The command as a user waits for it: start-up, `fit` on the public tables, and a long table."""

import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from experiments.benchmarks.harness import timed, write_table
from problems.uci import UCI
from surrogate_uq.io.runs import select_runs
from surrogate_uq.io.tables import read_table

COMMAND = Path(sys.executable).with_name("surrogate-uq")


def _run(*arguments: object) -> str:
    return subprocess.check_output([COMMAND, *map(str, arguments)], text=True)


def fits(folder: Path = Path("out")) -> None:
    rows = []
    for name, problem in UCI.items():
        text, seconds = timed(partial(_run, "fit", problem.path(), "--json", "-o", folder / name))
        result = json.loads(text)
        scores, verdict = result["validation"][problem.outputs[0]], result["verdict"]
        rows.append(
            [
                name,
                f"{result['runs']:,}",
                f"{seconds:.0f}",
                result["model"],
                f"{scores['rmse']['value']:.3g}",
                f"{scores['coverage']['value']:.0%}",
                f"{result['extrapolating']:.0%}",
                f"{verdict['predictions']} / {verdict['statistics']}",
            ]
        )
    header = ["Table", "Runs", "Seconds", "Model", "RMSE", "95% band holds", "Outside", "Verdict"]
    write_table("command", "fits", header, rows)


def overheads() -> None:
    values = np.random.default_rng(0).random((10_000, 9))
    lines = [",".join(f"{value:.8g}" for value in row) for row in values] * 100
    header = "id,a,b,c,d,e,f,g,h,y\n"
    clean = header + "".join(f"{n},{line}\n" for n, line in enumerate(lines))
    untidy = header + "".join(
        f"run{n},{line if n % 50 else line.rpartition(',')[0] + ',FAILED'}\n"
        for n, line in enumerate(lines)
    )
    seconds = {"`surrogate-uq --help`": timed(partial(_run, "--help"), repeats=9)[1]}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "runs.csv")
        for label, text in {
            "Reading a million rows of 10 columns": clean,
            "The same with semicolons, decimal commas, text ids and 2% FAILED": untidy.translate(
                str.maketrans(",.", ";,")
            ),
        }.items():
            path.write_text(text)
            seconds[label] = timed(lambda: select_runs(read_table(path)), repeats=3)[1]
    rows = [[label, f"{value:.2f}"] for label, value in seconds.items()]
    write_table("command", "overheads", ["Work", "Seconds"], rows)


def main() -> None:
    overheads()
    fits()


if __name__ == "__main__":
    main()
