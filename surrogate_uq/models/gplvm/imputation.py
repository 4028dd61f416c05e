"""Rows with missing entries, as a distribution over the complete rows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.core.process import Draws, Process
from surrogate_uq.models.deep.gaussian import Gaussian
from surrogate_uq.models.gplvm.completion import Explanation
from surrogate_uq.models.gplvm.latent_space import LatentSpace
from surrogate_uq.numerics.mixture import Mixture
from surrogate_uq.numerics.tensors import map_rows
from surrogate_uq.records import record

_COMPONENTS = 64  # equally weighted, picked from the explanations by their weights
_NEIGHBOUR_SITES = 4


def _rows(x: Tensor) -> Tensor:
    return x[:, 0].round().long()


def _pick(values: Tensor, log_weights: Tensor, levels: Tensor) -> Tensor:
    """From values (K, ..., n, D) with weights (K, n), those at the quantiles `levels` (C, n)."""
    chosen = (log_weights.softmax(0).cumsum(0)[:-1, None] < levels).sum(0)
    return values.take_along_dim(chosen[None, ..., None], 0)[0]


@record("completed_rows")
@dataclass(frozen=True, eq=False)
class CompletedRows(Process):
    """The missing entries of the standardised rows `y`. A point is the number of a row."""

    space: LatentSpace
    y: Tensor
    projections: Gaussian  # of the rows, into the last layer's input

    def _explanations(self, rows: Tensor) -> Iterator[Explanation]:
        y, known = self.y[rows], self.space.latents[-1]
        sites = [known[each] for each in self.space.nearest_rows(y, _NEIGHBOUR_SITES)]
        return self.space.completer.explanations(y, [self.projections[rows], *sites])

    def marginals(self, x: Tensor, noise: bool) -> Mixture:
        levels = x.new_tensor((np.arange(_COMPONENTS)[:, None] + 0.5) / _COMPONENTS)

        def block(rows: Tensor) -> Tensor:
            parts = [
                (e.log_weight, e.mean[None], e.variance[None]) for e in self._explanations(rows)
            ]
            log_weights, *moments = map(torch.stack, zip(*parts, strict=True))
            return torch.stack([_pick(moment, log_weights, levels) for moment in moments])

        return Mixture(*map_rows(block, _rows(x), self.space.completer.width, dim=2))

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        def block(rows: Tensor) -> Tensor:
            parts = [(e.log_weight, e.sample(count, rng)) for e in self._explanations(rows)]
            log_weights, samples = map(torch.stack, zip(*parts, strict=True))
            return _pick(samples, log_weights, samples.new_tensor(rng.random((count, len(rows)))))

        width = max(self.space.completer.width, count * self.y.shape[1])
        values = map_rows(block, torch.arange(len(self.y), device=self.y.device), width, dim=1)
        return Draws(lambda x: values[:, _rows(x)], lambda x: x.new_zeros(1, 1, 1))


@record("imputation")
@dataclass(frozen=True, eq=False)
class Imputation(Process):
    """`given` where it is not NaN, and `rows` elsewhere. A point is the number of a row."""

    rows: Process
    given: Tensor

    def marginals(self, x: Tensor, noise: bool) -> Mixture:
        guess, given = self.rows.marginals(x, noise), self.given[_rows(x)]
        missing = given.isnan()
        return Mixture(guess.means.where(missing, given), guess.variances * missing)

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        guess = self.rows.draw(count, rng)

        def values(x: Tensor) -> Tensor:
            given = self.given[_rows(x)]
            return guess.values(x).where(given.isnan(), given)

        return Draws(values, guess.noise_std)
