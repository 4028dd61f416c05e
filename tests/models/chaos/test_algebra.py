"""The basis, the stepwise updates and the posterior, each against a plain route."""

import numpy as np
import pytest
import torch
from scipy import special, stats

from surrogate_uq.models.chaos.basis import Basis, Measure, Polynomials
from surrogate_uq.models.chaos.posterior import SEARCHED_ROWS, Conditioned
from surrogate_uq.models.chaos.search import _Candidates, _Stepwise, select_terms


def test_polynomials_are_the_classical_ones():
    x, k = torch.linspace(0.1, 0.9, 5, dtype=torch.float64), np.arange(7)
    measures = [Measure.of(each) for each in (stats.uniform(-1, 2), stats.norm(), stats.expon())]
    found = Polynomials.of(measures, [6, 6, 3], x)(x[:, None].expand(-1, 3)).numpy()
    at = x.numpy()[:, None]
    legendre = special.eval_legendre(k, at) * np.sqrt(2 * k + 1)
    hermite = special.eval_hermitenorm(k, at) / np.sqrt(special.factorial(k))
    laguerre = special.eval_laguerre(k, at) * (-1.0) ** k * (k <= 3)
    np.testing.assert_allclose(found, np.stack([legendre, hermite, laguerre], -1), atol=1e-5)


def runs(n):
    rng = np.random.default_rng(0)
    x = torch.tensor(rng.uniform(-1.7, 1.7, (n, 3)))
    y = x[:, 0].sin() * x[:, 1].exp() + 0.05 * torch.tensor(rng.standard_normal(n))
    return Polynomials.of_runs(x, 6), x, y


def test_taking_and_dropping_terms_matches_least_squares():
    polynomials, x, y = runs(30)
    pool = _Candidates(polynomials.table(x), polynomials.degrees.numpy(), None)
    state = _Stepwise(pool, y.numpy(), 6)
    terms = np.array([[0, 0, 0], [1, 0, 0], [0, 2, 1], [1, 1, 0], [3, 0, 0]])
    for place in state.find(terms):
        assert state.take(place)
    state._drop(2)
    kept = Basis.of(polynomials, np.delete(terms, 2, 0))(x).numpy()
    every = Basis.of(polynomials, pool.terms[: len(pool)])(x).numpy()
    free = every - kept @ np.linalg.lstsq(kept, every)[0]
    np.testing.assert_allclose(state.coefficients, np.linalg.lstsq(kept, y.numpy())[0])
    np.testing.assert_allclose(pool.free[: len(pool)], (free**2).sum(0), atol=1e-9)
    np.testing.assert_allclose(state.correlation, y.numpy() @ free, atol=1e-9)
    assert state.log_volume == pytest.approx(0.5 * np.linalg.slogdet(kept.T @ kept)[1])


@pytest.mark.parametrize("n", [30, SEARCHED_ROWS + 100])
def test_each_component_is_a_ridge_regression(n):
    polynomials, x, y = runs(n)
    found = select_terms(polynomials.table(x), polynomials.degrees.numpy(), y.numpy(), most=8)
    conditioned = Conditioned.of(polynomials, found, x, y)
    process, g = conditioned.process, conditioned.ratios[5].item()
    terms, k = process.basis(x).numpy(), process.chosen
    odds = found.odds[: terms.shape[1] - k]
    inverse = np.linalg.inv(terms.T @ terms + np.diag(np.r_[np.zeros(k), g * odds.sum() / odds]))
    covariance = process.axes * process.variances[5] @ process.axes.T / process.noise_variance[5]
    mean = process.axes @ process.centres[5]
    np.testing.assert_allclose(mean, inverse @ terms.T @ y.numpy(), atol=1e-7)
    np.testing.assert_allclose(covariance, inverse, rtol=1e-5, atol=1e-9)
