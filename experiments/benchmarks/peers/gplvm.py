"""GPy's Bayesian GP-LVM, with an ARD RBF kernel and its own PCA start."""

import time
from typing import Any

import numpy as np


def _model(Y: Any, components: int, inducing: int) -> Any:
    import GPy

    np.random.seed(0)  # noqa: NPY002
    return GPy.models.BayesianGPLVM(Y, components, num_inducing=inducing)


def bound_and_gradient(Y: Any, components: int, inducing: int, repeats: int) -> dict[str, Any]:
    """The median time of the call that its optimiser makes, each at a new point."""
    model = _model(Y, components, inducing)
    point, seconds = model.optimizer_array.copy(), []
    for step in range(1, repeats + 2):
        start = time.perf_counter()
        model._objective_grads(point + 1e-6 * step)
        seconds.append(time.perf_counter() - start)
    return {"seconds": np.median(seconds[1:])}


def fit(Y: Any, components: int, inducing: int) -> dict[str, Any]:
    """L-BFGS-B to its default limit of 1000 iterations."""
    _model(Y[:100], components, inducing)  # imports it, outside the timing
    start = time.perf_counter()
    model = _model(Y, components, inducing)
    model.optimize(max_iters=1000)
    return {
        "seconds": time.perf_counter() - start,
        "embedding": np.asarray(model.X.mean),
        "relevance": 1 / np.asarray(model.kern.lengthscale),
    }
