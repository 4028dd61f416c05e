import numpy as np
import pytest

from surrogate_uq.io.distributions import read_inputs, stated_inputs
from surrogate_uq.io.runs import select_runs
from surrogate_uq.io.tables import read_table

UNIT = '[a]\ndistribution = "uniform"\nlower = 0\nupper = 1\n'


@pytest.fixture
def read(tmp_path):
    (tmp_path / "t.csv").write_text("a,Wall area,mesh,y\n1,10,5,1\n2,30,5,4\n3,20,5,2\n4,50,5,\n")
    runs = select_runs(read_table(tmp_path / "t.csv"))

    def read(text, encoding="utf-8"):
        (tmp_path / "inputs.toml").write_text(text, encoding)
        return read_inputs(tmp_path / "inputs.toml", runs)

    return read


@pytest.mark.parametrize(
    ("kind", "parameters", "mean", "std"),
    [
        ("uniform", "lower = 2, upper = 5", 3.5, 3 / 12**0.5),
        ("Normal", "mean = 2, std = 0.5", 2, 0.5),
        ("normal", "mean = 2, std = 1, lower = 2", 2 + (2 / np.pi) ** 0.5, (1 - 2 / np.pi) ** 0.5),
        ("lognormal", "mean = 2, std = 0.5", 2, 0.5),
        ("gumbel", "mean = 2, std = 0.5", 2, 0.5),
        ("loguniform", f"lower = 1, upper = {np.e}", np.e - 1, 0.4919711),
        ("triangular", "lower = 1, mode = 1, upper = 4", 2, 0.5**0.5),
        ("beta", "a = 1, b = 2, lower = 1, upper = 4", 2, 0.5**0.5),
        ("gamma", "shape = 4, scale = 0.5", 2, 1),
        ("weibull", "shape = 1, scale = 2", 2, 2),
        ("integer", "lower = 1, upper = 2", 1.5, 0.5),
        ("scipy.stats.t", "df = 4, loc = 2", 2, 2**0.5),
    ],
)
def test_parameters_mean_what_they_say(read, kind, parameters, mean, std):
    inputs, _ = read(f'a = {{distribution = "{kind}", {parameters}}}')
    found = inputs.marginals["a"]
    assert (found.mean(), found.std()) == pytest.approx((mean, std))


def test_an_undescribed_input_is_uniform_over_all_runs_attempted(read):
    inputs, assumed = read(UNIT, encoding="utf-8-sig")
    assert assumed == ("Wall area",)
    assert inputs.marginals["Wall area"].support() == (10, 50)


def test_inputs_can_be_fixed_and_need_no_table(read):
    assert read("a = 2")[0].sample(4)[:, 0].tolist() == [2] * 4
    inputs = stated_inputs({"b": {"distribution": "normal", "mean": 1, "std": 2}, "a": 3})
    assert (inputs.names, inputs.marginals["b"].std()) == (("b", "a"), 2)


def test_correlations_are_matched_by_name(read):
    inputs, _ = read(UNIT + '[[correlation]]\nbetween = ["wall_area", "a"]\nvalue = -0.5')
    np.testing.assert_array_equal(inputs.correlation, [[1, -0.5], [-0.5, 1]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "describes no input"),
        ("[a", "inputs.toml.*Expected"),
        (UNIT.replace("[a]", "[b]"), "'b' is not an input; the inputs are 'a' and 'Wall area'"),
        (UNIT.replace("[a]", "[mesh]"), "was left out"),
        (UNIT + UNIT.replace("[a]", "[A]"), "described twice"),
        (UNIT.replace("uniform", "unifrom"), "one of uniform"),
        (UNIT.replace("uniform", "scipy.stats.describe"), "one of uniform"),
        (UNIT.replace("upper", "max"), "takes lower, upper; got lower, max"),
        (UNIT.replace("0", '"0"'), "without quotes"),
        (UNIT.replace("0", "2"), "below upper"),
        ('a = {distribution = "normal", mean = 1, std = -1}', "no normal distribution has"),
        ('a = {distribution = "lognormal", mean = 0, std = 1}', "no lognormal distribution has"),
        (UNIT + '[[correlation]]\nbetween = ["a"]\nvalue = 0.5', "needs between"),
        (UNIT + '[[correlation]]\nbetween = ["a", "a"]\nvalue = 0.5', "two different inputs"),
    ],
)
def test_mistakes_are_named(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)
