import numpy as np
import pytest
from scipy import stats

import surrogate_uq as suq
from surrogate_uq.analysis.statistics.scatter import scatter
from surrogate_uq.report.describe import describe
from surrogate_uq.report.render import to_html
from surrogate_uq.testing.contract import design

SQUARE = {"a": stats.uniform(), "b": stats.uniform()}


def test_scatter_that_follows_an_input_which_the_mean_ignores(tmp_path):
    X = np.repeat(design(40), 10, 0)
    y = 2 * X[:, 0] + (0.1 + 0.6 * X[:, 1]) * np.random.default_rng(0).standard_normal(400)
    model = suq.ExactGP("rbf", noise="varying", hyperparameters="map").fit(X, y)
    suq.save(scatter(model, SQUARE), tmp_path / "scatter.h5")
    found, variance = suq.load(tmp_path / "scatter.h5")["y"], 0.4**2 + 0.6**2 / 12
    assert found.visible
    assert found.std.value == pytest.approx(variance**0.5, rel=0.1)
    assert found.share.value == pytest.approx(variance / (variance + 1 / 3), abs=0.06)
    assert found.of_mean["95% quantile"].value == pytest.approx(1.9, abs=0.1)
    assert found.of_runs["standard deviation"].value == pytest.approx(
        (variance + 1 / 3) ** 0.5, rel=0.07
    )
    assert found.drivers["b"].value > 0.85
    assert "What drives the size" in to_html(describe(found))


def test_each_output_has_its_own_scatter():
    X = design(60)
    noise = np.random.default_rng(1).normal(0, [0, 0.3], (60, 2))
    found = scatter(suq.ExactGP("rbf", hyperparameters="map").fit(X, X + noise), SQUARE)
    assert [each.visible for each in found.values()] == [False, True]
    assert found["y1"].drivers is None
