"""Spending a budget of simulator runs on a goal, without losing any."""

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from surrogate_uq.analysis.columns import named_column
from surrogate_uq.analysis.design.goals import make_goal
from surrogate_uq.analysis.design.suggest import LARGEST_BATCH
from surrogate_uq.analysis.inputs import Inputs
from surrogate_uq.analysis.space_filling import DESIGNS
from surrogate_uq.core.options import require_choice, require_count, require_positive
from surrogate_uq.core.progress import Progress, silent
from surrogate_uq.core.runs import Runs
from surrogate_uq.core.surrogate import Surrogate
from surrogate_uq.core.units import Units
from surrogate_uq.io.archive import ArchiveError, archive_image, save
from surrogate_uq.io.failure_codes import Declared
from surrogate_uq.io.ownership import archive_of
from surrogate_uq.models.exact.estimator import ExactGP
from surrogate_uq.numerics.tensors import Array
from surrogate_uq.runs import offline
from surrogate_uq.runs.convergence import Tolerance, assess
from surrogate_uq.runs.dispatch import executor_for, run_all
from surrogate_uq.runs.ledger import Ledger
from surrogate_uq.runs.outcome import Outcome
from surrogate_uq.runs.planner import Planner
from surrogate_uq.runs.simulators import Function, Program
from surrogate_uq.runs.state import CampaignState

_ROUNDS = 10  # batches that a budget is split into, by default


def _if_given(require: Callable[[str, object], None], **options: object) -> None:
    for name, value in options.items():
        if value is not None:
            require(name, value)


def _too_few(state: CampaignState) -> str:
    message = f"{len(state.completed)} of {len(state.results)} runs completed, too few to go on"
    if not state.failed:
        return f"{message}; raise the budget"
    run = state.failed[0]
    result, folder = state.judged[run], state.ledger.run_folder(run)
    return f"{message}. Run {run}, in {folder}: {result.status} ({result.reason})"


class Campaign:
    """A space-filling start, and then batches chosen by a surrogate, all kept in `folder`.

    Parameters
    ----------
    simulator
        A function of the inputs as keyword arguments, a `Program`, or None if the runs are made
        by other means and go through `suggest` and `tell`.
    inputs
        A dict of SciPy distributions, or an `Inputs`.
    folder
        Where the runs, their results and the outcome are kept. A campaign resumes from it.
    outputs
        The name of the simulator's output, or their names.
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
        The surrogate to refit after each batch; an `ExactGP` by default. It sets the device.
    earlier
        Runs that exist already, as (X, y) or from `select_runs`. They cost nothing of the budget.
    timeout
        Seconds that one run may take.
    seed
        Of the designs and the estimates.
    failed_values, real_values
        Output values that mark a failed run, and repeated values that do not. Codes such as
        -9999 are found without being named.
    finished
        For status columns of tables that come back, the value or values of a finished run.

    Examples
    --------
    >>> from scipy import stats
    >>> import surrogate_uq as suq
    >>> quick = suq.ExactGP("rbf", hyperparameters="map")
    >>> campaign = suq.Campaign(None, {"x": stats.uniform()}, "lab", goal="mean", model=quick)
    >>> batch = campaign.suggest(8)
    >>> campaign.tell(batch.runs, batch.X[:, 0] ** 2)
    8
    >>> round(float(campaign.outcome().estimate), 2)
    0.33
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
        earlier: tuple[Any, Any] | Runs | None = None,
        timeout: float | None = None,
        seed: int = 0,
        failed_values: Sequence[float] = (),
        real_values: Sequence[float] = (),
        finished: Mapping[str, Any] | None = None,
    ) -> None:
        self.simulator = Function(simulator) if callable(simulator) else simulator
        if not isinstance(self.simulator, Function | Program | None):
            raise ValueError(f"simulator must be a function or a Program, not {simulator!r}")
        self.inputs = inputs if isinstance(inputs, Inputs) else Inputs(inputs)
        self.outputs = (outputs,) if isinstance(outputs, str) else tuple(outputs)
        self._check_names()
        aim = make_goal(goal, output, quantile, above, below)
        if not aim.overall:
            aim = replace(aim, output=named_column(self.outputs, output))
        require_choice("design", design, DESIGNS)
        require_count("seed", seed, minimum=0)
        _if_given(require_count, budget=budget, start=start, batch=batch)
        if (batch or 0) > LARGEST_BATCH:
            raise ValueError(f"batch must be at most {LARGEST_BATCH}, not {batch}")
        _if_given(
            require_positive,
            tolerance=tolerance,
            relative_tolerance=relative_tolerance,
            timeout=timeout,
        )
        self.budget, self.start, self.batch, self.timeout = budget, start, batch, timeout
        self.tolerance = Tolerance(tolerance, relative_tolerance)
        self.ledger = Ledger(Path(folder).absolute())
        model = ExactGP() if model is None else model
        if not isinstance(earlier, Runs):
            earlier = Runs.of(
                self.inputs.names, self.outputs, *self._checked_runs(*(earlier or ([], [])))
            )
        if (earlier.input_names, earlier.output_names) != (self.inputs.names, self.outputs):
            raise ValueError(f"earlier runs must be of {self.inputs.names} and {self.outputs}")
        self.earlier, self.declared = earlier, Declared.of(failed_values, real_values, finished)
        self.planner = Planner(self.inputs, aim, model, design, seed)

    def _check_names(self) -> None:
        names = [*self.inputs.names, *self.outputs, offline.RUN, offline.STATUS]
        distinct = all(isinstance(name, str) for name in names) and len(set(names)) == len(names)
        if not (distinct and self.outputs and self._varying):
            raise ValueError(
                "a campaign needs an input that varies and an output, with names that differ from "
                f"each other and from 'run' and 'status'; got {names[:-2]}"
            )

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
    def _open(self) -> Iterator[CampaignState]:
        """The campaign's runs, once it is known that all that follows from them can be saved."""
        try:
            archive_image({"inputs": self.inputs, "model": clone(self.planner.model)})
        except ArchiveError as error:
            raise ArchiveError(f"this campaign's outcome could not be saved: {error}") from None
        archive_of("campaign_outcome").check(self.ledger.archive)
        with self.ledger.locked():
            state = CampaignState(self.ledger, self.earlier, self.declared)
            if self.ledger.runs_table.exists():
                offline.write_runs(state)  # which refuses a file that is not the campaign's own
            state.take_units(self.earlier.units, "the table of earlier runs")
            yield state

    def run(
        self,
        executor: Executor | str | None = None,
        *,
        workers: int | None = None,
        retry_failed: bool = False,
        same_simulator: bool = False,
        progress: Progress = silent,
    ) -> Outcome:
        """Run until the budget or the tolerance is reached, resuming whatever is in the folder.

        Parameters
        ----------
        executor
            A `concurrent.futures` executor, or the address of a Dask scheduler.
        workers
            Without an executor, how many local processes run at once.
        retry_failed
            Whether to make the failed runs again.
        same_simulator
            Vouches that an edited simulator still gives the results already recorded.
        progress
            Called with a label and the fraction of the budget that is spent.

        Returns
        -------
        Outcome
            The goal's `estimate`, the `model`, and the reason to `stop`.
        """
        if self.simulator is None or self.budget is None:
            raise ValueError("running a campaign needs a simulator and a budget")
        _if_given(require_count, workers=workers)
        self.simulator.check(self.inputs.names, self._varying, self.outputs)
        with self._open() as state, executor_for(executor, workers) as pool:
            self._resume(state, self.simulator.fingerprint(), retry_failed, same_simulator)
            usual = min(max(math.ceil(self.budget / _ROUNDS), workers or 1), LARGEST_BATCH)
            while True:
                if (lacking := min(self._start_size(), self.budget) - len(state)) > 0:
                    state.add(self.planner.choose(state, None, lacking))
                self._run_pending(state, pool, progress)
                size = min(self.batch or usual, self.budget - len(state))
                progress(
                    f"fitting to {len(state.completed)} runs", len(state.results) / self.budget
                )
                if (model := self.planner.fit(state)) is None:
                    if size <= 0 or not state.completed:
                        raise ValueError(_too_few(state))
                else:
                    outcome = self._assess(state, model)
                    if size <= 0 or outcome.stop == "tolerance":
                        return outcome
                state.add(self.planner.choose(state, model, size))

    def suggest(self, n: int | None = None) -> offline.Batch:
        """Plan `n` more runs, to be made by other means. Those still pending are allowed for.

        Parameters
        ----------
        n
            How many; by default, a first design or a batch.

        Returns
        -------
        Batch
            The numbers of the `runs`, and their inputs `X`.
        """
        _if_given(require_count, n=n)
        with self._open() as state:
            model = self.planner.fit(state)
            n = n or (0 if model or len(state) else self._start_size()) or self.batch or 8
            left = n if self.budget is None else self.budget - len(state)
            if left <= 0:
                raise ValueError(f"the budget of {self.budget} runs is all planned; raise it")
            return self._batch(state, state.add(self.planner.choose(state, model, min(n, left))))

    def pending(self) -> offline.Batch:
        """Return the `Batch` of planned runs that have no result yet."""
        with self._open() as state:
            return self._batch(state, state.pending)

    def tell(
        self,
        runs: ArrayLike,
        y: ArrayLike,
        X: ArrayLike | None = None,
        *,
        units: Units | None = None,
    ) -> int:
        """Record the results of planned runs, in any order.

        Parameters
        ----------
        runs
            Their numbers.
        y
            Their outputs. NaN marks a failed run.
        X
            Their inputs as they were really set, if they were rounded.
        units
            Those that their table states. Others than the campaign has seen are refused.

        Returns
        -------
        int
            How many of the results were new.
        """
        numbers = np.ravel(runs).tolist()
        unknown = np.full((len(numbers), len(self.inputs.names)), np.nan)
        try:
            inputs, outputs = self._checked_runs(unknown if X is None else X, y)
        except ValueError:
            raise ValueError(f"each of the {len(numbers)} runs needs {self.outputs}") from None
        with self._open() as state:
            spread = self.inputs.sample(256).std(0)
            state.take_units(units or Units(), "the table of results")
            count = offline.take_results(state, numbers, inputs, outputs, spread)
            state.save()
            offline.write_runs(state)
        return count

    def outcome(self) -> Outcome | None:
        """Return the `Outcome` of the results so far, or None if they are too few."""
        with self._open() as state:
            model = self.planner.fit(state)
            return model and self._assess(state, model)

    def _batch(self, state: CampaignState, runs: list[int]) -> offline.Batch:
        return offline.Batch(runs, state.X(runs), self.inputs.names, self.outputs)

    def _resume(
        self, state: CampaignState, fingerprint: str, retry_failed: bool, same: bool
    ) -> None:
        if state.plan["simulator"] not in (None, fingerprint) and state.completed and not same:
            raise ValueError(
                f"the simulator has changed since the runs in {self.ledger.folder} were made. Use "
                "another folder or, if their results still hold, --same-simulator "
                "(same_simulator=True)"
            )
        state.plan["simulator"] = fingerprint
        state.save()
        self.ledger.stop_request.unlink(missing_ok=True)
        if retry_failed or not state.completed:  # if all have failed, the set-up was at fault
            state.reopen(state.failed)
            offline.write_runs(state)

    def _start_size(self) -> int:
        if self.start is not None:
            return self.start
        usual = max(10 * len(self._varying), 12)
        size = usual if self.budget is None else min(usual, max(self.budget * 2 // 5, 6))
        return max(size - len(self.earlier.attempted), 0)

    def _run_pending(self, state: CampaignState, pool: Executor, progress: Progress) -> None:
        assert self.simulator is not None and self.budget is not None
        runs = state.pending[: max(self.budget - len(state.results), 0)]
        whole = [hasattr(m, "pmf") or isinstance(m, int) for m in self.inputs.marginals.values()]
        jobs = []
        for run, x in zip(runs, state.X(runs).tolist(), strict=True):
            values = (int(v) if w and v.is_integer() else v for v, w in zip(x, whole, strict=True))
            inputs = dict(zip(self.inputs.names, values, strict=True))
            jobs.append(self.simulator.job(self.ledger, run, inputs, self.outputs, self.timeout))
        for job in run_all(pool, jobs):
            state.refresh([job.run])
            progress(
                f"{len(state.results)} of {self.budget} runs", len(state.results) / self.budget
            )
        offline.write_runs(state)

    def _assess(self, state: CampaignState, model: Surrogate) -> Outcome:
        outcome = assess(state, self.planner, model, self.tolerance, self.budget)
        save(outcome, self.ledger.archive)
        return outcome
