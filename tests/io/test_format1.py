"""Archives of format 1 open, whole, in this release."""

import inspect
import json
from pathlib import Path

import numpy as np
import pytest

import surrogate_uq as suq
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
    assert {cls for cls in public if hasattr(cls, "archived_params")} - saved == {suq.Surrogate}


def test_results_open():
    results = suq.load(FOLDER / "results.h5")
    assert results["propagation"].mean.value == pytest.approx(1.0, abs=0.1)
    assert results["sobol"].total.value.shape == (2,)
    assert results["eos"].V0.value == pytest.approx(16, abs=0.05)


def test_every_record_still_takes_the_members_that_it_was_saved_with():
    import_records()
    for name, members in json.loads((FOLDER / "records.json").read_text()).items():
        inspect.signature(RECORDS[name]).bind(**dict.fromkeys(members))
