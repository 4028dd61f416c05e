"""A stack of layers joined by Gaussian latents, and its partially collapsed bound.

Layers are listed from the input, or the top latent, down to the data. In training, every tensor of
a `Stack` has a leading axis of independent starts.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from surrogate_uq.models.deep.collapsed.layer import (
    VAGUE,
    Connection,
    Groups,
    Layer,
    Priors,
    layer_bound,
)
from surrogate_uq.models.deep.gaussian import Gaussian
from surrogate_uq.numerics.runtime.checkpoint import NO_CHECKPOINT, Checkpoint
from surrogate_uq.numerics.runtime.ranks import ALONE, Ranks


class Stack(NamedTuple):
    layers: tuple[Layer, ...]
    latents: tuple[Gaussian, ...]  # each (n, width): the hidden H, after the top one if x is None

    def start(self, index: int) -> "Stack":
        """One start, without that axis."""
        layers, latents = self
        return Stack(tuple(layer[index] for layer in layers), tuple(h[index] for h in latents))


@dataclass(frozen=True, eq=False)
class StackProblem:
    """This rank's standardised rows, and the parts of the model that training does not change."""

    x: Tensor | None  # None for a GP-LVM
    y: Tensor  # NaN where missing
    shared_noise: bool = True  # one σ and β for all columns of y
    connect_inputs: bool = False  # every layer sees x beside the layer above
    hidden_priors: Priors = VAGUE
    ranks: Ranks = ALONE
    checkpoint: Checkpoint = NO_CHECKPOINT

    @cached_property
    def size(self) -> int:
        """The rows of all ranks."""
        return self.ranks.total(len(self.y))

    @cached_property
    def column_counts(self) -> Tensor:
        """How many values each column of y has, over all ranks."""
        return self.ranks.sum((~self.y.isnan()).sum(0).to(self.y.dtype))

    @cached_property
    def targets(self) -> Gaussian:
        return Gaussian.known(self.y.nan_to_num(0))

    @cached_property
    def groups(self) -> tuple[Groups, ...]:
        complete = (self.column_counts == self.size).all()
        return () if complete else Groups.of(~self.y.isnan(), self.y.dtype, self.ranks)

    def inputs(self, latents: tuple[Gaussian, ...]) -> list[Gaussian]:
        """What each layer takes in."""
        if self.x is None:
            return list(latents)
        if self.connect_inputs and latents:
            x = self.x.expand(*latents[0].mean.shape[:-1], -1)
            zero = torch.zeros_like(x)
            latents = tuple(
                Gaussian(torch.cat([x, h.mean], -1), torch.cat([zero, h.variance], -1))
                for h in latents
            )
        return [Gaussian.known(self.x), *latents]

    def hidden(self, latents: tuple[Gaussian, ...]) -> tuple[Gaussian, ...]:
        """The latents that a layer puts out."""
        return latents[1:] if self.x is None else latents

    def priors(self, layers: int) -> list[Priors]:
        return [self.hidden_priors] * (layers - 1) + [VAGUE]

    def counts(self, latents: tuple[Gaussian, ...]) -> list[Tensor]:
        """For each layer, how many values each of its β governs."""
        last = self.column_counts
        hidden = [last.new_full((1,), self.size * h.mean.shape[-1]) for h in self.hidden(latents)]
        return [*hidden, last.sum(0, keepdim=True) if self.shared_noise else last]

    def connections(self, latents: tuple[Gaussian, ...]) -> list[Connection]:
        outputs = [*self.hidden(latents), self.targets]
        groups = [()] * (len(outputs) - 1) + [self.groups]
        joined = zip(self.inputs(latents), outputs, groups, strict=True)
        return [Connection(*each, self.ranks, self.size) for each in joined]

    def bound(self, stack: Stack) -> Tensor:
        """The layers' terms, plus the entropy of the hidden H, less every KL term.

        The bound is the mean of this over the ranks, so a term of one rank's rows alone counts
        once for each rank. That saves it a message.
        """
        priors, connections = self.priors(len(stack.layers)), self.connections(stack.latents)
        terms = [
            layer_bound(layer, prior, connection)
            for layer, prior, connection in zip(stack.layers, priors, connections, strict=True)
        ]
        terms += [self.ranks.count * h.entropy().sum(-1) for h in self.hidden(stack.latents)]
        if self.x is None:
            terms.append(-self.ranks.count * stack.latents[0].divergence_from_standard().sum(-1))
        return torch.stack(terms).sum(0)
