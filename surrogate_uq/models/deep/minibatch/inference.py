"""Minibatch inference: the deep GP for large data."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.core.estimate import Estimate
from surrogate_uq.core.scaling import snap
from surrogate_uq.models.deep.inference import DeepFit, DeepInference
from surrogate_uq.models.deep.minibatch.layer import VariationalLayer
from surrogate_uq.models.deep.minibatch.process import VariationalDeepProcess
from surrogate_uq.models.deep.minibatch.training import (
    Training,
    start_layers,
    train_doubly_stochastic,
)
from surrogate_uq.models.exact.pilot import pilot_fit
from surrogate_uq.models.replicates import distinct_rows
from surrogate_uq.models.standardised import StandardData
from surrogate_uq.numerics.random import permutation
from surrogate_uq.numerics.runtime.checkpoint import Checkpoint

_DEFAULT_INDUCING, _WIDEST_DEFAULT = 128, 16
_PILOT_OUTPUTS = 4  # exact GPs on this many outputs give the first lengthscales
_ROWS_PER_STEP = 5  # with batches of 512, about 100 passes over the rows
_FEWEST_STEPS, _MOST_STEPS = 200, 2000


def minibatch_steps(rows: int) -> int:
    return min(max(rows // _ROWS_PER_STEP, _FEWEST_STEPS), _MOST_STEPS)


@dataclass(frozen=True)
class MinibatchInference(DeepInference):
    """All outputs share the hidden layers, and each has its own noise."""

    name = "minibatch"

    n_inducing: int | None

    def fit(self, data: StandardData, rng: np.random.Generator, seed: int) -> DeepFit:
        # Rows agree in this blend of their outputs only if they agree in each.
        blend = data.y @ data.y.new_tensor(rng.uniform(1, 2, data.y.shape[1]))
        rows = distinct_rows(data.x, blend)[0]
        rows = rows[permutation(rng, len(rows), rows)]
        x, y, steps = snap(data.x[rows]), snap(data.y[rows]), minibatch_steps(len(data.x))
        training = Training(x, y, self._start(x, y, rng, data.checkpoint))
        layers, noise = train_doubly_stochastic(training, steps, rng, data.checkpoint)
        estimates = [
            {"noise_std": Estimate.from_standard_error(std, std / math.sqrt(2 * len(x)))}
            for std in noise.sqrt() * data.output_scale
        ]
        process = VariationalDeepProcess(tuple(layers), noise, int(rng.integers(2**32)))
        return DeepFit(process, {}, estimates, {"n_iter_": steps})

    def _start(
        self, x: Tensor, y: Tensor, rng: np.random.Generator, checkpoint: Checkpoint
    ) -> list[VariationalLayer]:
        """A resumed fit takes the layers it began with, which another machine may not repeat."""
        widths = [self.hidden_width or min(x.shape[1], _WIDEST_DEFAULT)] * self.hidden_layers
        pilots = [pilot_fit(x, column, rng).lengthscales for column in y.T[:_PILOT_OUTPUTS]]
        inducing, shortest = self.n_inducing or _DEFAULT_INDUCING, torch.stack(pilots).amin(0)
        return [
            VariationalLayer(layer.family, *checkpoint.once(layer.tensors))
            for layer in start_layers(x, y.shape[1], widths, inducing, shortest, rng)
        ]
