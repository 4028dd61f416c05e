"""The processes that share the rows of one fit, and what passes between them.

One process is the case of one rank with no group, for which every method here returns at once.
Every rank must make the same calls in the same order. The rows of all ranks are numbered through,
in the order of the ranks.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from surrogate_uq.numerics.tensors import to_numpy

SAMPLE_ROWS = 10_000  # the most training rows that all ranks keep a copy of


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, ranks: "Ranks") -> Tensor:
        ctx.count = ranks.count
        return ranks._exchanged(dist.all_reduce, values)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return ctx.count * grad, None  # the sum of the ranks' gradients, which are all this one


@dataclass(frozen=True)
class Ranks:
    group: "dist.ProcessGroup | None" = None
    index: int = 0
    count: int = 1
    wire: torch.device | None = None  # where the backend wants what it sends

    @classmethod
    def of(cls, group: "dist.ProcessGroup", device: torch.device) -> Self:
        """The processes of a group, for a fit on `device`."""
        backends = dist.get_backend_config(group)
        if "cuda:nccl" not in backends or (device.type == "cpu" and "cpu:" in backends):
            device = torch.device("cpu")
        elif device.type == "cpu" or device.index is None:
            device = torch.device("cuda", torch.cuda.current_device())
        return cls(group, group.rank(), group.size(), device)

    @property
    def alone(self) -> bool:
        return self.group is None

    def _exchanged(self, operation: Callable[..., Any], values: Tensor, **options: Any) -> Tensor:
        """A copy of `values` after a collective operation on it. All traffic passes here."""
        if self.alone:
            return values
        sent = values.detach().to(self.wire, copy=True, memory_format=torch.contiguous_format)
        try:
            operation(sent, group=self.group, **options)
        except RuntimeError as error:
            raise ConnectionError(
                f"rank {self.index} of {self.count} lost touch with another, which has died or "
                "has not answered within the group's timeout. Start all of them again; a fit "
                "with a checkpoint will resume"
            ) from error
        return sent.to(values.device)

    def sum(self, values: Tensor) -> Tensor:
        """The sum over ranks.

        It can be differentiated where all ranks go on to compute the same function of it. Each
        then gets `count` times its own part of the gradient: see `averaged`.
        """
        return values if self.alone else _Sum.apply(values, self)

    def sums(self, *parts: Tensor) -> tuple[Tensor, ...]:
        """The `sum` of each tensor, in one message."""
        if self.alone:
            return parts
        total = self.sum(torch.cat([part.flatten() for part in parts]))
        pieces = total.split([part.numel() for part in parts])
        return tuple(piece.view(part.shape) for piece, part in zip(pieces, parts, strict=True))

    def averaged(self, *parts: Tensor) -> tuple[Tensor, ...]:
        """Means over ranks. That of the gradients in a shared parameter is its whole gradient."""
        return parts if self.alone else tuple(part / self.count for part in self.sums(*parts))

    def max(self, values: Tensor) -> Tensor:
        return self._exchanged(dist.all_reduce, values, op=dist.ReduceOp.MAX)

    def first(self, values: Tensor) -> Tensor:
        """The first rank's values. What all compute alike can still differ in its last bits."""
        return self._exchanged(dist.broadcast, values, group_src=0)

    def each(self, number: int) -> list[int]:
        """Every rank's number."""
        if self.alone:
            return [number]
        numbers = [number * (rank == self.index) for rank in range(self.count)]
        return self.sum(torch.tensor(numbers, device=self.wire)).tolist()

    def total(self, number: int) -> int:
        return sum(self.each(number))

    def span(self, rows: int) -> tuple[slice, int]:
        """The numbers of this rank's `rows` rows, and how many there are in all."""
        counts = self.each(rows)
        start = sum(counts[: self.index])
        return slice(start, start + rows), sum(counts)

    def share(self, rows: int, wanted: int) -> int:
        """How many of this rank's `rows` go into a fair sample of `wanted` from all ranks."""
        own, total = self.span(rows)
        wanted = min(wanted, total)
        return wanted * own.stop // total - wanted * own.start // total

    def gather(self, rows: Tensor) -> Tensor:
        """The rows of all ranks."""
        if self.alone:
            return rows
        own, total = self.span(len(rows))
        everything = rows.new_zeros(total, *rows.shape[1:])
        everything[own] = rows
        return self.sum(everything)

    def sample(self, rows: Tensor) -> Tensor:
        """`gather`, but of no more than SAMPLE_ROWS. Tensors of equal length give the same rows."""
        if self.alone:
            return rows
        own, total = self.span(len(rows))
        chosen = np.sort(np.random.default_rng(0).choice(total, min(total, SAMPLE_ROWS), False))
        chosen = chosen[(own.start <= chosen) & (chosen < own.stop)] - own.start
        return self.gather(rows[chosen.tolist()])

    def best(self, scores: Tensor, rows: Tensor) -> Tensor:
        """For each of B scores, the row (B, Q) of the rank that scores highest."""
        if self.alone:
            return rows
        offers = self.gather(torch.cat([scores[:, None], rows], 1)[None])
        return offers.take_along_dim(offers[..., :1].argmax(0, keepdim=True), 0)[0, :, 1:]

    def mean(self, values: Tensor, dim: int = 0) -> Tensor:
        """Over the rows of all ranks, which lie along `dim`, ignoring NaN."""
        if self.alone:
            return values.nanmean(dim)
        total, count = self.sums(values.nansum(dim), (~values.isnan()).sum(dim).to(values.dtype))
        return total / count

    def variance(self, rows: Tensor) -> Tensor:
        """Over the rows of all ranks, ignoring NaN."""
        return self.mean((rows - self.mean(rows)).square())

    def gather_json(self, value: Any) -> list[Any]:
        """Every rank's value, which must be one that JSON can hold."""
        if self.alone:
            return [value]
        line = torch.tensor(list(f"{json.dumps(value)}\n".encode()), device=self.wire)
        lines = to_numpy(self.gather(line.to(torch.uint8))).tobytes().splitlines()
        return [json.loads(each) for each in lines]

    def own_generator(self, rng: np.random.Generator) -> np.random.Generator:
        """For draws that differ between ranks, so that `rng` stays the same on all."""
        if self.count == 1:
            return rng
        return np.random.default_rng([int(rng.integers(2**63)), self.index])

    @contextmanager
    def together(self) -> Iterator[None]:
        """An error inside on any rank is an error on all. Nothing may be exchanged inside."""
        try:
            yield
        except Exception as error:
            self.gather_json([isinstance(error, ValueError), f"{type(error).__name__}: {error}"])
            raise
        for rank, failure in enumerate(self.gather_json(None)):
            if failure:
                kind = ValueError if failure[0] else RuntimeError
                raise kind(f"rank {rank} failed with {failure[1]}")


ALONE = Ranks()
