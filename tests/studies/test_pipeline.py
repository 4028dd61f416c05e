import numpy as np
import pandas as pd
import pytest
from scipy import stats

import surrogate_uq as suq
from surrogate_uq.io.runs import select_runs
from surrogate_uq.io.tables import read_table
from surrogate_uq.testing.contract import design

A, B = design(30).T
QUICK = suq.AutoSurrogate(candidates={"GP": suq.ExactGP("rbf", hyperparameters="map")})
FRAME = pd.DataFrame({"run": range(30), "a (mm)": A, "b": B, "y": A + 2 * B, "ok": A < 0.9})


def test_a_frame_a_path_and_selected_runs_give_one_study(tmp_path):
    FRAME.to_csv(tmp_path / "t.csv", index=False)
    sources = FRAME, tmp_path / "t.csv", select_runs(read_table(tmp_path / "t.csv"))
    inputs = {"a": stats.uniform(0, 0.8)}
    studies = [suq.run_study(each, ["y"], inputs, model=QUICK) for each in sources]
    means = [float(study.statistics["y"].mean) for study in studies]
    assert means == pytest.approx([0.4 + B.min() + B.max()] * 3, abs=1e-3)
    for study in studies:
        assert (study.assumed, study.units.columns) == (("b",), {"a (mm)": "mm"})
        assert (len(study.failed), study.verdict.prediction_level) == (3, "good")
    assert not hasattr(QUICK, "process_")


def test_arrays_take_the_same_route_and_the_same_rule_for_failed_runs(tmp_path):
    u = 2 + np.sin(np.linspace(0, 2, 40) * A[:, None] + B[:, None])
    u[[3, 7]] = -9999
    np.savez(tmp_path / "runs.npz", x=np.c_[A, B], u=u)
    model = suq.FieldSurrogate("two_stage", folds=2)
    study = suq.run_study(tmp_path / "runs.npz", "u", model=model, folder=tmp_path / "out")
    assert (len(study.model.X_train_), study.verdict.prediction_level) == (28, "good")
    assert "2 runs hold -9999" in " ".join(finding.text for finding in study.verdict.findings)
    assert suq.load(tmp_path / "out/study.h5").verdict == study.verdict


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (FRAME.to_numpy(), {}, "a path, or a DataFrame"),
        (FRAME, {"model": suq.ExactGP()}, "AutoSurrogate"),
        (FRAME, {"inputs": {"c": stats.norm()}}, "'c' is not an input"),
        (FRAME, {"low_fidelity": ["b"]}, "for files of arrays"),
        ("runs.npz", {"ignore": ["b"]}, "for tables"),
    ],
)
def test_a_mistake_is_named(source, options, message):
    with pytest.raises(ValueError, match=message):
        suq.run_study(source, "y", **options)
