import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import cdist, pdist

import surrogate_uq as suq
from surrogate_uq.analysis.design.goals import make_goal
from surrogate_uq.analysis.design.greedy import Uncertainty
from surrogate_uq.analysis.space_filling import space_filling

SQUARE = {"a": stats.uniform(), "b": stats.uniform()}


def response(X):
    return np.sin(4 * X[:, 0]) + X[:, 1]


def fit(X, y):
    return suq.ExactGP("matern52", hyperparameters="map").fit(X, y)


@pytest.fixture(scope="module")
def model():
    X = space_filling(SQUARE, 14)
    return fit(X, response(X))


@pytest.mark.parametrize("method", ["lhs", "sobol"])
def test_a_start_has_one_run_in_each_stratum(method):
    inputs = {"a": stats.norm(5, 2), "b": stats.expon(), "fixed": 3.0}
    X = space_filling(inputs, 16, method)
    for k, name in enumerate("ab"):
        assert sorted(np.floor(16 * inputs[name].cdf(X[:, k]))) == list(range(16))
    assert (X[:, 2] == 3).all()


def test_gains_are_those_of_gaussian_conditioning():
    rng = np.random.default_rng(0)
    samples, noise, need = rng.normal(size=(40, 5)) @ rng.random((5, 5)), *rng.random((2, 5))
    C = np.cov(samples.T, bias=True)

    def loss(seen):
        gain = C[:, seen] @ np.linalg.solve(C[np.ix_(seen, seen)] + np.diag(noise[seen]), C[seen])
        return need @ (np.diag(C - gain) / np.diag(C))

    uncertainty = Uncertainty(samples, noise, need)
    uncertainty.observe(3)
    uncertainty.need = need  # so few samples do not look quite Gaussian
    expected = [loss([3]) - loss([3, k]) for k in range(5)]
    np.testing.assert_allclose(uncertainty.gains(), expected, rtol=1e-4)


def test_one_observation_settles_what_only_a_few_samples_suspect():
    rng = np.random.default_rng(0)
    samples = rng.normal(size=(4000, 6))
    samples[:200, :3] *= 30
    uncertainty = Uncertainty(samples, np.zeros(6), np.ones(6))
    uncertainty.observe(0)
    assert uncertainty.need[1:3].max() < 0.5 < 0.95 < uncertainty.need[3:].min()


@pytest.mark.parametrize("goal", [{}, {"goal": "mean"}, {"goal": "std"}])
def test_a_batch_is_spread_out_and_lessens_the_error(model, goal):
    new = suq.suggest(model, SQUARE, 8, **goal)
    assert min(pdist(new).min(), cdist(new, model.X_train_).min()) > 0.04
    X, test = np.vstack([model.X_train_, new]), space_filling(SQUARE, 512, "sobol")
    before, after = (np.std(m.predict(test) - response(test)) for m in (model, fit(X, response(X))))
    assert after < before / 2


def test_thresholds_and_quantiles_draw_runs_to_their_contour(model):
    level = np.quantile(response(space_filling(SQUARE, 4096, "sobol")), 0.9)
    for goal in ({"above": level}, {"quantile": 0.9}):
        assert np.abs(response(suq.suggest(model, SQUARE, 4, **goal)) - level).max() < 0.1


def test_pending_runs_are_not_suggested_again(model):
    first = suq.suggest(model, SQUARE, 4)
    assert cdist(first, suq.suggest(model, SQUARE, 4, pending=first)).min() > 0.1


def test_a_region_of_failures_is_avoided():
    X = space_filling(SQUARE, 30)
    good = X[:, 0] < 0.7
    partial = fit(X[good], response(X[good]))
    assert suq.suggest(partial, SQUARE, 6)[:, 0].max() > 0.8
    assert suq.suggest(partial, SQUARE, 6, failed=X[~good])[:, 0].max() < 0.72


def test_units_do_not_matter(model):
    scale = np.array([1e9, 1e-7])
    rescaled = fit(model.X_train_ * scale, 1e6 * model.y_train_ + 1e8)
    inputs = {name: stats.uniform(0, s) for name, s in zip("ab", scale, strict=True)}
    np.testing.assert_allclose(
        suq.suggest(rescaled, inputs, 3) / scale, suq.suggest(model, SQUARE, 3)
    )


def test_a_constant_model_and_a_few_levels_still_give_new_runs():
    X = np.array([[0.0], [2.0], [5.0]])
    for y in (np.ones(3), np.sin(X[:, 0])):
        assert sorted(suq.suggest(fit(X, y), {"k": stats.randint(0, 6)}, 3)[:, 0]) == [1, 3, 4]


def test_several_outputs_and_samples_to_choose_among(model):
    X, samples = model.X_train_, space_filling(SQUARE, 256, "sobol")
    both = fit(X, np.c_[response(X), 1e6 * X[:, 1] ** 2])
    assert not cdist(suq.suggest(both, samples, 3), samples).min(1).any()
    assert suq.suggest(both, samples, 1, above=5e5, output=1)[:, 1] == pytest.approx(
        0.707, abs=0.03
    )
    with pytest.raises(ValueError, match="output must name"):
        suq.suggest(both, SQUARE, goal="mean")


@pytest.mark.parametrize(
    ("options", "label"),
    [
        ({}, "relative error of y"),
        ({"name": "mean"}, "mean of y"),
        ({"name": "std"}, "standard deviation of y"),
        ({"quantile": 0.9}, "90% quantile of y"),
        ({"below": 0.5}, "probability that y < 0.5"),
    ],
)
def test_goals_keep_the_labels_that_campaign_folders_store(model, options, label, tmp_path):
    goal = make_goal(**{"name": None} | options)
    suq.save(goal, tmp_path / "goal.h5")
    assert goal.label(model) == label and suq.load(tmp_path / "goal.h5") == goal


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"goal": "median"}, "goal must be one of"),
        ({"goal": "mean", "above": 1}, "above belongs to the goal 'probability'"),
        ({"quantile": 0.9, "above": 1}, "quantile belongs to the goal 'quantile'"),
        ({"goal": "quantile"}, "quantile must be between"),
        ({"goal": "probability"}, "above= and below="),
    ],
)
def test_options_of_another_goal_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        suq.suggest(None, SQUARE, **options)
