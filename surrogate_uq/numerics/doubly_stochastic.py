"""Doubly stochastic variational training of a deep GP (Salimbeni and Deisenroth, 2017).

Each hidden layer is its input plus a GP. One draw for each row of a minibatch passes through the
layers. The output layer's q takes natural-gradient steps, and everything else Adam steps.
Training is in float32, where the noise of the minibatches far exceeds that of rounding.
"""

import math
from typing import Any

import gpytorch
import numpy as np
import torch
from gpytorch import variational
from torch import Tensor

from surrogate_uq.numerics.clusters import cluster_centres
from surrogate_uq.numerics.kernels import FAMILIES
from surrogate_uq.numerics.random import normal
from surrogate_uq.numerics.variational_layer import JITTER, VariationalLayer

_BATCH_ROWS = 512
_NATURAL_STEP, _ADAM_STEP = 0.1, 0.03
_HIDDEN_SIGNAL, _HIDDEN_SPREAD = 0.3, 0.02  # at the start: σ, and the spread of q(v)


class _Kernel(gpytorch.kernels.Kernel):
    """k(x/ℓ, x′/ℓ), and the σ that scales its GP; in logs, so that a step suits any scale."""

    def __init__(self, family: str, lengthscales: Tensor, signal_std: float) -> None:
        super().__init__()
        self.family = family
        self.log_lengthscales = torch.nn.Parameter(lengthscales.log())
        self.log_signal_std = torch.nn.Parameter(lengthscales.new_tensor(math.log(signal_std)))

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **_: Any) -> Tensor:
        if diag:
            return torch.ones_like(x1[..., 0])
        scale = (-self.log_lengthscales).exp()
        return FAMILIES[self.family](x1 * scale, x2 * scale)


class _Layer(gpytorch.models.ApproximateGP):
    """All outputs of a layer share its kernel and inducing points, and so one factorisation."""

    def __init__(self, z: Tensor, q: Any, kernel: _Kernel, projection: Tensor) -> None:
        strategy = variational.VariationalStrategy(self, z, q, jitter_val=JITTER)
        strategy.variational_params_initialized.fill_(1)  # its own start would use the global seed
        super().__init__(strategy)
        self.q, self.kernel, self.projection = q, kernel, projection
        self.to(z.device)

    def forward(self, h: Tensor) -> Any:
        return gpytorch.distributions.MultivariateNormal(
            torch.zeros_like(h[..., 0]), self.kernel(h)
        )

    def moments(self, h: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and standard deviation of the outputs, each (n, width)."""
        f, signal = self(h), self.kernel.log_signal_std.exp()
        variance = f.lazy_covariance_matrix.diagonal(dim1=-2, dim2=-1).clamp_min(JITTER)
        return h @ self.projection + signal * f.mean.T, signal * variance.T.sqrt()

    def export(self) -> VariationalLayer:
        strategy = self.variational_strategy
        q = self.q()
        diagonal = isinstance(self.q, variational.MeanFieldVariationalDistribution)
        root = q.stddev if diagonal else q.lazy_covariance_matrix.cholesky().to_dense()
        kernel = self.kernel
        tensors = [self.projection, kernel.log_lengthscales.exp(), kernel.log_signal_std.exp()]
        tensors += [strategy.inducing_points, q.mean, root]
        return VariationalLayer(kernel.family, *(each.detach().double() for each in tensors))


def _start(
    x: Tensor,
    outputs: int,
    widths: list[int],
    inducing: int,
    lengthscales: Tensor,
    rng: np.random.Generator,
) -> list[_Layer]:
    """Hidden layers that pass on the scaled inputs, or their leading principal components."""
    z = cluster_centres(x[:20_000].unique(dim=0), 2 * inducing, rng)
    scale = lengthscales.clamp(0.5, 5 * math.sqrt(x.shape[1]))
    layers = []
    for width in widths:
        projection = torch.eye(z.shape[1], width, dtype=z.dtype, device=z.device)
        if width < z.shape[1]:
            axes = torch.linalg.svd(z / scale, full_matrices=False).Vh[:width].T
            projection[:, : axes.shape[1]] = axes / scale[:, None] * scale.min()
        q = variational.MeanFieldVariationalDistribution(len(z[:inducing]), torch.Size([width]))
        q._variational_stddev.data.fill_(_HIDDEN_SPREAD)
        layers.append(_Layer(z[:inducing], q, _Kernel("rbf", scale, _HIDDEN_SIGNAL), projection))
        if width != z.shape[1]:
            scale = scale.min().expand(width).clone()
        z = z @ projection
    q = variational.NaturalVariationalDistribution(len(z), torch.Size([outputs]))
    return [
        *layers,
        _Layer(z, q, _Kernel("matern52", scale, 1.0), z.new_zeros(z.shape[1], outputs)),
    ]


def train_doubly_stochastic(
    x: Tensor,
    y: Tensor,
    widths: list[int],
    inducing: int,
    steps: int,
    lengthscales: Tensor,
    rng: np.random.Generator,
) -> tuple[tuple[VariationalLayer, ...], Tensor]:
    """The layers and each output's noise variance, from standardised rows in random order."""
    x, y, n = x.float(), y.float(), len(x)
    layers = _start(x, y.shape[1], widths, inducing, lengthscales.float(), rng)
    log_noise = torch.full_like(y[0], -2.0).requires_grad_()
    natural = list(layers[-1].q.parameters())
    rest = [p for layer in layers for p in layer.parameters() if all(p is not q for q in natural)]
    optimisers = (
        gpytorch.optim.NGD(natural, n, lr=_NATURAL_STEP),
        torch.optim.Adam([*rest, log_noise], _ADAM_STEP, betas=(0.9, 0.99)),
    )
    schedules = [
        torch.optim.lr_scheduler.LambdaLR(o, lambda s: min(1, 2.5 * (1.01 - s / steps)))
        for o in optimisers
    ]
    for _ in range(steps):
        rows = rng.choice(n, min(n, _BATCH_ROWS), replace=False).tolist()
        with torch.enable_grad():
            h = x[rows]
            for layer in layers[:-1]:
                mean, std = layer.moments(h)
                h = torch.addcmul(mean, std, normal(rng, mean.shape, mean))
            mean, std = layers[-1].moments(h)
            noise = log_noise.exp() + 1e-5
            misfit = 0.5 * (noise.log() + ((y[rows] - mean).square() + std.square()) / noise)
            divergence = sum(layer.variational_strategy.kl_divergence().sum() for layer in layers)
            (misfit.mean(0).sum() + divergence / n).backward()
        for optimiser, schedule in zip(optimisers, schedules, strict=True):
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
    return tuple(layer.export() for layer in layers), noise.detach().double()
