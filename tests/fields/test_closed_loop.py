"""suggest, failure_probability and calibrate through a model of fields."""

import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import cdist

import surrogate_uq as suq
from surrogate_uq.report.describe import describe
from surrogate_uq.report.render import to_html

SQUARE = {"a": stats.uniform(), "b": stats.uniform()}
U, V = np.meshgrid(np.linspace(0, 1, 9), np.linspace(0, 1, 7), indexing="ij")


def plate(X):
    """Its first value is zero in every run."""
    a, b = X.T[..., None, None]
    return np.sin(3 * a * U) + b * V**2


def fit(X, y, **options):
    return suq.FieldSurrogate(folds=0, **options).fit(X, y)


@pytest.fixture(scope="module")
def model():
    X = suq.suggest(None, SQUARE, 30)
    return fit(X, plate(X))


def test_runs_go_to_where_the_whole_field_is_unknown(model):
    X = model.X_train_ * [0.6, 1]
    assert suq.suggest(fit(X, plate(X)), SQUARE, 3)[:, 0].min() > 0.7


def test_a_threshold_is_for_one_place_on_the_grid(model):
    found = suq.failure_probability(model, SQUARE, above=0.99, output=(0, 6), n=4096, paths=32)
    assert (found.output, found.value) == ("y[0, 6]", pytest.approx(0.01, rel=0.2))
    assert suq.suggest(model, SQUARE, 1, above=0.7, output=(0, 6))[0, 1] == pytest.approx(0.7, 0.03)
    for output in (None, 0, "y", (9, 0)):
        with pytest.raises(ValueError, match="index of one value"):
            suq.failure_probability(model, SQUARE, above=1, output=output)


def test_sensors_calibrate_and_a_smooth_bias_is_learned_between_them(model):
    rng, truth = np.random.default_rng(0), plate(np.array([[0.6, 0.3]]))[0] + 0.2 * U * V
    readings = np.full(U.shape, np.nan)
    readings[::2, ::2] = truth[::2, ::2] + 0.005 * rng.standard_normal((5, 4))
    found = suq.calibrate(model, readings, SQUARE, discrepancy=True)
    assert np.abs(found.predict(noise=False).value[0] - truth).max() < 0.02
    assert list(found.noise_std) == ["y"]
    assert 0.002 < found.noise_std["y"].value < 0.01
    assert to_html(describe(found)).count("<img") == 2
    with pytest.raises(ValueError, match="field's shape"):
        suq.calibrate(model, readings.T, SQUARE)


def test_input_fields_are_chosen_among_samples():
    fields = plate(suq.suggest(None, SQUARE, 60))
    inverse = fit(fields[:15], np.exp(fields[:15]).mean((1, 2)))
    chosen = suq.suggest(inverse, fields, 3, pending=fields[15:20])
    assert chosen.shape == (3, *U.shape)
    assert not cdist(chosen.reshape(3, -1), fields[20:].reshape(40, -1)).min(1).any()
    with pytest.raises(ValueError, match="input is a field"):
        suq.failure_probability(inverse, {"x": stats.norm()}, above=1)


def test_a_low_fidelity_function_is_called_as_needed():
    X = suq.suggest(None, SQUARE, 12)
    aided = fit(X, plate(X), low_fidelity=lambda X: 0.9 * plate(X) ** 2)
    assert suq.suggest(aided, SQUARE, 2, pending=X[:1] / 2).shape == (2, 2)
