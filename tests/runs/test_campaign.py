import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import surrogate_uq as suq
from surrogate_uq.runs.simulators import Program

EXAMPLE = Path(__file__).parents[2] / "experiments/spice_filter"
UNIT = {"x": stats.uniform()}
QUICK = suq.ExactGP("rbf", hyperparameters="map")


def awk(body):
    return Program(["awk", "-v", "x={{x}}", f"BEGIN {{ {body} }}"])


@pytest.mark.skipif(not shutil.which("ngspice"), reason="the circuit simulator ngspice is missing")
def test_the_worked_example_agrees_with_circuit_theory(tmp_path, command):
    shutil.copytree(EXAMPLE, tmp_path / "filter", ignore=shutil.ignore_patterns("*-campaign"))
    status, out, err = command("run", tmp_path / "filter/study.toml", "--json")
    assert (status, err) == (0, "")
    result = json.loads(out)
    outcome = suq.load(result["files"]["campaign"])
    r1, r2, c1, c2, gain = outcome.inputs.sample(2**20).T
    q = np.sqrt(r1 * r2 * c1 * c2) / (c2 * (r1 + r2) + r1 * c1 * (1 - gain))
    exact = np.mean(20 * np.log10(gain * q / np.sqrt(1 - 1 / (4 * q**2))) > 17)
    assert result["estimate"]["value"] == pytest.approx(exact, rel=0.1)
    assert result["stop"] == "tolerance"
    assert "Convergence" in Path(result["files"]["report"]).read_text()


def test_a_campaign_stops_at_its_tolerance_and_resumes_without_running(tmp_path):
    def campaign(power):
        options = {"budget": 50, "start": 6, "batch": 2, "tolerance": 0.002, "model": QUICK}
        return suq.Campaign(awk(f"print x ^ {power}"), UNIT, tmp_path, goal="mean", **options)

    outcome = campaign(2).run()
    assert (outcome.stop, outcome.runs < 20) == ("tolerance", True)
    assert outcome.estimate.value == pytest.approx(1 / 3, abs=0.002)
    with pytest.raises(ValueError, match="simulator has changed"):
        campaign(3).run()
    np.testing.assert_array_equal(campaign(2).run().history, outcome.history)
    assert len(list(tmp_path.glob("runs/0*"))) == outcome.runs


def test_failures_are_recorded_and_avoided(tmp_path):
    simulator = awk('if (x > 0.7) { print "diverged" > "/dev/stderr"; exit 2 } print sin(9 * x)')
    outcome = suq.Campaign(
        simulator, UNIT, tmp_path, budget=14, start=10, batch=4, model=QUICK
    ).run()
    assert list(outcome.failures.values()) == ["crashed: exit status 2: diverged"] * 3
    assert max(outcome.failures) <= 10
    assert (pd.read_csv(tmp_path / "runs.csv").status == "crashed").sum() == 3


def test_a_broken_simulator_costs_no_budget(tmp_path):
    options = {"budget": 3, "model": QUICK}
    with pytest.raises(ValueError, match=r"0 of 3 runs completed.*exit status 1"):
        suq.Campaign(awk("exit 1"), UNIT, tmp_path, **options).run()
    outcome = suq.Campaign(lambda x: 2 * x, UNIT, tmp_path, **options).run()
    np.testing.assert_array_equal(outcome.model.y_train_, 2 * outcome.model.X_train_[:, 0])
    assert not outcome.failures


STUDY = """
outputs = ["=y"]
[inputs]
a = { distribution = "uniform", lower = 0, upper = 1 }
b = { distribution = "normal", mean = 1e9, std = 1e8 }
"""


def test_fifty_runs_go_out_and_forty_three_come_back_shuffled(tmp_path, command):
    study, sheet = tmp_path / "study.toml", tmp_path / "runs.csv"
    study.write_text(STUDY)
    assert command("suggest", study, "-n", 50, "-o", sheet)[0] == 0
    assert "may hold results" in command("suggest", study, "-o", sheet)[2]
    table = pd.read_csv(sheet).sample(frac=1, random_state=0).iloc[:45]
    table["'=y"] = ["FAILED", "NaN", *(table.a + table.b / 1e9)[2:43], "", ""]
    table.to_csv(sheet, sep=";", index=False)

    status, out, err = command("suggest", study, "--results", sheet, "--json")
    assert (status, "43 new results" in err, len(json.loads(out)["failures"])) == (0, True, 2)
    model = suq.load(tmp_path / "study-campaign/campaign.h5").model
    np.testing.assert_allclose(model.y_train_, model.X_train_ @ [1, 1e-9])
    _, out, err = command("suggest", study, "--results", sheet, "--pending")
    assert "0 new results" in err
    pending = {int(row["run"]) for row in csv.DictReader(io.StringIO(out))}
    assert pending == set(range(1, 51)) - set(table.run[:43])


def test_doubtful_results_are_refused_whole(tmp_path):
    campaign = suq.Campaign(None, UNIT, tmp_path)
    batch = campaign.suggest(4)
    campaign.tell([2], [5.0])
    for runs, y, X, message in [
        ([1, 9], [1, 1], None, "no run"),
        ([1, 1], [1, 2], None, "two results"),
        ([1, 2], [1, 6], None, "another result"),
        ([1, 3], [1, 1], batch.X[[2, 0]], "was planned"),
    ]:
        with pytest.raises(ValueError, match=message):
            campaign.tell(runs, y, X)
    assert campaign.pending().runs == [1, 3, 4]


def test_suggest_continues_a_saved_model_or_an_earlier_table(tmp_path, command):
    x = np.linspace(0, 1, 12)[[0, 1, 2, 3, 4, 9, 10, 11]]
    runs = pd.DataFrame({"x": x, "y": np.sin(9 * x)})
    runs.to_csv(tmp_path / "old.csv", index=False)
    suq.save(suq.ExactGP("matern52").fit(runs[["x"]], runs.y), tmp_path / "model.h5")
    uniform = 'inputs.x = { distribution = "uniform", lower = 0, upper = 1 }'
    (tmp_path / "study.toml").write_text(f'earlier = "old.csv"\n{uniform}')
    for source in ("model.h5", "study.toml"):
        (row,) = json.loads(command("suggest", tmp_path / source, "-n", 1, "--json")[1])
        assert row["run"] == 1
        assert x[4] + 0.05 < row["x"] < x[5] - 0.05


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("budgte = 3" + STUDY, "has no 'budgte'"),
        ("budget = 2.5" + STUDY, "budget must be an integer"),
        (STUDY + "[goal]\nstatistic = 'probability'", "above= and below="),
        (STUDY + "[goal]\noutput = 'z'", "output must name"),
        (STUDY + "[simulator]\ncommand = 'solver input.txt'", "must be a list"),
        (STUDY, "needs a simulator and a budget"),
    ],
)
def test_a_faulty_study_gets_one_line(tmp_path, command, text, message):
    (tmp_path / "study.toml").write_text(text)
    status, _, err = command("run", tmp_path / "study.toml")
    assert (status, message in err, err.count("\n")) == (1, True, 1)
    assert not (tmp_path / "study-campaign").exists()


def test_a_failure_code_is_a_failed_run_until_it_is_declared_real(tmp_path):
    def run(**options):
        simulator = awk('print "y =", (x > 0.7 ? -9999 : sin(3 * x))')
        return suq.Campaign(
            simulator, UNIT, tmp_path, budget=10, start=10, model=QUICK, **options
        ).run()

    assert list(run().failures.values()) == ["no result: it gave the failure code -9999"] * 3
    assert (pd.read_csv(tmp_path / "runs.csv").status != "completed").sum() == 3
    assert (run(real_values=[-9999]).model.y_train_ == -9999).sum() == 3


def test_a_returned_table_is_read_by_the_same_rule(tmp_path, command):
    study, sheet = tmp_path / "study.toml", tmp_path / "lab.csv"
    study.write_text(STUDY)
    command("suggest", study, "-n", 12, "-o", sheet)
    table = pd.read_csv(sheet).assign(status=["stalled", *["done"] * 11])
    table["'=y"] = [0.1, 1e30, *table.a[2:]]
    table.to_csv(sheet, index=False)
    assert list(
        json.loads(command("suggest", study, "--results", sheet, "--json")[1])["failures"]
    ) == ["1", "2"]


def test_guesses_about_earlier_runs_are_told_and_can_be_overruled(tmp_path, command):
    rows = (f"{k / 12},{k * k / 7},{'fertig' if k % 4 else 'offen'}\n" for k in range(12))
    (tmp_path / "old.csv").write_text("x,y,status\n" + "".join(rows))
    uniform = 'inputs.x = { distribution = "uniform", lower = 0, upper = 1 }'
    (tmp_path / "study.toml").write_text(f'earlier = "old.csv"\n{uniform}')
    words = "suggest", tmp_path / "study.toml", "--pending"
    assert "marks rows 2, 6 and 10 as failed" in command(*words)[2]
    assert "marks rows" not in command(*words, "--finished", "status=fertig")[2]
