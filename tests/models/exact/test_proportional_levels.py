"""The exact GP where levels only scale and shift a response."""

import numpy as np
import pandas as pd
from scipy import stats

import surrogate_uq as suq


def runs(n, seed):
    a, b = stats.qmc.LatinHypercube(2, rng=seed).random(n).T
    case = np.arange(n) % 4
    X = pd.DataFrame({"a": a, "b": b, "hot": case > 1, "wet": case % 2 == 1})
    return X, np.array([2, -1, 0.5, 1])[case] * np.sin(4 * a) * np.cos(3 * b) + 3 * (case == 1)


def test_proportional_levels_share_all_their_runs(tmp_path):
    X, y = runs(100, 1)
    suq.save(suq.ExactGP().fit(*runs(40, 0)), tmp_path / "model.h5")
    model = suq.load(tmp_path / "model.h5")
    posterior = model.posterior(X, noise=False)
    assert np.std(posterior.mean - y) < 0.01 * y.std()
    assert np.mean(abs(posterior.mean - y) < 2 * posterior.std) > 0.85
    assert 0.7 < np.median(model.sample_paths(128)(X).std(0) / posterior.std) < 1.3
    assert model.hyperparameters_["lengthscale"].labels == ("a", "b")
