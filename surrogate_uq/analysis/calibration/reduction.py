"""Many measurements, replaced by a few that say as much.

Whatever the parameters, the N measured cells follow from k of them: y = A s + ε, where s is the
system at those k cells, the skeleton. A comes from snapshots of plausible systems, by an
interpolative decomposition (Cheng, Gimbutas, Martinsson and Rokhlin, SIAM J. Sci. Comput. 26,
2005). The least-squares estimate of s and the sum of squares that it leaves are then sufficient
statistics, so the surrogate is asked for k cells, and a k × k matrix is factorised.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import linalg

from surrogate_uq.numerics.tensors import Array

# What A misses of a snapshot, as a norm over all the cells, in standard deviations of the noise.
# The log likelihood changes by about as much.
_TOLERANCE = 0.2


@dataclass(frozen=True, eq=False)
class Reduction:
    """For one output, whose noise has one level. Unless it was given, it is relative to that."""

    kept: np.ndarray  # (k,), among the cells
    estimate: Array  # (k,): of s
    covariance: Array  # (k, k): of that estimate, from the noise
    truncation: Array  # (k, k): likewise from what A misses, whatever the noise
    squares: float  # what the estimate leaves, in units of the noise
    spare: int  # its degrees of freedom
    adequate: bool  # whether A is within the tolerance

    @classmethod
    def of(cls, snapshots: Array, measured: Array, noise: Array | None, most: int) -> Self:
        """From (m, N) snapshots, whose squares add up to the mean square of a system."""
        cells, std = len(measured), np.ones(len(measured)) if noise is None else noise
        white, y = snapshots / std, measured / std
        factor, order = linalg.qr(white, mode="r", pivoting=True)
        sizes = np.abs(factor.diagonal())
        most = max(min(most, int((sizes > 1e-13 * sizes[0]).sum()), cells - 1), 1)
        factor[0, 0] = factor[0, 0] or 1.0  # a system that is zero has one cell, all the same
        missed = np.sqrt(np.r_[np.cumsum(np.square(factor).sum(1)[::-1])[::-1], 0][1 : most + 1])
        basis, root = np.linalg.qr(factor[:most].T)
        scores = y[order] @ basis
        left = np.sum(np.square(y[order] - basis @ scores))
        squares = left + np.r_[np.cumsum(np.square(scores)[::-1])[::-1], 0][1:]
        level = np.sqrt(squares / (cells - 1 - np.arange(most)).clip(1)) if noise is None else 1
        enough = missed <= _TOLERANCE * level
        k = int(enough.argmax()) + 1 if enough.any() else most
        # The whitened A is basis @ root @ factor⁻ᵀ, so this matrix takes `scores` to s.
        solve = linalg.solve_triangular(root[:k, :k].T, factor[:k, :k], lower=True).T
        solve *= std[order[:k], None]
        offsets = factor[k:] @ basis[:, :k] @ solve.T
        found = solve @ scores[:k], solve @ solve.T, offsets.T @ offsets
        return cls(order[:k], *found, float(squares[k - 1]), cells - k, bool(enough.any()))
