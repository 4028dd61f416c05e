"""One fully Bayesian sparse GP layer, and its term of the partially collapsed bound.

The layer maps H to σ S(H·W) + ε, where S is a GP with the kernel of `psi` and ε has precision β.
q(W) is Gaussian, q(σ) and q(β) are Gamma, and q(U) is optimal given those.

Axes: n rows, Q inputs, M inducing points, D outputs, G groups of outputs. Leading axes are a batch.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from scipy import special
from torch import Tensor

from surrogate_uq.models.deep.collapsed.psi import log_gram, psi1, psi2, weighted
from surrogate_uq.models.deep.gaussian import Gaussian
from surrogate_uq.models.sparse.collapsed_bound import Moments, Statistics, collapse, collapse_each
from surrogate_uq.models.sparse.conditional import InducingConditional
from surrogate_uq.numerics.runtime.ranks import ALONE, Ranks
from surrogate_uq.numerics.tensors import Array, to_numpy
from surrogate_uq.records import record

# The inducing outputs are S plus noise of this variance, so the bound remains a bound.
JITTER = 1e-6


class GammaPrior(NamedTuple):
    shape: float
    rate: float


class Priors(NamedTuple):
    scale: GammaPrior
    precision: GammaPrior


# For standardised data. The rate of β's prior keeps the noise variance above 2·rate/n. That floor
# has to lie above the jitter's share of the misfit, or σ would shrink to lower that share.
VAGUE = Priors(GammaPrior(1.0, 0.2), GammaPrior(1e-2, 1e-5))
_HIDDEN_NOISE_STD = 0.02  # of all hidden layers together, beside a signal of about 1


def low_noise_priors(layers: int = 1, weight: float = 0.0) -> Priors:
    """For hidden layers: a signal near 1, and little noise. `weight` makes the latter firmer.

    Left free, hidden noise replaces the layers above it. A regression then explains a jump as
    noise that the next layer thresholds, and a GP-LVM switches its top latent off. Both have a
    higher bound, and predict worse.
    """
    shape = 100.0 + weight
    return Priors(
        GammaPrior(20.0, 20.0), GammaPrior(shape, shape * (_HIDDEN_NOISE_STD / layers) ** 2)
    )


@record("gamma_posterior")
@dataclass(frozen=True, eq=False)
class Gamma:
    mean: Tensor
    shape: Tensor

    def __getitem__(self, index: Any) -> "Gamma":
        return Gamma(self.mean[index], self.shape.expand_as(self.mean)[index])

    def expected_log(self) -> Tensor:
        return self.shape.digamma() + (self.mean / self.shape).log()

    def quantiles(self, levels: Array) -> Tensor:
        shape = to_numpy(self.shape)
        return self.mean * self.mean.new_tensor(special.gammaincinv(shape, levels) / shape)

    def divergence(self, prior: GammaPrior) -> Tensor:
        """KL(self ‖ prior), summed over the last axis."""
        a, scaled = self.shape, prior.rate * self.mean
        own = (a - prior.shape) * a.digamma() - a.lgamma() - a
        return (own + prior.shape * (a / scaled).log() + scaled + math.lgamma(prior.shape)).sum(-1)


class LayerHyperparameters(NamedTuple):
    """C draws of W, σ and the noise variance 1/β, each of shape (C, 1, ·)."""

    weights: Tensor
    scale: Tensor
    noise: Tensor


@dataclass(frozen=True, eq=False)
class Layer:
    """The variational parameters. σ and β have one entry for all outputs, or one for each."""

    anchors: Tensor  # (M, Q): the inducing points before weighting, so that they follow W
    weights: Gaussian  # (Q)
    scale: Gamma
    precision: Gamma

    def __getitem__(self, index: Any) -> "Layer":
        """Part of the batch."""
        return Layer(
            self.anchors[index], self.weights[index], self.scale[index], self.precision[index]
        )

    @property
    def inducing(self) -> Tensor:
        """(M, Q): Zu."""
        return self.anchors * self.weights.mean.unsqueeze(-2)

    def moments(self) -> Moments:
        scale, precision = self.scale, self.precision
        second = scale.mean**2 * (1 + 1 / scale.shape)
        return Moments(scale.mean, second, precision.mean, precision.expected_log())

    @property
    def hyperparameter_count(self) -> int:
        return self.weights.mean.shape[-1] + 2 * self.scale.mean.shape[-1]

    def hyperparameters(self, uniform: Array) -> LayerHyperparameters:
        """The values at (C, hyperparameter_count) quantiles of their posteriors."""
        width = self.weights.mean.shape[-1]
        scale, precision = np.split(uniform[:, None, width:], 2, -1)
        offsets = self.anchors.new_tensor(special.ndtri(uniform[:, None, :width]))
        return LayerHyperparameters(
            self.weights.mean + self.weights.variance.sqrt() * offsets,
            self.scale.quantiles(scale),
            1 / self.precision.quantiles(precision),
        )

    def divergence(self, priors: Priors) -> Tensor:
        """The KL terms of W, σ and β."""
        return (
            self.weights.divergence_from_standard()
            + self.scale.divergence(priors.scale)
            + self.precision.divergence(priors.precision)
        )


class Groups(NamedTuple):
    """G groups of k outputs. Those of a group are observed in the same rows, so they share Ψ2."""

    columns: Tensor  # (G, k)
    observed: Tensor  # (G, n): one or zero
    rows: Tensor  # (G, 1): how many are observed, over all ranks

    @classmethod
    def of(cls, observed: Tensor, dtype: torch.dtype, ranks: Ranks = ALONE) -> tuple[Self, ...]:
        """Group the columns of a mask (n, D), with one batch for each size of group."""
        label = observed.unique(dim=1, return_inverse=True)[1]
        label = ranks.gather(label[None]).unique(dim=1, return_inverse=True)[1]
        order = label.argsort(stable=True)
        sizes = label.bincount()[label[order]]
        batches = [order[sizes == size].reshape(-1, size) for size in sizes.unique().tolist()]
        masks = observed.T.to(dtype)
        rows = ranks.sum(masks.sum(1, keepdim=True))
        return tuple(cls(each, masks[each[:, 0]], rows[each[:, 0]]) for each in batches)


class Connection(NamedTuple):
    """What a layer joins, in this rank's rows.

    Missing outputs are zero; `groups` is empty if no rank has any.
    """

    inputs: Gaussian
    outputs: Gaussian
    groups: tuple[Groups, ...] = ()
    ranks: Ranks = ALONE
    size: int | None = None  # the rows of all ranks, if there are others


def layer_conditional(inducing: Tensor) -> InducingConditional:
    return InducingConditional.of(log_gram(inducing).exp2(), JITTER)


def layer_statistics(layer: Layer, connection: Connection) -> list[tuple[Statistics, Moments]]:
    """The arguments of `collapse_each`, with a last batch axis G, for each batch of groups."""
    inputs, outputs, groups, ranks, size = connection
    z, inducing, moments = weighted(inputs, layer.weights), layer.inducing, layer.moments()
    factor = layer_conditional(inducing).factor.unsqueeze(-3)
    masks = torch.cat([batch.observed for batch in groups]) if groups else None
    squares, phi, seconds = ranks.sums(
        outputs.column_squares, psi1(z, inducing).mT @ outputs.mean, psi2(z, inducing, masks)
    )
    if not groups:
        sums = squares.unsqueeze(-2), phi.unsqueeze(-3), seconds
        statistics = Statistics.of_expectations(factor, size or z.mean.shape[-2], *sums)
        return [(statistics, Moments(*(moment.unsqueeze(-2) for moment in moments)))]

    parts = []
    for (columns, _, rows), second in zip(
        groups, seconds.split([len(batch.columns) for batch in groups], -3), strict=True
    ):
        sums = squares[..., columns], phi[..., columns].transpose(-2, -3), second
        own = Moments(*(m.expand(*m.shape[:-1], phi.shape[-1])[..., columns] for m in moments))
        parts.append((Statistics.of_expectations(factor, rows, *sums), own))
    return parts


def layer_bound(layer: Layer, priors: Priors, connection: Connection) -> Tensor:
    """The layer's term of the bound, less the KL terms of its own hyperparameters."""
    bound = -layer.divergence(priors)
    for statistics, moments in layer_statistics(layer, connection):
        if layer.scale.mean.shape[-1] > 1 and statistics.phi.shape[-1] > 1:
            bound = bound + collapse_each(statistics, moments).bound.sum((-2, -1))
        else:  # one B for each group, and a Cholesky factor is cheaper than eigenvectors
            rows = statistics.rows[:, 0] if isinstance(statistics.rows, Tensor) else statistics.rows
            pooled = statistics._replace(rows=rows, squares=statistics.squares.sum(-1))
            bound = bound + collapse(pooled, Moments(*(m[..., 0] for m in moments))).bound.sum(-1)
    return bound
