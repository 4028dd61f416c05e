import numpy as np
import pandas as pd
import pytest

import surrogate_uq as suq
from surrogate_uq.auto.candidates import default_candidates
from surrogate_uq.testing.contract import ModelContract, design, smooth


def quick(kernel, **options):
    return suq.ExactGP(kernel, hyperparameters="map", **options)


class TestAutoSurrogate(ModelContract):
    def make(self):
        return suq.AutoSurrogate(candidates={"a": quick("matern52"), "b": quick("rbf")})

    def make_quick(self):
        return suq.AutoSurrogate(1e-3, candidates={"only": quick("matern52")})


def test_takes_a_clearly_better_candidate_and_keeps_the_comparison():
    X = design(30)
    candidates = {"blurred": quick("rbf", noise=1.0), "sharp": quick("rbf")}
    model = suq.AutoSurrogate(candidates=candidates).fit(X, smooth(X))
    assert model.best_name_ == "sharp"
    assert model.comparison_["blurred"].crps.value > 10 * model.validation_.crps.value
    assert not hasattr(candidates["sharp"], "process_")


def test_defaults_report_progress_and_pass_names_on(tmp_path):
    X, seen = pd.DataFrame(design(19), columns=["a", "b"]), []
    model = suq.AutoSurrogate(progress=lambda _, done: seen.append(done))
    model.fit(X, pd.Series(smooth(X.to_numpy()), name="drag"))
    assert seen == sorted(seen) and seen[-1] == 1
    assert len(model.comparison_) > 1 and model.validation_.r2.value > 0.99
    assert model.best_.input_names_ == ("a", "b") and list(model.weights_) == ["drag"]
    suq.save(model, tmp_path / "auto.h5")
    loaded = suq.load(tmp_path / "auto.h5")
    np.testing.assert_array_equal(loaded.best_.predict(X[["b", "a"]]), model.predict(X))


def test_a_spent_budget_still_gives_a_validated_model_and_says_so():
    X = design(30)
    model = suq.AutoSurrogate(1e-3, {"a": quick("rbf"), "b": quick("matern52")}).fit(X, smooth(X))
    assert list(model.comparison_) == ["a"] and len(model.validation_.rows) == 6
    assert sum("time budget" in notice for notice in model.notices_) == 2


@pytest.mark.parametrize("rows", [20_000, 5_000_000])
def test_large_tables_get_no_exact_gp_unless_they_are_replicates(rows):
    def exact(distinct):
        candidates = default_candidates(rows, distinct, 3, False)
        return [isinstance(each.model, suq.ExactGP) for each in candidates]

    assert not any(exact(rows)) and exact(50)[0]


def test_takes_depth_at_a_jump():
    X = design(30, d=1)
    assert suq.AutoSurrogate().fit(X, (X[:, 0] > 0.4) + 0.3 * X[:, 0]).best_name_ == "DeepGP"


def test_bounds_hold_for_every_candidate():
    X = design(12, d=1)
    model = suq.AutoSurrogate(candidates={"a": quick("rbf")}, lower=0, upper=1).fit(X, X[:, 0] ** 3)
    low, high = model.posterior([[-1.0], [2.0]]).interval(0.999)
    assert (low >= 0).all() and (high <= 1).all()
