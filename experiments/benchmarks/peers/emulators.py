"""The free emulators that AutoSurrogate is compared with, on many tables in one process."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from experiments.benchmarks.peers import regression
from experiments.benchmarks.peers.regression import Prediction, Predictor, standardised

_MOST_DEGREE, _MOST_TERMS, _HYPERBOLIC_NORM = 12, 3000, 0.75


def openturns_chaos(X: Any, y: Any, X_test: Any) -> dict[str, Any]:
    """Least-angle chaos on the unit cube, with its degree and variance by leave-one-out."""
    import openturns as ot

    ot.Log.Show(ot.Log.NONE)
    start, d = time.perf_counter(), X.shape[1]
    terms = ot.HyperbolicAnisotropicEnumerateFunction(d, _HYPERBOLIC_NORM)
    basis = ot.OrthogonalProductPolynomialFactory([ot.LegendreFactory()] * d, terms)
    cube = ot.JointDistribution([ot.Uniform(0, 1)] * d)
    selection = ot.LeastSquaresMetaModelSelectionFactory(ot.LARS(), ot.CorrectedLeaveOneOut())
    fits = []
    for degree in range(1, _MOST_DEGREE + 1):
        if (size := terms.getBasisSizeFromTotalDegree(degree)) > _MOST_TERMS:
            break
        strategies = ot.FixedStrategy(basis, size), ot.LeastSquaresStrategy(selection)
        algorithm = ot.FunctionalChaosAlgorithm(X, y[:, None], cube, *strategies)
        algorithm.run()
        result = algorithm.getResult()
        fits.append((min(result.getErrorHistory()), result.getMetaModel()))
    error, polynomial = min(fits, key=lambda fit: fit[0])
    return {
        "seconds": time.perf_counter() - start,
        "mean": np.ravel(polynomial(X_test)),
        "std": np.full(len(X_test), max(error, 1e-30) ** 0.5 * y.std()),
        "predict_seconds": 0.0,
    }


def extra_trees(X: Any, y: Any, X_test: Any) -> dict[str, Any]:
    from sklearn.ensemble import ExtraTreesRegressor

    def train(x: Any, t: Any) -> Predictor:
        forest = ExtraTreesRegressor(200, random_state=0).fit(x, t)

        def predict(new: Any) -> Prediction:
            each = np.array([tree.predict(new) for tree in forest])
            return each.mean(0), each.var(0)

        return predict

    return standardised(train, X, y, X_test, True)


_PEERS: dict[str, Callable[[Any, Any, Any], dict[str, Any]]] = {
    "scikit-learn": partial(regression.scikit_learn, kernel="matern52", restarts=2),
    "GPy": regression.gpy,
    "BoTorch": regression.botorch,
    "OpenTURNS": openturns_chaos,
    "extra trees": extra_trees,
}


def on_tables(name: str, count: int, **arrays: Any) -> dict[str, Any]:
    """Table k is given as "X k", "y k" and "X_test k", and its results are named likewise."""
    results: dict[str, Any] = {}
    for k in range(count):
        found = _PEERS[name](*(arrays[f"{part} {k}"] for part in ("X", "y", "X_test")))
        results |= {f"{part} {k}": value for part, value in found.items()}
    return results
