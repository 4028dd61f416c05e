"""A simulator's processes: the environment that they start in, and ending every one of them."""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

_THREADS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_NANNY = ("MALLOC_TRIM_THRESHOLD_", "65536")  # Dask's nanny sets this, and each of those to 1
_GRACE = 5.0  # seconds for an MPI launcher to end its ranks on other hosts
_PR_SET_CHILD_SUBREAPER = 36


def own_thread_counts() -> dict[str, str]:
    """What the user has set. A Dask cluster that this process started has changed `os.environ`."""
    variables = dict(os.environ)
    if _NANNY in variables.items():
        with contextlib.suppress(OSError):
            at_start = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
            variables = dict(entry.partition("=")[::2] for entry in at_start)
    return {name: variables[name] for name in _THREADS if name in variables}


def environment(threads: Mapping[str, str]) -> dict[str, str]:
    """The worker's own, with the campaign's `threads` in the place of Dask's single one."""
    if _NANNY not in os.environ.items():
        return dict(os.environ)
    imposed = {_NANNY, *((name, "1") for name in _THREADS)}
    return {**threads, **dict(os.environ.items() - imposed)}


def adopt_orphans() -> None:
    """On Linux, make this process the parent of any descendant whose own parent ends."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _children() -> Iterator[int]:
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):
            if int(path.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                yield int(path.parent.name)


def _signal_group(process: "subprocess.Popen[bytes]", number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, number)


def end_run(process: "subprocess.Popen[bytes]") -> None:
    """End the leader of a process group, and what it has started.

    MPI launchers give ranks groups of their own, which only the launcher or an adoptive parent can
    reach. A daemon that a successful run leaves on purpose, such as a licence server, stays.
    """
    succeeded = process.poll() == 0
    if process.returncode is None:
        _signal_group(process, signal.SIGTERM)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE)
    _signal_group(process, signal.SIGKILL)
    process.wait()
    beyond_reach: set[int] = set()
    while not succeeded and (orphans := set(_children()) - beyond_reach):
        for pid in orphans:
            try:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
            except OSError:
                beyond_reach.add(pid)
