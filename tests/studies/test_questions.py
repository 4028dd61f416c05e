"""A study's ranking, quantiles and thresholds, from Python, the command and the inputs file."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import surrogate_uq as suq
from surrogate_uq.report.describe import describe
from surrogate_uq.report.render import to_html, to_text
from surrogate_uq.studies.questions import Questions, Threshold
from tests.analysis.known import known

QUICK = suq.AutoSurrogate(candidates={"GP": suq.ExactGP("rbf", hyperparameters="map")})
CENTRED = dict.fromkeys("abc", stats.uniform(-1, 2))
TABLE = pd.DataFrame(suq.Inputs(CENTRED).sample(32), columns=list("abc"))


def test_the_command_reports_groups_pairs_quantiles_and_thresholds(command, tmp_path):
    table = TABLE.assign(**{"y [mm]": TABLE.a + 3 * TABLE.b * TABLE.c})
    table.to_csv(tmp_path / "runs.csv", index=False)
    uniform = "".join(f'[{n}]\ndistribution = "uniform"\nlower = -1\nupper = 1\n' for n in "abc")
    (tmp_path / "inputs.toml").write_text(f"quantiles = [0.5, 0.995]\n{uniform}")
    files = tmp_path / "runs.csv", "--inputs", tmp_path / "inputs.toml", "-o", tmp_path / "out"
    asked = "--threshold", "y > 0", "--input-group", "ab=a,b", "--time-budget", 10
    status, out, err = command("fit", *files, *asked, "--json")
    assert status == 0, err
    result = json.loads(out)
    assert list(result["statistics"]["y [mm]"]["quantiles"]) == ["50%", "99.5%"]
    assert result["probabilities"]["y [mm] > 0"]["value"] == pytest.approx(0.5, abs=0.02)
    indices = result["sobol"]["y [mm]"]
    assert indices["first"]["value"] == pytest.approx([0.25, 0], abs=0.03)
    assert indices["second"]["value"] == pytest.approx([0.75], abs=0.03)
    assert "ab with c" in command("show", tmp_path / "out/study.h5")[1]


def test_correlated_inputs_are_ranked_by_shapley_effects():
    inputs = suq.Inputs(dict.fromkeys("ab", stats.norm(0, 0.3)), [[1, 0.8], [0.8, 1]])
    study = suq.run_study(TABLE[["a", "b"]].assign(y=TABLE.a), "y", inputs, use="ab", model=QUICK)
    np.testing.assert_allclose(study.shapley.effects.value, [0.68, 0.32], atol=0.01)
    assert "Shapley effect" in to_text(describe(study)) and to_html(describe(study.shapley))


def test_main_effects_take_only_values_that_an_input_can_have():
    inputs = {"n": stats.randint(1, 4), "k": stats.loguniform(1e-3, 1e3)}
    effects = suq.main_effects(known(lambda X: X[:, 0] ** 2, 2), inputs, paths=2)
    assert set(effects.grids[0]) == {1, 2, 3} and effects.grids[1, 10] == pytest.approx(1)
    np.testing.assert_allclose(effects.curves["n"].value, effects.grids[0] ** 2, atol=0.2)


@pytest.mark.parametrize("text", ["p/q (kPa) <= -2e3", "p/q<-2000"])
def test_a_threshold_is_read_as_people_write_it(text):
    assert Threshold.parse(text, ["p/q (kPa)", "r"]) == Threshold("p/q (kPa)", "below", -2000)


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"thresholds": "y > 3 MPa"}, "in the table's units"),
        ({"thresholds": "1 < y < 3"}, "must name one of"),
        ({"thresholds": "z > 3"}, "must name one of"),
        ({"quantiles": [95]}, "such as 0.99"),
        ({"tolerance": -1.0}, "tolerance of 'y'"),
    ],
)
def test_a_bad_question_is_refused(asked, message):
    with pytest.raises(ValueError, match=message):
        Questions.of(["a"], ["y"], **asked)
