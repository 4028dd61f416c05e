"""Runs a peer in its own environment, and writes measured tables into the docs."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")

ROOT = Path(__file__).resolve().parents[2]
_CALL = """
import importlib, json, sys
import numpy as np
module, function, folder = sys.argv[1:]
arguments = json.load(open(f"{folder}/options.json")) | dict(np.load(f"{folder}/arrays.npz"))
np.savez(f"{folder}/result.npz", **getattr(importlib.import_module(module), function)(**arguments))
"""


def _call(python: str, module: str, function: str, arguments: dict[str, Any]) -> dict[str, Any]:
    arrays = {name: value for name, value in arguments.items() if isinstance(value, np.ndarray)}
    options = {name: value for name, value in arguments.items() if name not in arrays}
    # A forced, older OpenBLAS kernel would slow the peers that run on NumPy.
    env = {
        name: value
        for name, value in os.environ.items()
        if name not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    }
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "arrays.npz"), allow_pickle=False, **arrays)
        Path(folder, "options.json").write_text(json.dumps(options))
        subprocess.run(
            [python, "-c", _CALL, module, function, folder], cwd=ROOT, env=env, check=True
        )
        with np.load(Path(folder, "result.npz")) as result:
            return {name: result[name][()] for name in result}


def peer(target: str, **arguments: Any) -> dict[str, Any]:
    """Call "module.function" of experiments/benchmarks/peers in the peers' environment.

    Arguments are arrays or JSON values. The function times itself, and returns a dict of numbers
    and arrays.
    """
    python = os.environ.get("SURROGATE_UQ_PEERS", str(ROOT / ".peers/bin/python"))
    if not Path(python).exists():
        raise SystemExit(
            "no environment for the peers: run `make peers`, or set SURROGATE_UQ_PEERS"
        )
    module, function = target.rsplit(".", 1)
    return _call(python, f"experiments.benchmarks.peers.{module}", function, arguments)


def in_new_process(module: str, function: str, **arguments: Any) -> dict[str, Any]:
    """Call one of our own functions as `peer` does, so that its peak memory is its own."""
    return _call(sys.executable, module, function, arguments)


def peak_gb() -> float:
    """This process's peak memory, by Linux's count. getrusage would include its parent's."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 2**20


def timed(work: Callable[[], T], repeats: int = 1) -> tuple[T, float]:
    """The result of `work`, and the median of its wall-clock seconds."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - start)
    return result, float(np.median(seconds))


def write_table(page: str, key: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print a table, and put it between the `<!-- key -->` marks in docs/figures/PAGE.md."""
    lines = [header, ["---"] * len(header), *rows]
    table = "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
    print(table, flush=True)
    path = ROOT / "docs/figures" / f"{page}.md"
    start, end = f"<!-- {key} -->", f"<!-- /{key} -->"
    text = path.read_text() if path.exists() else ""
    if start not in text:
        text += f"\n{start}\n{end}\n"
    path.write_text(f"{text.partition(start)[0]}{start}\n{table}\n{end}{text.partition(end)[2]}")
