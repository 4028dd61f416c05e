"""Gaussian processes with categorical inputs, by SMT and BoTorch. Those inputs come last."""

import time
import warnings
from typing import Any

import numpy as np


def smt(X: Any, y: Any, X_test: Any, levels: list[int], kernel: str) -> dict[str, Any]:
    from smt.applications.mixed_integer import MixedIntegerKrigingModel
    from smt.design_space import CategoricalVariable, DesignSpace, FloatVariable
    from smt.surrogate_models import KRG, MixIntKernelType

    warnings.simplefilter("ignore")
    reals = [FloatVariable(0, 1) for _ in range(X.shape[1] - len(levels))]
    space = DesignSpace(reals + [CategoricalVariable(list(map(str, range(n)))) for n in levels])
    options = {"categorical_kernel": MixIntKernelType[kernel], "hyper_opt": "Cobyla"}
    model = MixedIntegerKrigingModel(KRG(design_space=space, print_global=False, seed=0, **options))
    start = time.process_time()
    model.set_training_values(X, y)
    model.train()
    seconds = time.process_time() - start
    mean, variance = model.predict_values(X_test), model.predict_variances(X_test)
    return {"mean": mean.ravel(), "std": np.sqrt(variance.ravel().clip(0)), "seconds": seconds}


def botorch(X: Any, y: Any, X_test: Any, levels: list[int]) -> dict[str, Any]:
    import torch
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import MixedSingleTaskGP
    from gpytorch.mlls import ExactMarginalLogLikelihood

    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    categorical = list(range(X.shape[1] - len(levels), X.shape[1]))
    start = time.process_time()
    model = MixedSingleTaskGP(torch.tensor(X), torch.tensor(y[:, None]), categorical)
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    seconds = time.process_time() - start
    with torch.no_grad():
        posterior = model.posterior(torch.tensor(X_test), observation_noise=True)
        mean, std = posterior.mean.numpy().ravel(), posterior.variance.sqrt().numpy().ravel()
    return {"mean": mean, "std": std, "seconds": seconds}
