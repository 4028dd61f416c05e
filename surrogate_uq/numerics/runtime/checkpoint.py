"""Keeping the progress of a long fit on disk, so that the same call can go on after a kill.

A fit is a fixed sequence of stages with quick work between them. One that resumes runs from the
top, and each stage that it comes to takes up what was kept for that place in the sequence.

Each rank has its own files, of plain arrays and JSON. A file is deleted only once every rank has
written the next, so there is always one number of which all have a file.
"""

import json
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from zipfile import BadZipFile, ZipFile

import numpy as np
import torch
from numpy.lib.npyio import NpzFile
from torch import Tensor

from surrogate_uq.atomic import lock, replacing
from surrogate_uq.numerics.runtime.nested import leaves, with_leaves
from surrogate_uq.numerics.runtime.ranks import Ranks
from surrogate_uq.numerics.tensors import to_numpy

State = TypeVar("State")

LEAST_SECONDS = 5.0  # between writes
WORK_PER_WRITE = 30.0  # and no less than this many times as long as the last one took
_DAMAGE = (BadZipFile, EOFError, LookupError, OSError, RuntimeError, TypeError, ValueError)


class Stage(NamedTuple):
    """Where a stage has got to."""

    tensors: Sequence[Tensor]
    steps: int = 0
    rng: Any = None  # the generator's state


class Checkpoint:
    """The stages of a fit. This class keeps nothing; `DiskCheckpoint` does."""

    def resume(self) -> Stage | None:
        """Begin the next stage, and return what was kept of it."""
        return None

    def keep(self, stage: Stage) -> None:
        """Note the current stage's progress, which must not change before the next call."""

    def once(
        self, work: Callable[[], Sequence[Tensor]], rng: np.random.Generator | None = None
    ) -> Sequence[Tensor]:
        """The result of `work`, which may have stages of its own, and may draw from `rng`."""
        return work()

    def loop(
        self,
        advance: Callable[[int, State], State],
        state: State,
        steps: int,
        rng: np.random.Generator | None = None,
    ) -> State:
        """`state = advance(step, state)`, `steps` times. A state is nested tuples of tensors."""
        kept = self.resume()
        if kept:
            state = with_leaves(state, iter(kept.tensors))
            _restore(rng, kept)
        for step in range(kept.steps if kept else 0, steps):
            state = advance(step, state)
            self.keep(Stage(leaves(state), step + 1, _state(rng)))
        return state


NO_CHECKPOINT = Checkpoint()


def _state(rng: Any) -> Any:
    """With the number of its children, which SciPy's quasi-random engines spawn."""
    return rng and (rng.bit_generator.state, rng.bit_generator.seed_seq.n_children_spawned)


def _restore(rng: np.random.Generator | None, stage: Stage) -> None:
    if rng is not None:
        rng.bit_generator.state, children = stage.rng
        rng.spawn(children - _state(rng)[1])


def differences(ours: dict[str, str], theirs: dict[str, str]) -> str:
    """The settings that differ, as a phrase. It is empty if none does."""
    names = [name for name in ours | theirs if ours.get(name) != theirs.get(name)]
    return "; ".join(f"{n} is {theirs.get(n)!s:.200}, not {ours.get(n)!s:.200}" for n in names)


class DiskCheckpoint(Checkpoint):
    """`identity` names the data and settings. `seed` gives way to that of the files found."""

    def __init__(
        self, folder: Path, identity: dict[str, str], seed: int, ranks: Ranks, device: torch.device
    ) -> None:
        self.seed = seed
        self._folder, self._identity, self._ranks, self._device = folder, identity, ranks, device
        self._stages: dict[int, Stage] = {}
        self._place = -1
        self._number = 0  # of the newest file
        self._due = time.monotonic() + LEAST_SECONDS

    @contextmanager
    def open(self) -> Iterator[None]:
        """Take up what is in the folder, and leave it complete if the fit ends well."""
        with ExitStack() as stack:
            with self._ranks.together():
                stack.enter_context(self._lock())
                found = dict(map(self._read, self._folder.glob(self._name("[0-9]*"))))
            self._number = self._common_number(list(found))
            if self._number:
                self.seed, self._stages = found[self._number]
            del found
            self._delete_others()
            yield
            self._write()

    def resume(self) -> Stage | None:
        self._place += 1
        if (stage := self._stages.get(self._place)) is None:
            return None
        # Copied even on a CPU: the last bits of a matrix product can depend on alignment.
        return stage._replace(tensors=[each.to(self._device, copy=True) for each in stage.tensors])

    def keep(self, stage: Stage) -> None:
        self._stages[self._place] = stage
        if self._ranks.total(int(time.monotonic() >= self._due)):
            self._write()

    def once(
        self, work: Callable[[], Sequence[Tensor]], rng: np.random.Generator | None = None
    ) -> Sequence[Tensor]:
        if kept := self.resume():
            _restore(rng, kept)
            return kept.tensors
        place, result = self._place, work()
        self._stages = {k: stage for k, stage in self._stages.items() if k < place}
        self._place = place
        self.keep(Stage(result, rng=_state(rng)))
        return result

    def _name(self, number: int | str) -> str:
        return f"checkpoint-rank{self._ranks.index}-{number}.npz"

    def _refusal(self, reason: str) -> ValueError:
        return ValueError(
            f"the checkpoint in {self._folder} {reason}. To start afresh, delete it or name "
            "another folder"
        )

    def _lock(self) -> Any:
        if self._folder.is_file():
            raise ValueError(f"checkpoint must name a folder, and {self._folder} is a file")
        self._folder.mkdir(parents=True, exist_ok=True)
        try:
            path = self._folder / f"checkpoint-rank{self._ranks.index}.lock"
            return lock(path, wait=False)
        except TimeoutError:
            raise ValueError(f"another fit is using the checkpoint in {self._folder}") from None

    def _read(self, path: Path) -> tuple[int, tuple[int, dict[int, Stage]]]:
        """A file's number, and its seed and stages."""
        with path.open("rb") as file:
            try:
                arrays = NpzFile(file, allow_pickle=False)
                if ZipFile(file).testzip() is not None:
                    raise BadZipFile("a checksum differs")
                header = json.loads(arrays["header"].item())
                different, stages = differences(self._identity, header["identity"]), {}
                for place, count, steps, rng in () if different else header["stages"]:
                    own = [torch.from_numpy(arrays[f"{place}.{k}"]) for k in range(count)]
                    stages[place] = Stage(own, steps, rng)
            except _DAMAGE as error:
                raise self._refusal(f"has a damaged file, {path.name}") from error
        if different:
            raise self._refusal(f"is from another fit, whose {different}")
        return header["number"], (header["seed"], stages)

    def _common_number(self, own: list[int]) -> int:
        """Zero stands for the start, to which a kill during the first write leads back."""
        held = [{0, *n} if max(n, default=0) <= 1 else set(n) for n in self._ranks.gather_json(own)]
        if not (common := set.intersection(*held)):
            raise self._refusal("lacks the newest files of some ranks")
        return max(common)

    def _write(self) -> None:
        started = time.monotonic()
        self._number += 1
        stages = self._stages.items()
        header = {"identity": self._identity, "seed": self.seed, "number": self._number}
        header["stages"] = [(place, len(s.tensors), s.steps, s.rng) for place, s in stages]
        arrays = {f"{p}.{k}": to_numpy(t) for p, s in stages for k, t in enumerate(s.tensors)}
        path = self._folder / self._name(self._number)
        with self._ranks.together(), replacing(path) as temporary, temporary.open("wb") as file:
            np.savez(file, header=json.dumps(header), **arrays)
        self._delete_others()
        now = time.monotonic()
        self._due = now + max(LEAST_SECONDS, WORK_PER_WRITE * (now - started))

    def _delete_others(self) -> None:
        """This rank's other files, and any that a kill left half written."""
        pattern = self._name("[0-9]*")
        with self._ranks.together():
            for path in [*self._folder.glob(pattern), *self._folder.glob(f".{pattern}.*.part")]:
                if path.name != self._name(self._number):
                    path.unlink()
