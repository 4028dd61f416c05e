"""GP-LVMs on fields: of the input alone, or of the input and the output as one datum.

A GP-LVM sees a field's leading principal scores, turned by a random rotation. That loses nothing
that it could model, makes its cost independent of the grid, and gives its columns like variances,
so that standardising them does not magnify the trailing scores.
"""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.core.process import Process
from surrogate_uq.core.scaling import Rescaled, Scaling
from surrogate_uq.fields.features import Features
from surrogate_uq.models.deep.collapsed.process import DeepProcess
from surrogate_uq.models.gplvm.estimator import GPLVM
from surrogate_uq.models.gplvm.latent_space import LatentSpace
from surrogate_uq.numerics.pca import principal_axes
from surrogate_uq.numerics.random import normal
from surrogate_uq.numerics.tensors import to_numpy
from surrogate_uq.records import record

# These bound the cost of a GP-LVM, which is fitted again for each fold.
_COMPONENTS = 24
_INDUCING = 48
_ITERATIONS = 150
_INPUT_SCORES, _OUTPUT_SCORES = 48, 24
_LEFT_OUT = 1e-3  # the share of the variance that the scores may omit
_MOST_ROWS = 512


def _turned_axes(rows: Tensor, most: int, rng: np.random.Generator) -> Tensor:
    """The principal axes under a random rotation."""
    axes = principal_axes(rows, most, _LEFT_OUT)
    return torch.linalg.qr(normal(rng, (len(axes), len(axes)), axes)).Q @ axes


@record("latent_features")
@dataclass(frozen=True, eq=False)
class LatentPoint(Features):
    """Where an input lies in the latent space. Columns after the input's own are missing."""

    uncertain: ClassVar[bool] = True

    axes: Tensor  # (columns of the input, D)
    scaling: Scaling  # of all the columns
    space: LatentSpace

    @classmethod
    def of(
        cls, u: Tensor, others: Tensor, components: int | None, rng: np.random.Generator
    ) -> Self:
        """Fit a GP-LVM to the inputs `u`, with the columns `others` beside them."""
        axes = _turned_axes(u, max(_INPUT_SCORES, 2 * (components or 0)), rng)
        rows = np.sort(rng.permutation(len(u))[:_MOST_ROWS]).tolist()
        table = torch.cat([u @ axes.T, others], 1)[rows]
        model = GPLVM(
            n_components=components or max(min(_COMPONENTS, len(axes), len(rows) // 4), 1),
            n_inducing=_INDUCING,
            shared_noise=True,
            max_iter=_ITERATIONS,
            device=u.device,
            random_state=int(rng.integers(2**32)),
        ).fit(to_numpy(table))
        return cls(axes, model.scaling_, model.space_)

    def __call__(self, u: Tensor) -> tuple[Tensor, Tensor]:
        missing = len(self.scaling.scale) - len(self.axes)
        table = torch.nn.functional.pad(u @ self.axes.T, (0, missing))
        known = torch.arange(table.shape[1], device=u.device) < len(self.axes)
        rows = torch.where(known, self.scaling.standardise(table), torch.nan)
        found = self.space.encode(rows[:, self.scaling.varies])[0]
        return found.mean, found.variance.sqrt()


def joint_model(
    u: Tensor, y: Tensor, components: int | None, rng: np.random.Generator
) -> tuple[LatentPoint, Process, Tensor]:
    """The encoder and decoder of a common latent space, and each column's output field."""
    modes = _turned_axes(y, _OUTPUT_SCORES, rng)
    point = LatentPoint.of(u, y @ modes.T, components, rng)
    ones = torch.ones_like(point.space.latents[0].mean[0])
    decoder = DeepProcess((point.space.layers,), False, int(rng.integers(2**32)))
    padded = torch.nn.functional.pad(modes, (0, 0, len(point.axes), 0))
    return point, Rescaled(decoder, Scaling(0 * ones, ones), point.scaling), padded
