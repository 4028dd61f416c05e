from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.stats import qmc
from sklearn.model_selection import GroupKFold

import surrogate_uq as suq
from surrogate_uq.analysis.groups import find_groups, same_rows
from surrogate_uq.core.columns import Columns

SPEEDS = np.linspace(0.5, 2, 12)


def found(X, levels=None, **options):
    columns = Columns.of_runs([f"x{k}" for k in range(X.shape[1])], X, levels or {})
    return find_groups(X, columns, **options)


def swept(designs, speeds=SPEEDS):
    return np.array([[*design, v] for design in designs for v in speeds])


def alike(a, b):
    return len(set(zip(a, b, strict=True))) == len(set(a)) == len(set(b))


def quick():
    return suq.ExactGP("rbf", hyperparameters="map")


@pytest.mark.parametrize(
    ("designs", "speeds"),
    [
        (np.random.default_rng(0).random((5, 2)), SPEEDS),
        (np.random.default_rng(1).random((20, 4)), SPEEDS[::4]),
        (np.linspace(0.1, 0.9, 5)[:, None], np.linspace(0, 1, 30)),
        (list(product([0.1, 0.5, 0.9], repeat=2)), SPEEDS),
    ],
)
def test_the_designs_of_a_sweep_are_found_in_any_order_and_units(designs, speeds):
    X = swept(designs, speeds)
    X = np.random.default_rng(0).permutation(X) * np.geomspace(1.1e-3, 7e2 / 3, X.shape[1]) + 0.3
    assert alike(found(X), same_rows(X[:, :-1]))


@pytest.mark.parametrize("seed", range(6))
def test_space_filling_runs_stay_single(seed):
    rng = np.random.default_rng(seed)
    n, d = rng.integers(20, 200), rng.integers(2, 8)
    hypercube, questions = qmc.LatinHypercube(d, rng=rng).random(n), rng.random((400, d))
    with_levels = np.c_[hypercube, rng.integers(5, size=n) / 4]
    for X in (hypercube, rng.random((n, d))):
        assert found(X, questions=questions).max() == n - 1
    assert found(with_levels).max() == n - 1


def test_a_knot_of_runs_is_one_group_if_questions_lie_elsewhere():
    rng = np.random.default_rng(0)
    X = np.vstack([rng.random((12, 3)), 0.3 + 0.003 * rng.normal(size=(40, 3))])
    assert len(set(found(X, questions=rng.random((400, 3)))[12:])) == 1
    assert found(X).max() == 51


def test_a_category_is_never_held_out_whole():
    materials = np.c_[np.arange(5), np.random.default_rng(0).random((5, 2))]
    X = swept(materials)
    assert not alike(found(X, {"x0": tuple("abcde")}), X[:, 0])


def test_a_sweep_reports_the_error_on_new_designs():
    def f(X):
        return (2 + np.sin(6 * X[:, 0]) + np.cos(5 * X[:, 1])) * X[:, 2] ** 2

    rng = np.random.default_rng(0)
    X, new = swept(rng.random((5, 2))), swept(rng.random((200, 2)))
    truth = np.sqrt(np.mean((quick().fit(X, f(X)).predict(new) - f(new)) ** 2))
    assert truth / 3 < suq.cross_validate(quick(), X, f(X)).rmse.value < 3 * truth
    assert suq.cross_validate(quick(), X, f(X), groups=range(60)).rmse.value < truth / 20


def test_given_groups_leave_the_fit_whole_and_widen_the_scores():
    rng = np.random.default_rng(0)
    batch = np.repeat(np.arange(6), 10)
    X = pd.DataFrame({"t": np.sort(rng.random(60)), "alloy": list("ab") * 30})
    y = X.t + (X.alloy == "a") + rng.normal(size=6)[batch]
    scores = suq.cross_validate(quick(), X, y, groups=[f"lot {k}" for k in batch], folds=6)
    split = suq.cross_validate(quick(), X, y, groups=batch, folds=GroupKFold(6))
    np.testing.assert_allclose(scores.mean, split.mean)
    as_single = type(scores).joined([scores], "")
    assert scores.rmse.value == pytest.approx(as_single.rmse.value)
    assert scores.rmse.std > 1.5 * as_single.rmse.std


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": [1, 2]}, "one label for each"),
        ({"groups": [1] * 12}, "two or more"),
        ({"groups": [1, 2] * 5 + [None] * 2}, "no label for 2"),
        ({"groups": [1, 2] * 6, "folds": "loo"}, "single runs"),
    ],
)
def test_bad_groups_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        suq.cross_validate(quick(), SPEEDS[:, None], SPEEDS, **options)
