"""Each target is run by its real consumer, at points other than its check points."""

import ctypes
import json
import runpy
import shutil
import subprocess
import sys
import warnings
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

import surrogate_uq as suq
from surrogate_uq.core.units import Units
from tests.exports.operations import OPERATIONS, joined

# Text that would end a string, a comment or a script in one target or another.
AWKWARD = "a\"'\\ */ ??/ </script><b>{{ 1 }}\n温"
LEVELS = sorted(["steel", AWKWARD, "brass"])
needs_compiler = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")


def table(rows, seed):
    rng = np.random.default_rng(seed)
    numbers = {AWKWARD: rng.uniform(5, 6, rows), "k": 10 ** rng.uniform(-3, 0, rows)}
    coded = {"alloy": np.resize(LEVELS, rows), "blades": pd.Categorical(rng.choice([2, 5], rows))}
    return pd.DataFrame(numbers | coded)


def case(model, X):
    mean, std = model.predict(X, return_std=True)
    return SimpleNamespace(
        model=model,
        frame=X,
        x=model.columns_.encode(X),
        expected=np.reshape([mean, std], (2, len(X), -1)),
        outside=model.extrapolating(X),
        tolerance=1e-6 * model.y_train_.std(0),
    )


@pytest.fixture(scope="module")
def gp():
    X, new = table(36, 0), table(12, 1)
    a = X[AWKWARD]
    y = {"stress": np.sin(4 * a) * np.log(X.k) + (X.alloy == "steel"), "k_std": 1e6 * a**2}
    new.loc[:2, AWKWARD] += 1
    found = case(suq.ExactGP(hyperparameters="map").fit(X, pd.DataFrame(y)), new)
    assert found.outside.any() and not found.outside.all()
    return found


@dataclass(frozen=True)
class Everything(suq.Process):
    def marginals(self, x, noise):
        sums = [[f(row[None]).sin().sum() for f in OPERATIONS.values()] for row in x]
        means = torch.stack([joined(*row) for row in sums])[None]
        return suq.Mixture(means, means.square())

    def draw(self, count, rng):
        raise NotImplementedError


class Given(suq.Surrogate):
    def __init__(self, process=None, device="cpu", random_state=0):
        self.process, self.device, self.random_state = process, device, random_state

    def _fit(self, x, y, rng):
        return self.process


@pytest.fixture(scope="module")
def everything():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(20, 3)), rng.normal(size=(20, len(OPERATIONS)))
    return case(Given(Everything()).fit(X, y), rng.normal(size=(5, 3)))


@pytest.fixture(scope="module")
def singular():
    """A plane leaves almost no variance, which is then a difference of nearly equal numbers."""
    X = np.random.default_rng(0).random((50, 2))
    return case(suq.ExactGP("rbf", hyperparameters="map").fit(X[:40], X[:40].sum(1)), X[40:])


@pytest.fixture(params=["gp", "singular", "everything"])
def each(request):
    return request.getfixturevalue(request.param)


def assert_agrees(each, mean, std, outside):
    found = np.reshape([mean, std], each.expected.shape)
    assert (np.abs(found - each.expected) <= each.tolerance).all()
    np.testing.assert_array_equal(np.array(outside, bool), each.outside)


def test_python_needs_only_numpy(each, tmp_path):
    suq.export(each.model, tmp_path / "my_model.py")
    program = """
import json, sys
class OnlyNumpy:
    def find_spec(self, name, *_):
        if name in ("torch", "scipy", "sklearn", "pandas", "surrogate_uq"):
            raise ImportError(name)
sys.meta_path.insert(0, OnlyNumpy())
import my_model
my_model.check()
X = json.load(sys.stdin)
print(json.dumps([a.tolist() for a in (*my_model.predict(X), my_model.extrapolating(X))]))
"""
    run = [sys.executable, "-W", "error", "-c", program]
    printed = subprocess.check_output(run, input=json.dumps(each.x.tolist()).encode(), cwd=tmp_path)
    assert_agrees(each, *json.loads(printed))


def test_python_takes_names_and_levels_and_refuses_bad_input(gp, tmp_path):
    suq.export(gp.model, tmp_path / "m.py")
    module = SimpleNamespace(**runpy.run_path(str(tmp_path / "m.py")))
    assert list(gp.frame) == module.INPUTS and module.LEVELS["alloy"] == LEVELS
    for X in gp.frame.iloc[:, ::-1], gp.frame.to_dict("list"), gp.frame.to_numpy().tolist():
        assert_agrees(gp, *module.predict(X), module.extrapolating(X))
    row = gp.frame.iloc[0].to_dict()
    assert module.predict(row)[0].shape == (1, 2)
    assert module.predict(gp.x[:0])[0].shape == (0, 2)
    for X, message in [
        (row | {"alloy": "tin"}, "no level 'tin'"),
        (row | {"blades": 3}, "no level 3"),
        (row | {"k": np.nan}, "finite"),
        ({"k": 1}, "lacks"),
        (gp.x[:, 1:], "a column for each"),
    ]:
        with pytest.raises(ValueError, match=message):
            module.predict(X)


@needs_compiler
def test_c_compiles_without_a_warning_and_allocates_nothing(each, tmp_path):
    suq.export(each.model, tmp_path / "my-model.c")
    strict = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wshadow", "-Wconversion", "-Werror"]
    level = "-O0" if isinstance(each.model, Given) else "-O2"  # its many steps are slow to optimise
    build = ["cc", *strict, level, "-shared", "-fPIC", "my-model.c", "-o", "m.so", "-lm"]
    subprocess.run(build, cwd=tmp_path, check=True)
    assert b"alloc" not in (tmp_path / "m.so").read_bytes()
    library = ctypes.CDLL(str(tmp_path / "m.so"))
    assert library.my_model_check() == 0
    names = (ctypes.c_char_p * each.x.shape[1]).in_dll(library, "my_model_inputs")
    assert tuple(name.decode() for name in names) == each.model.input_names_

    def predict(x):
        mean, std, alone = np.empty((3, each.expected.shape[-1]))
        library.my_model_predict(x.ctypes, mean.ctypes, std.ctypes)
        library.my_model_predict(x.ctypes, alone.ctypes, None)
        np.testing.assert_array_equal(alone, mean)
        return mean, std, library.my_model_extrapolating(x.ctypes)

    assert_agrees(each, *zip(*(predict(x.copy()) for x in each.x), strict=True))
    bad = [np.full(each.x.shape[1], value) for value in (np.nan, np.inf)]
    for x in bad + [each.x[0] + 0.5] * bool(each.model.levels_):
        mean, std, outside = predict(x)
        assert np.isnan([mean, std]).all() and outside


def test_onnx_runs_in_onnxruntime(each, tmp_path):
    onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    suq.export(each.model, path := tmp_path / "m.onnx")
    onnx.checker.check_model(path, full_check=True)
    session = runtime.InferenceSession(path)
    assert_agrees(each, *session.run(["mean", "std", "extrapolating"], {"X": each.x}))
    metadata = session.get_modelmeta().custom_metadata_map
    assert tuple(json.loads(metadata["inputs"])) == each.model.input_names_
    checks = json.loads(metadata["checks"])
    (mean,) = session.run(["mean"], {"X": np.array(checks["x"])})
    assert (np.abs(mean.reshape(len(mean), -1) - checks["mean"]) <= checks["tolerance"]).all()


@needs_compiler
def test_the_fmu_is_valid_and_simulates(gp, tmp_path, monkeypatch):
    fmpy = pytest.importorskip("fmpy")
    from fmpy.validation import validate_fmu

    monkeypatch.setenv("CC", "cc -std=c99 -Wall -Wextra -Werror")
    study = SimpleNamespace(model=gp.model, units=Units({"k": "mm", "stress": "N/mm²"}))
    suq.export(study, path := str(tmp_path / "m.fmu"))
    assert validate_fmu(path) == []
    variables = fmpy.read_model_description(path).modelVariables
    names = [variable.name for variable in variables]
    assert names[1:] == [
        "k",
        "alloy",
        "blades",
        "stress",
        "k_std",
        "stress_std",
        "k_std_std",
        "extrapolating",
    ]
    assert [variable.unit for variable in variables[:5]] == [None, "mm", None, None, "N/mm²"]
    assert [item.name for item in variables[3].declaredType.items] == ["2", "5"]

    items = [gp.model.columns_[k].places(gp.x[:, k]) + 1 for k in (2, 3)]
    signals = np.rec.fromarrays([np.arange(12.0), *gp.x.T[:2], *items], names=["time", *names[:4]])
    for kind in ("CoSimulation", "ModelExchange"):
        held = np.repeat(signals, 2)  # each row lasts a second, and is read in the middle of it
        held["time"][1::2] += 1
        result = fmpy.simulate_fmu(
            path, input=held, stop_time=12, output_interval=0.25, fmi_type=kind
        )
        rows = result[np.isclose(result["time"] % 1, 0.5)]
        found = np.array([rows[name] for name in names[4:8]]).T
        assert_agrees(gp, found[:, :2], found[:, 2:], rows["extrapolating"])


def test_without_a_compiler_the_fmu_holds_its_source(gp, tmp_path, monkeypatch):
    fmpy = pytest.importorskip("fmpy")
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.warns(UserWarning, match="only its source"):
        suq.export(gp.model, tmp_path / "m.fmu")
    assert fmpy.supported_platforms(str(tmp_path / "m.fmu")) == ["c-code"]


@pytest.fixture(scope="module")
def browser():
    pytest.importorskip("selenium")
    from experiments.browser import chromium, has_chromium

    if not has_chromium():
        pytest.skip("needs Chromium and its driver")
    with chromium() as driver:
        yield driver


def test_the_page_computes_what_the_library_does(each, browser, tmp_path):
    suq.export(each.model, tmp_path / "m.html")
    browser.get((tmp_path / "m.html").as_uri())
    assert "browser reproduces" in browser.find_element("id", "check").text
    found = browser.execute_script("return arguments[0].map(surrogate.predict)", each.x.tolist())
    assert_agrees(each, *([row[key] for row in found] for key in ("mean", "std", "extrapolating")))


def test_moving_the_sliders_redraws_the_page(gp, browser, tmp_path):
    from selenium.webdriver import Keys

    suq.export(gp.model, tmp_path / "m.html")
    browser.get((tmp_path / "m.html").as_uri())
    assert len(browser.find_elements("tag name", "b")) == 2  # the two answers, and none from a name
    assert "</script><b>{{ 1 }}" in browser.find_element("tag name", "label").text
    drawing = "return document.getElementById('inputs').innerHTML"
    for k, slider in enumerate(browser.find_elements("css selector", "input[type=range]")):
        before, start = (
            browser.execute_script(drawing),
            browser.execute_script("return surrogate.point"),
        )
        highest = gp.model.X_train_[:, k].max()
        slider.send_keys(Keys.HOME if start[k] == highest else Keys.END)
        point, found = browser.execute_script("return [surrogate.point, surrogate.current]")
        assert point[k] != start[k] and browser.execute_script(drawing) != before
        mean, std = gp.model.predict([point], return_std=True)
        assert (np.abs([found["mean"] - mean, found["std"] - std]) <= gp.tolerance).all()
        shown = browser.find_element("tag name", "b").text.split(" ± ")
        assert float(shown[0]) == pytest.approx(mean[0, 0], abs=std[0, 0])
    assert k == 3 and browser.get_log("browser") == []


def test_only_an_earlier_export_is_replaced(gp, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    for suffix in (".py", ".c", ".onnx", ".fmu", ".html"):
        pytest.importorskip({".onnx": "onnx", ".fmu": "fmpy"}.get(suffix, "numpy"))
        (path := tmp_path / f"m{suffix}").write_text("my own work")
        with pytest.raises(FileExistsError):
            suq.export(gp.model, path)
        assert path.read_text() == "my own work"
        path.unlink()
        with warnings.catch_warnings(action="ignore"):
            suq.export(gp.model, path)
            suq.export(gp.model, path)
    with pytest.raises(ValueError, match=r"must end in \.py, \.c"):
        suq.export(gp.model, tmp_path / "m.f90")


@dataclass(frozen=True)
class DependsOnTheBatch(Everything):
    def marginals(self, x, noise):
        return suq.Mixture((x - x.mean(0))[None, :, :1], x.new_ones(1, len(x), 1))


def test_a_trace_that_disagrees_with_its_model_writes_nothing(tmp_path):
    model = Given(DependsOnTheBatch()).fit([[0.0], [1.0], [2.0]], [0, 1, 4])
    with pytest.raises(ValueError, match=r"Given cannot be exported.*do not reproduce"):
        suq.export(model, tmp_path / "m.py")
    assert list(tmp_path.iterdir()) == []


def test_a_model_too_large_for_a_format_is_refused(gp, tmp_path, monkeypatch):
    monkeypatch.setattr("surrogate_uq.exports.targets._MOST_NUMBERS", 100)
    with pytest.raises(ValueError, match=r"a C export takes 100; export it to \.py"):
        suq.export(gp.model, tmp_path / "m.c")
    suq.export(gp.model, tmp_path / "m.py")


def test_the_command_writes_each_file_that_it_is_given(gp, command, tmp_path):
    suq.save(gp.model, archive := tmp_path / "m.h5")
    status, printed, _ = command(
        "export", archive, tmp_path / "m.py", "-o", tmp_path / "m.c", "--json"
    )
    assert status == 0 and len(json.loads(printed)["files"]["exports"]) == 2
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".c", ".h5", ".py"]
    assert command("export", archive, archive)[0] == command("export", archive)[0] == 1
