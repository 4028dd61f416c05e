"""No writer replaces a file that this library did not write, and a format matches its suffix."""

import json

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest
from scipy import stats

import surrogate_uq as suq
from problems.energy_curves import shipped_path
from surrogate_uq.report.describe import describe
from surrogate_uq.report.render import write_html
from surrogate_uq.studies import study as study_module

MINE = "my,own\n1,2\n"
X = np.linspace(0, 1, 12)
QUICK = ("--time-budget", 0.1)
STUDY = """
budget = 4
folder = "."
inputs.x = { distribution = "uniform", lower = 0, upper = 1 }
[simulator]
command = ["echo", "y = {{x}}"]
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"x": X, "y": np.sin(3 * X)}).to_csv("t.csv", index=False)
    (tmp_path / "study.toml").write_text(STUDY)
    return tmp_path


@pytest.fixture(scope="module")
def model():
    return suq.ExactGP("rbf", hyperparameters="map").fit(pd.DataFrame({"x": X}), np.sin(3 * X))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("words", "name"),
    [
        *(("fit t.csv -o .", n) for n in ("report.html", "study.h5", "study-unfinished.h5")),
        *((f"eos {shipped_path('Pd')} -o .", n) for n in ("report.html", "results.csv", "eos.h5")),
        *(("run study.toml", n) for n in ("runs.csv", "report.html", "campaign.h5", "stop")),
        ("run study.toml", "campaign.lock"),
        ("run study.toml", "runs/00001/notes.txt"),
        ("suggest study.toml", "runs.csv"),
        ("suggest study.toml --results t.csv", "report.html"),
        *((f"predict model.h5 t.csv -o {n}", n) for n in ("p.csv", "p.xlsx", "p.json", "p")),
        ("predict model.h5 x.npz -o p.npz", "p.npz"),
        ("report model.h5", "model.html"),
    ],
)
def test_a_command_refuses_before_any_work(words, name, folder, model, command, monkeypatch):
    suq.save(model, "model.h5")
    np.savez("x.npz", x=X[:, None])
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(MINE)
    before = contents(folder)
    monkeypatch.setattr(suq.Surrogate, "fit", None)
    status, _, err = command(*words.split())
    assert (status, name.removesuffix("/notes.txt") in err) == (1, True)
    after = contents(folder)
    assert {path: after[path] for path in before} == before
    assert {path.name for path in after.keys() - before.keys()} <= {"campaign.lock"}


def test_earlier_runs_are_never_the_campaigns_own_table(folder, command):
    (folder / "t.csv").rename("runs.csv")
    (folder / "study.toml").write_text('earlier = "runs.csv"' + STUDY)
    before = contents(folder)
    status, _, err = command("run", "study.toml")
    assert (status, "runs.csv" in err, contents(folder)) == (1, True, before)


def test_the_library_replaces_only_its_own(folder, model):
    with h5py.File("data.h5", "w") as file:
        file["content"] = X
    suq.save(model, "annotated.h5")
    with h5py.File("annotated.h5", "a") as file:
        file["my_notes"] = X
    for path in ("data.h5", "annotated.h5"):
        with pytest.raises(FileExistsError, match=path):
            suq.save(model, path)
    (folder / "empty.h5").touch()
    for _ in range(2):
        suq.save(model, "empty.h5")
        write_html(describe(model), "page.html")
    assert suq.load("empty.h5").predict([[0.5]]) == model.predict([[0.5]])


def test_an_output_that_was_added_to_is_the_users(folder, model, command):
    suq.save(model, "model.h5")
    for words, addition in {
        "predict model.h5 t.csv -o p.csv": "measured,",
        "report model.h5 -o p.html": "<h1>Mine</h1>",
    }.items():
        assert command(*words.split())[0] == 0
        path = folder / words.split()[-1]
        path.write_text(
            text := "".join(addition + line for line in path.read_text().splitlines(True))
        )
        assert (command(*words.split())[0], path.read_text()) == (1, text)


def test_fit_replaces_an_earlier_study_but_not_a_saved_model(model, command):
    assert [command("fit", "t.csv", "-o", "out", *QUICK)[0] for _ in range(2)] == [0, 0]
    suq.save(model, "out/study.h5")
    assert "study.h5 exists" in command("fit", "t.csv", "-o", "out")[2]


@pytest.mark.parametrize("edit", [lambda text: text + "9,0.5,7,completed\n", str.swapcase])
def test_a_campaigns_table_is_the_users_once_edited(edit, folder):
    campaign = suq.Campaign(None, {"x": stats.uniform()}, "lab")
    campaign.suggest(3)
    campaign.tell([1, 2], [5.0, np.nan])
    campaign.tell([2], [6.0])
    table = folder / "lab/runs.csv"
    for text in (edit(table.read_text()), table.read_text().replace("6.0,", "6.5,")):
        table.write_text(text)
        with pytest.raises(FileExistsError, match=r"runs\.csv"):
            campaign.tell([3], [7.0])
        assert table.read_text() == text


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("p.csv", pd.read_csv),
        ("p.TSV", lambda path: pd.read_csv(path, sep="\t")),
        ("p.xlsx", pd.read_excel),
        ("p.json", lambda path: pd.DataFrame(json.loads(path.read_text()))),
    ],
)
def test_tables_have_the_format_of_their_suffix(name, read, folder, model, command):
    suq.save(model, "model.h5")
    (folder / "new.csv").write_text("id,x\n=1+1,0.5\n")
    words = "predict", "model.h5", "new.csv", "--keep", "id", "-o", name
    assert [command(*words)[0] for _ in range(2)] == [0, 0]
    assert read(folder / name).y_mean[0] == pytest.approx(np.sin(1.5), abs=1e-3)
    assert command("suggest", "study.toml", "-n", 3, "-o", f"todo{name}")[0] == 0
    assert read(folder / f"todo{name}").run.tolist() == [1, 2, 3]
    if name == "p.xlsx":
        cell = openpyxl.load_workbook(name).active["A2"]
        assert (cell.value, cell.data_type) == ("=1+1", "s")


@pytest.mark.parametrize(
    "words",
    [
        "report model.h5 -o r.pdf",
        "predict model.h5 t.csv -o p.parquet",
        "predict model.h5 t.csv --json -o p.csv",
        "suggest study.toml -o todo.pdf",
    ],
)
def test_a_format_that_cannot_be_written_is_refused(words, folder, model, command):
    suq.save(model, "model.h5")
    before = contents(folder)
    status, _, err = command(*words.split())
    assert (status, words.split()[-1] in err, contents(folder)) == (1, True, before)
    with pytest.raises(ValueError, match=r"must end in \.h5"):
        suq.save(model, "model.pkl")


def test_a_fit_survives_an_interrupted_analysis(folder, command, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(study_module, "sobol", interrupt)
        status, _, err = command("fit", "t.csv", "-o", "out", *QUICK)
    kept = "out/study-unfinished.h5"
    assert (status, kept in err) == (130, True)
    predicted = json.loads(command("predict", kept, "t.csv", "--json")[1])
    np.testing.assert_allclose([row["y_mean"] for row in predicted], np.sin(3 * X), atol=0.01)
    assert "before its statistics" in command("show", kept)[1]
    assert command("fit", "t.csv", "-o", "out", *QUICK)[0] == 0
    assert {path.name for path in (folder / "out").iterdir()} == {"study.h5", "report.html"}


def test_what_a_campaign_cannot_save_is_found_before_its_first_run(folder):
    class Mine(suq.ExactGP):
        pass

    campaign = suq.Campaign(lambda x: x, {"x": stats.uniform()}, "lab", budget=4, model=Mine())
    with pytest.raises(suq.ArchiveError, match="Mine"):
        campaign.run()
    assert not (folder / "lab").exists()
