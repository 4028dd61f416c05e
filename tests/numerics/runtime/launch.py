"""Real processes that talk over loopback, forked from a server that has done the imports."""

import multiprocessing
import os
import pickle
import socket
import tempfile
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
import torch
import torch.distributed as dist

LOOPBACK = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
ON_LOOPBACK = {"GLOO_SOCKET_IFNAME": LOOPBACK, "NCCL_SOCKET_IFNAME": LOOPBACK}
SETUPS = [  # backend, ranks, device
    pytest.param("nccl", 1, "cuda", marks=pytest.mark.cuda),
    pytest.param("nccl", 1, "cpu", marks=pytest.mark.cuda),
    pytest.param("gloo", 2, "cuda", marks=pytest.mark.cuda),
]
_PATIENCE = 600  # seconds, after which a rank is taken to hang

_context = multiprocessing.get_context("spawn" if torch.cuda.is_available() else "forkserver")
_context.set_forkserver_preload(
    ["pytest", "surrogate_uq.io.archive"]
    + [f"surrogate_uq.models.{name}.estimator" for name in ("sparse", "deep", "gplvm")]
)


def _rank(work, rank, count, backend, folder):
    os.environ.update(ON_LOOPBACK)
    torch.set_num_threads(1)
    store = dist.FileStore(f"{folder}/store", count)
    dist.init_process_group(backend, store=store, rank=rank, world_size=count)
    try:
        outcome = pickle.loads(work)(rank)
    except Exception as error:
        outcome = error
    Path(folder, str(rank)).write_bytes(pickle.dumps(outcome))
    dist.destroy_process_group()


def outcomes(work, count=2, backend="gloo"):
    """For each rank, what `work(rank)` returned or raised, or else its exit code."""
    with tempfile.TemporaryDirectory() as folder:
        rest = count, backend, folder
        processes = [
            _context.Process(target=_rank, args=(cloudpickle.dumps(work), rank, *rest))
            for rank in range(count)
        ]
        try:
            for process in processes:
                process.start()
            for process in processes:
                process.join(_PATIENCE)
            assert not any(process.is_alive() for process in processes), "a rank hangs"
        finally:
            for process in filter(lambda process: process.is_alive(), processes):
                process.kill()
        files = [Path(folder, str(rank)) for rank in range(count)]
        return [
            pickle.loads(file.read_bytes()) if file.exists() else process.exitcode
            for file, process in zip(files, processes, strict=True)
        ]


def results(work, count=2, backend="gloo"):
    """What `work(rank)` returned on each rank."""
    found = outcomes(work, count, backend)
    for outcome in found:
        if isinstance(outcome, Exception):
            raise outcome
        assert not isinstance(outcome, int), f"a rank exited with code {outcome}"
    return found


def part(rows, rank, count=2):
    """A rank's rows. Each later rank has more than the one before."""
    ends = np.round(rows * (np.arange(count + 1) / count) ** 2).astype(int)
    return slice(ends[rank], ends[rank + 1])


def runs(rows, seed=0):
    """Sorted by the last input, so that no rank has a fair sample."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (rows, 2))
    X = X[X[:, -1].argsort()]
    return X, np.sin(3 * X[:, 0]) + X[:, 1] ** 2 + 0.05 * rng.standard_normal(rows)
