"""Fits to 100,000 rows: one plain process against two ranks, each with one thread."""

import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

import surrogate_uq as suq
from experiments.benchmarks.harness import ROOT, timed, write_table
from problems.borehole import BOREHOLE
from problems.manifolds import curved_sheet
from surrogate_uq.models.deep.collapsed.coordinates import Coordinates
from surrogate_uq.models.deep.collapsed.stack import StackProblem
from surrogate_uq.models.deep.collapsed.start import latent_start
from surrogate_uq.models.deep.collapsed.training import improve
from surrogate_uq.numerics.runtime.ranks import ALONE, Ranks

ROWS, NEW_ROWS, ITERATIONS = 100_000, 1000, 10
MODELS = [
    suq.GPLVM(4, n_inducing=30, max_iter=40),
    suq.DeepGP(1, "collapsed", n_inducing=30, max_iter=20),
    suq.SparseGP(64, "matern52", "collapsed"),
    suq.SparseGP(),
]
_TORCHRUN = [
    *("-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"),
    *("--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"),
]


def _own(rows: Any, ranks: Ranks) -> Any:
    return np.array_split(rows[:ROWS], ranks.count)[ranks.index]


def _training(ranks: Ranks) -> dict[str, Any]:
    """The GP-LVM's bound and gradient at its default sizes, and the time of its optimiser."""
    problem = StackProblem(
        None, torch.tensor(_own(curved_sheet(ROWS, 12), ranks)), False, ranks=ranks
    )
    start = latent_start(problem, [8], 50, None, np.random.default_rng(0))
    coordinates = Coordinates(problem, start)
    partition = coordinates.partition
    value, gradient, _ = partition.evaluate(
        coordinates.evaluate, coordinates.start, torch.arange(1)
    )
    seconds = timed(partial(improve, problem, start, "lbfgs", ITERATIONS))[1]
    shared = gradient[0, partition.shared].tolist()
    return {"seconds": seconds, "bound": float(value), "gradient": shared}


def _fit(model: Any, ranks: Ranks) -> dict[str, Any]:
    """The seconds of the fit, and its RMSE on new rows against their values without noise."""
    latent = isinstance(model, suq.GPLVM)
    if latent:
        truth = curved_sheet(ROWS + NEW_ROWS, 12, noise=0)
    else:
        X, truth = BOREHOLE.runs(ROWS + NEW_ROWS)
        truth = truth / truth.std()
    y = truth + 0.05 * np.random.default_rng(0).standard_normal(truth.shape)
    data = [_own(each, ranks) for each in ([y] if latent else [X, y])]
    ranks.total(0)  # they start together
    seconds = timed(partial(model.fit, *data, distributed=not ranks.alone))[1]
    found = model.inverse_transform(model.encode(y[ROWS:])) if latent else model.predict(X[ROWS:])
    return {"seconds": seconds, "error": float(np.sqrt(np.mean((found - truth[ROWS:]) ** 2)))}


def _measure(result: str) -> None:
    """What each process runs."""
    ranks = ALONE
    if dist.is_torchelastic_launched():
        dist.init_process_group("gloo")
        assert dist.group.WORLD is not None
        ranks = Ranks.of(dist.group.WORLD, torch.device("cpu"))
    suq.SparseGP(4, "rbf").fit(*BOREHOLE.runs(30))  # imports, outside the timing
    measured = [_training(ranks), *(_fit(model, ranks) for model in MODELS)]
    if ranks.index == 0:
        Path(result).write_text(json.dumps(measured))
    if not ranks.alone:
        dist.destroy_process_group()


def _launch(launcher: list[str]) -> list[dict[str, Any]]:
    threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    env = os.environ | threads | {"GLOO_SOCKET_IFNAME": "lo"}
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "result.json")
        command = [sys.executable, *launcher, "-m", __name__, str(result)]
        subprocess.run(command, cwd=ROOT, env=env, check=True)
        return json.loads(result.read_text())


def _times(one: dict[str, Any], two: dict[str, Any]) -> list[str]:
    alone, shared = one["seconds"], two["seconds"]
    return [f"{alone:.1f} s", f"{shared:.1f} s", f"{alone / shared:.2f}x"]


def main() -> None:
    (one, two), *fits = zip(_launch([]), _launch(_TORCHRUN), strict=True)
    header = ["One process", "Two ranks", "Speed"]
    gaps = [
        f"{np.abs(np.subtract(one[key], two[key])).max() / np.abs(one[key]).max():.0e}"
        for key in ("bound", "gradient")
    ]
    table = partial(write_table, "many-processes")
    table("training", [*header, "Bounds differ by", "Gradients by"], [_times(one, two) + gaps])
    rows = [
        [f"`{model}`", *_times(*pair), ", ".join(f"{each['error']:.4f}" for each in pair)]
        for model, pair in zip(MODELS, fits, strict=True)
    ]
    table("fits", ["Model", *header, "RMSE of each"], rows)


if __name__ == "__main__":
    _measure(sys.argv[1])
