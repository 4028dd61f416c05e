"""A campaign's folder: what was planned and what came of it, as small JSON files.

    campaign.json      the names, every planned run's inputs, and the estimate after each batch
    results/ID.json    one run's outputs, or why it failed
    runs/ID/           the simulator's own files and logs

Every file is replaced in one step, so a kill at any moment leaves a folder that resumes. Only the
holder of the lock writes campaign.json. This module is loaded once for each run, and stays light.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from surrogate_uq.atomic import lock, replacing

FORMAT = 1


@dataclass(frozen=True)
class Result:
    """`status` is "completed", or how the run failed: "crashed", "timed out" or "no result"."""

    status: str
    inputs: dict[str, Any]  # numbers, and the levels of categorical inputs
    outputs: dict[str, float] = field(default_factory=dict)
    reason: str = ""

    @property
    def completed(self) -> bool:
        return self.status == "completed"


def _write_json(path: Path, content: Mapping[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as temporary:
        temporary.write_text(json.dumps(content, indent=1), encoding="utf-8")


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError:
        return None
    except ValueError as error:
        raise ValueError(f"{path} is damaged ({error}); restore or delete it") from None


@dataclass(frozen=True)
class Ledger:
    """Runs are numbered from 1, in the order in which they were planned."""

    folder: Path

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the campaign. The lock is freed when its holder dies."""
        self._refuse_foreign_files()
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            held = lock(self.folder / "campaign.lock", wait=False)
        except TimeoutError:
            raise ValueError(
                f"another command is working on {self.folder}; wait for it, or stop it"
            ) from None
        with held:
            yield

    def _refuse_foreign_files(self) -> None:
        """Files with the campaign's names, which it would empty, delete, move or take as runs."""
        markers, foreign = [self.stop_request], list[Path]()
        if self.read_plan() is None:
            markers.append(self.folder / "campaign.lock")
            foreign += self.folder.glob(f"runs/{'[0-9]' * 5}")
        foreign += [
            path for path in markers if path.is_dir() or (path.exists() and path.stat().st_size)
        ]
        foreign += [
            path for path in (self.folder / "runs", self.folder / "results") if path.is_file()
        ]
        if foreign:
            raise FileExistsError(
                f"{foreign[0]} exists, and this campaign did not write it; move it, or use "
                "another folder"
            )

    @property
    def runs_table(self) -> Path:
        return self.folder / "runs.csv"

    @property
    def archive(self) -> Path:
        return self.folder / "campaign.h5"

    def run_folder(self, run: int) -> Path:
        return self.folder / "runs" / f"{run:05d}"

    @property
    def stop_request(self) -> Path:
        """While this file exists, runs in progress end themselves and record nothing."""
        return self.folder / "stop"

    def _result_path(self, run: int) -> Path:
        return self.folder / "results" / f"{run:05d}.json"

    def result(self, run: int) -> Result | None:
        content = _read_json(self._result_path(run))
        return None if content is None else Result(**content)

    def record(self, run: int, result: Result) -> None:
        _write_json(self._result_path(run), asdict(result))

    def forget(self, run: int) -> None:
        self._result_path(run).unlink(missing_ok=True)

    def read_plan(self) -> dict[str, Any] | None:
        plan = _read_json(self.folder / "campaign.json")
        if plan is None and any(self.folder.glob(f"results/{'[0-9]' * 5}.json")):
            raise ValueError(f"{self.folder} has results but no campaign.json; restore that file")
        if plan is not None and not (isinstance(plan, dict) and plan.get("format") == FORMAT):
            raise ValueError(f"{self.folder / 'campaign.json'} is not one that this release reads")
        return plan

    def write_plan(self, plan: Mapping[str, Any]) -> None:
        _write_json(self.folder / "campaign.json", {"format": FORMAT, **plan})
