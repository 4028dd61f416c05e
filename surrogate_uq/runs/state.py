"""The runs of a campaign in memory, kept in step with its folder."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from surrogate_uq.analysis.columns import plain_rows
from surrogate_uq.core.columns import Columns
from surrogate_uq.core.messages import Guess
from surrogate_uq.core.runs import Runs
from surrogate_uq.core.units import Units
from surrogate_uq.io.failure_codes import Declared, find_codes
from surrogate_uq.numerics.tensors import Array
from surrogate_uq.runs.ledger import Ledger, Result


class CampaignState:
    """To be used while the ledger is locked.

    `results` are as the simulator gave them. Failure codes are judged anew from all of them and
    the `earlier` runs, so a value that is later declared real loses nothing.
    """

    def __init__(self, ledger: Ledger, columns: Columns, earlier: Runs, declared: Declared) -> None:
        self.ledger, self.columns, self.earlier, self.declared = ledger, columns, earlier, declared
        self.inputs, self.outputs = list(earlier.input_names), list(earlier.output_names)
        names = {"inputs": sorted(self.inputs), "outputs": sorted(self.outputs)}
        new: dict[str, Any] = {**names, "simulator": None, "runs": [], "steps": []}
        self.plan: dict[str, Any] = ledger.read_plan() or new
        self.results: dict[int, Result] = {}
        self.refresh(self.planned)
        if any(self.plan[kind] != names[kind] for kind in names):
            if (
                any(r.completed for r in self.results.values())
                or self.plan["inputs"] != names["inputs"]
            ):
                raise ValueError(
                    f"{ledger.folder} holds runs of {self.plan['inputs']} -> "
                    f"{self.plan['outputs']}, not of {names['inputs']} -> {names['outputs']}; "
                    "use another folder"
                )
            self.plan |= names
        try:
            self.X(self.planned)
        except ValueError as error:
            raise ValueError(
                f"{ledger.folder} holds runs that these inputs do not allow: {error}. Keep that "
                "level, with a probability of 0 if it is to get no more runs, or use another folder"
            ) from None

    def __len__(self) -> int:
        return len(self.plan["runs"])

    def refresh(self, runs: Iterable[int]) -> None:
        self.results |= {run: found for run in runs if (found := self.ledger.result(run))}

    def save(self) -> None:
        self.ledger.write_plan(self.plan)

    def add(self, X: Array) -> list[int]:
        """Plan these runs, and return their numbers."""
        self.plan["runs"] += plain_rows(self.columns, X)
        self.save()
        return list(self.planned[len(self) - len(X) :])

    def record(self, run: int, result: Result) -> None:
        self.ledger.record(run, result)
        self.results[run] = result

    def reopen(self, runs: Iterable[int]) -> None:
        for run in runs:
            self.ledger.forget(run)
            del self.results[run]

    @property
    def planned(self) -> range:
        return range(1, len(self) + 1)

    @property
    def pending(self) -> list[int]:
        return [run for run in self.planned if run not in self.results]

    def _with_earlier(self) -> tuple[Array, Array, Array, list[Guess]]:
        """Inputs, outputs and failure codes: of the completed earlier runs, then of the results."""
        runs = sorted(self.results)
        X, y = np.vstack([self.earlier.X, self.X(runs)]), np.vstack([self.earlier.y, self.y(runs)])
        return X, y, *find_codes(X, y, self.outputs, self.declared)

    @property
    def known(self) -> Runs:
        """The earlier runs, and then the campaign's own."""
        X, y, codes, guesses = self._with_earlier()
        y = np.where(np.isnan(codes)[:, None], y, np.nan)
        runs = Runs.of(self.inputs, self.outputs, X, y, self.columns.levels)
        failed = np.vstack([self.earlier.failed, runs.failed])
        told = tuple(dict.fromkeys([*self.earlier.guesses, *guesses]))
        return replace(runs, failed=failed, units=self.units, guesses=told)

    @property
    def judged(self) -> dict[int, Result]:
        """The results, with those that hold a failure code marked as failed."""
        codes = self._with_earlier()[2][len(self.earlier.y) :]
        return {
            run: result
            if np.isnan(code)
            else replace(result, status="no result", reason=f"it gave the failure code {code:g}")
            for (run, result), code in zip(sorted(self.results.items()), codes, strict=True)
        }

    @property
    def completed(self) -> list[int]:
        return [run for run, result in self.judged.items() if result.completed]

    @property
    def failed(self) -> list[int]:
        return [run for run, result in self.judged.items() if not result.completed]

    @property
    def units(self) -> Units:
        return Units(**self.plan.get("units", {}))

    def take_units(self, units: Units, source: str) -> None:
        """Remember further units, which must agree with those that the campaign has."""
        self.plan["units"] = vars(self.units.joined(units, source))

    def X(self, runs: Sequence[int]) -> Array:
        """The inputs that were run, or else those that were planned."""
        rows = [
            self.results[run].inputs if run in self.results else self.plan["runs"][run - 1]
            for run in runs
        ]
        cells = ((column, [row[column.name] for row in rows]) for column in self.columns)
        return np.column_stack(
            [c.encode(x) if c.kind == "categorical" else np.array(x, np.float64) for c, x in cells]
        )

    def y(self, runs: Sequence[int]) -> Array:
        """The outputs, with NaN for runs that have none."""
        rows = [self.results[run].outputs if run in self.results else {} for run in runs]
        values = [[row.get(name, np.nan) for name in self.outputs] for row in rows]
        return np.array(values, dtype=np.float64).reshape(len(rows), len(self.outputs))
