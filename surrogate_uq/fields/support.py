"""Whether a new field is like those of the training runs.

With thousands of values, every new field leaves the runs' box somewhere. So fields are compared
by a few overall sizes.
"""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from surrogate_uq.fields.layout import FieldLayout
from surrogate_uq.numerics.pca import principal_axes
from surrogate_uq.numerics.tensors import map_rows
from surrogate_uq.records import record

_SCORES = 8  # at most, and one for each 8 runs, so that their spreads are well estimated
_MARGIN = 1.1  # times the largest size of any run; more with few runs, whose largest is smaller


@record("field_support")
@dataclass(frozen=True, eq=False)
class FieldSupport:
    layout: FieldLayout
    whitening: Tensor  # (scores, D)
    limits: Tensor  # of each size

    @classmethod
    def of(cls, layout: FieldLayout, x: Tensor) -> Self:
        u = layout.scaling.standardise(x)
        axes = principal_axes(u, max(min(_SCORES, len(x) // 8), 1), 1e-6)
        support = cls(layout, axes / (u @ axes.T).norm(dim=0).clamp_min(1e-150)[:, None], x[0, :0])
        return replace(support, limits=support._sizes(x).amax(0) * (_MARGIN + 2 / len(x)))

    def _sizes(self, x: Tensor) -> Tensor:
        """Distance from the mean, in all and in the leading scores; roughness; moved constants."""
        scaling = self.layout.scaling
        u = scaling.standardise(x)
        arranged = self.layout.arranged(u)
        steps = [arranged.diff(dim=axis) for axis in range(2, arranged.ndim)]
        moved = ((x - scaling.offset).abs() > 1e-6 * scaling.offset.abs() + 1e-12) & ~scaling.varies
        parts = [u, u @ self.whitening.T, *steps, moved.to(u)]
        return torch.stack([part.flatten(1).norm(dim=1) for part in parts], 1)

    def outside(self, x: Tensor) -> Tensor:
        return (map_rows(self._sizes, x, x.shape[1]) > self.limits).any(1)
