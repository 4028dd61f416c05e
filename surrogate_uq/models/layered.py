"""What DeepGP and GPLVM share: their training options, and the account that they give of a fit."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from scipy.stats import qmc
from torch import Tensor

from surrogate_uq.models.estimate import Estimate
from surrogate_uq.models.options import require_choice, require_count, require_flag
from surrogate_uq.numerics.deep.layer import Layer
from surrogate_uq.numerics.deep.training import Optimiser, Trained
from surrogate_uq.numerics.ranks import Ranks

MAX_INDUCING = 1000
_DRAWS = 400


class LayeredModel:
    """A mixin for estimators that train a stack of layers."""

    hidden_layers: int
    hidden_width: int | None
    n_inducing: int | None
    optimizer: Optimiser
    max_iter: int
    pretrain: bool

    bound_: float  # on the log evidence of the standardised data
    stop_reason_: str
    n_iter_: int

    def _check_training_options(self) -> None:
        require_count("hidden_layers", self.hidden_layers, minimum=0)
        require_count("max_iter", self.max_iter)
        require_choice("optimizer", self.optimizer, ("lbfgs", "cg"))
        require_flag("pretrain", self.pretrain)
        for name in ("hidden_width", "n_inducing"):
            if (value := getattr(self, name)) is not None:
                require_count(name, value)
        if (self.n_inducing or 0) > MAX_INDUCING:
            raise ValueError(f"n_inducing must be at most {MAX_INDUCING}, not {self.n_inducing}")
        self.bound_, self.stop_reason_, self.n_iter_ = 0.0, "objective_stalled", 0

    def _check_optimizer(self, ranks: Ranks) -> None:
        if self.optimizer == "cg" and not ranks.alone:
            raise ValueError("optimizer='cg' runs in one process only; use 'lbfgs'")

    @property
    def _pretrainer(self) -> Optimiser | None:
        return self.optimizer if self.pretrain else None

    def _record_training(self, trained: Trained, start: int) -> None:
        self.bound_, self.stop_reason_ = float(trained.bounds[start]), trained.stops[start]
        self.n_iter_ = trained.iterations


def layer_estimates(
    layer: Layer,
    inputs: Sequence[str],
    input_scale: Tensor,
    outputs: Sequence[str] | None,
    output_scale: Tensor | float,
    rng: np.random.Generator,
) -> dict[str, Estimate]:
    """A layer's weights, signal and noise in the user's units; scalars if `outputs` is None.

    Constant inputs, whose scale is zero, are left out. A weight's sign means nothing, so its mean
    is made positive.
    """
    levels = qmc.LatinHypercube(layer.hyperparameter_count, scramble=False, rng=rng).random(_DRAWS)
    weights, scale, noise = (draws[:, 0] for draws in layer.hyperparameters(levels))
    weights = torch.where(layer.weights.mean < 0, -weights, weights) / input_scale
    varies = input_scale > 0
    names = [name for name, keep in zip(inputs, varies.tolist(), strict=True) if keep]
    estimates = {"weight": Estimate.from_draws(weights[:, varies], names)}
    for name, draws in (("signal_std", scale), ("noise_std", noise.sqrt())):
        values = draws * output_scale
        estimates[name] = Estimate.from_draws(values if outputs else values[:, 0], outputs)
    return estimates


def hidden_estimates(
    layers: Sequence[Layer],
    inputs: Sequence[str],
    input_scale: Tensor,
    connect_inputs: bool,
    rng: np.random.Generator,
) -> tuple[dict[str, Estimate], list[str], Tensor]:
    """The estimates of all layers but the last, and the names and scales of the last's inputs."""
    estimates: dict[str, Estimate] = {}
    names, scales = list(inputs), input_scale
    for number, (layer, below) in enumerate(pairwise(layers), 1):
        own = layer_estimates(layer, names, scales, None, 1.0, rng)
        estimates |= {f"layer{number}.{name}": estimate for name, estimate in own.items()}
        kept = len(inputs) if connect_inputs else 0
        width = len(below.weights.mean) - kept
        names = [*inputs[:kept], *(f"layer{number}.h{k}" for k in range(width))]
        scales = torch.cat([input_scale[:kept], input_scale.new_ones(width)])
    return estimates, names, scales
