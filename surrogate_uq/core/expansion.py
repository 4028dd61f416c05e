"""Values of sample paths with thousands of outputs, kept as coefficients of a few fields."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from surrogate_uq.numerics.tensors import Array, map_rows, row_blocks, to_numpy
from surrogate_uq.records import record


@record("expansion")
@dataclass(frozen=True, eq=False)
class BasisExpansion:
    """values[path, point] = shift[point] + coefficients[path, point] @ basis."""

    coefficients: Tensor  # (paths, points, r)
    basis: Tensor  # (r, P)
    shift: Tensor  # (points, P)
    output_shape: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.coefficients.shape[:2], *self.output_shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def outputs(self, columns: slice | list[int] = slice(None)) -> Tensor:
        """(paths, points, columns of the flattened output)."""
        return (self.coefficients @ self.basis[:, columns]).add_(self.shift[:, columns])

    def output_blocks(self) -> Iterator[Array]:
        """All the values, a few outputs at a time."""
        for columns in row_blocks(self.basis.T, self.shape[0] * self.shape[1], at_least=16):
            yield to_numpy(self.outputs(columns))

    def part(self, paths: slice, points: slice) -> Self:
        return replace(
            self, coefficients=self.coefficients[paths, points], shift=self.shift[points]
        )

    def mean(self) -> Self:
        """Each path's mean over the points, as one point."""
        first = self.shift[:1]  # subtracted first, so that a constant output stays exactly constant
        shift = first + (self.shift - first).mean(0, keepdim=True)
        return replace(self, coefficients=self.coefficients.mean(1, keepdim=True), shift=shift)

    def __sub__(self, other: "BasisExpansion | Array") -> Self:
        """Less an expansion in the same basis, or less one value for each output."""
        if not isinstance(other, BasisExpansion):
            return replace(self, shift=self.shift - self.shift.new_tensor(other).flatten())
        difference = self.coefficients - other.coefficients
        return replace(self, coefficients=difference, shift=self.shift - other.shift)

    def mean_product(self, other: Self) -> Tensor:
        """(paths, P): the mean over the points of self × other, without forming either."""
        a, b = self.coefficients, other.coefficients
        paths, points, r = a.shape
        moments = (a.mT @ b).flatten(0, 1) / points

        def with_shift(coefficients: Tensor, shift: Tensor) -> Tensor:
            return coefficients.mT.flatten(0, 1) @ shift / points

        def block(columns: Tensor) -> Tensor:
            basis = self.basis[:, columns]
            own, others = self.shift[:, columns], other.shift[:, columns]
            crossed = with_shift(a, others)
            crossed = 2 * crossed if other is self else crossed + with_shift(b, own)
            total = crossed.addmm_(moments, basis).view(paths, r, -1).mul_(basis).sum(1)
            return total + (own * others).mean(0)

        columns = torch.arange(self.basis.shape[1], device=a.device)
        return map_rows(block, columns, paths * r, dim=1, at_least=256)


@dataclass(frozen=True)
class ExpandedValues:
    """The `values` of Draws whose outputs are an expansion."""

    expansion: Callable[[Tensor], BasisExpansion]
    rank: int  # r

    def __call__(self, x: Tensor) -> Tensor:
        return self.expansion(x).outputs()
