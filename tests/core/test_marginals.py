"""Every distribution that the analyses accept can be saved, and used as a prior."""

import numpy as np
import pytest
from scipy import stats

import surrogate_uq as suq
from surrogate_uq.core.marginals import QuantileTable, quantiles
from surrogate_uq.report.describe import describe
from surrogate_uq.report.render import to_html


class Ramp(stats.rv_continuous):
    def _pdf(self, x):
        return x / 2

    def _ppf(self, u):
        return 2 * np.sqrt(u)


class OnlyQuantiles:
    def ppf(self, u):
        return 2 * np.sqrt(u)


HISTOGRAM = stats.rv_histogram(([1, 3, 0, 2], [0, 0.5, 1.2, 1.6, 2]), density=False)
CONTINUOUS = {
    "Normal": stats.Normal(mu=1, sigma=0.3),
    "Uniform": stats.Uniform(a=0, b=2),
    "transformed": stats.exp(0.3 * stats.Normal()),
    "truncated": stats.truncate(stats.Normal(mu=1, sigma=1), 0, 2),
    "mixture": stats.Mixture([stats.Normal(mu=mu, sigma=0.3) for mu in (0.5, 1.3)]),
    "histogram": HISTOGRAM,
    "frozen histogram": HISTOGRAM(loc=0.1),
    "subclass": Ramp(a=0, b=2)(),
    "quantiles alone": OnlyQuantiles(),
}
LEVELS = stats.rv_discrete(values=([0, 0.5, 1, 2], [0.1, 0.4, 0.3, 0.2]))
DISCRETE = {"values": LEVELS, "shifted values": LEVELS(loc=1), "named": stats.randint(0, 3)}


@pytest.mark.parametrize("name", CONTINUOUS | DISCRETE)
def test_a_distribution_comes_back_with_its_quantiles(name, tmp_path):
    inputs = suq.Inputs({"x": (CONTINUOUS | DISCRETE)[name]})
    suq.save(inputs, tmp_path / "inputs.h5")
    tolerance = 0 if name in DISCRETE else 1e-6
    found = suq.load(tmp_path / "inputs.h5").sample(4096)
    np.testing.assert_allclose(found, inputs.sample(4096), rtol=0, atol=tolerance)


@pytest.mark.parametrize("exact", [stats.lognorm(1.5), stats.cauchy(1e9, 1e3), stats.beta(2, 5)])
def test_a_table_has_the_density_and_tails_of_its_distribution(exact):
    table, u = QuantileTable.of(exact), np.array([1e-6, 0.01, 0.3, 0.5, 0.9, 1 - 1e-6])
    x, spread = exact.ppf(u) - exact.median(), np.ptp(exact.interval(0.68))
    np.testing.assert_allclose(table.ppf(u) - exact.median(), x, rtol=2e-7, atol=2e-7 * spread)
    np.testing.assert_allclose(table.cdf(table.ppf(u)), u, rtol=1e-6)
    np.testing.assert_allclose(table.pdf(exact.ppf(u[1:])), exact.pdf(exact.ppf(u[1:])), rtol=5e-3)
    assert table.support() == exact.support()


def posterior_mean(prior, measured, noise):
    x = quantiles(prior, (np.arange(20_000) + 0.5) / 20_000)
    return np.average(x, weights=stats.norm.pdf(measured, x, noise))


@pytest.mark.parametrize("name", ["Normal", "mixture", "histogram", "quantiles alone"])
def test_a_parametric_prior_agrees_with_quadrature(name):
    prior, y = CONTINUOUS[name], np.array([0.7, 0.9, 0.6, 0.6])
    options = {"priors": {"c": prior}, "noise": 0.4}
    model = suq.ParametricModel(lambda x, c: c + 0 * x, {"c": 1.0}, "hmc", **options)
    found = model.fit(np.arange(4.0)[:, None], y).parameters_["c"]
    assert found.value == pytest.approx(posterior_mean(prior, y.mean(), 0.2), abs=0.015)


@pytest.mark.parametrize("name", ["histogram", "quantiles alone", "values"])
def test_a_calibration_prior_agrees_with_quadrature(name, tmp_path):
    prior, x = (CONTINUOUS | DISCRETE)[name], np.linspace(0, 2, 9)
    model = suq.ExactGP("rbf", hyperparameters="map").fit(x[:, None], x)
    suq.save(suq.calibrate(model, [0.7], {"x": prior}, noise=0.3), tmp_path / "found.h5")
    found = suq.load(tmp_path / "found.h5")
    assert found.parameters["x"].value == pytest.approx(posterior_mean(prior, 0.7, 0.3), abs=0.025)
    assert name != "values" or set(found.parameters["x"].draws) <= {0, 0.5, 1, 2}
    assert "<img" in to_html(describe(found))


def test_a_campaign_saves_such_inputs(tmp_path):
    inputs = {"a": CONTINUOUS["Normal"], "b": HISTOGRAM, "c": LEVELS}
    model = suq.ExactGP("rbf", hyperparameters="map")
    campaign = suq.Campaign(None, inputs, tmp_path, goal="mean", model=model)
    batch = campaign.suggest(12)
    campaign.tell(batch.runs, batch.X.sum(1))
    campaign.outcome()
    outcome = suq.load(tmp_path / "campaign.h5")
    assert outcome.estimate.value == pytest.approx(1 + HISTOGRAM.mean() + 0.9, abs=0.02)
    assert "<img" in to_html(describe(outcome))
