"""Batch Bayesian optimisation by BoTorch, set up as in its tutorials."""

import time
import warnings
from typing import Any

import numpy as np

from problems.optimisation import DEVELOPMENT, HELD_OUT, SEVERAL_OBJECTIVES, DesignProblem


def _batch(problem: DesignProblem, X: Any, Y: Any, size: int) -> Any:
    """qLogNEI, or qLogNEHVI for several objectives, on a GP for each output."""
    import torch
    from botorch.acquisition import GenericMCObjective, qLogNoisyExpectedImprovement
    from botorch.acquisition.multi_objective.logei import qLogNoisyExpectedHypervolumeImprovement
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import MixedSingleTaskGP, ModelListGP, SingleTaskGP
    from botorch.optim import optimize_acqf
    from botorch.optim.optimize_mixed import optimize_acqf_mixed_alternating
    from gpytorch.mlls import SumMarginalLogLikelihood

    variables = dict(enumerate(problem.design.values()))
    labels = {k: list(range(len(v))) for k, v in variables.items() if isinstance(v, list)}
    whole = {
        k: np.linspace(0, 1, len(v)).tolist() for k, v in variables.items() if type(v) is range
    }
    ends = np.array([(0, 1) if k in labels else (v[0], v[-1]) for k, v in variables.items()])
    x, y = torch.tensor((X - ends[:, 0]) / np.ptp(ends, axis=1)), torch.tensor(Y)
    bounds = x.new_tensor([[0, labels.get(k, [1])[-1]] for k in variables]).T
    objectives = y.shape[1] - problem.constraints
    y[:, :objectives] *= -1
    y[:, objectives:] /= y.std(0)[objectives:]  # its smoothing of constraints has a fixed width
    model = ModelListGP(
        *(
            MixedSingleTaskGP(x, column, list(labels)) if labels else SingleTaskGP(x, column)
            for column in y.split(1, 1)
        )
    )
    fit_gpytorch_mll(SumMarginalLogLikelihood(model.likelihood, model))
    if problem.reference:
        reference = [-float(each) for each in problem.reference]
        worth = qLogNoisyExpectedHypervolumeImprovement(model, reference, x, prune_baseline=True)
    else:
        worth = qLogNoisyExpectedImprovement(
            model,
            x,
            objective=GenericMCObjective(lambda samples, X=None: samples[..., 0]),
            constraints=[lambda z, k=k: z[..., k] for k in range(1, y.shape[1])] or None,
        )
    search = {"q": size, "num_restarts": 10, "raw_samples": 512}
    if labels or whole:
        found, _ = optimize_acqf_mixed_alternating(worth, bounds, whole, labels, **search)
    else:
        found, _ = optimize_acqf(worth, bounds, sequential=bool(problem.reference), **search)
    chosen = ends[:, 0] + found.detach().numpy() * np.ptp(ends, axis=1)
    chosen[:, [*labels, *whole]] = chosen[:, [*labels, *whole]].round()
    return chosen


def botorch(name: str, X: Any, noise: Any, batch: int, seed: int) -> dict[str, Any]:
    """From the start `X` to a run for each row of `noise`, with each batch's CPU seconds."""
    import torch

    warnings.simplefilter("ignore")
    torch.manual_seed(seed)
    problem = next(p for p in DEVELOPMENT + HELD_OUT + SEVERAL_OBJECTIVES if p.name == name)
    seconds = []
    while len(X) < len(noise):
        start = time.process_time()
        X = np.vstack([X, _batch(problem, X, problem.simulate(X) + noise[: len(X)], batch)])
        seconds.append(time.process_time() - start)
    return {"X": X, "seconds": np.array(seconds)}
