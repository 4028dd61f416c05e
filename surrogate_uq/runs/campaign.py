"""Spending a budget of simulator runs on a goal, without losing any."""

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from surrogate_uq.analysis.design import LARGEST_BATCH, next_runs
from surrogate_uq.analysis.goals import Goal
from surrogate_uq.analysis.inputs import Inputs
from surrogate_uq.analysis.space_filling import DESIGNS, farthest, space_filling
from surrogate_uq.io.archive import save
from surrogate_uq.io.atomic import replacing
from surrogate_uq.models.exact_gp import ExactGP
from surrogate_uq.models.options import require_choice, require_count
from surrogate_uq.models.surrogate import Surrogate
from surrogate_uq.numerics.tensors import Array
from surrogate_uq.runs import offline
from surrogate_uq.runs.book import Book
from surrogate_uq.runs.dispatch import executor_for, run_all
from surrogate_uq.runs.ledger import Ledger
from surrogate_uq.runs.outcome import Outcome
from surrogate_uq.runs.simulators import Function, Program

__all__ = ["Campaign", "Program"]

Progress = Callable[[str, float], None]
_FEWEST_TO_FIT = 3
_ROUNDS = 10  # batches that a budget is split into, by default


class Campaign:
    """A space-filling start, and then batches chosen by a surrogate, all kept in `folder`.

    Parameters
    ----------
    simulator
        A function of the inputs as keyword arguments, a `Program`, or None if the runs are made
        by other means and go through `suggest` and `tell`.
    inputs
        A dict of SciPy distributions, or an `Inputs`.
    budget
        The most runs to spend, failed ones included.
    goal, output, quantile, above, below
        What the runs are for, as in `suggest`.
    tolerance, relative_tolerance
        Stop early once half the width of the 95% interval is this small (or this share of the
        estimate) twice running. For the goal "accuracy", the interval's upper end is compared.
    start, design, batch
        The size and kind ("lhs" or "sobol") of the first design, and the size of later ones.
    model
        The surrogate to refit after each batch; an `ExactGP` by default.
    earlier
        Runs that exist already, as (X, y). They cost nothing of the budget.
    timeout
        Seconds that one run may take.
    """

    def __init__(
        self,
        simulator: Callable[..., Any] | Function | Program | None,
        inputs: Mapping[str, Any] | Inputs,
        folder: str | os.PathLike[str],
        *,
        budget: int | None = None,
        outputs: str | Sequence[str] = "y",
        goal: str | None = None,
        output: str | int | None = None,
        quantile: float | None = None,
        above: float | None = None,
        below: float | None = None,
        tolerance: float | None = None,
        relative_tolerance: float | None = None,
        start: int | None = None,
        design: str = "lhs",
        batch: int | None = None,
        model: Surrogate | None = None,
        earlier: tuple[Any, Any] | None = None,
        timeout: float | None = None,
        seed: int = 0,
    ) -> None:
        self.simulator = Function(simulator) if callable(simulator) else simulator
        if not isinstance(self.simulator, Function | Program | None):
            raise ValueError(f"simulator must be a function or a Program, not {simulator!r}")
        self.inputs = inputs if isinstance(inputs, Inputs) else Inputs(inputs)
        self.outputs = (outputs,) if isinstance(outputs, str) else tuple(outputs)
        self.goal = Goal.of(goal, output, quantile, above, below)
        self.ledger = Ledger(Path(folder).absolute())
        self.budget, self.start, self.design, self.batch = budget, start, design, batch
        self.tolerance, self.relative_tolerance = tolerance, relative_tolerance
        self.model, self.timeout, self.seed = ExactGP() if model is None else model, timeout, seed
        self._check_options()
        self.earlier = self._checked_runs(*(earlier or ([], [])))

    def _check_options(self) -> None:
        names = [*self.inputs.names, *self.outputs, offline.RUN, offline.STATUS]
        distinct = all(isinstance(name, str) for name in names) and len(set(names)) == len(names)
        if not (distinct and self.outputs and self._varying):
            raise ValueError(
                "a campaign needs an input that varies and an output, with names that differ from "
                f"each other and from 'run' and 'status'; got {names[:-2]}"
            )
        self.goal.columns(self.outputs)
        require_choice("design", self.design, DESIGNS)
        require_count("seed", self.seed, minimum=0)
        for name in ("budget", "start", "batch"):
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name))
        if (self.batch or 0) > LARGEST_BATCH:
            raise ValueError(f"batch must be at most {LARGEST_BATCH}, not {self.batch}")
        for name in ("tolerance", "relative_tolerance", "timeout"):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Real) and float(value) > 0):
                raise ValueError(f"{name} must be a positive number, not {value!r}")

    def _checked_runs(self, X: Any, y: Any) -> tuple[Array, Array]:
        def matrix(table: Any, names: tuple[str, ...]) -> Array:
            table = table[list(names)] if hasattr(table, "columns") else table
            return np.array(table, dtype=np.float64).reshape(len(X), len(names))

        try:
            return matrix(X, self.inputs.names), matrix(y, self.outputs)
        except (KeyError, ValueError) as error:
            raise ValueError(f"earlier runs need every input and output: {error}") from None

    @property
    def _varying(self) -> tuple[str, ...]:
        marginals = self.inputs.marginals
        return tuple(name for name in marginals if not isinstance(marginals[name], Real))

    @contextmanager
    def _open(self) -> Iterator[Book]:
        with self.ledger.locked():
            yield Book(self.ledger, self.inputs.names, self.outputs)

    def run(
        self,
        executor: Executor | str | None = None,
        *,
        workers: int | None = None,
        retry_failed: bool = False,
        same_simulator: bool = False,
        progress: Progress = lambda label, fraction: None,
    ) -> Outcome:
        """Run until the budget or the tolerance is reached, resuming whatever is in the folder.

        `executor` is a `concurrent.futures` executor or the address of a Dask scheduler; by
        default, `workers` local processes run at once. `same_simulator` vouches that an edited
        simulator still gives the results already recorded.
        """
        if self.simulator is None or self.budget is None:
            raise ValueError("running a campaign needs a simulator and a budget")
        if workers is not None:
            require_count("workers", workers)
        self.simulator.check(self.inputs.names, self._varying, self.outputs)
        with self._open() as book, executor_for(executor, workers) as pool:
            self._resume(book, self.simulator.fingerprint(), retry_failed, same_simulator)
            usual = min(max(math.ceil(self.budget / _ROUNDS), workers or 1), LARGEST_BATCH)
            while True:
                if (lacking := min(self._start_size(), self.budget) - len(book)) > 0:
                    book.add(self._fill_space(book, lacking))
                self._run_pending(book, pool, progress)
                size = min(self.batch or usual, self.budget - len(book))
                progress(f"fitting to {len(book.completed)} runs", len(book.results) / self.budget)
                if (model := self._fit(book)) is None:
                    if size <= 0 or not book.completed:
                        raise ValueError(self._too_few(book))
                else:
                    outcome = self._assess(book, model, self.budget)
                    if size <= 0 or outcome.stop == "tolerance":
                        return outcome
                book.add(self._choose(book, model, size))

    def suggest(self, n: int | None = None) -> offline.Batch:
        """Plan `n` more runs, to be made by other means. Those still pending are allowed for."""
        if n is not None:
            require_count("n", n)
        with self._open() as book:
            model = self._fit(book)
            n = n or (0 if model or len(book) else self._start_size()) or self.batch or 8
            left = n if self.budget is None else self.budget - len(book)
            if left <= 0:
                raise ValueError(f"the budget of {self.budget} runs is all planned; raise it")
            return self._batch(book, book.add(self._choose(book, model, min(n, left))))

    def pending(self) -> offline.Batch:
        """The planned runs that have no result yet."""
        with self._open() as book:
            return self._batch(book, book.pending)

    def tell(self, runs: ArrayLike, y: ArrayLike, X: ArrayLike | None = None) -> int:
        """Record results by run number, in any order; NaN marks a failed run. Return how many
        were new. `X` gives the inputs as they were really set, if they were rounded.
        """
        numbers = np.ravel(runs).tolist()
        unknown = np.full((len(numbers), len(self.inputs.names)), np.nan)
        try:
            inputs, outputs = self._checked_runs(unknown if X is None else X, y)
        except ValueError:
            raise ValueError(f"each of the {len(numbers)} runs needs {self.outputs}") from None
        with self._open() as book:
            spread = self.inputs.sample(256).std(0)
            count = offline.take_results(book, numbers, inputs, outputs, spread)
            self._write_table(book)
        return count

    def outcome(self) -> Outcome | None:
        """The estimate from the results so far; None if they are too few."""
        with self._open() as book:
            model = self._fit(book)
            return model and self._assess(book, model, self.budget or len(book))

    def _batch(self, book: Book, runs: list[int]) -> offline.Batch:
        return offline.Batch(runs, book.X(runs), self.inputs.names, self.outputs)

    def _resume(self, book: Book, fingerprint: str, retry_failed: bool, same: bool) -> None:
        if book.plan["simulator"] not in (None, fingerprint) and book.completed and not same:
            raise ValueError(
                f"the simulator has changed since the runs in {self.ledger.folder} were made. Use "
                "another folder or, if their results still hold, --same-simulator "
                "(same_simulator=True)"
            )
        book.plan["simulator"] = fingerprint
        book.save()
        self.ledger.stop_request.unlink(missing_ok=True)
        if retry_failed or not book.completed:  # if all have failed, the set-up was at fault
            book.reopen(book.failed)

    def _start_size(self) -> int:
        if self.start is not None:
            return self.start
        usual = max(10 * len(self._varying), 12)
        size = usual if self.budget is None else min(usual, max(self.budget * 2 // 5, 6))
        return max(size - len(self.earlier[0]), 0)

    def _run_pending(self, book: Book, pool: Executor, progress: Progress) -> None:
        assert self.simulator is not None and self.budget is not None
        runs = book.pending[: max(self.budget - len(book.results), 0)]
        whole = [hasattr(m, "pmf") or isinstance(m, int) for m in self.inputs.marginals.values()]
        jobs = []
        for run, x in zip(runs, book.X(runs).tolist(), strict=True):
            values = (int(v) if w and v.is_integer() else v for v, w in zip(x, whole, strict=True))
            inputs = dict(zip(self.inputs.names, values, strict=True))
            jobs.append(self.simulator.job(self.ledger, run, inputs, self.outputs, self.timeout))
        for job in run_all(pool, jobs):
            book.refresh([job.run])
            progress(f"{len(book.results)} of {self.budget} runs", len(book.results) / self.budget)
        self._write_table(book)

    def _write_table(self, book: Book) -> None:
        path = self.ledger.folder / "runs.csv"
        with replacing(path) as temporary, temporary.open("w", encoding="utf-8") as file:
            offline.write_runs(book, file)

    def _too_few(self, book: Book) -> str:
        message = f"{len(book.completed)} of {len(book.results)} runs completed, too few to go on"
        if not book.failed:
            return f"{message}; raise the budget"
        run = book.failed[0]
        result, folder = book.results[run], self.ledger.run_folder(run)
        return f"{message}. Run {run}, in {folder}: {result.status} ({result.reason})"

    def _runs(self, book: Book) -> tuple[Array, Array, Array]:
        """The inputs and outputs of all completed runs, and the inputs of the failed ones."""
        (X, y), runs = self.earlier, book.completed
        good = np.isfinite(y).all(1)
        failed = np.vstack([X[~good], book.X(book.failed)])
        return np.vstack([X[good], book.X(runs)]), np.vstack([y[good], book.y(runs)]), failed

    def _fit(self, book: Book) -> Surrogate | None:
        import pandas as pd

        X, y, _ = self._runs(book)
        if len(X) < _FEWEST_TO_FIT:
            return None
        if np.array_equal(X, getattr(self.model, "X_train_", ())) and np.array_equal(
            y, self.model.y_train_.reshape(len(X), -1)
        ):
            return self.model
        outputs = pd.DataFrame(y, columns=self.outputs).squeeze("columns")
        return clone(self.model).fit(pd.DataFrame(X, columns=self.inputs.names), outputs)

    def _fill_space(self, book: Book, n: int) -> Array:
        tails, taken = self.goal.name == "probability", book.X(range(1, len(book) + 1))
        taken = np.vstack([self.earlier[0], taken])
        if not len(taken):
            return space_filling(self.inputs, n, self.design, tails=tails, random_state=self.seed)
        pool = space_filling(
            self.inputs, 8 * n + 64, "sobol", tails=tails, random_state=self._rng(book)
        )
        return farthest(pool, taken, n)

    def _rng(self, book: Book) -> np.random.Generator:
        """Depends on the runs planned, so that a resumed campaign chooses what it would have."""
        return np.random.default_rng([self.seed, len(book)])

    def _choose(self, book: Book, model: Surrogate | None, n: int) -> Array:
        if model is None:
            return self._fill_space(book, n)
        pending, failed = book.X(book.pending), self._runs(book)[2]
        return next_runs(model, self.inputs, n, self.goal, pending, failed, self._rng(book))

    def _allowed(self, value: float) -> float | None:
        relative = self.relative_tolerance and self.relative_tolerance * abs(value)
        return max(self.tolerance or 0, relative or 0) or None

    def _narrow(self, step: Mapping[str, Any]) -> bool:
        """An interval of no width comes from runs that were all equal, and proves nothing."""
        width = step["upper"] - step["lower"]
        error = step["upper"] if self.goal.name == "accuracy" else width / 2
        informed = step["varies"] and width > 0 and step["value"] != 0
        return informed and error <= (self._allowed(step["value"]) or 0)

    def _assess(self, book: Book, model: Surrogate, budget: int) -> Outcome:
        """Estimate the goal, add that to the history, and save the outcome."""
        estimate = self.goal.estimate(model, self.inputs, self.seed)
        label, spent = self.goal.label(self.outputs), len(book.results)
        lower, upper = map(float, estimate.interval(0.95))
        _, y, failed = self._runs(book)
        step = {"goal": label, "runs": spent, "value": float(estimate.value)}
        varies = bool(np.ptp(y[:, self.goal.columns(self.outputs)], axis=0).any())
        step |= {"lower": lower, "upper": upper, "varies": varies}
        steps = [s for s in book.plan["steps"] if s["goal"] == label and s["runs"] < spent] + [step]
        book.plan["steps"] = steps
        book.plan.setdefault("start", len(book.completed))
        book.save()
        reached = len(steps) > 1 and all(map(self._narrow, steps[-2:]))
        outcome = Outcome(
            goal=self.goal,
            estimate=estimate,
            stop="tolerance" if reached else "budget" if spent >= budget else "unfinished",
            runs=spent,
            budget=budget,
            tolerance=self._allowed(float(estimate.value)),
            history=np.array([[s[k] for k in ("runs", "value", "lower", "upper")] for s in steps]),
            model=model,
            inputs=self.inputs,
            start=len(y) - len(book.completed) + book.plan["start"],
            failed=failed,
            failures={
                run: f"{book.results[run].status}: {book.results[run].reason}"
                for run in book.failed
            },
        )
        save(outcome, self.ledger.folder / "campaign.h5")
        return outcome
