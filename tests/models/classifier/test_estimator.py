import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.gaussian_process.kernels import Matern
from sklearn.metrics import log_loss
from sklearn.utils.estimator_checks import check_estimator

import surrogate_uq as suq
from surrogate_uq.kernels.ard import ArdModel
from surrogate_uq.models.classifier import propagation
from surrogate_uq.report.describe import describe
from surrogate_uq.testing.contract import design, global_state
from surrogate_uq.testing.devices import NoDefaultDevice

SQUARE = {"a": stats.uniform(), "b": stats.uniform()}


def cracks(X):
    return X[:, 0] + X[:, 1] ** 2 > 1.2


@pytest.fixture(scope="module")
def fitted():
    X = design(80)
    return suq.GPClassifier().fit(X, np.where(cracks(X), "cracked", "sound"))


def test_passes_scikit_learn_checks():
    results = check_estimator(suq.GPClassifier("map"), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 30


def test_the_evidence_is_that_of_an_orthant_and_has_the_right_gradient(monkeypatch):
    monkeypatch.setattr(propagation, "_SETTLED", 1e-10)
    x, signs = torch.tensor(design(5)), torch.tensor([1.0, -1, 1, 1, -1], dtype=torch.float64)
    model, vector = ArdModel(("matern52",), x), x.new_tensor([-1.0, 0.3, 1.5])
    gram = model.covariance(vector[None, :2]).matrix(x) * vector[2].exp()
    flipped = (signs[:, None] * gram[0] * signs).numpy() + np.eye(5)
    exact = stats.multivariate_normal(cov=flipped, seed=0).logcdf(np.zeros(5))
    assert float(propagation.approximate(gram, signs).log_evidence) == pytest.approx(
        exact, abs=0.02
    )
    evidence = propagation.ProbitEvidence(model, x, signs)
    steps = torch.diag(torch.full_like(vector, 1e-4))
    slopes = [(evidence(vector + step)[0] - evidence(vector - step)[0]) / 2e-4 for step in steps]
    torch.testing.assert_close(evidence(vector)[1], torch.stack(slopes), atol=1e-4, rtol=1e-4)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_sharp_boundary_gives_sure_probabilities_that_the_paths_share(fitted, tmp_path):
    X = design(300, seed=1)
    chances = fitted.predict_proba(X)
    laplace = GaussianProcessClassifier(1.0 * Matern([1, 1], nu=2.5)).fit(
        design(80), cracks(design(80))
    )
    assert log_loss(cracks(X), chances[:, 0]) < log_loss(cracks(X), laplace.predict_proba(X))
    assert np.mean((fitted.predict(X) == "cracked") == cracks(X)) > 0.9
    np.testing.assert_allclose(fitted.sample_paths(2048)(X).mean(0), chances[:, 1], atol=0.05)
    np.testing.assert_allclose(fitted.probability_.posterior(X).mean, chances[:, 1], atol=1e-12)
    suq.save(fitted, tmp_path / "model.h5")
    loaded = suq.load(tmp_path / "model.h5")
    np.testing.assert_allclose(loaded.predict_proba(X), chances, atol=1e-9)
    assert describe(loaded).data["labels"] == ["cracked", "sound"]


def test_the_rate_of_an_outcome_has_an_interval_that_holds(fitted):
    truth = cracks(design(20_000)).mean()
    rate = suq.failure_probability(fitted, SQUARE, outcome="cracked")
    low, high = rate.interval()
    assert low < truth < high
    assert high - low < 0.8 * np.ptp(stats.binomtest(rate.runs_failing, 80).proportion_ci())
    assert rate.runs_failing == cracks(design(80)).sum()
    with pytest.raises(ValueError, match="outcome= alone"):
        suq.failure_probability(fitted, SQUARE, above=0.5)


def test_chance_outcomes_by_category_in_any_units_and_order():
    rng = np.random.default_rng(0)
    runs = pd.DataFrame({"load": rng.uniform(-1, 1, 240), "steel": [*"ABC" * 80]})
    truth = stats.norm.cdf(runs.load + runs.steel.map({"A": -1.0, "B": 1.0, "C": 0.0}))
    broke, before = rng.random(240) < truth, global_state()
    with NoDefaultDevice():
        chances = suq.GPClassifier("map").fit(runs, broke).predict_proba(runs)[:, 1]
    assert np.abs(chances - truth).mean() < 0.07
    assert global_state() == before
    other = runs.assign(load=1e6 * runs.load + 3e5)
    model = suq.GPClassifier("map").fit(other[::-1], broke[::-1])
    np.testing.assert_allclose(model.predict_proba(other)[:, 1], chances, atol=1e-4)


@pytest.mark.parametrize("labels", ["aaaaaa", "abcabc"])
def test_it_takes_exactly_two_labels(labels):
    with pytest.raises(ValueError, match="two labels"):
        suq.GPClassifier().fit(design(6), list(labels))
