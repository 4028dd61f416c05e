import pickle

import numpy as np
import pytest
import torch
from scipy import stats

import surrogate_uq as suq
from problems import elliptic
from surrogate_uq.report.describe import describe
from surrogate_uq.report.render import to_html
from surrogate_uq.testing.contract import design, global_state
from surrogate_uq.testing.devices import NoDefaultDevice

TIMES = np.linspace(0, 1, 120)
UNIFORM = {"a": stats.uniform(), "b": stats.uniform()}


def rmse(a, b):
    return np.sqrt(np.mean((a - b) ** 2))


def coverage(posterior, truth):
    low, high = posterior.interval()
    return np.mean(((low <= truth) & (truth <= high))[:, posterior.std[0] > 0])


def quick(**options):
    return suq.FieldSurrogate(folds=0, **options)


def coarse(log_k):
    return elliptic.coarse_solve(log_k, 5)


def series(X):
    return np.sin(3 * X[:, :1] * TIMES) + X[:, 1:] * TIMES**2


@pytest.fixture(scope="module")
def model(runs):
    before = global_state()
    with NoDefaultDevice():
        fitted = suq.FieldSurrogate(folds=3).fit(runs.X, runs.y)
    assert global_state() == before
    return fitted


@pytest.fixture(scope="module")
def of_vectors():
    return suq.FieldSurrogate(folds=3).fit(design(40), series(design(40)))


def test_auto_beats_joint_and_two_stage_and_is_calibrated(model, runs):
    errors = {name: estimate.value for name, estimate in model.comparison_.items()}
    assert errors["correction sweeps"] < 0.5 * errors["two_stage (linear)"]
    assert max(errors["joint"], errors["two_stage (GP-LVM)"]) < 0.75  # the mean gives about 0.9
    posterior = model.posterior(runs.X_test)
    assert posterior.mean.shape == (200, 17, 17)
    assert rmse(posterior.mean, runs.y_test) < 0.1 * runs.y_test.std(0).mean()
    assert 0.9 < coverage(posterior, runs.y_test) < 0.99
    assert (posterior.mean[:, 0] == 1).all() and (posterior.std[:, 0] == 0).all()


@pytest.mark.parametrize("method", ["joint", "two_stage"])
def test_bands_include_what_the_reduction_drops(method, runs, tmp_path):
    with NoDefaultDevice():
        fitted = suq.FieldSurrogate(method, n_components=4, folds=2).fit(runs.X, runs.y)
        posterior = fitted.posterior(runs.X_test[:60], noise=False)
        values = fitted.sample_paths(200)(runs.X_test[:3])
    assert fitted.design_.startswith(method)
    assert 0.9 < coverage(posterior, runs.y_test[:60]) < 0.995
    np.testing.assert_allclose(values.std(0), posterior.std[:3], rtol=0.35, atol=1e-12)
    suq.save(fitted, tmp_path / "model.h5")
    loaded = suq.load(tmp_path / "model.h5")
    np.testing.assert_allclose(loaded.predict(runs.X_test[:1]), posterior.mean[:1], atol=1e-8)


def test_paths_are_differentiable_functions_that_match_the_posterior(model, runs):
    X, paths = runs.X_test[:4], model.sample_paths(1000)
    values, posterior = paths(X), model.posterior(X, noise=False)
    assert (np.abs(values.mean(0) - posterior.mean) <= 0.2 * posterior.std + 1e-12).all()
    np.testing.assert_allclose(values.std(0), posterior.std, rtol=0.25, atol=1e-12)
    np.testing.assert_allclose(paths(X[2:3]), values[:, 2:3], atol=1e-9)
    x, step = torch.tensor(X, requires_grad=True), 1e-6 * runs.X_test[4:8]
    (gradient,) = torch.autograd.grad(paths(x)[0].sum(), x)
    change = (paths(X + step) - paths(X - step))[0].sum() / 2
    assert (gradient.numpy() * step).sum() == pytest.approx(change, rel=1e-4)


def test_units_offsets_and_channels(runs):
    both = np.stack([runs.y, runs.y**2], 1)
    scale = np.array([1e8, 1e-6])[:, None, None]
    plain = quick().fit(runs.X, both).predict(runs.X_test[:9], return_std=True)
    mean, std = (
        quick().fit(1e-5 * runs.X + 1, (both + 3) * scale).predict(1e-5 * runs.X_test[:9] + 1, True)
    )
    np.testing.assert_allclose(mean / scale - 3, plain[0], atol=1e-4)
    np.testing.assert_allclose(std / scale, plain[1], rtol=0.02, atol=1e-9)
    assert rmse(plain[0][:, 1], runs.y_test[:9] ** 2) < 0.015


def test_symmetries_and_low_fidelity_help_with_few_runs(runs):
    def error(**options):
        return rmse(
            quick(**options).fit(runs.X[:8], runs.y[:8]).predict(runs.X_test[:50]), runs.y_test[:50]
        )

    assert max(error(symmetries=elliptic.REFLECTIONS), error(low_fidelity=coarse)) < 0.9 * error()


def test_a_false_symmetry_is_dropped():
    X = design(30)
    fitted = suq.FieldSurrogate(symmetries=[suq.Reflection(0)], folds=2).fit(X, series(X))
    assert "symmetries" in fitted.notices_[0]
    assert rmse(fitted.predict(design(20, seed=1)), series(design(20, seed=1))) < 0.01


def test_low_fidelity_as_a_function_or_as_outputs(runs, tmp_path):
    X, y, new = runs.X[:20], runs.y[:20], runs.X_test[:16]
    options = {"symmetries": elliptic.REFLECTIONS}
    called = quick(low_fidelity=coarse, **options).fit(X, y)
    given = quick(**options).fit(X, y, low_fidelity=coarse(X))
    expected = called.predict(new)
    np.testing.assert_allclose(given.predict(new, low_fidelity=coarse(new)), expected, atol=1e-4)
    mean = suq.propagate(given, new, paths=8, low_fidelity=coarse(new)).mean
    np.testing.assert_allclose(mean.value, expected.mean(0), atol=0.01)
    suq.save(called, tmp_path / "model.h5")
    loaded = suq.load(tmp_path / "model.h5")
    for needs_outputs in (given.predict, loaded.predict, lambda X: loaded.fit(X, y[:16])):
        with pytest.raises(ValueError, match="low-fidelity outputs"):
            needs_outputs(new)
    np.testing.assert_allclose(loaded.set_params(low_fidelity=coarse).predict(new), expected)


def test_low_fidelity_for_a_scalar_output():
    """The pair of Forrester, Sóbester and Keane (2007)."""

    def high(x):
        return (6 * x[:, 0] - 2) ** 2 * np.sin(12 * x[:, 0] - 4)

    X, new = np.linspace(0, 1, 7)[:, None], np.linspace(0, 1, 50)[:, None]
    fitted = quick(low_fidelity=lambda x: 0.5 * high(x) + 10 * x[:, 0] - 10).fit(X, high(X))
    assert rmse(fitted.predict(new), high(new)) < 0.05
    mean = suq.propagate(fitted, {"x": stats.uniform()}, n=512, paths=16).mean
    assert mean.value == pytest.approx(0.4532, abs=0.02)


def test_a_number_from_a_field_and_an_unordered_input(runs):
    flux = runs.y[:, 8].mean(1), runs.y_test[:, 8].mean(1)
    order = np.random.default_rng(0).permutation(17 * 17)
    for arrange in (lambda X: X, lambda X: X.reshape(len(X), -1)[:, order]):
        mean = quick().fit(arrange(runs.X), flux[0]).predict(arrange(runs.X_test))
        assert rmse(mean, flux[1]) < 0.3 * flux[1].std()


def test_noise_on_a_time_series_is_not_part_of_the_function():
    X, new = design(40), design(30, seed=1)
    noisy = series(X) + 0.1 * np.random.default_rng(0).standard_normal((40, 120))
    fitted = suq.FieldSurrogate(folds=3).fit(X, noisy)
    function = fitted.posterior(new, noise=False)
    assert np.median(fitted.posterior(new).std) == pytest.approx(0.1, rel=0.25)
    assert np.median(function.std) < 0.05
    assert coverage(function, series(new)) > 0.85
    spread = suq.propagate(fitted, UNIFORM, n=256, paths=8, noise=True).std
    assert spread.value[0] == pytest.approx(0.1, rel=0.35)


def test_propagation_from_samples_agrees_with_the_simulator(model, runs):
    found, T = suq.propagate(model, runs.X_test, paths=32), runs.y_test
    np.testing.assert_allclose(found.mean.value, T.mean(0), atol=0.003)
    np.testing.assert_allclose(found.variance.value, T.var(0), rtol=0.1, atol=1e-12)
    sampling = found.mean.monte_carlo_std[1:-1] / (T.std(0)[1:-1] / np.sqrt(200))
    assert 0.6 < np.median(sampling) < 1.5
    point = found.at(8, 3)
    for statistic in (
        lambda p: p.std,
        lambda p: p.quantile(0.8),
        lambda p: p.probability_above(0.5),
        lambda p: p.expectation(np.exp),
    ):
        assert statistic(found).value[8, 3] == pytest.approx(statistic(point).value)
    grid = np.linspace(0, 1, 101)
    assert np.trapezoid(point.density(grid).value, grid) == pytest.approx(1, abs=0.01)
    with pytest.raises(ValueError, match="at\\(index\\)"):
        found.density(grid)


def test_the_learned_density_carries_the_luck_of_the_runs(model, runs):
    mean = suq.propagate(model, n=1024, paths=16).mean
    ratio = mean.std[1:-1] / (runs.y_test.std(0)[1:-1] / np.sqrt(60))
    assert 0.6 < np.median(ratio) < 1.6
    assert (np.abs(mean.value - runs.y_test.mean(0)) <= 4 * mean.std).mean() > 0.95


def test_sobol_index_fields(of_vectors):
    indices = suq.sobol(of_vectors, UNIFORM, n=1024, paths=8)
    of_a = np.sin(3 * np.linspace(0, 1, 2001)[:, None] * TIMES[1:]).var(0)
    expected = of_a / (of_a + TIMES[1:] ** 4 / 12)
    np.testing.assert_allclose(indices.first["a"].value[1:], expected, atol=0.04)
    np.testing.assert_allclose(indices.total["b"].value[1:], 1 - expected, atol=0.04)
    assert indices.total["b"].value[0] == 0
    assert to_html(describe(indices)).count("<img") == 1


def test_inversion_beats_linear_gaussian_conditioning(model, runs):
    truth, readings = runs.X_test[:15], elliptic.sensor_readings(runs.y_test[:15])
    with NoDefaultDevice():
        posterior = model.invert(readings, noise=0.01)
        drawn = posterior.sample(300)
    baseline = elliptic.linear_gaussian_inverse(runs.X, runs.y, readings, 0.01)
    assert rmse(posterior.mean, truth) < rmse(baseline, truth) < rmse(runs.X.mean(0), truth)
    assert 0.85 < coverage(posterior, truth) < 0.99
    np.testing.assert_allclose(drawn.std(0), posterior.std, rtol=0.25)
    np.testing.assert_allclose(
        model.invert(readings[3], 0.01).mean[0], posterior.mean[3], atol=1e-8
    )
    assert rmse(model.invert(readings[:3]).mean, posterior.mean[:3]) < 0.15
    nothing = model.invert(np.full((17, 17), np.nan))
    np.testing.assert_allclose(nothing.mean[0], runs.X.mean(0), atol=1e-9)


def test_inversion_for_a_vector(of_vectors):
    readings = np.where(np.arange(120) % 20 == 19, series(np.array([[0.3, 0.6]])), np.nan)
    posterior = of_vectors.invert(readings, noise=0.01)
    assert (np.abs(posterior.mean - [0.3, 0.6]) < 2 * posterior.std).all()
    assert posterior.std.max() < 0.04


def test_unusual_fields_are_flagged(model, runs):
    assert model.extrapolating(runs.X_test).mean() < 0.1
    speckled = runs.X_test[0] + 0.5 * np.random.default_rng(0).standard_normal((17, 17))
    assert model.extrapolating(np.stack([runs.X_test[0] + 3, speckled])).all()


def test_constant_fields_single_runs_and_repeats(runs):
    for rows in (1, 4):
        fitted = suq.FieldSurrogate().fit(runs.X[:rows], np.ones((rows, 1, 1)) * runs.y[0])
        np.testing.assert_allclose(
            fitted.posterior(runs.X_test[:2]).interval()[0][0], runs.y[0], atol=1e-12
        )
        assert fitted.notices_
    for X in (runs.X[:2], runs.X[[0, 0]], runs.X[:3]):
        mean, std = suq.FieldSurrogate().fit(X, runs.y[: len(X)]).predict(runs.X_test[:2], True)
        assert np.isfinite([mean, std]).all() and std[:, 8].min() > 0.005
    once, twice = (
        quick().fit(runs.X[rows], runs.y[rows]) for rows in (range(12), [*range(12)] * 2)
    )
    np.testing.assert_allclose(twice.predict(runs.X_test[:2]), once.predict(runs.X_test[:2]))


def test_cross_validation_pickles_and_pages(model, runs):
    validation = suq.cross_validate(quick(), runs.X[:24], runs.y[:24], folds=2)
    assert validation.rmse.value.shape == (17, 17)
    assert describe(validation).data["r2"] > 0.8
    assert describe(suq.propagate(model, n=64, paths=4)).data["mean"].value.shape == (17, 17)
    copy = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(copy.predict(runs.X_test[:2]), model.predict(runs.X_test[:2]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, X, y: m.predict(X[0]), r"X\[None\]"),
        (lambda m, X, y: m.predict(X[:, :9]), r"shape \(runs, 17, 17\)"),
        (lambda m, X, y: m.predict(X * np.nan), "NaN"),
        (lambda m, X, y: m.predict(X, low_fidelity=y), "fitted without"),
        (lambda m, X, y: m.invert(y[:, :9]), r"shape \(runs, 17, 17\)"),
        (lambda m, X, y: m.invert(y, noise=-1), "noise must be"),
        (lambda m, X, y: quick().fit(X, y[:5]), "inconsistent"),
        (lambda m, X, y: quick().fit(X, y, low_fidelity=y[:5]), "5 runs"),
        (lambda m, X, y: quick(method="pca").fit(X, y), "method must be"),
        (lambda m, X, y: quick(symmetries=[suq.Reflection(2)]).fit(X, y), "no axis 2"),
        (lambda m, X, y: quick(symmetries=[lambda X, y: X]).fit(X, y), "two finite arrays"),
    ],
)
def test_bad_input_is_named(call, message, model, runs):
    with pytest.raises(ValueError, match=message):
        call(model, runs.X, runs.y)
