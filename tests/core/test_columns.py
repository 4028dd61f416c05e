"""Kinds and levels of inputs, from DataFrames to codes and back."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import surrogate_uq as suq
from surrogate_uq.analysis.inputs import Categorical
from surrogate_uq.core.columns import Column


def quick():
    return suq.ExactGP("rbf", hyperparameters="map")


@pytest.fixture(scope="module")
def runs():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "t": rng.random(36),
            "alloy": ["steel", "brass", "zinc"] * 12,
            "coated": rng.random(36) < 0.5,
            "die": pd.Categorical(rng.choice([30, 10], 36)),
            "blades": rng.choice([2, 3, 5], 36),
        }
    )
    return X, X.t + (X.alloy == "steel") + 0.5 * X.coated


@pytest.fixture(scope="module")
def model(runs):
    return quick().fit(*runs)


def test_text_category_and_boolean_columns_are_categorical(model, runs):
    assert [(c.kind, c.levels) for c in model.columns_] == [
        ("real", ()),
        ("categorical", ("brass", "steel", "zinc")),
        ("categorical", (False, True)),
        ("categorical", (10, 30)),
        ("integer", (2, 3, 5)),
    ]
    back = model.columns_.frame(model.X_train_)
    assert (back.astype(object) == runs[0].astype(object)).all(axis=None)
    np.testing.assert_array_equal(model.columns_.encode(back.iloc[:, ::-1]), model.X_train_)


def test_frames_rows_and_codes_predict_alike_and_survive_an_archive(model, runs, tmp_path):
    X, y = runs
    expected = model.predict(X)
    np.testing.assert_allclose(expected, y, atol=0.01)
    suq.save(model, tmp_path / "model.h5")
    loaded = suq.load(tmp_path / "model.h5")
    assert loaded.columns_ == model.columns_
    for same in (X.iloc[:, ::-1], X.to_numpy().tolist(), model.X_train_):
        np.testing.assert_allclose(loaded.predict(same), expected)


def test_an_unseen_level_is_refused(model, runs):
    with pytest.raises(ValueError, match="'alloy' has no level 'tin'; its levels are 'brass', "):
        model.predict(runs[0].assign(alloy="tin"))
    with pytest.raises(ValueError, match="'die' has no level 20"):
        model.predict(np.array([[0.5, 1, 0, 20, 2]]))
    with pytest.raises(
        ValueError, match=r"no level 0\.5; in an array it takes codes 0 for 'brass'"
    ):
        model.predict([[0.5, 0.5, 0, 10, 2]])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([f"run {k}" for k in range(12)], "different in every run"),
        (["a", "b", None] * 4, "missing in 4 runs"),
        ([*map(str, range(11)), "oops"], "oops"),
    ],
)
def test_columns_that_are_no_categories_are_refused(values, message):
    with pytest.raises(ValueError, match=message):
        quick().fit(pd.DataFrame({"a": values}), np.arange(12.0))


def test_the_scale_is_log_only_for_runs_spread_over_decades():
    assert Column.of_numbers("k", np.geomspace(1e-3, 1, 20)).scale == "log"
    assert Column.of_numbers("k", np.linspace(1e-3, 1, 20)).scale == "linear"


def test_distributions_take_the_models_codes(model):
    given = {"t": 0.5, "alloy": {"zinc": 0.25, "steel": 0.75}, "coated": True, "die": 30}
    inputs = suq.Inputs(given | {"blades": [2, 3]}).for_model(model)
    frame = model.columns_.frame(inputs.sample(64))
    assert frame.alloy.value_counts().to_dict() == {"steel": 48, "zinc": 16, "brass": 0}
    assert float(suq.propagate(model, inputs).mean) == pytest.approx(1.75, abs=0.01)
    for wrong, message in (
        ({"alloy": ["tin"]}, "no level 'tin'"),
        ({"die": stats.uniform(10, 20)}, "must be over its levels"),
        ({"t": ["hot"]}, "the runs hold numbers"),
    ):
        with pytest.raises(ValueError, match=message):
            suq.Inputs(given | {"blades": 2} | wrong).for_model(model)


@pytest.mark.parametrize("levels", ["ab", [], ["a", "a"], {"a": 0.5, "b": 0.1}, {"a": 2, "b": -1}])
def test_bad_levels_are_refused(levels):
    with pytest.raises(ValueError, match="level"):
        Categorical(levels)


def test_distributions_know_their_kinds_and_are_saved(tmp_path):
    few = stats.rv_discrete(values=([2, 8], [0.5, 0.5]))
    given = {"a": {"y": 0.9, "x": 0.1}, "b": stats.bernoulli(1e-4), "c": few, "d": stats.norm()}
    suq.save(suq.Inputs(given | {"e": stats.randint(0, 50)}), tmp_path / "inputs.h5")
    inputs = suq.load(tmp_path / "inputs.h5")
    assert inputs.marginals["a"] == Categorical(["x", "y"], [0.1, 0.9])
    assert [(c.kind, c.levels) for c in inputs.columns][1:] == [
        ("integer", (0, 1)),
        ("integer", (2, 8)),
        ("real", ()),
        ("integer", ()),
    ]
