"""Starting a fit that may be spread over many processes, or may resume from a checkpoint."""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from surrogate_uq import __version__
from surrogate_uq.core.model import Model
from surrogate_uq.numerics.runtime.checkpoint import (
    NO_CHECKPOINT,
    Checkpoint,
    DiskCheckpoint,
    differences,
)
from surrogate_uq.numerics.runtime.ranks import ALONE, Ranks
from surrogate_uq.numerics.tensors import resolve_device, to_numpy

Distributed: TypeAlias = "bool | dist.ProcessGroup"
Folder: TypeAlias = str | os.PathLike[str] | None

_FEWEST_COMPARED_ROWS = 10  # fewer can be the same on two ranks by chance


class LongFit(NamedTuple):
    data: tuple[Tensor, ...]  # this rank's rows
    rng: np.random.Generator  # the same on all ranks
    ranks: Ranks
    checkpoint: Checkpoint


def _ranks(distributed: Distributed, device: str | torch.device) -> Ranks:
    if isinstance(distributed, bool | np.bool_):
        if not distributed:
            return ALONE
        if not (dist.is_available() and dist.group.WORLD is not None):
            raise ValueError(
                "distributed=True needs a process group: start the program with torchrun, and "
                "call torch.distributed.init_process_group first"
            )
        distributed = dist.group.WORLD
    if not (dist.is_available() and isinstance(distributed, dist.ProcessGroup)):
        raise ValueError(
            "distributed must be True, False or a process group that this process is in, "
            f"not {distributed!r}"
        )
    target = torch.device("cpu")
    with suppress(ValueError):  # it comes up again once the other ranks can be told
        target = resolve_device(device)
    return Ranks.of(distributed, target)


def _settings(model: Model) -> dict[str, str]:
    """All that decides a fit but its rows, each in words."""
    options = model.get_params(deep=False)
    del options["device"]
    if model.random_state is not None:
        options["random_state"] = model.seed_
    names = ("input_names_", "output_names_", "column_names_")
    columns = [name for kind in names for name in getattr(model, kind, ())]
    options["levels of the inputs"] = dict(getattr(model, "levels_", {}))
    settings = {"model": type(model).__name__, "library version": __version__, **options}
    return {name: str(value) for name, value in (settings | {"list of columns": columns}).items()}


def _fingerprint(data: tuple[Tensor, ...]) -> str:
    digest = hashlib.sha256()
    for part in data:
        digest.update(to_numpy(part.contiguous()).data)
    return f"{len(data[0]):,} rows with checksum {digest.hexdigest()[:16]}"


def _agree(ranks: Ranks, settings: dict[str, str], rows: str | None) -> None:
    """Refuse ranks that were asked for different fits, or that were all given the whole table."""
    everyones = ranks.gather_json(settings)
    for rank, theirs in enumerate(everyones):
        if different := differences(everyones[0], theirs):
            raise ValueError(f"every rank must fit as rank 0 does, but on rank {rank} {different}")
    tables = ranks.gather_json(rows)
    for rank, table in enumerate(tables):
        if table and (twin := tables.index(table)) < rank:
            raise ValueError(
                f"ranks {twin} and {rank} were given the same rows; give each its own part, "
                f"such as X[rank::{ranks.count}]"
            )


@contextmanager
def long_fit(
    model: Model,
    take_data: Callable[[], tuple[Tensor, ...]],
    distributed: Distributed,
    folder: Folder,
) -> Iterator[LongFit]:
    """`Model._fitting`, with the ranks agreed on settings and seed, and the checkpoint open."""
    ranks = _ranks(distributed, model.device)
    with ExitStack() as stack:
        with ranks.together():
            stack.enter_context(model._fitting())
            if not isinstance(folder, str | os.PathLike | None) or folder == "":
                raise ValueError(f"checkpoint must be the path of a folder, not {folder!r}")
            data = take_data()
        checkpoint = NO_CHECKPOINT
        if not ranks.alone or folder is not None:
            settings, rows = _settings(model), _fingerprint(data)
            compared = rows if len(data[0]) >= _FEWEST_COMPARED_ROWS else None
            _agree(ranks, settings | {"use of a checkpoint": str(folder is not None)}, compared)
            model.seed_ = ranks.gather_json(model.seed_)[0]
            if folder is not None:
                identity = settings | {"number of processes": str(ranks.count), "table": rows}
                path = Path(folder).absolute()
                checkpoint = DiskCheckpoint(path, identity, model.seed_, ranks, data[0].device)
                stack.enter_context(checkpoint.open())
                model.seed_ = checkpoint.seed
        yield LongFit(data, np.random.default_rng(model.seed_), ranks, checkpoint)
