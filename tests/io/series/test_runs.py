"""Long tables, wide ones and those that name files; and the tables that are none of these."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial import Delaunay

from surrogate_uq.io.arrays import ArrayFile
from surrogate_uq.io.field_runs import select_fields
from surrogate_uq.io.series.runs import select_series
from surrogate_uq.io.tables import read_table, table_of
from surrogate_uq.testing.contract import design

X = design(7)
TIMES = np.linspace(0, 2, 12)


def curve(a, b, t):
    return (1 + a) * np.exp(-(1 + b) * t)


def long(times=lambda k: TIMES, name="time"):
    runs = (
        pd.DataFrame({"run": k + 1, "a": a, "b": b, name: t, "v": curve(a, b, t)})
        for k, ((a, b), t) in enumerate(zip(X, map(times, range(7)), strict=True))
    )
    return pd.concat(runs, ignore_index=True)


def ragged(k):
    return np.linspace(0, 1, 30 + 3 * k) ** 1.3 * (2 - 0.1 * k)


def check(runs, over="time", outputs=("v",)):
    assert (runs.input_names, runs.output_names) == (("a", "b"), outputs)
    assert runs.coordinates.names == (over,)
    expected = curve(*runs.X.T[..., None], runs.coordinates.axes[0])
    found = runs.y.reshape(*expected.shape, -1)[..., 0]
    assert np.nanmax(np.abs(found - expected)) < 1e-4


@pytest.mark.parametrize(
    "arrange",
    [
        lambda t: t,
        lambda t: t.drop(columns="run"),
        lambda t: t.sort_values(["time", "a"]),
        lambda t: t.drop(columns="run").sort_values(["time", "a"]),
        lambda t: t[::-1],
        lambda t: t.assign(run=t.run.map("case {}".format), step=t.index % 12, drive=t.time**2),
        lambda t: t.assign(a=t.a.where(t.time == 0), b=t.b.where(t.time == 0)),
    ],
)
def test_a_long_table_is_found_without_being_told(arrange):
    runs = select_series(table_of(arrange(long())))
    check(runs)
    assert len(runs.X) == 7 and "84 rows are 7 runs" in runs.guesses[0].text


def test_every_result_is_an_output():
    check(select_series(table_of(long().eval("i = 2 * v"))), outputs=("v", "i"))


def test_steps_and_lengths_may_differ():
    runs = select_series(table_of(long(ragged)), ["v"])
    check(runs)
    (grid,) = runs.coordinates.axes
    assert grid[-1] == pytest.approx(1.8)  # three runs reach it
    np.testing.assert_array_equal(np.isnan(runs.y[6]), grid > 1.4 + 1e-9)


def test_shuffled_rows_levels_failures_and_numbers_of_a_run():
    table = long(name="angle").assign(alloy=lambda t: np.where(t.run % 2, "A", "B"))
    table.loc[table.run == 3, "v"] = np.nan
    shuffled = table_of(table.sample(frac=1, random_state=0))
    runs = select_series(shuffled, ["v"], over=["angle"], group="run")
    assert (len(runs.X), len(runs.failed), runs.levels) == (6, 1, {"alloy": ("A", "B")})
    np.testing.assert_allclose(runs.y, curve(*runs.X.T[:2, :, None], TIMES))
    numbers = select_series(table_of(long().assign(mass=lambda t: t.a + t.b)), ["mass"])
    assert numbers.y.shape == (7, 1) and not numbers.packings


def test_ordinary_tables_are_left_alone():
    a, b = np.meshgrid(np.arange(30.0), np.arange(30.0))
    scattered = pd.DataFrame(design(60, 3), columns=["time", "a", "v"])
    numbered = pd.DataFrame(design(30, 12).cumsum(1)).add_prefix("x").assign(y=np.arange(30.0))
    for table in (
        long(name="speed"),
        pd.DataFrame({"a": a.ravel(), "b": b.ravel(), "v": (a * b).ravel()}),
        scattered.assign(batch=np.arange(60) // 20, load=np.arange(60) // 20 * 1.5),
        numbered,
    ):
        assert select_series(table_of(table)) is None
    assert select_series(table_of(long()), use=["a", "b", "time"]) is None
    assert select_series(table_of(long()), described=["time"]) is None


@pytest.mark.parametrize(
    ("heading", "over", "output", "units"),
    [
        ("{:.4f}", "t", "y", {}),
        ("v_{:.4f}", "t", "v", {}),
        ("v(t={:.4f})", "t", "v", {}),
        ("v at {:.4f} s", "t", "v", {"t": "s"}),
        ("time={:.4f}", "time", "y", {}),
        ("v_t{:.4f} [mV]", "t", "v", {"v": "mV"}),
    ],
)
def test_a_wide_table(heading, over, output, units, tmp_path):
    values = pd.DataFrame(
        curve(*X.T[..., None], TIMES.round(4)), columns=map(heading.format, TIMES)
    )
    pd.DataFrame(X, columns=["a", "b"]).join(values).to_csv(tmp_path / "wide.csv", index=False)
    table = read_table(tmp_path / "wide.csv")
    runs = select_series(table)
    check(runs, over, (output,))
    assert runs.units.columns == units
    assert select_series(table, [table.names[-1]]) is None


@pytest.mark.parametrize("header", [True, False])
def test_a_file_for_each_run(header, tmp_path):
    (tmp_path / "out").mkdir()
    for k, (a, b) in enumerate(X[:-1]):
        columns = pd.DataFrame({"time": ragged(k), "v": curve(a, b, ragged(k))})
        columns.to_csv(tmp_path / f"out/{k}.txt", sep=" ", index=False, header=header)
    table = pd.DataFrame(X, columns=["a", "b"]).assign(result=[f"out/{k}.txt" for k in range(7)])
    table.to_csv(tmp_path / "runs.csv", index=False)
    runs = select_series(read_table(tmp_path / "runs.csv"), ["v"])
    check(runs, "time" if header else "t")
    assert len(runs.failed) == 1 and "out/6.txt is missing" in runs.notes[0]
    assert select_series(read_table(tmp_path / "runs.csv"), ["b"]) is None
    if header:
        with pytest.raises(ValueError, match="no column is named 'w'"):
            select_series(read_table(tmp_path / "runs.csv"), ["w"])


def test_two_coordinates_make_a_grid():
    table = long().merge(pd.DataFrame({"x": [0.0, 0.5, 2.0]}), how="cross")
    runs = select_series(table_of(table.assign(v=table.v * table.x)), over=["x", "time"])
    np.testing.assert_allclose(runs.y[:, 2], 2 * curve(*X.T[..., None], TIMES))


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="--group names"):
        select_series(table_of(long().query("run < 3")), over=["time"])
    with pytest.raises(ValueError, match="changes within a run"):
        select_series(table_of(long().eval("w = 2 * v")), ["v"], over=["time"], use=["a", "w"])


@pytest.mark.parametrize(("suffix", "on_cells"), [("vtk", False), ("xdmf", True)])
def test_runs_that_were_meshed_anew(suffix, on_cells, tmp_path):
    meshio = pytest.importorskip("meshio")
    for k, (a, b) in enumerate(X):
        nodes = np.c_[design(200 + k, seed=k), np.zeros(200 + k)]
        cells = Delaunay(nodes[:, :2]).simplices
        u = (nodes[cells].mean(1) if on_cells else nodes) * [a, b, 0]
        data = {"cell_data": {"u": [u]}} if on_cells else {"point_data": {"u": u}}
        meshio.Mesh(nodes, {"triangle": cells}, **data).write(tmp_path / f"{k}.{suffix}")
    names = [str(tmp_path / f"{k}.{suffix}") for k in range(7)]
    runs = select_series(table_of(pd.DataFrame(X, columns=["a", "b"]).assign(file=names)), ["u"])
    assert runs.output_names == ("u[0]", "u[1]", "u[2]")
    np.testing.assert_allclose(runs.y[..., :2], X[:, None] * runs.coordinates.nodes, atol=1e-5)


def test_arrays_with_times_of_their_own(tmp_path):
    times = np.outer(2 - 0.1 * np.arange(7), np.linspace(0, 1, 40))
    np.savez(
        tmp_path / "runs.npz", a=X[:, 0], b=X[:, 1], time=times, v=curve(*X.T[..., None], times)
    )
    runs = select_fields(ArrayFile(tmp_path / "runs.npz"), ["v"], ["a", "b"], [], ["time"])
    check(runs)
    assert len(runs.X) == 7
