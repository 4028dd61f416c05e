"""Switching off latent dimensions that gradient steps cannot.

A curved surface needs several principal components. A GP-LVM started from those keeps them all,
each a function of the others, at a local optimum far below that of the surface's own dimension.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from scipy.sparse.csgraph import connected_components
from sklearn.manifold import Isomap
from sklearn.neighbors import kneighbors_graph
from torch import Tensor
from torch.nn.functional import pad

from surrogate_uq.models.deep.collapsed.stack import Stack, StackProblem
from surrogate_uq.models.deep.collapsed.start import farthest_points
from surrogate_uq.models.deep.collapsed.training import Optimiser, Trained, improve, resume, train
from surrogate_uq.models.deep.gaussian import Gaussian
from surrogate_uq.numerics.distances import squared_distance
from surrogate_uq.numerics.runtime.ranks import Ranks
from surrogate_uq.numerics.tensors import map_rows, to_numpy

_PROBES, _NEIGHBOURS = 200, 12  # the patches that estimate the dimension, and the points in each
_LANDMARKS = 1000  # Isomap's cost grows with the cube of these
_TRIAL_ROUNDS, _TRIAL_ITERATIONS = 4, 40  # a trial ends early if its pace cannot reach the target


def in_use(latent: Gaussian, ranks: Ranks) -> Tensor:
    """Whether the rows differ in each dimension by more than each row is uncertain."""
    return ranks.variance(latent.mean) > ranks.mean(latent.variance)


def local_dimension(z: Tensor) -> int:
    """How many directions hold nine tenths of the spread in a typical neighbourhood of points."""
    probes = z[:: max(1, len(z) // _PROBES)]
    nearest = squared_distance(probes, z).topk(min(_NEIGHBOURS, len(z)), largest=False).indices
    patches = z[nearest] - z[nearest].mean(1, keepdim=True)
    spread = torch.linalg.svdvals(patches).square().cumsum(1)
    return int((spread < 0.9 * spread[:, -1:]).sum(1).median()) + 1


def _unrolled(z: Tensor, sample: Tensor, count: int) -> Tensor | None:
    """Isomap coordinates of the points, or None if they do not form one connected piece."""
    landmarks = to_numpy(sample[:: math.ceil(len(sample) / _LANDMARKS)])
    if len(landmarks) <= max(_NEIGHBOURS, count):
        return None
    if connected_components(kneighbors_graph(landmarks, _NEIGHBOURS // 2), directed=False)[0] > 1:
        return None
    isomap = Isomap(n_neighbors=_NEIGHBOURS // 2, n_components=count, eigen_solver="dense")
    isomap.fit(landmarks)
    return map_rows(
        lambda rows: z.new_tensor(np.asarray(isomap.transform(to_numpy(rows)))),
        z,
        len(landmarks),
        at_least=4096,
    )


def _with_top(stack: Stack, z: Tensor, rng: np.random.Generator, ranks: Ranks) -> Stack:
    """The stack with weighted coordinates z (n, k) on top, and its other dimensions off."""
    layer, latent = stack.layers[0], stack.latents[0]
    spare = latent.mean.shape[-1] - z.shape[1]
    spread = ranks.variance(z).sqrt().clamp_min(1e-6)
    mean = pad((z - ranks.mean(z)) / spread, (0, spare))[None]
    weights = pad(spread, (0, spare))[None]
    variance = latent.variance.amin(-1, keepdim=True).where(weights > 0, 1)
    layer = replace(
        layer,
        anchors=farthest_points(mean, weights, layer.anchors.shape[1], rng, ranks),
        weights=Gaussian(weights, layer.weights.variance.amin().expand_as(weights)),
    )
    return Stack((layer, *stack.layers[1:]), (Gaussian(mean, variance), *stack.latents[1:]))


def _proposals(stack: Stack, ranks: Ranks) -> Iterator[Tensor]:
    """Weighted coordinates that are unfolded or fewer than those in use, the fewest first."""
    top = stack.start(0)
    weights, used = top.layers[0].weights.mean, int(in_use(top.latents[0], ranks).sum())
    z = (top.latents[0].mean * weights)[:, weights.abs().argsort(descending=True)]
    sample = ranks.sample(z)
    fewest = ranks.each(local_dimension(sample))[0]
    # Unrolled onto a line, a track that laps a cycle would lose the cycle.
    flat = max(fewest, 2)
    if flat <= used and (unrolled := _unrolled(z, sample, flat)) is not None:
        yield unrolled
    # A closed curve or surface needs one dimension more than it has.
    for count in range(fewest, min(fewest + 2, used)):
        yield z[:, :count] * (sample.norm() / sample[:, :count].norm())


def _trial(
    problem: StackProblem, stack: Stack, optimiser: Optimiser, target: float
) -> Trained | None:
    """Optimise until the bound passes `target`, or is plainly not going to."""
    trial = improve(problem, stack, optimiser, _TRIAL_ITERATIONS // 2, "noise")
    for _ in range(_TRIAL_ROUNDS):
        before, trial = trial, improve(problem, trial.stack, optimiser, _TRIAL_ITERATIONS)
        if trial.bounds > target:
            return trial
        if not target - trial.bounds < _TRIAL_ROUNDS * (trial.bounds - before.bounds):
            break
    return None


def train_and_prune(
    problem: StackProblem,
    stack: Stack,
    optimiser: Optimiser,
    max_iterations: int,
    rng: np.random.Generator,
) -> Trained:
    """`train` for a GP-LVM, with trials of fewer dimensions halfway if the rows suggest them.

    A trial is kept only if it raises the bound. Its iterations are not counted.
    """
    trained = train(problem, stack, optimiser, (max_iterations + 1) // 2)
    for z in _proposals(trained.stack, problem.ranks):
        proposed = _with_top(trained.stack, z, rng, problem.ranks)
        if trial := _trial(problem, proposed, optimiser, float(trained.bounds)):
            trained = replace(trial, iterations=trained.iterations)
            break
    return resume(problem, trained, optimiser, max_iterations)
