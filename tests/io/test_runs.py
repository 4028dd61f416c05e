import numpy as np
import pandas as pd
import pytest

from surrogate_uq.io.runs import select_runs
from surrogate_uq.io.tables import TableError, read_table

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
    assert select({"kind": ["wood", "steel"] * 15}).groups["kind"].tolist() == [1, 0] * 15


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
