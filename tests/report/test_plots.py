"""Results and models as plots, tables and notebook displays."""

from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import stats

import surrogate_uq as suq
from surrogate_uq.analysis.statistics.local_effects import local_effects
from surrogate_uq.report.describe import describe

SAVED = Path(__file__).parents[1] / "io/format1"
INPUTS = {"$a$ <b>": stats.uniform(), "idle": stats.uniform(), "alloy": ["brass", "steel"]}
A = next(iter(INPUTS))


@pytest.fixture(autouse=True)
def _figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def model():
    X = suq.space_filling(INPUTS, 20)
    y = pd.DataFrame({"stress": X[A] ** 2 + 0.3 * (X.alloy == "steel"), "mass": X.idle + X[A] / 3})
    return suq.ExactGP("rbf", hyperparameters="map").fit(X, y)


@pytest.fixture(scope="module")
def indices(model):
    return suq.sobol(model, INPUTS, n=128, paths=8)


VOLUMES = np.linspace(14, 18, 9)
RESULTS = {
    "number": lambda m: suq.Estimate.from_standard_error(1.0, 0.1),
    "array": lambda m: m.gradient(m.X_train_[:2], paths=4)[:, 0],
    "posterior": lambda m: m.posterior(m.X_train_[:4]),
    "propagation": lambda m: suq.propagate(m, INPUTS, n=64, paths=8),
    "main effects": lambda m: suq.main_effects(m, INPUTS, points=4, n=16, paths=4),
    "local effects": lambda m: local_effects(suq.load(SAVED / "exact.h5")["model"]),
    "shapley": lambda m: suq.shapley(m, INPUTS, evaluations=2048, paths=4),
    "validation": lambda m: suq.load(SAVED / "auto.h5")["model"].validation_,
    "study": lambda m: suq.load(SAVED / "studies/table/study.h5"),
    "field study": lambda m: suq.load(SAVED / "studies/field/study.h5"),
    "calibration": lambda m: suq.load(SAVED / "studies/calibration.h5"),
    "eos fit": lambda m: suq.load(SAVED / "results.h5")["eos"],
    "eos analysis": lambda m: suq.load(SAVED / "studies/eos/eos.h5"),
    "eos fits": lambda m: suq.eos.fit([VOLUMES] * 2, [(VOLUMES - c) ** 2 / 30 for c in (16, 16.2)]),
}


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_draws_on_the_axes_that_it_is_given_and_has_a_table(name, model):
    result, figure = RESULTS[name](model), Figure()
    other, given = figure.subplots(2)
    made = np.ravel(result.plot(given))
    assert all(axes.figure is figure and axes.has_data() for axes in made)
    assert not other.has_data() and not pyplot.get_fignums()
    frame = result.to_frame()
    assert len(frame) and frame.index.is_unique and (frame["lower"] <= frame["upper"]).all()


def test_the_plot_and_the_table_hold_the_results_numbers(indices):
    before = dict(matplotlib.rcParams)
    axes, frame = indices.plot(output="mass"), indices.to_frame()
    assert isinstance(axes, Axes) and "mass" in axes.get_xlabel()
    assert dict(matplotlib.rcParams) == before | {"backend": matplotlib.rcParams["backend"]}
    assert axes.get_yticklabels()[0].get_text() == "idle"
    widths = [bar.get_width() for bar in axes.containers[1]]
    np.testing.assert_array_equal(widths, np.sort(indices.total.value[:, 1])[::-1])
    total = indices.total["alloy"][0]
    row = frame.loc[("alloy", "stress"), ["total", "total_std", "total_lower", "total_upper"]]
    assert row.tolist() == [total.value, total.std, *total.interval(0.95)]
    with pytest.raises(ValueError, match="no output 'cost'; the outputs are 'stress' and 'mass'"):
        indices.plot(output="cost")


def test_a_notebook_shows_the_report_with_its_own_styles_and_names_as_text(indices):
    for shown in indices._repr_html_(), indices.total._repr_html_():
        assert "$a$ &lt;b&gt;" in shown and "<b>" not in shown and "<script" not in shown
    style = indices._repr_html_().partition("</style>")[0]
    assert style.startswith("<style>.surrogate-uq {") and "body" not in style


def test_slices_are_the_posterior_at_the_held_point(model):
    along, levels = model.plot(inputs=[A, "alloy"], at={"alloy": "steel", A: 0.5})
    x, y = along.lines[0].get_data()
    np.testing.assert_allclose(y, x**2 + 0.3, atol=0.01)
    np.testing.assert_allclose(levels.lines[0].get_ydata(), [0.25, 0.55], atol=0.01)
    assert [label.get_text() for label in levels.get_xticklabels()] == ["brass", "steel"]
    assert [axes.get_xlabel() for axes in model.plot()] == [A, "alloy", "idle"]
    with pytest.raises(ValueError, match="3 panels"):
        model.plot(Figure().subplots(2))
    with pytest.raises(ValueError, match="no level 'tin'"):
        model.plot(at={"alloy": "tin"})


def test_a_surface_is_over_the_two_strongest_inputs(model):
    left, _ = model.plot_surface(at={"idle": 0.5})
    assert (left.get_xlabel(), left.get_ylabel()) == (A, "alloy")
    a = np.linspace(model.X_train_[:, 0].min(), model.X_train_[:, 0].max(), 25)
    np.testing.assert_allclose(left.collections[0].get_array(), [a**2, a**2 + 0.3], atol=0.01)
    left, _ = model.plot_surface(Figure().subplots(1, 2), output="mass")
    assert (left.get_xlabel(), left.get_ylabel()) == ("idle", A)
    assert "Response surface" in [section.title for section in describe(model).sections]
    with pytest.raises(ValueError, match="two inputs"):
        model.plot_surface(inputs=["idle"])
