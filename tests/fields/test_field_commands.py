import json

import h5py
import numpy as np
import pytest

import surrogate_uq as suq
from problems import elliptic
from surrogate_uq.cli.main import main
from surrogate_uq.core.packing import Packing
from surrogate_uq.io.arrays import ArrayFile
from surrogate_uq.testing.contract import design


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda line: (main(line.split()), *capsys.readouterr())


def test_fields_from_hdf5_with_a_failed_run_a_hole_and_low_fidelity(run, runs):
    T = runs.y[:20].copy()
    T[3, 5], T[:, 8, 8] = np.nan, np.nan
    with h5py.File("runs.h5", "w") as file:
        file["in/log_k"], file["T"], file["x"] = runs.X[:20].astype("f4"), T, np.arange(17)
        file["cheap"] = elliptic.coarse_solve(runs.X[:20], 5)
    options = "--outputs T --low-fidelity cheap --reflect 1 --method two_stage"
    status, out, _ = run(f"fit runs.h5 {options} -o study --json")
    result = json.loads(out)
    assert (status, result["runs"]) == (0, 19)
    assert "1 of 20 runs (counting from 0: 3)" in result["notes"][0]
    assert suq.load("study/study.h5").model.symmetries == [suq.Reflection(1)]

    new = runs.X_test[:5].copy()
    cheap, new[1, 0, 0] = elliptic.coarse_solve(new, 5), np.nan
    np.savez("new.npz", k=new, cheap=cheap)
    assert "--use" in run("predict study/study.h5 new.npz -o out.h5")[2]
    status, _, err = run("predict study/study.h5 new.npz --use k -o out.h5")
    assert status == 0 and "1 of 5 runs" in err
    with h5py.File("out.h5") as file:
        mean, lower = file["T_mean"][()], file["T_lower"][()]
    assert np.isnan(mean[1]).all() and np.isnan(mean[:, 8, 8]).all()
    assert np.nanmean(np.abs(mean - runs.y_test[:5])) < 0.03
    assert np.nanmin(mean - lower) >= 0


def test_time_series_from_npz(run, tmp_path):
    (a, b), t = design(12).T, np.linspace(0, 1, 40)
    y, z = np.outer(a, t) + b[:, None], np.outer(b, 1e3 * t**2)
    np.savez("runs.npz", a=a, b=b, y=y, z=z)
    assert run("fit runs.npz --use a b --outputs y z")[0] == 0
    assert (tmp_path / "runs-study/report.html").read_text().count("<img") == 3
    assert run("predict runs-study/study.h5 runs.npz -o out.npz")[0] == 0
    np.testing.assert_allclose(np.load("out.npz")["z_mean"], z, atol=5)
    (tmp_path / "new.csv").write_text("a,b\n0.5,0.5\n")
    assert "npz or HDF5" in run("predict runs-study/study.h5 new.csv")[2]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit runs.npz", "--outputs; it holds X (5, 2), y (5, 9)"),
        ("fit runs.npz --outputs y", "--use"),
        ("fit runs.npz --outputs y --use short", "must count the runs"),
        ("fit runs.npz --outputs y --use y", "one role"),
        ("fit runs.npz --outputs objects", "no array of numbers"),
        ("fit runs.npz --outputs y --ignore X", "is for tables"),
        ("fit runs.npz --outputs y --lower 0", "--lower is for tables"),
        ("fit runs.csv --reflect 0", "is for npz and HDF5"),
        ("fit text.h5 --outputs y", "not an HDF5 file"),
        ("fit absent.npz --outputs y", "No such file"),
        ("predict study.h5 runs.npz", "-o"),
    ],
)
def test_mistakes_are_named(line, message, run, tmp_path):
    arrays = {"X": np.ones((5, 2)), "y": np.ones((5, 9)), "id": range(5), "short": np.ones(4)}
    np.savez("runs.npz", **arrays, objects=np.array([None] * 5))
    (tmp_path / "text.h5").write_text("a,b\n")
    status, _, err = run(line)
    assert status == 1 and message in err


def test_other_files_and_huge_arrays_are_not_read(tmp_path):
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["y"] = np.ones(3)
    with h5py.File(tmp_path / "runs.h5", "w") as file:
        file["linked"] = h5py.ExternalLink(tmp_path / "other.h5", "y")
        file.create_dataset("huge", (10**6, 10**6), "f8", chunks=(1, 100))
    for name, message in (("linked", "no array of numbers"), ("huge", "268,435,456")):
        with pytest.raises(ValueError, match=message):
            ArrayFile(tmp_path / "runs.h5").read(name)


def test_packing():
    rng = np.random.default_rng(0)
    arrays = {"field": rng.random((4, 6, 7)), "number": rng.random(4)}
    assert Packing.of(arrays, spread_numbers=True).pack(list(arrays.values())).shape == (4, 6, 7, 2)
    packing = Packing.of(arrays)
    for name, values in packing.unpack(packing.pack(list(arrays.values()))).items():
        np.testing.assert_array_equal(values, arrays[name])
