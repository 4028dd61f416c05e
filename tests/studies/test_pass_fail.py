import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import surrogate_uq as suq
from surrogate_uq.analysis.classification import ClassificationScores
from surrogate_uq.testing.contract import design


def test_from_a_table_to_a_rate_and_predictions(command, tmp_path):
    runs = pd.DataFrame(design(60), columns=["load", "span"])
    runs["result"] = np.where(runs.load + runs.span > 0.8, "fail", "pass")  # failing is commoner
    runs.to_csv(table := tmp_path / "runs.csv", index=False)
    status, out, _ = command("fit", table, "--outputs", "result", "-o", tmp_path / "s", "--json")
    assert status == 0
    assert json.loads(out)["rate"]["event"] == "result = fail"
    study = suq.load(archive := tmp_path / "s" / "study.h5")
    low, high = study.rate.interval()
    assert 0.55 < low < 1 - 0.8**2 / 2 < high < 0.8
    assert study.verdict.prediction_level == "good"
    assert "Failure rate" in (tmp_path / "s" / "report.html").read_text()
    assert command("predict", archive, table, "-o", tmp_path / "p.csv")[0] == 0
    chances = pd.read_csv(tmp_path / "p.csv").filter(like="P(result = pass)").iloc[:, 0]
    assert ((chances > 0.5) == (runs.result == "pass")).all()


def test_outcomes_that_the_inputs_do_not_explain_are_not_trusted():
    runs = pd.DataFrame(design(40), columns=["a", "b"])
    study = suq.run_study(runs.assign(leak=np.random.default_rng(0).permutation(40) < 10), "leak")
    assert study.failure is True
    assert study.verdict.prediction_level == "poor"
    assert study.rate.interval()[0] < 0.25 < study.rate.interval()[1]


def test_scores_are_those_of_scikit_learn():
    rng = np.random.default_rng(0)
    p = rng.random(400).round(2).clip(0.01, 0.99) + 0.001
    y = rng.random(400) < p
    scores = ClassificationScores("", np.arange(400), y, p)
    assert scores.accuracy.value == pytest.approx(metrics.accuracy_score(y, p > 0.5))
    assert scores.auc.value == pytest.approx(metrics.roc_auc_score(y, p))
    assert scores.log_loss.value == pytest.approx(metrics.log_loss(y, p))
    assert scores.skill.value == pytest.approx(metrics.r2_score(y, p))
    too_sure = ClassificationScores("", np.arange(400), y, p**3 / (p**3 + (1 - p) ** 3))
    assert abs(scores.overconfidence) < 2 < 4 < too_sure.overconfidence
