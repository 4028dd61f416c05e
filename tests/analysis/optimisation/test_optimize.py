"""`optimize` against optima that are known in closed form, on models with a known posterior."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize as scipy_optimize
from scipy import stats

import surrogate_uq as suq
from problems.optimisation import HELD_OUT, RELIABLE
from surrogate_uq.analysis.optimisation.linear import coefficients
from surrogate_uq.analysis.optimisation.optimize import optimize
from surrogate_uq.report.describe import describe
from surrogate_uq.report.render import to_json, to_text


class Tilted(suq.Process):
    """A function, plus Gaussian offsets for each output, and slopes in the first input."""

    def __init__(self, function, std, tilt, noise):
        self.function, self.std, self.tilt, self.noise = function, std, tilt, noise

    def values(self, x):
        return x.new_tensor(self.function(x.numpy())).view(1, len(x), -1)

    def marginals(self, x, noise):
        means = self.values(x)
        variance = self.std**2 + (self.tilt * x[:, :1]) ** 2 + noise * self.noise**2
        return suq.Mixture(means, 0 * means + variance)

    def draw(self, count, rng):
        scores = rng.standard_normal((2, count, 1, 8))

        def values(x):
            mean = self.values(x)
            offset, slope = x.new_tensor(scores[..., : mean.shape[-1]])
            return mean + self.std * offset + self.tilt * slope * x[:, :1]

        return suq.Draws(values, lambda x: x.new_tensor(self.noise))


class Exact(suq.Surrogate):
    def __init__(self, process, device="cpu", random_state=0):
        self.process, self.device, self.random_state = process, device, random_state

    def _fit(self, x, y, rng):
        return self.process


def exact(function, names, outputs, std=0.0, tilt=0.0, noise=0.0, X=None):
    if X is None:
        X = pd.DataFrame(np.random.default_rng(0).uniform(-9, 9, (60, len(names))), columns=names)
    codes = X.apply(lambda x: x.cat.codes if x.dtype == "category" else x).to_numpy(float)
    y = pd.DataFrame(function(codes), columns=outputs)
    return Exact(Tilted(function, std, tilt, noise)).fit(X, y)


def bowl(X):
    return np.column_stack([np.square(X - [2, 1]).sum(1), X.sum(1)])


BOX = {"a": (-5, 5), "b": (-5, 5)}


def test_the_models_doubt_counts_against_a_design():
    model = exact(bowl, ["a", "b"], ["f", "g"], std=0.1)
    for confidence in (0.5, 0.95):
        found = optimize(
            model, BOX, minimize="f", constraints={"g": (None, 1)}, confidence=confidence
        )
        step = (2 + 0.1 * stats.norm.ppf(confidence)) / 2
        np.testing.assert_allclose(found.x, [2 - step, 1 - step], atol=2e-3)
        assert found.value.value == pytest.approx(2 * step**2, abs=1e-4)
        assert found.value.std == pytest.approx(0.1, rel=0.15)
        assert found.probability_feasible == pytest.approx(confidence, abs=0.06)
        assert found.feasible and found.active == ("g",)


def test_the_spread_of_the_location_is_that_of_the_posteriors_optima():
    """With a slope s in a, the optimum moves by -s/2, and its value by 2s - s²/4."""
    found = optimize(exact(bowl, ["a", "b"], ["f", "g"], tilt=0.2), BOX, minimize="f")
    assert found.location["a"].std == pytest.approx(0.1, rel=0.35)
    assert found.location["b"].std < 2e-3
    assert found.attainable.std == pytest.approx(0.4, rel=0.35)


def test_the_result_does_not_depend_on_units_or_on_the_sense():
    def scaled(X):
        return bowl((X - 1e3) * 1e3) * [-1e-9, 1e7] + [1e-6, 0]

    X = pd.DataFrame(1e3 + np.random.default_rng(0).uniform(-9, 9, (60, 2)) / 1e3, columns=[*"ab"])
    box = dict.fromkeys("ab", (1e3 - 5e-3, 1e3 + 5e-3))
    model = exact(scaled, None, ["f", "g"], X=X)
    found = optimize(model, box, maximize="f", constraints={"g": (0.9e7, 1e7)})
    np.testing.assert_allclose((found.x - 1e3) * 1e3, [1, 0], atol=2e-3)


def test_integers_and_real_variables_reach_the_pressure_vessels_optimum():
    problem = HELD_OUT[2]
    X = problem.from_unit_cube(np.random.default_rng(0).random((40, 4)))
    model = exact(problem.simulate, None, [*"fghi"], X=pd.DataFrame(X, columns=[*problem.design]))
    found = optimize(
        model, problem.design, minimize="f", constraints=dict.fromkeys("ghi", (None, 0))
    )
    assert (found.design["shell"], found.design["head"]) == (13, 7)
    assert type(found.design["shell"]) is int
    assert found.value.value == pytest.approx(problem.optimum, rel=1e-5)


def test_levels_are_searched_and_the_default_design_is_what_the_runs_cover():
    def cost(X):
        return (X[:, 0] - X[:, 1]) ** 2 + np.array([1, 0.2, 0.5])[X[:, 1].astype(int)]

    X = pd.DataFrame({"t": np.linspace(-1, 3, 12), "alloy": pd.Categorical([*"ABC"] * 4)})
    model = exact(cost, None, ["f"], X=X)
    assert optimize(model, minimize="f").design == {"t": pytest.approx(1, abs=1e-3), "alloy": "B"}
    found = optimize(model, {"t": suq.Categorical([0, 1.9]), "alloy": ["C", "A"]}, minimize="f")
    assert found.design == {"t": 1.9, "alloy": "C"}
    sizes = stats.rv_discrete(values=([0.2, 1.3, 2.5], [0.2, 0.3, 0.5]))
    assert optimize(model, {"t": sizes, "alloy": "B"}, minimize="f").design["t"] == 1.3
    assert found.level_probabilities["alloy"] == {"A": 0, "B": 0, "C": 1}


@pytest.mark.parametrize("limits", [(None, 1), (1, 1)])
def test_linear_constraints_hold_exactly(limits):
    model = exact(bowl, ["a", "b"], ["f", "g"])
    found = optimize(model, BOX, minimize="f", constraints={"2*a - b": limits})
    np.testing.assert_allclose(found.x, [1.2, 1.4], atol=2e-3)
    assert 2 * found.x[0] - found.x[1] == pytest.approx(1, abs=1e-8)
    assert found.active == ("2*a - b",)


def test_sums_are_read_with_any_names():
    names = ["a", "a-b", "2d", "flow (l/s)"]
    assert coefficients("a-b - 1.5e1 * a + 2d+3 flow (l/s)", names).tolist() == [-15, 1, 1, 3]
    assert all(coefficients(text, names) is None for text in ("a*a", "a + 1", "ab", "a a", ""))


def test_an_infeasible_problem_names_its_constraint():
    model = exact(bowl, ["a", "b"], ["f", "g"], std=0.1)
    found = optimize(model, BOX, minimize="g", constraints={"f": (None, -3), "g": (None, 9)})
    assert not found.feasible and found.probability_feasible == 0
    assert "infeasible" in found.notices[0] and "meets f ≤ -3." in found.notices[0]
    assert "short by 3 in f" in to_text(describe(found))
    unsure = optimize(model, BOX, minimize="g", constraints={"f": (None, 0.05)})
    assert not unsure.feasible and "more runs" in unsure.notices[0]
    with pytest.raises(ValueError, match=r"infeasible.*'a \+ b'"):
        optimize(model, BOX, minimize="f", constraints={"a + b": (11, None)})


def test_a_tolerance_moves_the_optimum_from_a_narrow_well_to_a_wide_one():
    def wells(X):
        return -1.2 * np.exp(-0.5 * ((X + 2) / 0.1) ** 2) - np.exp(-0.5 * (X - 2) ** 2)

    model, design = exact(wells, ["a"], ["f"]), {"a": (-5, 5)}
    assert optimize(model, design, minimize="f").x == pytest.approx(-2, abs=0.01)
    scatter = {"a": stats.norm(0, 0.3)}
    mean = optimize(model, design, minimize="f", inputs=scatter)
    tail = optimize(model, design, minimize="f", inputs=scatter, quantile=0.95, confidence=0.5)
    np.testing.assert_allclose([mean.x, tail.x], 2, atol=0.05)
    assert mean.value.value == pytest.approx(-1 / np.sqrt(1.09), abs=2e-3)
    assert tail.value.value == pytest.approx(-np.exp(-0.5 * (0.3 * 1.96) ** 2), abs=0.01)


@pytest.mark.parametrize(("reliability", "noise"), [(0.999, 0), (1 - 1e-6, 0), (0.99, 2.0)])
def test_a_reliability_is_met_against_a_skewed_load_and_scatter_from_run_to_run(reliability, noise):
    def overload(X):
        return np.column_stack([X[:, 0], X[:, 1] - X[:, 0]])

    load = stats.gumbel_r(1, 0.5)
    found = optimize(
        exact(overload, ["strength", "load"], ["cost", "over"], noise=noise),
        {"strength": (0, 20)},
        minimize="cost",
        constraints={"over": (None, 0)},
        inputs={"load": load},
        reliability=reliability,
    )
    z, weights = np.polynomial.hermite_e.hermegauss(80)
    failing = load.sf(found.x[0] - noise * z) @ weights / weights.sum()
    assert 0.75 < failing / (1 - reliability) < 1.02
    assert 1 - found.constraints[0].reliability.value == pytest.approx(failing, rel=0.15)


def test_a_band_is_one_constraint_with_two_ways_to_fail():
    model = exact(lambda X: np.column_stack([X[:, 0], X.sum(1)]), ["a", "e"], ["f", "g"])
    options = {"constraints": {"g": (-2.7, 2.7)}, "inputs": {"e": stats.norm()}}
    found = optimize(
        model, {"a": (-3, 3)}, maximize="f", reliability=0.99, confidence=0.5, **options
    )
    reference = scipy_optimize.brentq(
        lambda a: stats.norm.sf([2.7 - a, 2.7 + a]).sum() - 0.01, 0, 1
    )
    assert found.x[0] == pytest.approx(reference, abs=0.03)
    assert (
        "Require a reliability"
        in optimize(model, {"a": (-3, 3)}, maximize="f", **options).notices[-1]
    )


def test_a_published_reliable_design():
    problem = RELIABLE[0]
    X = pd.DataFrame(np.random.default_rng(0).uniform(0, 10, (40, 2)), columns=[*problem.design])
    found = optimize(
        exact(problem.simulate, None, [*"fghi"], X=X),
        problem.design,
        minimize="f",
        constraints=dict.fromkeys("ghi", (None, 0)),
        inputs=problem.uncertain,
        reliability=problem.reliability,
    )
    assert found.value.value == pytest.approx(problem.optimum, rel=0.005)
    assert found.active == ("g", "h")


def test_a_front_is_exact_evenly_spread_and_can_be_saved(tmp_path):
    def two(X):
        return np.column_stack([X[:, 0], -((1 - X[:, 0]) ** 2) - X[:, 1] ** 2])

    model = exact(two, ["a", "b"], ["f", "g"], std=0.01)
    front = optimize(model, {"a": (0, 2), "b": (-1, 1)}, minimize="f", maximize="g", front_size=9)
    a, b = front.x.T
    assert len(front) == 9 and np.square(b).max() < 1e-3 and np.diff(a).max() < 0.25
    np.testing.assert_allclose(a[[0, -1]], [0, 1], atol=0.01)
    staircase = np.diff(a, append=1.5) @ (2 - (1 - a) ** 2)
    assert front.hypervolume([1.5, -2]).value == pytest.approx(staircase, rel=3e-3)
    suq.save(front, tmp_path / "front.h5")
    loaded = suq.load(tmp_path / "front.h5")
    pd.testing.assert_frame_equal(loaded.to_frame(), front.to_frame())
    assert to_json(describe(loaded).data) == to_json(describe(front).data)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"minimize": None}, "minimize= or maximize="),
        ({"minimize": "h"}, "must name one of"),
        ({"design": {"a": (0, 1)}}, "also takes 'b'"),
        ({"design": BOX | {"a": [0, 1]}}, "write the tuple"),
        ({"design": BOX | {"a": (1, 0)}}, r"\(low, high\)"),
        ({"constraints": {"g": 250}}, r"\(lower, upper\)"),
        ({"constraints": {"a * b": (0, 1)}}, "sum of design variables"),
        ({"constraints": {"g": (1, 1)}}, "give it a band"),
        ({"constraints": {"g": (0, 1)}, "reliability": 0.99}, "needs uncertain inputs"),
        ({"constraints": {"g": (0, 1)}, "reliability": 99}, "from 0.5"),
        ({"inputs": {"a": stats.norm(3, 0.1)}}, "around zero"),
        ({"inputs": {"a": stats.uniform(-5, 10)}}, "narrower than its range"),
        ({"inputs": {"a": stats.norm(0, 0.1)}, "quantile": 0.05}, "lucky side"),
    ],
)
def test_bad_requests_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        optimize(exact(bowl, ["a", "b"], ["f", "g"]), **{"design": BOX, "minimize": "f"} | options)


def test_a_front_keeps_a_reliability_or_says_that_it_cannot():
    def trade(X):
        return np.column_stack([X[:, 0], (X[:, 0] - 4) ** 2, X[:, 1] - X[:, 0]])

    model, aims = exact(trade, ["a", "e"], [*"fgh"]), {"minimize": ["f", "g"], "front_size": 3}
    aims |= {"constraints": {"h": (None, 0)}, "inputs": {"e": stats.norm()}, "reliability": 0.99}
    front = optimize(model, {"a": (0, 5)}, **aims)
    np.testing.assert_allclose(front.x[[0, -1], 0], [stats.norm.ppf(0.99), 4], atol=0.08)
    nearest = optimize(model, {"a": (0, 1)}, **aims)
    assert not nearest.feasible and "h ≤ 0 with a reliability of 0.99" in nearest.notices[0]
    assert "Nearest design" in to_text(describe(nearest))
