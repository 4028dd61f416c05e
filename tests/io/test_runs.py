import itertools

import numpy as np
import pandas as pd
import pytest

from surrogate_uq.core.messages import TableError
from surrogate_uq.io.runs import select_runs
from surrogate_uq.io.tables import read_table

N = 30
RNG = np.random.default_rng(0)
A, B = RNG.random((2, N))
Y = A + B
SHUFFLED = RNG.permutation(N) + 100


@pytest.fixture
def select(tmp_path):
    def select(columns, outputs=("y",), **options):
        pd.DataFrame({"a": A, "b": B, "y": Y} | columns).to_csv(tmp_path / "t.csv", index=False)
        return select_runs(read_table(tmp_path / "t.csv"), outputs, **options)

    return select


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("Lauf", np.arange(N) + 1, "numbers the runs"),
        ("run_id", SHUFFLED, "numbers the runs"),
        ("Case No.", SHUFFLED, "numbers the runs"),
        ("seed", SHUFFLED * 7919, "numbers the runs"),
        ("name", [f"run{n}" for n in range(N)], "text"),
        ("folder", [f"2024_{n}" for n in range(N)], "text"),
        ("commit", [f"{n * 0x9E3779B1 % 2**32:08x}" for n in range(1, N + 1)], "text"),
        ("converged", [True] * N, "text"),
        ("date", SHUFFLED + 45000, "dates"),
        ("mesh", [64] * N, "64 in every"),
        ("remarks", [""] * N, "empty"),
    ],
)
def test_columns_that_are_no_inputs_are_left_out_with_the_reason(select, name, values, reason):
    runs = select({name: values})
    assert runs.input_names == ("a", "b")
    np.testing.assert_array_equal(runs.X, np.column_stack([A, B]))
    assert any(repr(name) in note and reason in note for note in runs.notes)


@pytest.mark.parametrize("name", ["reynolds_number", "run_time", "grid", "n_layers", "Mach No"])
def test_whole_numbered_inputs_are_not_taken_for_ids(select, name):
    assert name in select({name: SHUFFLED}).input_names


def test_choices_override_the_guesses(select):
    counter = {"n": np.arange(N)}
    assert select(counter, use=["N", "a"]).input_names == ("n", "a")
    assert select(counter, ignore=["a"]).input_names == ("b",)
    assert select({}, outputs=()).output_names == ("y",)


@pytest.mark.parametrize("marker", [np.nan, np.inf, "FAILED", "no convergence", -9999, 1e30])
def test_failed_runs_are_set_apart(select, marker):
    failed = A > 0.85
    y = [marker if bad else value for bad, value in zip(failed, Y, strict=True)]
    runs = select({"y": y, "seconds": np.where(failed, np.nan, 60 * B)})
    np.testing.assert_array_equal(runs.y[:, 0], Y[~failed])
    np.testing.assert_array_equal(runs.failed, np.column_stack([A, B])[failed])
    assert f"{failed.sum()} of 30 runs as failed" in runs.notes[-1]


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [("Status", "ok", "Failed"), ("converged", True, False), ("exit_code", 0, 137)],
)
def test_a_status_column_overrules_a_stale_output(select, name, good, bad):
    columns = {name: [bad if a > 0.85 else good for a in A]}
    runs = select(columns)
    np.testing.assert_array_equal(runs.X, np.column_stack([A, B])[A <= 0.85])
    assert len(select(columns, ignore=[name]).X) == N


def test_a_result_that_resembles_a_failure_code_is_kept(select):
    assert len(select({"y": [999, *(500 * Y[1:])]}).y) == N
    assert len(select({"y": 10.0 ** (40 * A)}).y) == N


def test_a_run_that_lacks_an_input_is_named(select):
    runs = select({"a": [np.nan, *A[1:]]})
    assert (len(runs.X), len(runs.failed), runs.rows[0]) == (N - 1, 0, 3)
    assert "row 2" in runs.notes[-1]


def test_text_that_groups_the_runs_is_kept_for_checking(select):
    assert select({"host": ["west", "east"] * 15}).groups["host"].tolist() == [1, 0] * 15


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({}, {"outputs": ["z"]}, "no column is named 'z'; there are 'a', 'b' and 'y'"),
        ({"y": ["FAILED"] * N}, {}, "no run has a number in 'y'"),
        ({"c": [1, 2] + [None] * 28}, {}, "only 2 of 30 runs.*--ignore"),
        ({}, {"use": ["y"]}, "cannot be two of"),
        ({}, {"ignore": ["a", "b"]}, "no column can serve as an input"),
    ],
)
def test_unusable_tables_are_refused(select, columns, options, message):
    with pytest.raises(TableError, match=message):
        select(columns, **options)


def guesses(runs, doubtful=False):
    return " ".join(guess.text for guess in runs.guesses if guess.doubtful >= doubtful)


LOST = np.arange(N) % 6 == 2


@pytest.mark.parametrize("code", [-1, 0, 1e6, -99])
@pytest.mark.parametrize("outputs", [["y"], ["y", "heat"]])
def test_a_value_shared_by_all_responses_marks_failed_runs(select, code, outputs):
    responses = {"y": 1 + Y, "heat": 300 + 40 * A * B, "mass": 20 + 60 * A**2}
    runs = select({name: np.where(LOST, code, v) for name, v in responses.items()}, outputs)
    assert runs.input_names == ("a", "b")
    np.testing.assert_array_equal(runs.failed, np.column_stack([A, B])[LOST])
    assert f"5 runs hold {code:.12g} in 'y'" in guesses(runs)


def test_a_plateau_is_kept_and_named_until_it_is_declared(select):
    columns = {"y": np.maximum(Y - 0.9, 0)}
    assert len(select(columns).y) == N
    assert "--failed-value=0" in guesses(select(columns), doubtful=True)
    assert select(columns, real_values=[0]).guesses == ()
    assert len(select(columns, failed_values=[0]).failed) == (Y <= 0.9).sum()
    assert len(select({"y": np.where(LOST, -9999, Y)}, real_values=[-9999]).y) == N


@pytest.mark.parametrize("y", [Y.round(1), 1.0 * (A > 0.5), np.floor(5 * Y)])
def test_repeats_from_rounding_or_levels_are_no_codes(select, y):
    runs = select({"y": y})
    assert (len(runs.y), runs.guesses) == (N, ())


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("trial_status", "COMPLETED", "ABANDONED"),
        ("state", "COMPLETE", "PRUNED"),
        ("Status", "fertig", "abgebrochen"),
        ("SolverStatus", 1, 3),
        ("outcome", "Normal termination", "Walltime reached"),
        ("message", "converged", "not converged"),
        ("is_converged", 1, 0),
        ("converged", "WAHR", "FALSCH"),
        ("ExitCode", "0:0", "0:9"),
        ("exitflag", 1, -2),
        ("result", "OK", "FAILED"),
        ("status", "Finished", "Finished early"),
        ("timed_out", False, True),
        ("error_message", "", "mesh is inverted"),
        ("remarks", "", "solver diverged at step 40"),
    ],
)
def test_a_status_column_is_read_whatever_its_words(select, name, good, bad):
    runs = select({name: [bad if lost else good for lost in LOST]})
    np.testing.assert_array_equal(runs.failed, np.column_stack([A, B])[LOST])
    assert (runs.input_names, repr(name) in guesses(runs)) == (("a", "b"), True)


@pytest.mark.parametrize(
    ("name", "usual", "rare"),
    [
        ("check", "PASS", "FAIL"),
        ("heater_status", "yes", "no"),
        ("mode", "normal", "crash"),
        ("state", "solid", "liquid"),
        ("Zustand", "fertig", "offen"),
    ],
)
def test_other_text_drops_no_run_unless_declared(select, name, usual, rare):
    columns = {name: np.where(LOST, rare, usual)}
    assert (len(select(columns).y), f"--finished '{name}=" in guesses(select(columns))) == (N, True)
    assert len(select(columns, finished={name: [usual]}).failed) == LOST.sum()


def test_a_status_without_a_usual_value_is_refused(select):
    with pytest.raises(TableError, match="which of 'rot' and 'grün' in 'status'"):
        select({"status": ["rot", "grün"] * 15})


@pytest.mark.parametrize("name", ["blades", "pipe_ID", "run"])
@pytest.mark.parametrize("counter", [np.arange(N) + 1, SHUFFLED - 99])
def test_a_counter_is_an_input_if_the_outputs_depend_on_it(select, name, counter):
    assert select({name: counter}).input_names == ("a", "b")
    runs = select({name: counter, "y": Y + np.sqrt(counter) / 4})
    assert (runs.input_names, repr(name) in guesses(runs)) == (("a", "b", name), True)


@pytest.mark.parametrize(
    ("name", "levels"), [("valve_status", [0, 0, 1]), ("rc", [8, 10, 12]), ("batch", [16, 32, 64])]
)
def test_a_factor_named_like_a_status_or_a_label_is_an_input(select, name, levels):
    runs = select({name: levels * 10})
    assert (runs.input_names, len(runs.y)) == (("a", "b", name), N)


def test_a_latin_hypercube_of_whole_numbers_keeps_every_input(select):
    X = np.random.default_rng(1).permuted(np.tile(np.arange(1, N + 1), (6, 1)), axis=1)
    columns = dict(zip("abcdef", X, strict=True))
    assert select(columns | {"y": X.prod(0)}).input_names == tuple("abcdef")


def test_a_shared_code_is_seen_inside_the_range_of_a_signed_output(select):
    runs = select({"y": np.where(LOST, -1, 9 * Y - 9), "z": np.where(LOST, -1, A - B)})
    assert (runs.input_names, len(runs.failed)) == (("a", "b"), LOST.sum())


def test_a_column_that_the_output_needs_is_no_result(select):
    scatter = 1 + 0.1 * np.random.default_rng(1).normal(size=N)
    assert "load" in select({"load": (1 + A) * (1 + B) * scatter, "y": scatter}).input_names


def test_guesses_made_in_reading_reach_the_verdict(tmp_path):
    (tmp_path / "t.tsv").write_text("x\ty\n1.200\t3.500\n2.500\t4.250\n4.000\t9.125\nMean\t5.625\n")
    said = guesses(select_runs(read_table(tmp_path / "t.tsv"), ["y"]))
    assert "--decimal comma" in said and "Row 5 summarises" in said


def test_a_swept_counter_is_the_input_of_its_curves(select):
    angle = np.arange(N)
    polar = {"a": angle, "b": 0.01 + 4e-4 * angle**2, "y": np.sin(angle / 12)}
    assert select(polar).input_names == ("a",)
    sweep = {"a": angle, "b": np.linspace(2, 3.1, N), "y": np.sin(angle / 12)}
    assert select(sweep).input_names == ("b",)


def test_further_results_are_not_inputs(select):
    columns = {"mass": 3 + A * np.exp(B), "strain": Y / 200}
    runs = select(columns)
    assert runs.input_names == ("a", "b")
    assert "'mass' was left out" in guesses(runs) and "'strain' was left out" in guesses(runs)
    assert select(columns, described=["mass"]).input_names == ("a", "b", "mass")
    assert select({"b": A + 0.2 * B}).input_names == ("a", "b")  # correlated, and no more


def test_the_bookkeeping_of_a_designed_experiment_is_not_an_input(tmp_path):
    corners = np.array(list(itertools.product([-1, 1], repeat=3)))
    X = np.vstack([corners, 1.682 * np.eye(3), -1.682 * np.eye(3), np.zeros((6, 3))])
    table = pd.DataFrame(X * [10, 5, 0.5] + [150, 30, 2], columns=["Heat", "Hold", "Dose"])
    table.insert(0, "PtType", np.repeat([1, -1, 0], [8, 6, 6]))
    table.insert(0, "StdOrder", np.arange(1, 21))
    table["Yield"] = 70 + X @ [5, 3, 2] - X**2 @ [2, 1.5, 1] + 0.2 * A[:20]
    table.sample(frac=1, random_state=0).to_csv(tmp_path / "t.csv", index=False)
    assert select_runs(read_table(tmp_path / "t.csv")).input_names == ("Heat", "Hold", "Dose")
    half = pd.DataFrame(np.c_[corners, corners.prod(1)], columns=list("ABCD"))
    half.assign(y=corners @ [1, 2, 4] + A[:8]).to_csv(tmp_path / "t.csv", index=False)
    assert select_runs(read_table(tmp_path / "t.csv")).input_names == tuple("ABCD")
