import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.model_selection import ShuffleSplit

import surrogate_uq as suq
from problems.ishigami import ISHIGAMI
from surrogate_uq.analysis.validation import grouped_folds
from tests.analysis.known import Known, known

NORMALS = {"a": stats.norm(1, 1), "b": stats.norm(0, 0.5)}
TOTAL = stats.norm(1, np.sqrt(2))  # of a + 2b


def line(X):
    return X[:, 0] + 2 * X[:, 1]


def holds(estimate, truth):
    low, high = estimate.interval(0.99)
    return np.all((low <= truth) & (truth <= high))


def test_statistics_of_a_gaussian_output():
    result = suq.propagate(known(line, 2), NORMALS)
    for estimate, truth in [
        (result.mean, 1),
        (result.std, np.sqrt(2)),
        (result.quantile(0.9), TOTAL.ppf(0.9)),
        (result.probability_above(3), TOTAL.sf(3)),
        (result.probability_below(0), TOTAL.cdf(0)),
        (result.expectation(np.cos), np.cos(1) * np.exp(-1)),
    ]:
        assert holds(estimate, truth) and estimate.std < 0.02
        assert estimate.surrogate_std < 1e-7 < estimate.monte_carlo_std
    grid = np.linspace(-3, 5, 9)
    np.testing.assert_allclose(result.density(grid).value, TOTAL.pdf(grid), atol=0.01)


def test_surrogate_error_is_kept_apart_from_sampling_error():
    result = suq.propagate(known(line, 2, std=0.3), NORMALS)
    assert result.mean.surrogate_std == pytest.approx(0.3, rel=0.2)
    assert result.mean.monte_carlo_std < 0.01 and result.std.surrogate_std < 1e-7


def test_monte_carlo_intervals_cover():
    model, truth = known(lambda X: np.exp(X[:, 0]), 2), np.exp(0.5) * np.exp(0.125)
    inputs = {"a": stats.norm(0.5, 0.5), "b": 1.0}
    means = [suq.propagate(model, inputs, n=256, paths=64, random_state=s).mean for s in range(100)]
    assert np.mean([m.interval()[0] < truth < m.interval()[1] for m in means]) > 0.87


def test_copula_samples_and_noise():
    model = known(line, 2)
    joined = suq.Inputs(NORMALS, correlation=[[1, -0.6], [-0.6, 1]])
    assert suq.propagate(model, joined).variance.value == pytest.approx(0.8, rel=0.01)
    samples = joined.sample(1000)
    assert suq.propagate(model, samples).mean.value == pytest.approx(line(samples).mean())
    assert suq.propagate(model, joined, noise=True).variance.value == pytest.approx(1.05, rel=0.02)


def test_unseen_events_are_not_called_impossible():
    result = suq.propagate(known(line, 2), NORMALS)
    assert result.probability_above(20).interval()[1] > 1e-4
    with pytest.raises(ValueError, match="larger n"):
        result.quantile(1e-6)


def test_inputs_are_matched_by_name_and_extrapolation_is_counted():
    X = pd.DataFrame(np.random.default_rng(0).random((200, 2)), columns=["a", "b"])
    model = Known(line).fit(X, line(X.to_numpy()))
    result = suq.propagate(model, {"b": stats.uniform(0, 2), "a": 0.5})
    assert result.mean.value == pytest.approx(2.5, abs=1e-3)
    assert result.extrapolating == pytest.approx(0.75, abs=0.02)  # of the variance
    with pytest.raises(ValueError, match="the model's inputs are"):
        suq.propagate(model, {"a": 0.5, "c": 0.5})


@pytest.mark.parametrize(
    ("marginal", "correlation", "message"),
    [
        (stats.norm(0, -1), None, "valid parameters"),
        (stats.norm.pdf, None, "SciPy distribution"),
        (stats.norm(), [[1, 2], [2, 1]], "positive definite"),
        (stats.norm(), [[1, 0.1], [0.5, 1]], "symmetric"),
    ],
)
def test_bad_inputs_are_named(marginal, correlation, message):
    with pytest.raises(ValueError, match=message):
        suq.Inputs({"a": marginal, "b": stats.norm()}, correlation)


def test_sobol_indices_of_ishigami_with_a_constant_second_output():
    model = known(lambda X: np.c_[1e9 + ISHIGAMI.simulate(X), np.full(len(X), 0.1)], 3)
    indices = suq.sobol(model, ISHIGAMI.inputs, paths=32)
    for name in ("first", "total"):
        estimate, truth = getattr(indices, name), ISHIGAMI.reference[name]
        np.testing.assert_allclose(estimate.value, np.c_[truth, np.zeros(3)], atol=0.012)
    assert indices.first["x2", 0].value == indices.first.value[1, 0]


def test_sobol_refuses_dependent_inputs_with_the_reason():
    joined = suq.Inputs(NORMALS, correlation=[[1, 0.5], [0.5, 1]])
    for inputs in (joined, joined.sample(64)):
        with pytest.raises(ValueError, match="need independent inputs"):
            suq.sobol(known(line, 2), inputs)


def test_main_effects_of_a_product():
    effects = suq.main_effects(known(lambda X: X[:, 0] * X[:, 1], 2), NORMALS, n=1024, paths=4)
    np.testing.assert_allclose(effects.curves["a"].value, 0, atol=0.02)
    np.testing.assert_allclose(effects.curves["b"].value, effects.grids[1], atol=0.02)


def test_validation_scores_of_a_calibrated_model():
    rng = np.random.default_rng(0)
    X = rng.random((3000, 2))
    result = suq.cross_validate(Known(line), X, line(X) + 0.5 * rng.standard_normal(3000))
    assert result.rows.tolist() == list(range(3000))
    assert holds(result.rmse, 0.5) and holds(result.coverage, 0.95)
    assert holds(result.crps, 0.5 / np.sqrt(np.pi)) and holds(
        result.nlpd, stats.norm(0, 0.5).entropy()
    )
    assert result.rmse.std == pytest.approx(0.5 / np.sqrt(6000), rel=0.2)
    assert len(suq.cross_validate(Known(line), X, line(X), folds=ShuffleSplit(2)).rows) == 600


def test_repeated_inputs_share_a_fold():
    X = np.tile(np.random.default_rng(0).random((10, 2)), (3, 1))
    folds = grouped_folds(X, 5, seed=0)
    assert len(folds) == 5
    assert all(not set(train % 10) & set(test % 10) for train, test in folds)
