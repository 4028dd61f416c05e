import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import qmc

import surrogate_uq as suq
from problems.fidelities import FIDELITIES, Levels
from surrogate_uq.models.fidelity.link import LinkEvidence
from surrogate_uq.models.fidelity.runs import CoarseRuns
from surrogate_uq.testing import ModelContract
from surrogate_uq.testing.contract import design, rmse, smooth


class TestMultiFidelityGP(ModelContract):
    def make(self):
        return suq.MultiFidelityGP("map")


def wave(u):
    return np.sin(7 * u[:, 0]) * np.cos(3 * u[:, 1])


TEST = qmc.Sobol(2, seed=5).random(256)
CURVED = Levels(2, (wave, lambda u: np.exp(1.5 * wave(u)) + 0.3 * u[:, 1]), (60, 12))


@pytest.fixture(scope="module")
def curved():
    X, y, level = CURVED.design()
    return suq.MultiFidelityGP().fit(X, y, fidelity=100 * 4**level)


def test_a_nonlinear_link_is_learned_with_bands_that_hold(curved):
    truth, posterior = CURVED.simulators[1](TEST), curved.posterior(TEST)
    assert rmse(posterior.mean, truth) < 0.1 * truth.std()
    assert np.mean(np.abs(posterior.cdf(truth) - 0.5) < 0.475) > 0.9
    assert rmse(curved.predict(TEST, fidelity=100), wave(TEST)) < 0.02
    assert (len(curved.X_train_), curved.fidelities_.tolist()) == (12, [100, 400])
    assert curved.extrapolating(TEST).mean() < 0.05


def test_paths_match_the_posterior_of_each_level_and_survive_an_archive(curved, tmp_path):
    X, level = TEST[:16], np.tile([100, 400], 8)
    values, posterior = (
        curved.sample_paths(2048)(X, fidelity=level),
        curved.posterior(X, False, fidelity=level),
    )
    assert np.abs((values.mean(0) - posterior.mean) / posterior.std).max() < 0.2
    np.testing.assert_allclose(values.std(0), posterior.std, rtol=0.3)
    suq.save(curved, tmp_path / "model.h5")
    loaded = suq.load(tmp_path / "model.h5").sample_paths(4)
    np.testing.assert_allclose(loaded(X, fidelity=400), curved.sample_paths(4)(X), atol=1e-9)


def test_a_gap_in_the_coarse_runs_is_carried_to_the_finest_level():
    coarse, fine = np.r_[np.linspace(0, 4, 20), np.linspace(7, 9, 10)], np.r_[0.3:3.9:6j, 7.5, 8.5]
    X, y = np.r_[coarse, fine][:, None], np.r_[np.sin(3 * coarse), 1 - 3 * np.sin(3 * fine)]
    model = suq.MultiFidelityGP().fit(X, y, fidelity=np.arange(38) >= 30)
    low, high = (model.sample_paths(256)([[5.5]], fidelity=k)[:, 0] for k in (0, 1))
    assert np.polyfit(low, high, 1)[0] == pytest.approx(-3, rel=0.1)
    stds = [model.posterior([[5.5]], False, fidelity=k).std for k in (0, 1)]
    assert stds[1] > 2.7 * stds[0]


def test_a_useless_middle_level_is_passed_over():
    noise = np.random.default_rng(0).standard_normal(30)
    X, y, level = Levels(
        2, (wave, lambda u: noise, lambda u: 2 * wave(u) + 5), (60, 30, 9)
    ).design()
    model = suq.MultiFidelityGP("map").fit(X, y, fidelity=level)
    assert rmse(model.predict(TEST), 2 * wave(TEST) + 5) < 0.05


def test_a_coarse_level_of_pure_noise_does_no_harm():
    noise = np.random.default_rng(1).standard_normal(60)
    X, y, level = Levels(2, (lambda u: noise, smooth), (60, 14)).design()
    model, alone = suq.MultiFidelityGP().fit(X, y, level), suq.ExactGP().fit(X[60:], y[60:])
    np.testing.assert_allclose(model.predict(TEST, True), alone.predict(TEST, True))
    assert "say nothing" in model.notices_[0]


def test_units_offsets_and_row_order_do_not_matter():
    X, y, level = FIDELITIES["Currin"].design()
    expected = suq.MultiFidelityGP("map").fit(X, y, level).predict(TEST, return_std=True)
    order, y = np.random.default_rng(0).permutation(len(X)), np.where(level, 1e-4 * y + 1, 1e3 * y)
    other = suq.MultiFidelityGP("map").fit(1e5 * X[order] - 3e4, y[order], level[order] - 7)
    mean, std = other.predict(1e5 * TEST - 3e4, return_std=True)
    np.testing.assert_allclose([1e4 * (mean - 1), 1e4 * std], expected, atol=1e-3)


def test_categorical_inputs_and_a_level_that_no_fine_run_has():
    def response(table):
        return np.sin(5 * table.t) * table.alloy.map({"A": 1.0, "B": -0.5, "C": 2.0})

    runs = pd.DataFrame({"t": design(53, 1)[:, 0], "alloy": [*"ABC" * 15, *"AC" * 4]})
    fine = np.arange(53) >= 45
    model = suq.MultiFidelityGP("map").fit(runs, response(runs) * (1 + fine) + fine, fine)
    new = pd.DataFrame({"t": np.linspace(0.1, 0.9, 9), "alloy": "B"})
    assert rmse(model.predict(new), 2 * response(new) + 1) < 0.1


def test_held_out_fine_runs_take_their_coarse_twins_with_them():
    X = np.r_[0:6, 1, 3, 5][:, None] * 1.0
    coarse, finest = CoarseRuns.split(X, X[:, 0], np.arange(9) > 5)
    kept = suq.MultiFidelityGP(coarse=coarse).for_rows(np.array([0, 2])).coarse
    assert finest.tolist() == [6, 7, 8]
    assert (kept.X[:, 0].tolist(), kept.twin.tolist()) == ([0, 1, 2, 4, 5], [-1, 0, -1, -1, 1])


def test_the_evidence_is_a_gaussian_density_with_the_right_gradient():
    rng = np.random.default_rng(0)
    z, y, errors = (torch.tensor(rng.normal(size=shape)) for shape in [(7, 4), 7, (7, 2, 5)])
    evidence = LinkEvidence.of(z, y, 0.1 * errors, z.new_zeros(2))
    theta = torch.tensor(rng.normal(-0.5, 0.5, (1, len(evidence.prior[0]))))
    value, gradient = evidence(theta, theta)
    carried = torch.einsum("nl,nlp->np", evidence.slopes, evidence.errors)
    gram = evidence.covariance(theta)(z, z)[0]
    torch.testing.assert_close(gram.diagonal(), evidence.covariance(theta).diagonal(z)[0])
    matrix = gram + carried @ carried.T + torch.diag(evidence.noise(theta).expand(7))
    density = torch.distributions.MultivariateNormal(0 * y, matrix).log_prob(y)
    assert float(value + density) == pytest.approx(-3.5 * np.log(2 * np.pi))
    steps = torch.diag(torch.full_like(theta[0], 1e-6))
    slopes = (evidence(theta + steps, theta)[0] - evidence(theta - steps, theta)[0]) / 2e-6
    torch.testing.assert_close(gradient[0], slopes, atol=1e-6, rtol=1e-5)


@pytest.mark.parametrize(
    ("fidelity", "message"),
    [(["coarse"] * 12, "a number for each"), ([0, 1], "a number for each"), (range(12), "input")],
)
def test_bad_levels_are_refused(fidelity, message, curved):
    with pytest.raises(ValueError, match=message):
        suq.MultiFidelityGP().fit(design(12), np.arange(12), fidelity=fidelity)
    with pytest.raises(ValueError, match="no run has fidelity 3"):
        curved.predict(TEST, fidelity=3)
