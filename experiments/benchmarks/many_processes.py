"""Whole fits on 100,000 rows: one plain process against two ranks, each with one thread."""

import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch.distributed as dist

import surrogate_uq as suq
from experiments.benchmarks.harness import ROOT, timed, write_table
from problems.borehole import BOREHOLE
from problems.manifolds import curved_sheet

ROWS, NEW_ROWS = 100_000, 1000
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


def _measure(model: Any, rank: int, ranks: int) -> tuple[float, float]:
    """The seconds of the fit, and its RMSE on new rows against their values without noise."""
    latent, rng = isinstance(model, suq.GPLVM), np.random.default_rng(0)
    if latent:
        truth = curved_sheet(ROWS + NEW_ROWS, 12, noise=0)
    else:
        X, truth = BOREHOLE.runs(ROWS + NEW_ROWS)
        truth = truth / truth.std()
    y = truth + 0.05 * rng.standard_normal(truth.shape)
    data = [each[:ROWS][rank::ranks] for each in ([y] if latent else [X, y])]
    suq.SparseGP(4, "rbf").fit(y[:30].reshape(30, -1), np.arange(30))  # imports, outside the timing
    if ranks > 1:
        dist.barrier()
    seconds = timed(partial(model.fit, *data, distributed=ranks > 1))[1]
    found = model.inverse_transform(model.encode(y[ROWS:])) if latent else model.predict(X[ROWS:])
    return seconds, float(np.sqrt(np.mean((found - truth[ROWS:]) ** 2)))


def _launch(launcher: list[str], index: int) -> list[float]:
    threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "result.json")
        command = [sys.executable, *launcher, "-m", __name__, str(index), str(result)]
        env = os.environ | threads | {"GLOO_SOCKET_IFNAME": "lo"}
        subprocess.run(command, cwd=ROOT, env=env, check=True)
        return json.loads(result.read_text())


def main() -> None:
    rows = []
    for index, model in enumerate(MODELS):
        (one, error), (two, their_error) = _launch([], index), _launch(_TORCHRUN, index)
        times = [f"{one:.1f} s", f"{two:.1f} s", f"{one / two:.2f}x"]
        rows.append([f"`{model}`", *times, f"{error:.4f}, {their_error:.4f}"])
    header = ["Model", "One process", "Two ranks", "Speed", "RMSE of each"]
    write_table("many-processes", "fits", header, rows)


def _as_rank(index: str, result: str) -> None:
    rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    if ranks > 1:
        dist.init_process_group("gloo")
    measured = _measure(MODELS[int(index)], rank, ranks)
    if rank == 0:
        Path(result).write_text(json.dumps(measured))
    if ranks > 1:
        dist.destroy_process_group()


if __name__ == "__main__":
    _as_rank(*sys.argv[1:])
