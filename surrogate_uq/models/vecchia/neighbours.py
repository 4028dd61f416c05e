"""The nearest runs to a point, found alike however many points are asked about."""

from dataclasses import dataclass
from functools import cached_property

import torch
from scipy.spatial import KDTree
from torch import Tensor

from surrogate_uq.numerics.distances import left_features, right_features
from surrogate_uq.numerics.tensors import map_rows, to_numpy

_TIE_BREAK = 1e-3  # of the points' spread; squared, it is far above rounding and below any gap
_ROWS_PER_CELL = 12  # a tree beats comparing every pair once there are 12 · 2ᵈ points (measured)


@dataclass(frozen=True, eq=False)
class NeighbourSearch:
    points: Tensor  # (n, d)

    @cached_property
    def _lifted(self) -> Tensor:
        """One more coordinate, which puts equally distant points, as on a grid, in row order."""
        size, dimensions = len(self.points), max(1, self._dimensions)
        gap = self.points.std(0, correction=0).max() * size ** (-1 / dimensions)
        height = torch.linspace(0, 1, size, dtype=gap.dtype, device=gap.device).sqrt()
        return torch.cat([self.points, _TIE_BREAK * gap * height[:, None]], 1)

    @cached_property
    def _dimensions(self) -> float:
        """The number of coordinates in which the points are spread about as far as in any."""
        spread = self.points.std(0, correction=0)
        return float((spread.sum().square() / spread.square().sum()).nan_to_num(1))

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(to_numpy(self._lifted), leafsize=32, balanced_tree=False)

    @cached_property
    def _right(self) -> Tensor:
        return right_features(self._lifted).contiguous()

    def nearest(self, x: Tensor, count: int) -> Tensor:
        """(len(x), count) rows of `points`, the nearest first."""
        x = torch.cat([x.detach(), torch.zeros_like(x[:, :1])], 1)
        dense = len(self.points) / _ROWS_PER_CELL > 2 ** min(self._dimensions, 64)
        if dense and len(x) > 1 and not x.is_cuda:  # one point takes the route that can be traced
            rows = self._tree.query(to_numpy(x), count, workers=torch.get_num_threads())[1]
            return x.new_tensor(rows, dtype=torch.int64).view(len(x), count)

        def block(points: Tensor) -> Tensor:
            return (left_features(points) @ self._right).topk(count, largest=False).indices

        return map_rows(block, x, len(self.points), at_least=8)
