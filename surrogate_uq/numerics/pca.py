"""Principal component analysis."""

import torch
from torch import Tensor

from surrogate_uq.numerics.runtime.ranks import ALONE, Ranks

_RESOLVED = 1e-13  # eigenvalues of a Gram matrix below this share of the largest are rounding


def principal_axes(rows: Tensor, most: int, left_out: float = 0.0, ranks: Ranks = ALONE) -> Tensor:
    """Orthonormal axes (k, columns) that leave out at most that share of the sum of squares.

    There are at most `most`, and the rows are not centred first. The cost is linear in the longer
    side of `rows`. Rows that are all zero give one axis that is zero. With `ranks`, each gives its
    own rows and all get the axes of the whole table.
    """
    if not ranks.alone:  # the R factor of a rank's rows has their Gram matrix, and is small
        rows = ranks.gather(torch.linalg.qr(rows, mode="r").R)
    wide = len(rows) < rows.shape[1]
    values, vectors = torch.linalg.eigh(rows @ rows.T if wide else rows.T @ rows)
    values = ranks.first(values)  # so that all keep the same number of axes
    if values[-1] <= 0:
        return torch.zeros_like(rows[:1])
    needed = (values.cumsum(0) > left_out * values.sum()) & (values > _RESOLVED * values[-1])
    axes = vectors.T.flip(0)[: min(most, int(needed.sum()))]
    if wide:
        axes = torch.linalg.qr((axes @ rows).T).Q.T
    # The sign is fixed so that it does not follow rounding.
    ramp = torch.arange(axes.shape[1], device=axes.device).to(axes).add_(2).log_()
    return ranks.first((axes * torch.where(axes @ ramp < 0, -1, 1)[:, None]).contiguous())
