"""Bound and gradient over three unequal ranks are those of one process."""

import numpy as np
import pytest
import torch
import torch.distributed as dist

from problems.manifolds import curved_sheet
from surrogate_uq.kernels.ard import ArdModel
from surrogate_uq.models.deep.collapsed.coordinates import Coordinates
from surrogate_uq.models.deep.collapsed.layer import low_noise_priors
from surrogate_uq.models.deep.collapsed.stack import StackProblem
from surrogate_uq.models.deep.collapsed.start import latent_start, supervised_start
from surrogate_uq.models.deep.collapsed.training import improve
from surrogate_uq.models.sparse.training import SparseProblem
from surrogate_uq.numerics.optimise.lbfgs import with_gradient
from surrogate_uq.numerics.runtime.ranks import ALONE, Ranks
from tests.numerics.runtime.launch import SETUPS, part, results, runs

ROWS = 90


def sparse(own, ranks, device):
    x, y = (torch.tensor(each, device=device) for each in runs(ROWS))
    problem = SparseProblem(ArdModel.named("auto", x), x[own], y[own], ranks)
    hyper = torch.cat([problem.model.prior_mean - 1, x.new_tensor([0.3, -3.0])])
    value, gradient = with_gradient(problem.energy)(torch.cat([hyper, x[::10].flatten()]))
    return ranks.averaged(value, gradient), []


def layered(own, ranks, device, kind):
    """The shared results and this rank's own, at the start that the ranks work out together."""
    x, y, rng = runs(ROWS)[0], curved_sheet(ROWS, 5), np.random.default_rng(0)
    if kind == "gaps":  # one rank has none, and another lacks a whole column
        y[: ROWS // 9, 0] = y[-7:, 1:3] = np.nan
    x, y = (torch.tensor(each[own], device=device) for each in (x, y))
    if kind == "deep regression":
        problem = StackProblem(x, y, False, True, low_noise_priors(2), ranks)
        start = supervised_start(problem, [2, 6], 7, 2, None, rng)
    else:
        problem = StackProblem(None, y, kind == "deep latent", ranks=ranks)
        start = latent_start(problem, [2, 3] if kind == "deep latent" else [3], 7, None, rng)
    coordinates = Coordinates(problem, start)
    partition, starts = coordinates.partition, torch.arange(len(coordinates.start), device=device)
    value, gradient, _ = partition.evaluate(coordinates.evaluate, coordinates.start, starts)
    of_latents = list(coordinates._pieces(gradient))[-3 * len(start.latents) :]
    del of_latents[2::3]  # the coefficients of the smooth functions are shared
    after_steps = improve(problem, start, "lbfgs", 3).bounds
    return (value, ranks.sum(gradient[:, partition.shared]), after_steps), of_latents


def everything(own, ranks, device):
    kinds = ("latent", "deep latent", "gaps", "deep regression")
    found = {kind: layered(own, ranks, device, kind) for kind in kinds}
    found["sparse"] = sparse(own, ranks, device)
    return {kind: [[t.cpu() for t in group] for group in both] for kind, both in found.items()}


@pytest.mark.parametrize(("backend", "count", "device"), [("gloo", 3, "cpu"), *SETUPS])
def test_bound_and_gradient_equal_those_of_one_process(backend, count, device):
    def work(rank):
        ranks = Ranks.of(dist.group.WORLD, torch.device(device))
        assert (ranks.wire.type == "cuda") == (backend == "nccl")
        return everything(part(ROWS, rank, count), ranks, device)

    found = results(work, count, backend)
    for kind, (shared, own) in everything(slice(None), ALONE, device).items():
        pairs = [pair for each in found for pair in zip(each[kind][0], shared, strict=True)]
        pairs += [
            (torch.cat([each[kind][1][k] for each in found], 1), t) for k, t in enumerate(own)
        ]
        for ours, expected in pairs:
            assert (ours - expected).abs().max() <= 1e-9 * expected.abs().max(), kind
