"""Categories, integers, fidelities and optimisation, through `suggest`, campaigns and commands."""

import json
from concurrent.futures import Future
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import surrogate_uq as suq
from surrogate_uq.cli.main import main
from surrogate_uq.runs.ledger import Result
from surrogate_uq.runs.study_file import from_model, read_study

MIXED = {"t": stats.uniform(), "n": stats.randint(1, 4), "alloy": ["steel", "=brass", "007"]}


def quick():
    return suq.ExactGP("rbf", hyperparameters="map")


def mixed(t, n, alloy):
    return (t - 0.3) ** 2 + 0.1 * (n - 2) ** 2 + {"steel": 0.5, "=brass": 0, "007": 1}[alloy]


def simulated(function, frame):
    return [function(**row) for row in frame.to_dict("records")]


def in_this_process(function):
    """An executor that calls the simulator directly, which saves two processes for each run."""

    def submit(_, job):
        future = Future()
        future.set_result(Result("completed", job.inputs, {"y": float(function(**job.inputs))}))
        return future

    return SimpleNamespace(submit=submit)


@pytest.mark.parametrize(
    "rare", [stats.bernoulli(0.01), stats.poisson(1e-3), {"no": 1, "yes": 1e-4}]
)
def test_a_first_design_varies_an_input_that_rarely_does(rare):
    X = pd.DataFrame(suq.suggest(None, {"a": stats.uniform(), "flaw": rare}, 20))
    assert X.iloc[:, 1].value_counts().tolist() == [18, 2]
    assert sorted((20 * X.iloc[:, 0]).astype(int)) == list(range(20))


def test_a_failure_that_needs_a_rare_input_is_found():
    inputs = {"a": stats.uniform(), "flaw": stats.bernoulli(0.01)}
    X = suq.suggest(None, inputs, 20, above=5)
    found = suq.failure_probability(quick().fit(X, X @ [1, 10]), inputs, above=5, n=4096, paths=32)
    assert found.value == pytest.approx(0.01, rel=0.1)


@pytest.mark.parametrize("goal", [{}, {"minimize": "y"}])
def test_suggested_runs_can_be_made_and_are_new(goal):
    X = suq.suggest(None, MIXED, 15, **goal)
    model = quick().fit(X, simulated(mixed, X))
    new = suq.suggest(
        model, MIXED | {"alloy": ["steel", "=brass"]}, 3, failed=X[:1].assign(t=1.0), **goal
    )
    assert list(new) == list(MIXED) and not pd.concat([X, new]).duplicated().any()
    assert set(new["n"]) <= {1, 2, 3} and set(new["alloy"]) <= {"steel", "=brass"}


def test_an_optimising_batch_allows_for_pending_runs_and_linear_constraints():
    design, goal = (
        dict.fromkeys("ab", (0, 1)),
        {"maximize": "y", "constraints": {"a + b": (None, 1)}},
    )
    X = suq.suggest(None, design, 10, **goal)
    model = quick().fit(X, -np.square(X - [0.9, 0.5]).sum(1))
    first = suq.suggest(model, design, 2, **goal)
    second = suq.suggest(model, design, 2, pending=first, **goal)
    np.testing.assert_allclose(first[0], [0.7, 0.3], atol=0.02)
    assert np.vstack([X, first, second]).sum(1).max() <= 1 + 1e-8
    assert np.abs(second - first[0]).max(1).min() > 1e-3


def test_the_offline_loop_takes_levels_out_and_back(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "old.csv").write_text("t,n,alloy,y\n0.5,1,tin,2\n0.2,3,tin,2.1\n0.9,2,steel,0.86\n")
    (tmp_path / "s.toml").write_text(
        'earlier = "old.csv"\n[inputs]\nalloy = ["steel", "=brass", "007"]\n'
        't = { distribution = "uniform", lower = 0, upper = 1 }\n'
        'n = { distribution = "integer", lower = 1, upper = 3 }\n'
        '[goal]\nminimize = "y"\nconstraints = { t = { lower = 0.4 } }\n'
    )
    assert main(["suggest", "s.toml", "-n", "18", "-o", "todo.csv"]) == 0
    todo = pd.read_csv("todo.csv", dtype={"alloy": str})
    assert set(todo["alloy"]) == {"steel", "'=brass", "007"} and todo["n"].dtype == int
    todo["y"] = simulated(mixed, todo[list(MIXED)].replace("'=brass", "=brass"))
    todo.assign(alloy=todo["alloy"][::-1].tolist()).to_csv("wrong.csv", index=False)
    assert main(["suggest", "s.toml", "--results", "wrong.csv"]) == 1
    assert "has alloy = " in capsys.readouterr().err
    todo.to_csv("done.csv", index=False)
    assert main(["suggest", "s.toml", "--results", "done.csv", "--json"]) == 0
    design = json.loads(capsys.readouterr().out)["optimum"]["design"]
    assert design == {"alloy": "=brass", "t": pytest.approx(0.4, abs=0.02), "n": 2}

    options = ["--maximize", "y", "--vary", "alloy=steel,007", "--vary", "n=2", "--vary", "t=0:1"]
    assert main(["optimize", "s-campaign/campaign.h5", *options, "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed["design"] == {"alloy": "007", "t": pytest.approx(1), "n": 2}
    assert suq.load(printed["files"]["optimum"]).design == printed["design"]
    assert main(["suggest", "s-campaign/campaign.h5", *options, "-n", "1", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)[0]["n"] == 2


def test_a_program_is_given_labels_and_its_curve_is_kept(tmp_path):
    script = 'echo "y = {{x}}"; [ "$0" = "a b" ] || echo "t,v" > wave.csv'
    program = suq.Program(["sh", "-c", script, "{{kind}}"], curve="wave.csv")
    inputs = {"x": stats.uniform(), "kind": {"a b": 0.25, "c": 0.75}}
    suq.Campaign(program, inputs, tmp_path, budget=5, model=quick()).run()
    runs = pd.read_csv(tmp_path / "runs.csv")
    assert ((runs["status"] == "completed") == (runs["kind"] == "c")).all()
    assert [(tmp_path / path).read_text() for path in runs["curve"].dropna()] == ["t,v\n"] * 3


def meshed(x, cell):
    return np.sin(14 * x) + x + cell * x**2


def test_a_campaign_spends_most_runs_on_a_cheap_level_that_helps(tmp_path):
    options = {"costs": {0.01: 10, 0.5: 1}, "fidelity": "cell", "batch": 22}
    options |= {"model": suq.MultiFidelityGP("map"), "budget": 66}
    campaign = suq.Campaign(meshed, {"x": stats.uniform()}, tmp_path, **options)
    outcome = campaign.run(in_this_process(meshed))
    (_, _, coarse), (finest, _, fine) = outcome.levels
    assert finest == 0.01 and coarse > fine and 56 < outcome.cost <= 66
    x = np.linspace(0.05, 0.95, 50)
    np.testing.assert_allclose(outcome.model.predict(x[:, None]), meshed(x, 0.01), atol=0.01)
    assert suq.load(tmp_path / "campaign.h5").levels == outcome.levels
    offline = from_model(outcome.model, outcome, tmp_path / "more", None, [1, 10])
    assert offline.planner.costs == options["costs"] and len(offline.earlier.X) == outcome.runs


def test_a_coarse_level_of_pure_noise_gets_no_runs_however_cheap():
    inputs, costs = {"x": stats.uniform()}, {0: 1, 1: 100}
    rng = np.random.default_rng(0)
    X, level = rng.random((32, 1)), np.repeat([0, 1], [20, 12])
    y = np.where(level, np.sin(14 * X[:, 0]), rng.standard_normal(32))
    model = suq.MultiFidelityGP("map").fit(X, y, fidelity=level)
    assert suq.suggest(model, rng.random((200, 1)), 3, costs=costs)["fidelity"].tolist() == [
        1,
        1,
        1,
    ]
    assert set(suq.suggest(model, inputs, 2, costs=costs, minimize="y")["fidelity"]) == {1}
    with pytest.raises(ValueError, match="finer ones costing more"):
        suq.suggest(model, inputs, costs={0: 100, 1: 1})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"costs": {"coarse": 1, "fine": 50}, "budget": 100}, "costs at least 204"),
        ({"costs": {"coarse": 1, "fine": 1}}, "finer levels costing more"),
        ({"costs": {0: 1, 1: 5}, "model": suq.ExactGP()}, "need a MultiFidelityGP"),
        ({"minimize": "mass"}, "must name one of"),
        ({"minimize": "y", "constraints": {"stress": (None, 1)}}, "a constraint is on one of"),
        ({"minimize": "y", "constraints": {"x": (2, None)}}, "infeasible"),
        ({"constraints": {"y": (None, 1)}}, "give minimize or maximize"),
        ({"minimize": "y", "above": 1}, "another goal"),
    ],
)
def test_a_campaign_is_refused_before_any_run(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        suq.Campaign(None, {"x": stats.uniform()}, tmp_path, **options)


def test_runs_for_a_reliable_design_go_to_the_loads_that_decide_it(tmp_path):
    goal = {"minimize": "cost", "constraints": {"over": (None, 0)}, "reliability": 0.999}
    goal |= {"uncertain": {"load": stats.norm()}, "outputs": ["cost", "over"], "model": quick()}
    campaign = suq.Campaign(None, {"size": (0, 6)}, tmp_path, **goal)
    for n in (9, 4):
        batch = campaign.suggest(n)
        size, load = batch.X.T
        campaign.tell(batch.runs, np.column_stack([size, load + 0.1 * np.sin(load) - size]))
    assert np.median(load) > 2 and abs(np.median(size) - 3.1) < 0.7


def test_a_study_file_states_fidelities_and_uncertain_inputs(tmp_path):
    (tmp_path / "old.csv").write_text("t,load,y\n0.5,1,2\n0.2,-1,2.1\n0.9,0,0.86\n")
    (tmp_path / "s.toml").write_text(
        'earlier = "old.csv"\ninputs.t = { distribution = "uniform", lower = 0, upper = 1 }\n'
        'uncertain.load = { distribution = "normal", mean = 0, std = 1 }\n'
        'fidelity = { name = "cells", costs = { 16 = 1, 128 = 9 } }\n'
        'goal = { minimize = "y", quantile = 0.9 }\n'
    )
    campaign = read_study(tmp_path / "s.toml")
    assert campaign.earlier.X[:, -1].tolist() == [128] * 3
    assert campaign.planner.goal.wanted.objectives[0].quantile == 0.9
    assert campaign.planner.costs == {16: 1, 128: 9}
    assert campaign.columns.names == ("t", "load", "cells")
