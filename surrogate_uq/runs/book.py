"""The runs of a campaign in memory, kept in step with its folder."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from surrogate_uq.numerics.tensors import Array
from surrogate_uq.runs.ledger import Ledger, Result


class Book:
    """To be used while the ledger is locked."""

    def __init__(self, ledger: Ledger, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        self.ledger, self.inputs, self.outputs = ledger, list(inputs), list(outputs)
        names = {"inputs": sorted(inputs), "outputs": sorted(outputs)}
        new = {**names, "simulator": None, "runs": [], "steps": []}
        self.plan: dict[str, Any] = ledger.read_plan() or new
        self.results: dict[int, Result] = {}
        self.refresh(self.planned)
        if any(self.plan[kind] != names[kind] for kind in names):
            if self.completed or self.plan["inputs"] != names["inputs"]:
                raise ValueError(
                    f"{ledger.folder} holds runs of {self.plan['inputs']} -> "
                    f"{self.plan['outputs']}, not of {names['inputs']} -> {names['outputs']}; "
                    "use another folder"
                )
            self.plan |= names

    def __len__(self) -> int:
        return len(self.plan["runs"])

    def refresh(self, runs: Iterable[int]) -> None:
        self.results |= {run: found for run in runs if (found := self.ledger.result(run))}

    def save(self) -> None:
        self.ledger.write_plan(self.plan)

    def add(self, X: Array) -> list[int]:
        """Plan these runs, and return their numbers."""
        self.plan["runs"] += [dict(zip(self.inputs, x, strict=True)) for x in X.tolist()]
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

    @property
    def completed(self) -> list[int]:
        return sorted(run for run, result in self.results.items() if result.completed)

    @property
    def failed(self) -> list[int]:
        return sorted(run for run, result in self.results.items() if not result.completed)

    def X(self, runs: Sequence[int]) -> Array:
        """The inputs that were run, or else those that were planned."""
        rows = [
            self.results[run].inputs if run in self.results else self.plan["runs"][run - 1]
            for run in runs
        ]
        return _matrix(rows, self.inputs)

    def y(self, runs: Sequence[int]) -> Array:
        """The outputs, with NaN for runs that have none."""
        rows = [self.results[run].outputs if run in self.results else {} for run in runs]
        return _matrix(rows, self.outputs)


def _matrix(rows: list[dict[str, float]], names: list[str]) -> Array:
    values = [[row.get(name, np.nan) for name in names] for row in rows]
    return np.array(values, dtype=np.float64).reshape(len(rows), len(names))
