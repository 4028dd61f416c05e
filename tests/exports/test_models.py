"""Every family of model is traced, or is refused with its reason."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import surrogate_uq as suq
from problems.curves import PULSE

SAVED = Path(__file__).parents[1] / "io/format1"
RNG = np.random.default_rng(0)
X = RNG.random((40, 2))
Y = np.exp(np.sin(4 * X[:, 0]) + X[:, 1])
FINE = 1 * (np.arange(40) < 10)


def assert_exports(model, folder):
    """At new points, some of them outside the runs."""
    suq.export(model, folder / "m.py")
    module, runs = runpy.run_path(str(folder / "m.py")), model.X_train_
    x = runs.min(0) + np.ptp(runs, axis=0) * RNG.uniform(-0.1, 1.1, (20, runs.shape[1]))
    error = np.subtract(module["predict"](x), model.predict(x, return_std=True))
    assert np.abs(error).max() <= 1e-6 * model.y_train_.std(0).max()
    np.testing.assert_array_equal(module["extrapolating"](x), model.extrapolating(x))


@pytest.mark.parametrize(
    "name",
    [
        *("auto", "bounded", "deep_collapsed", "deep_minibatch", "deep_sampled", "derivative"),
        *("exact", "exact_gpytorch", "exact_varying_noise", "field", "parametric", "sparse"),
    ],
)
def test_a_saved_model_exports(name, tmp_path):
    assert_exports(suq.load(SAVED / f"{name}.h5")["model"], tmp_path)


FITS = {
    "fidelity": lambda: suq.MultiFidelityGP("map").fit(X, Y + X[:, 0] * FINE, fidelity=FINE),
    "moving pulse": lambda: suq.FieldSurrogate().fit(*PULSE.runs(20)),
    "two bounds": lambda: suq.BoundedOutput(suq.ExactGP(hyperparameters="map"), 0, 9).fit(X, Y),
    "constant": lambda: suq.ExactGP().fit(X, np.full(40, 3.0)),
}


@pytest.mark.parametrize("name", FITS)
def test_a_fitted_model_exports(name, tmp_path):
    assert_exports(FITS[name](), tmp_path)


def test_what_is_no_fitted_surrogate_is_refused(tmp_path):
    with pytest.raises(ValueError, match="GPLVM cannot be exported"):
        suq.export(suq.load(SAVED / "gplvm.h5")["model"], tmp_path / "m.py")
    with pytest.raises(ValueError, match="not fitted"):
        suq.export(suq.ExactGP(), tmp_path / "m.py")
