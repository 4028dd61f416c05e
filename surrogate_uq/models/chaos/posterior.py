"""The posterior of a chaos's coefficients, given its terms.

The model is y = A a + B b + ε. The k chosen terms A have a flat prior. The m terms B are the
likeliest of those not chosen: b ~ N(0, τ² W) stands for the truncation, with W their prior odds.
The noise is ε ~ N(0, g τ²). A mixture of S components integrates over τ² and g.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from scipy import special
from torch import Tensor

from surrogate_uq.models.chaos.basis import Basis, Polynomials
from surrogate_uq.models.chaos.process import ChaosProcess
from surrogate_uq.models.chaos.search import Selection
from surrogate_uq.numerics.linalg import cholesky, diagonal, identity_like, solve_upper
from surrogate_uq.numerics.tensors import row_blocks

_COMPONENTS = 16
# Three orders of equally likely levels. They form a lattice, so they are nearly uncorrelated.
_RATIO_LEVELS, _SCALE_LEVELS, _AMPLITUDE_LEVELS = (
    ((np.arange(_COMPONENTS) * stride + shift) % _COMPONENTS + 0.5) / _COMPONENTS
    for stride, shift in ((1, 0), (7, 3), (11, 3))
)
_NOISE_RATIOS = np.logspace(-6, 3, 37)  # g, with equal prior weights
_TAIL_TERMS = (16, 640)  # the least and the most
SEARCHED_ROWS = 2048  # eight for each term of the largest chaos; all rows set the coefficients
_PANEL = 128  # columns of a Gram matrix that are formed together
_ROUNDING = 1e-13  # the least residual, as a share of the output's spread


def _triangle(basis: Basis, chosen: int, x: Tensor, y: Tensor) -> Tensor:
    """R of the QR factorisation of (ψ(x), y).

    For many rows it is the Cholesky factor of their Gram matrix, which is several times faster.
    That has half the digits, so it is given only what a first fit of the chosen terms leaves of y.
    """
    size = len(basis.terms) + 1
    if len(y) <= SEARCHED_ROWS:
        return torch.linalg.qr(torch.cat([basis(x), y[:, None]], 1), mode="r").R
    terms, gram = basis(x[:SEARCHED_ROWS])[:, :chosen], x.new_zeros(size, size)
    first = torch.linalg.lstsq(terms, y[:SEARCHED_ROWS, None], driver="gels").solution
    for rows in row_blocks(x, size, at_least=SEARCHED_ROWS):
        block = torch.cat([basis(x[rows]), y[rows, None]], 1)
        block[:, -1:] -= block[:, :chosen] @ first
        for start in range(0, size, _PANEL):  # the lower triangle is all that Cholesky reads
            panel = slice(start, start + _PANEL)
            gram[start:, panel] += block[:, start:].T @ block[:, panel]
    diagonal(gram).add_(_ROUNDING**2)
    factor = cholesky(gram)[0].T
    factor[:, -1:] += factor[:, :chosen] @ first
    return factor


def amplitudes(spread: Tensor) -> Tensor:
    """(..., S) log-normal factors of mean one, whose logs have a standard deviation of `spread`."""
    spread = spread[..., None]
    return (spread * spread.new_tensor(special.ndtri(_AMPLITUDE_LEVELS)) - spread**2 / 2).exp()


@dataclass(frozen=True)
class Conditioned:
    """The posterior that takes no account of how the terms were chosen, and ways to widen it."""

    process: ChaosProcess
    ratios: Tensor  # g: (S, 1)
    information: Tensor  # what the runs say along each of the last m axes, over 1 / (g τ²)

    @classmethod
    def of(
        cls, polynomials: Polynomials, found: Selection, x: Tensor, y: Tensor, tail: float = 2
    ) -> Self:
        """There are `tail` further terms for each run. The terms were chosen on the first runs."""
        k, m = len(found.chosen), min(len(found.others), int(np.clip(tail * len(y), *_TAIL_TERMS)))
        basis = Basis.of(polynomials, np.concatenate([found.chosen, found.others[:m]]))
        widths = x.new_tensor(np.sqrt(found.odds[:m] / found.odds[:m].sum()))
        factor = _triangle(basis, k, x, y)
        others, rest = factor[k:, k:-1] * widths, factor[k:, -1]  # beyond the span of A
        left, singular, right = torch.linalg.svd(others, full_matrices=len(others) < m)
        along, spare = rest @ left, max(len(y) - k, 1)
        beyond = (rest - left @ along).square().sum() + spare * _ROUNDING**2

        grid = x.new_tensor(_NOISE_RATIOS)
        relative = 1 + singular.square() / grid[:, None]
        misfits = (along.square() / relative).sum(1) + beyond
        chances = (-0.5 * (spare * misfits.log() + relative.log().sum(1))).softmax(0)
        picked = torch.searchsorted(chances.cumsum(0), x.new_tensor(_RATIO_LEVELS))
        g = grid[picked, None]
        noise = misfits[picked] / x.new_tensor(special.chdtri(spare, _SCALE_LEVELS))

        singular, along = (torch.cat([v, v.new_zeros(m - len(v))]) for v in (singular, along))
        inverse = solve_upper(factor[:k, :k].T, identity_like(factor[0, :k]))
        directions = widths[:, None] * right.T
        axes = torch.block_diag(inverse, directions)
        axes[:k, k:] = -inverse @ factor[:k, k:-1] @ directions
        shrink = 1 / (singular.square() + g)
        centres = torch.cat([factor[:k, -1].expand(_COMPONENTS, k), singular * along * shrink], 1)
        variances = noise[:, None] * torch.cat([x.new_ones(_COMPONENTS, k), shrink], 1)
        return cls(ChaosProcess(basis, k, axes, centres, variances, noise), g, singular.square())

    def variances(self, truncation: Tensor) -> Tensor:
        """(..., S, M): those of the process, had the prior variance τ² been `truncation` times it.

        The noise stays as it is, so the band widens between the runs and hardly at them.
        """
        prior = self.ratios / truncation[..., None, None]
        factors = (self.information + self.ratios) / (self.information + prior)
        chosen = factors.new_ones(*factors.shape[:-1], self.process.chosen)
        return self.process.variances * torch.cat([chosen, factors], -1)

    def widened(self, truncation: Tensor, spread: Tensor, overall: Tensor) -> ChaosProcess:
        """With a wider truncation, heavier tails, and every variance `overall` times as large."""
        variances = self.variances(truncation) * amplitudes(spread)[:, None] * overall
        noise = self.process.noise_variance * overall
        return replace(self.process, variances=variances, noise_variance=noise)
