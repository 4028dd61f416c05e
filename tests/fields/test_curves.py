"""Coordinates, ragged runs, moving features, summaries and scales."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

import surrogate_uq as suq
from problems import curves
from surrogate_uq.fields.coordinates import Coordinates
from surrogate_uq.fields.gaps import completed, held
from surrogate_uq.fields.interpolation import Stencil
from surrogate_uq.fields.registration import Registration
from surrogate_uq.fields.summaries import Summary, with_summaries
from surrogate_uq.testing.contract import design, global_state, rmse
from surrogate_uq.testing.devices import NoDefaultDevice

PULSE, HEATING = curves.PULSE, curves.HEATING


def quick():
    return suq.FieldSurrogate(folds=0)


def inside(posterior, truth):
    low, high = posterior.interval()
    return (low <= truth) & (truth <= high)


@pytest.fixture(scope="module")
def pulse():
    before = global_state()
    with NoDefaultDevice():
        model = suq.FieldSurrogate(folds=3).fit(*PULSE.runs(30))
    assert global_state() == before
    return model


@pytest.fixture(scope="module")
def heating():
    X, y = HEATING.runs(30)
    frame = pd.DataFrame(X, columns=list(HEATING.inputs))
    return quick().fit(frame, {"T": y}, coordinates={"time": HEATING.grid})


def test_a_pulse_is_followed_by_the_prediction_and_by_its_band(pulse):
    new = PULSE.sample(64, 1)
    posterior, truth = pulse.posterior(new, noise=False), PULSE.simulate(new)
    assert rmse(posterior.mean, truth) < 0.01 * truth.std(0).max()
    assert inside(posterior, truth)[curves.at_feature(truth)].mean() > 0.85
    assert np.abs(PULSE.grid[posterior.std.argmax(1)] - new[:, 0]).max() < 0.06
    assert pulse.comparison_["GP on the input values"].value > 0.3


def test_aligned_paths_are_functions_that_match_the_posterior(pulse, tmp_path):
    new, paths = PULSE.sample(2, 1), pulse.sample_paths(400)
    with NoDefaultDevice():
        values, posterior = paths(new), pulse.posterior(new, noise=False)
    wide = posterior.std > 0.2 * posterior.std.max()
    assert (np.abs(values.mean(0) - posterior.mean) < 0.3 * posterior.std)[wide].all()
    np.testing.assert_allclose(values.std(0)[wide], posterior.std[wide], rtol=0.3)
    np.testing.assert_allclose(paths(new[1:]), values[:, 1:], atol=1e-7)
    x, step, weights = torch.tensor(new, requires_grad=True), np.array([1e-5, 0, 0]), PULSE.grid
    (gradient,) = torch.autograd.grad((paths(x)[0] @ torch.tensor(weights)).sum(), x)
    slope = (paths(new + step) - paths(new - step))[0] @ weights / 2e-5
    np.testing.assert_allclose(gradient[:, 0], slope, rtol=1e-3)
    suq.save(pulse, tmp_path / "model.h5")
    loaded = suq.load(tmp_path / "model.h5")
    np.testing.assert_allclose(loaded.predict(new), posterior.mean, atol=1e-7)
    np.testing.assert_array_equal(loaded.validation_.std, pulse.validation_.std)


def test_registration_recovers_known_warps():
    def warps(problem, family):
        X, y = problem.runs(12)
        return X, Registration(y, np.tile([0.0, 1.0], (12, 1)), 0.0).warps(family)

    X, found = warps(curves.OSCILLATOR, "stretched")
    cycles = np.diff(found.places)[:, 0] * X[:, 0] * np.sqrt(1 - X[:, 1] ** 2)
    assert cycles.std() < 0.002 * cycles.mean()
    X, found = warps(curves.TWO_FRONTS, "matched by landmarks")
    assert (found.places[:, [2, 4]] - X[:, :2]).std(0).max() < 5e-4


def test_completing_is_conditioning_on_the_steps_that_are_known():
    rng = np.random.default_rng(0)
    root, y = rng.standard_normal((5, 5)), rng.standard_normal((5, 1, 4))
    covariance, gaps = root @ root.T, y.copy()
    gaps[1, 0, 2:], gaps[3, 0, 3], gaps[4, 0, 0] = np.nan, np.nan, np.nan
    known = torch.tensor(np.isfinite(gaps))
    found = completed(torch.tensor(held(gaps)), known, lambda *_: torch.tensor(covariance)).numpy()
    for run, start, end, others in ((3, 2, 3, [0, 2, 4]), (4, 1, 0, [0, 1, 2, 3])):
        weights = np.linalg.solve(covariance[np.ix_(others, others)], covariance[others, run])
        step = weights @ (y[others, 0, end] - y[others, 0, start])
        assert found[run, 0, end] == pytest.approx(y[run, 0, start] + step)


def test_ragged_runs_are_validated_whole():
    rng, X, new = np.random.default_rng(0), HEATING.design(30), HEATING.sample(64, 1)
    times = [np.linspace(0, 1, rng.integers(40, 60)) ** 1.5 * rng.uniform(6, 10) for _ in X]
    y = [HEATING.curve(x[None], t)[0] for x, t in zip(X, times, strict=True)]
    model = suq.FieldSurrogate("two_stage", folds=6).fit(X, y, coordinates=times)
    (grid,), held_out = model.coordinates_.axes, model.validation_
    posterior, truth = model.posterior(new), HEATING.curve(new, grid)
    reported = np.sqrt(np.nanmean((held_out.mean - held_out.observed) ** 2))
    assert 0.5 < reported / rmse(posterior.mean, truth) < 3 and reported < 0.02
    assert inside(posterior, truth).mean() > 0.85
    assert np.abs(model.y_train_ - HEATING.curve(X, grid)).max() < 0.02


@pytest.mark.parametrize(
    "where",
    [
        Coordinates(("t",), (np.linspace(1, 0, 15) ** 1.5,)),
        Coordinates(("x", "y"), (np.linspace(0, 1, 12), np.linspace(0, 1, 9) ** 1.3)),
        Coordinates(("x", "y"), (), design(300)),
        Coordinates(("x", "y", "z"), (), design(900, 3)),
    ],
)
def test_interpolation_is_exact_for_quadratics_and_knows_its_error(where):
    def interpolated(f, at):
        values = torch.tensor(f(where.points))[:, None]
        stencil = Stencil.of(where, at, values)
        return (g(values[stencil.index])[:, 0].numpy() for g in (stencil.values, stencil.error))

    at = 0.05 + 0.9 * design(200, len(where.names), seed=1)
    np.testing.assert_allclose(
        next(interpolated(lambda p: p.sum(1) ** 2, at)), at.sum(1) ** 2, atol=1e-5
    )
    value, error = interpolated(lambda p: np.sin(5 * p.sum(1)), at)
    assert np.mean(np.abs(value - np.sin(5 * at.sum(1))) < 2 * error) > 0.9 and error.mean() < 0.05
    assert list(interpolated(lambda p: np.sin(5 * p.sum(1)), where.points[:5]))[1].max() < 1e-6
    with pytest.raises(ValueError, match="outside"):
        Stencil.of(where, at + 2, torch.zeros(1))


def test_predictions_at_any_time(heating):
    new, t = HEATING.sample(16, 1), np.array([7.77, 0.04, 3.0])
    posterior, truth = heating.at(t).posterior(new), HEATING.curve(new, t)
    assert rmse(posterior.mean, truth) < 0.03 * truth.std(0).max()
    rows = pd.DataFrame(new.repeat(3, 0), columns=list(HEATING.inputs)).assign(time=np.tile(t, 16))
    with NoDefaultDevice():
        mean, std = heating.pointwise().predict(rows, return_std=True)
    np.testing.assert_allclose([mean, std], np.reshape([posterior.mean, posterior.std], (2, -1)))
    drawn = heating.at(t).posterior(new[:1]).sample(400)[:, 0]
    np.testing.assert_allclose(drawn.std(0), posterior.std[0], rtol=0.3)


def test_summaries_match_their_closed_forms(heating):
    names = "peak", "time_of_peak(T)", "integral", "first_crossing(T, 0.3)", "minimum"
    new, summaries = HEATING.sample(32, 1), with_summaries(heating, ["", *names])
    rate, power, decay = new.T
    time = np.log(rate / decay) / (rate - decay)
    ends = (1 - np.exp(-10 * decay)) / decay - (1 - np.exp(-10 * rate)) / rate
    peak = HEATING.curve(new, time[:, None])[:, 0]
    with NoDefaultDevice():
        posterior = summaries.posterior(new)
    truth = np.c_[peak, time, power * rate / (rate - decay) * ends]
    np.testing.assert_allclose(posterior.mean[:, :3], truth, rtol=0.03)
    assert (np.abs(posterior.mean[:, :3] - truth) < 3 * posterior.std[:, :3]).mean() > 0.85
    np.testing.assert_allclose(HEATING.curve(new, posterior.mean[:, 3:4]), 0.3, atol=0.01)
    assert summaries.output_names_ == names and with_summaries(heating, ["T"]) is heating
    never = Summary("first_crossing", 0, 5.0)(torch.arange(4.0), torch.ones(4, 1))
    assert never == 3


def test_a_summary_is_an_output_for_reliability(heating):
    share = np.mean(HEATING.simulate(HEATING.sample(4096)).max(1) > 1.5)
    found = suq.failure_probability(
        heating.summary("peak"), HEATING.inputs, above=1.5, n=512, paths=8
    )
    assert found.value == pytest.approx(share, rel=0.15)


def test_positive_fields_go_on_a_log_scale(runs):
    def error(X, new):
        model = suq.FieldSurrogate(folds=0).fit(X[:30], runs.y[:30])
        return model, rmse(model.predict(new), runs.y_test)

    model, of_k = error(np.exp(runs.X), np.exp(runs.X_test))
    assert of_k == pytest.approx(error(runs.X, runs.X_test)[1], rel=0.01)
    assert model.sample_inputs(5).min() > 0
    assert model.invert(runs.y_test[0], 0.01).interval()[0].min() > 0


def test_outputs_over_decades_keep_their_relative_error():
    def simulate(X):
        return np.exp(8 * X[:, :1] - 5 * X[:, 1:] * np.linspace(0, 1, 20))

    model, new = (
        suq.FieldSurrogate(folds=2).fit(design(20), simulate(design(20))),
        design(9, seed=1),
    )
    assert model.design_.endswith("log outputs")
    np.testing.assert_allclose(model.predict(new), simulate(new), rtol=0.01)
    np.testing.assert_allclose(model.sample_paths(2)(new)[1], simulate(new), rtol=0.02)
    assert model.posterior(new).interval()[0].min() > 0


def test_categorical_inputs_have_no_order():
    gain, t = {"brass": 3.0, "iron": 1.0, "steel": 2.5}, np.linspace(0, 1, 20)
    runs = pd.DataFrame({"a": design(24, 1)[:, 0], "alloy": [*gain] * 8})
    model = quick().fit(
        runs, runs.alloy.map(gain).values[:, None] * np.sin(t + runs.a.values[:, None])
    )
    inputs = {"alloy": ["brass", "iron"], "a": stats.uniform(0.5, 1e-6)}
    mean = suq.propagate(model, inputs, n=256, paths=4).mean
    np.testing.assert_allclose(mean.value, 2 * np.sin(t + 0.5), atol=0.02)
    assert set(model.sample_inputs(50)[:, 1]) == {0, 1, 2}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.at([11.0]), "time = 11 is outside"),
        (lambda m: m.at([np.nan]), "finite"),
        (lambda m: m.summary("median"), "no summary"),
        (lambda m: m.summary("first_crossing"), "needs a level"),
        (lambda m: m.summary("peak(V)"), "must name one of 'T'"),
        (lambda m: quick().fit(m.X_train_, m.y_train_, coordinates=[1, 2]), "do not fit"),
        (lambda m: quick().fit([[0], [1]], [[1, 2], [1]], coordinates=[0, 1]), "for each run"),
        (lambda m: quick().fit([[0], [1]], [[1, 2], [1]], coordinates=[[0], [0, 1]]), "as many"),
    ],
)
def test_bad_input_is_named(call, message, heating):
    with pytest.raises(ValueError, match=message):
        call(heating)
