"""Archives of format 1 open, whole, in this release."""

import inspect
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import surrogate_uq as suq
from surrogate_uq.io.eos_results import RESULTS
from surrogate_uq.io.nodes import import_records
from surrogate_uq.records import RECORDS
from surrogate_uq.report.describe import describe

FOLDER = Path(__file__).parent / "format1"
MODELS = sorted(path.stem for path in FOLDER.glob("*.h5") if path.stem != "results")


@pytest.mark.parametrize("name", MODELS)
def test_a_model_predicts_what_it_did_when_it_was_saved(name):
    saved = suq.load(FOLDER / f"{name}.h5")
    model, X = saved["model"], saved["X"]
    found = model.inverse_transform(X) if name == "gplvm" else model.predict(X, return_std=True)
    np.testing.assert_allclose(found, saved["expected"], rtol=1e-4, atol=1e-6)
    assert describe(model).sections


def test_every_kind_of_model_has_an_archive():
    saved = {type(suq.load(FOLDER / f"{name}.h5")["model"]) for name in MODELS}
    public = [getattr(suq, name) for name in suq.__all__]
    bases = {"Surrogate", "StandardisedSurrogate"}
    later = {"GPClassifier", "MultiFidelityGP", "PolynomialChaos", "VecchiaGP"}  # than format 1
    models = {cls for cls in public if hasattr(cls, "archived_params")}
    assert {cls.__name__ for cls in models - saved} - later == bases


def test_results_open():
    results = suq.load(FOLDER / "results.h5")
    assert results["propagation"].mean.value == pytest.approx(1.0, abs=0.1)
    assert results["sobol"].total.value.shape == (2,)
    assert results["eos"].V0.value == pytest.approx(16, abs=0.05)


def test_every_record_still_takes_the_members_that_it_was_saved_with():
    import_records()
    for name, members in json.loads((FOLDER / "records.json").read_text()).items():
        inspect.signature(RECORDS[name]).bind(**dict.fromkeys(members))


@pytest.fixture
def studies(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FOLDER / "studies", tmp_path / "studies"))


def assert_holds(found, expected):
    """Everything that was printed then is printed now."""
    if isinstance(expected, dict):
        for key in expected:
            assert_holds(found[key], expected[key])
    elif isinstance(expected, list):
        for each in zip(found, expected, strict=True):
            assert_holds(*each)
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=1e-4, abs=1e-7)
    elif not (isinstance(expected, str) and expected.endswith(".")):  # sentences may be reworded
        assert found == expected


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("table", "show table/study.h5"),
        ("field", "show field/study.h5"),
        ("eos", "show eos/eos.h5"),
        ("campaign", "show campaign/campaign.h5"),
        ("predicted", "predict table/study.h5 runs.csv"),
    ],
)
def test_a_study_gives_what_it_did(name, words, studies, command):
    expected = json.loads(Path(f"{name}.json").read_text())
    assert_holds(json.loads(command(*words.split(), "--json")[1]), expected)


def test_fields_and_calibrations_predict_what_they_did(studies, command):
    expected = dict(np.load("predicted.npz"))
    assert command("predict", "field/study.h5", "runs.npz", "-o", "predicted.npz")[0] == 0
    for name, values in np.load("predicted.npz").items():
        np.testing.assert_allclose(values, expected[name], rtol=1e-4, atol=1e-7)
    found = suq.load("calibration.h5")
    assert_holds(
        found.predict([0.5]).value.tolist(), json.loads(Path("calibration.json").read_text())
    )
    assert describe(found).sections


def test_a_campaign_resumes_and_outputs_are_still_known_as_ours(studies, command):
    before = Path("campaign/runs.csv").read_text()
    Path("study.toml").write_text(Path("study.toml").read_text().replace("= 8", "= 10"))
    assert command("run", "study.toml", "--folder", "campaign")[0] == 0
    assert Path("campaign/runs.csv").read_text().startswith(before)
    assert sorted(path.name for path in Path("campaign/runs").glob("0*")) == ["00009", "00010"]
    assert command("fit", "runs.csv", "-o", "table", "--time-budget", 0.1)[0] == 0
    RESULTS.check("eos/results.csv")
