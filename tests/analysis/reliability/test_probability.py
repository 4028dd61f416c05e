import numpy as np
import pytest
from scipy import stats

import surrogate_uq as suq
from problems.limit_states import CANTILEVER, FOUR_BRANCH
from surrogate_uq.report.describe import describe
from surrogate_uq.report.render import to_html


def fit(X, y):
    return suq.ExactGP("rbf", noise=0, hyperparameters="map").fit(X, y)


@pytest.mark.parametrize("d", [2, 12])
def test_one_in_a_million_behind_a_plane(d):
    inputs = {f"x{k}": stats.norm() for k in range(d)}
    X = 3 * np.random.default_rng(0).normal(size=(6 * d + 10, d))
    model = fit(X, X.sum(1) / d**0.5)
    found = suq.failure_probability(model, inputs, above=stats.norm.isf(1e-6), paths=64)
    low, high = found.interval(0.99)
    assert 0.85e-6 < low < 1e-6 < high < 1.15e-6


def test_two_distant_regions_with_correlated_inputs():
    inputs = suq.Inputs({"a": stats.norm(), "b": stats.norm()}, [[1, 0.5], [0.5, 1]])
    X = np.random.default_rng(0).uniform(-6, 6, (40, 2))
    found = suq.failure_probability(fit(X, -(X.sum(1) ** 2)), inputs, below=-48, paths=64)
    assert found.value == pytest.approx(2 * stats.norm.sf(4), rel=0.05)


def test_the_interval_is_that_of_brute_force_on_the_paths(tmp_path):
    X, inputs = np.array([[-2.0], [-0.7], [0.1], [1.0], [3.0]]), {"x": stats.norm()}
    model = fit(X, X[:, 0] + np.sin(2 * X[:, 0]))
    found = suq.failure_probability(model, inputs, above=2.2, n=4096, paths=1000)
    brute = suq.propagate(model, inputs, paths=1000, n=4096).probability_above(2.2)
    assert found.surrogate_std > 10 * found.monte_carlo_std
    for q in (0.5, 0.9):
        assert found.quantile(q) == pytest.approx(brute.quantile(q), rel=0.25)
    suq.save(found, tmp_path / "p.h5")
    assert "y &gt; 2.2" in to_html(describe(suq.load(tmp_path / "p.h5")))


def test_impossible_and_certain_failure():
    X, inputs = np.linspace(0, 1, 8)[:, None], {"x": stats.uniform()}
    for y in (X[:, 0], np.ones(8)):
        never, always = (
            suq.failure_probability(fit(X, y), inputs, n=1024, paths=16, **{side: 5})
            for side in ("above", "below")
        )
        assert (never.value, always.value) == (0, 1)
        assert never.interval()[1] < 1e-10
    with pytest.raises(ValueError, match="exactly one"):
        suq.failure_probability(fit(X, y), inputs)
    with pytest.raises(ValueError, match="distributions"):
        suq.failure_probability(fit(X, y), X, above=0)


def test_the_references_agree_with_sampling():
    exact = FOUR_BRANCH.reference["failure_probability"]
    fails = FOUR_BRANCH.simulate(FOUR_BRANCH.sample(2**19)) < 0
    assert fails.mean() == pytest.approx(exact, rel=0.02)
    X = CANTILEVER.sample(2**18)
    deflection = CANTILEVER.simulate(X * [0, 1, 1, 1]) - CANTILEVER.simulate(X)
    bearable = X[:, 0] * CANTILEVER.simulate(X * [0, 1, 1, 1]) / deflection
    exact = CANTILEVER.reference["failure_probability"]
    assert CANTILEVER.inputs["load"].sf(bearable).mean() == pytest.approx(exact, rel=0.03)
