"""Handing runs to an executor."""

from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, ThreadPoolExecutor, wait
from contextlib import contextmanager

from joblib import cpu_count  # which allows for CPU affinity and a container's quota

from surrogate_uq.runs.supervisor import Job, execute

_ATTEMPTS = 3
_MOST_WORKERS = 8  # by default; simulators are often parallel themselves


@contextmanager
def executor_for(executor: Executor | str | None, workers: int | None) -> Iterator[Executor]:
    """The given executor, that of the Dask scheduler at an address, or local processes."""
    if executor is None:
        # Each run is a process of its own; these threads only start them and wait.
        with ThreadPoolExecutor(workers or min(cpu_count(), _MOST_WORKERS)) as pool:
            yield pool
    elif isinstance(executor, str):
        try:
            from distributed import Client
        except ImportError as error:
            raise ImportError("a scheduler needs Dask: install the 'dask' extra") from error
        with Client(executor, set_as_default=False) as client:
            yield client.get_executor(pure=False)
    else:
        yield executor


def run_all(executor: Executor, jobs: Sequence[Job]) -> Iterator[Job]:
    """Yield each job once its result is on disk.

    A run that is lost with its worker says nothing about the simulator, and is sent again.
    """
    futures = {executor.submit(execute, job): job for job in jobs}
    attempts: Counter[int] = Counter()
    try:
        while futures:
            for future in wait(futures, return_when=FIRST_COMPLETED).done:
                job = futures.pop(future)
                if job.ledger.result(job.run) is not None:
                    yield job
                elif future.cancelled():
                    raise ChildProcessError(
                        f"run {job.run} was cancelled, as happens when the scheduler is lost; the "
                        "finished runs are kept, and the campaign can be resumed"
                    )
                elif (error := future.exception()) is None:  # the worker has a disk of its own
                    job.ledger.record(job.run, future.result())
                    yield job
                elif attempts[job.run] + 1 < _ATTEMPTS:
                    attempts[job.run] += 1
                    futures[executor.submit(execute, job)] = job
                else:
                    raise ChildProcessError(f"{error}; the campaign can be resumed") from error
    except KeyboardInterrupt:
        jobs[0].ledger.stop_request.touch()
        raise
    finally:
        for future in futures:
            future.cancel()
