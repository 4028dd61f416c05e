import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats

import surrogate_uq as suq
from problems import nist
from surrogate_uq.models.parametric import bayes
from surrogate_uq.numerics.sampling.convergence import ConvergenceError
from surrogate_uq.testing.contract import ModelContract, design, global_state

X = np.linspace(0, 2, 12)[:, None]
Y = 1 + 2 * X[:, 0] + np.random.default_rng(0).normal(0, 0.1, 12)
DESIGN = np.c_[np.ones(12), X]
BEST = np.linalg.lstsq(DESIGN, Y)[0]
UNIT_COVARIANCE = np.linalg.inv(DESIGN.T @ DESIGN)
S = np.sqrt(np.sum((Y - DESIGN @ BEST) ** 2) / 10)


def line(x, a, b):
    return a + b * x


def fit_line(method="delta", **options):
    return suq.ParametricModel(line, {"a": 0, "b": 0}, method, **options).fit(X, Y)


def cubic(x, a, b, c, d, e):
    u = x[:, 0]
    return a + u * (b + u * (c + u * d)) + e * x[:, -1] ** 2


class TestDeltaContract(ModelContract):
    method = "delta"
    expected_failed_checks = dict.fromkeys(
        ("check_regressors_train", "check_regressor_multioutput"),
        "the function does not fit those data",
    )

    def make(self):
        return suq.ParametricModel(cubic, dict.fromkeys("abcde", 0.0), self.method)

    def make_quick(self):
        return self.make().set_params(method="delta")

    def test_function_and_observation_bands_differ(self):
        posterior = fit_line(self.method).posterior
        np.testing.assert_allclose(
            posterior(X).variance - posterior(X, False).variance, S**2 * 10 / 8, rtol=0.15
        )

    def test_units_and_offsets_do_not_matter(self):
        model = suq.ParametricModel(line, {"a": 0, "b": 0}, self.method)
        found, expected = model.fit(1e10 * X + 3e10, 1e-7 * Y + 1e-3), fit_line(self.method)
        mean, std = found.predict(1e10 * X + 3e10, return_std=True)
        np.testing.assert_allclose(
            [(mean - 1e-3) * 1e7, std * 1e7], expected.predict(X, True), rtol=0.1
        )
        assert found.parameters_["b"].std * 1e17 == pytest.approx(
            expected.parameters_["b"].std, rel=0.06
        )

    def test_outputs_of_very_different_scale(self):
        def both(x, a, b):
            return torch.cat([1e6 * a * x, 1e-6 * (a + b * x)], 1)

        y = np.c_[1e6 * (X[:, 0] + np.random.default_rng(1).normal(0, 0.01, 12)), 1e-6 * Y]
        model = suq.ParametricModel(both, {"a": 0, "b": 0}, self.method).fit(X, y)
        posterior = model.posterior(X[1:], noise=False)
        np.testing.assert_allclose(model.posterior(X).std.mean(0), [1e4, 1e-7], rtol=0.5)
        np.testing.assert_allclose(model.sample_paths(2048)(X[1:]).std(0), posterior.std, rtol=0.25)

    def test_five_points(self):
        with pytest.raises(ValueError, match=r"learn (the )?noise"):
            self.make().fit(design(5), np.arange(5.0))

    def test_constant_output(self):
        model = suq.ParametricModel(line, {"a": 0, "b": 1}, self.method).fit(X, np.full(12, 0.3))
        np.testing.assert_allclose([model.predict(X), *model.posterior(X).interval()], 0.3)


class TestHmcContract(TestDeltaContract):
    method = "hmc"
    test_passes_scikit_learn_checks = test_archive_loads_in_a_new_process = None  # as for delta


def test_exact_line_with_known_noise():
    model = suq.ParametricModel(line, {"a": 0, "b": 0}, noise=0.3).fit(X, 1 + 2 * X[:, 0])
    errors = [estimate.std for estimate in model.parameters_.values()]
    np.testing.assert_allclose(errors, 0.3 * np.sqrt(np.diag(UNIT_COVARIANCE)))
    variance = 0.09 * np.einsum("ij,jk,ik->i", DESIGN, UNIT_COVARIANCE, DESIGN)
    np.testing.assert_allclose(model.posterior(X, noise=False).variance, variance)
    np.testing.assert_allclose(model.posterior(X).variance, variance + 0.09)


def test_unknown_noise_gives_student_intervals():
    model, t = fit_line(), stats.t(10).ppf(0.975)
    half = t * S * np.sqrt(UNIT_COVARIANCE[1, 1])
    np.testing.assert_allclose(model.parameters_["b"].interval(), BEST[1] + np.array([-half, half]))
    low, high = model.posterior([[0.0]]).interval()
    assert (high - low) / 2 == pytest.approx(t * S * np.sqrt(1 + UNIT_COVARIANCE[0, 0]), rel=3e-3)


@pytest.mark.parametrize("method", bayes.SAMPLERS)
def test_every_sampler_finds_the_exact_posterior(method):
    fit_line("svi")  # an earlier fit, and Pyro's first import
    before = global_state()
    model = fit_line(method)
    assert global_state() == before
    assert model.diagnostics_.converged
    assert model.diagnostics_.method == method
    assert set(model.diagnostics_.rhat) == {"a", "b", "noise_std"}
    draws = {name: e.draws for name, e in model.hyperparameters_.items()}
    slope = stats.t(10, BEST[1], S * np.sqrt(UNIT_COVARIANCE[1, 1]))
    assert stats.kstest(draws["b"], slope.cdf).statistic < 0.04
    assert stats.kstest(10 * (S / draws["noise_std"]) ** 2, stats.chi2(10).cdf).statistic < 0.05


def test_one_fit_owes_nothing_to_another():
    first = fit_line("svi").parameters_["b"].draws
    suq.ParametricModel(lambda x, a: a * x, {"a": 1.0}, "svi").fit(X, Y)
    np.testing.assert_array_equal(fit_line("svi").parameters_["b"].draws, first)


@pytest.mark.parametrize("kind", ["scipy", "torch"])
def test_priors_against_quadrature(kind):
    bounded, noise = stats.uniform(2.0, 1.0), stats.halfnorm(scale=0.2)
    priors = {"b": bounded, "noise_std": noise}
    if kind == "torch":
        priors = {
            "b": torch.distributions.Uniform(2.0, 3.0),
            "noise_std": torch.distributions.HalfNormal(0.2),
        }
    model = suq.ParametricModel(lambda x, b: 1 + b * x, {"b": 0.0}, "hmc", priors=priors).fit(X, Y)
    b, sigma = np.meshgrid(np.linspace(2, 2.4, 400), np.linspace(0.01, 0.5, 300))
    likelihood = stats.norm.pdf(Y, 1 + b[..., None] * X[:, 0], sigma[..., None]).prod(-1)
    weight = likelihood * noise.pdf(sigma)
    for name, grid in (("b", b), ("noise_std", sigma)):
        found, mean = model.hyperparameters_[name], np.average(grid, weights=weight)
        assert found.value == pytest.approx(mean, abs=0.1 * found.std)
        assert found.std == pytest.approx(
            np.average((grid - mean) ** 2, weights=weight) ** 0.5, rel=0.08
        )


def test_a_curved_ridge_against_quadrature():
    T = np.linspace(300, 380, 12)
    y = np.random.default_rng(0).normal(1e7 * np.exp(-6000 / T), 0.02)
    model = suq.ParametricModel(
        lambda T, A, E: A * torch.exp(-E / T), {"A": 1e6, "E": 5000}, "hmc", noise=0.02
    )
    found = model.fit(T[:, None], y).parameters_["E"]
    E = np.linspace(5000, 7000, 2000)
    basis = np.exp(-E[:, None] / T)
    norms = (basis**2).sum(1)  # A is integrated out in closed form
    weight = np.exp(((basis @ y) ** 2 / norms - y @ y) / (2 * 0.02**2)) / np.sqrt(norms)
    assert found.value == pytest.approx(np.average(E, weights=weight), abs=0.06 * found.std)
    assert found.std == pytest.approx(np.sqrt(np.cov(E, aweights=weight, ddof=0)), rel=0.06)


def test_an_unconverged_run_is_no_result(monkeypatch):
    def stuck(density, origin, rng):
        for _ in range(3):
            yield torch.tensor(rng.normal(size=(4, 200, 3)) + np.arange(4.0)[:, None, None]), 0

    monkeypatch.setattr(bayes.pyro_inference, "nuts", stuck)
    with pytest.raises(ConvergenceError, match="largest R-hat"):
        fit_line("nuts")


def test_a_plateau_gets_jeffreys_prior_and_agrees_with_quadrature():
    x, y = np.array([1.0, 2, 3, 5, 7, 10]), np.array([1.2, 1.4, 1.6, 1.85, 2.2, 2.15])
    model = suq.ParametricModel(lambda x, a, k: a * (1 - (-k * x).exp()), {"a": 2, "k": 1}, "hmc")
    with pytest.warns(UserWarning, match="do not bound k"):
        found = model.fit(x[:, None], y).parameters_["k"]
    assert model.diagnostics_.method == "importance"
    k, a = np.linspace(0.01, 8, 800)[:, None, None], np.linspace(1, 6, 500)[:, None]
    by_a, by_k = 1 - np.exp(-k * x), a * x * np.exp(-k * x)
    gram = (by_a**2).sum(2) * (by_k**2).sum(2) - (by_a * by_k).sum(2) ** 2
    weight = (np.sqrt(gram) * ((a * by_a - y) ** 2).sum(2) ** -3).sum(1)  # σ is integrated out
    levels = [np.mean(found.draws < end) for end in k.ravel() + 0.005]
    np.testing.assert_allclose(levels, weight.cumsum() / weight.sum(), atol=0.025)


@pytest.mark.parametrize("method", ["delta", "hmc"])
def test_derived_and_implicit_quantities(method):
    def parabola(x, a, b, c):
        return a + b * x + c * x**2

    model = suq.ParametricModel(parabola, dict.fromkeys("abc", 0.0), method)
    model.fit(X, Y + 5 * (X[:, 0] - 1) ** 2)
    found = model.minimum()
    pairs = [
        (found.position, lambda a, b, c: -b / (2 * c)),
        (model.root(lambda z, a, b, c: b + 2 * c * z, (0, 2)), lambda a, b, c: -b / (2 * c)),
        (found.value, lambda a, b, c: a - b**2 / (4 * c)),
        (found.curvature, lambda a, b, c: 2 * c),
    ]
    for implicit, formula in pairs:
        explicit = model.derived(formula)
        np.testing.assert_allclose(
            [implicit.value, implicit.std], [explicit.value, explicit.std], rtol=1e-5
        )
    with pytest.raises(ValueError, match="no minimum"):
        model.minimum((1.5, 2))
    with pytest.raises(ValueError, match="change sign"):
        model.root(lambda z, a, b, c: a + 0 * z, (0, 2))


def test_unidentified_parameters_are_named():
    model = suq.ParametricModel(lambda x, a, b, c: a + b * c * x, dict.fromkeys("abc", 1.0))
    with pytest.warns(UserWarning, match="do not identify b, c"):
        model.fit(X, Y)
    assert model.unidentified_ == ("b", "c")
    assert model.parameters_["b"].std == model.derived(lambda a, b, c: b + 2 * c).std == np.inf
    assert model.derived(lambda a, b, c: b * c).std == pytest.approx(
        fit_line().parameters_["b"].std
    )
    with pytest.raises(ValueError, match="do not identify b, c"):
        model.set_params(method="hmc").fit(X, Y)
    model.set_params(priors={"c": stats.norm(2, 0.1)}).fit(X, Y)
    assert model.parameters_["c"].std == pytest.approx(0.1, rel=0.1)


def test_draws_export_to_arviz():
    arviz = pytest.importorskip("arviz")
    model = fit_line("hmc")
    data = model.to_arviz()
    assert data.posterior["a"].dims == ("chain", "draw")
    assert float(arviz.rhat(data)["b"]) == pytest.approx(model.diagnostics_.rhat["b"], abs=1e-6)


def test_arithmetic_is_archived_and_can_be_refitted(tmp_path):
    def kinked(x, a, b):
        return torch.where(x[..., 0] > 0.5, a + b * x[:, 0].clamp(max=3.0), a.exp() / np.pi)

    model = suq.ParametricModel(kinked, {"a": 1, "b": 1}, "hmc", priors={"a": stats.norm(1, 5)})
    suq.save(model.fit(X, Y), tmp_path / "model.h5")
    loaded = suq.load(tmp_path / "model.h5")
    np.testing.assert_array_equal(loaded.predict(X, True), model.predict(X, True))
    np.testing.assert_allclose(loaded.fit(X, Y).predict(X), model.predict(X))


def test_other_functions_are_attached_again(tmp_path):
    def branching(x, a, b):
        return a + (b if b > 0 else 0 * b) * x

    model = suq.ParametricModel(branching, {"a": 1, "b": 1}).fit(X, Y)
    with pytest.warns(UserWarning, match="attach"):
        suq.save(model, tmp_path / "model.h5")
    loaded = suq.load(tmp_path / "model.h5")
    assert loaded.parameters_["b"].value == pytest.approx(BEST[1])
    with pytest.raises(RuntimeError, match="attach"):
        loaded.predict(X)
    with pytest.raises(ValueError, match="not the function"):
        loaded.attach(lambda x, a, b: a * x)
    np.testing.assert_array_equal(loaded.attach(branching).predict(X), model.predict(X))


def test_a_formula_holds_only_arithmetic():
    program = json.dumps({"steps": [["load", [{"step": 0}], {}]], "result": {"step": 3}})
    formula = replace(fit_line().process_.formula, steps=program)
    with pytest.raises(ValueError, match="cannot use 'load'"):
        formula(torch.zeros(1, 1), a=torch.zeros(()), b=torch.zeros(()))


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda x, a: a * x + x[:, 0], {}, "for each row"),
        (lambda x, a: torch.log(-a) * x, {}, "not finite"),
        (lambda x, a: a * x, {"noise": 0}, "above 0"),
        (lambda x, a: a * x, {"priors": {"a": stats.norm()}}, "Bayesian method"),
        (lambda x, a: a * x, {"method": "hmc", "priors": {"z": stats.norm()}}, "the unknowns are"),
        (lambda x, a: a * x, {"method": "hmc", "priors": {"a": (0, 1)}}, "continuous distribution"),
        (lambda x, a: a * (x - x.mean()), {}, "other rows"),
        (lambda x, a: torch.tensor(float(a.detach())) * x, {}, "gradient"),
    ],
)
def test_refusals(function, options, message):
    with pytest.raises(ValueError, match=message):
        suq.ParametricModel(function, {"a": 1.0}, **options).fit(X, Y)


@pytest.mark.parametrize("name", nist.FUNCTIONS)
def test_nist_certified_values(name, data_dir):
    problem = nist.load(name, data_dir / "nist_strd")
    for start in problem.starts:
        found = suq.ParametricModel(problem.function, start).fit(problem.x, problem.y).parameters_
        np.testing.assert_allclose([e.value for e in found.values()], problem.values, rtol=1e-7)
        if name != "Lanczos1":
            np.testing.assert_allclose([e.std for e in found.values()], problem.errors, rtol=1e-5)
