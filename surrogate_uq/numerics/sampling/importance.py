"""Chains for posteriors of few dimensions whose shape defeats HMC: plateaus, funnels, thin arms.

They are independence chains with several tries a step. Their Gaussian mixture is fitted, over
several rounds, to a large cloud of such chains. They move in coordinates w that shrink long tails.
"""

import warnings
from collections.abc import Iterator

import numpy as np

from surrogate_uq.numerics.sampling.independence import LogDensity, independence_chains
from surrogate_uq.numerics.sampling.proposal import Proposal
from surrogate_uq.numerics.tensors import Array

_CHAINS, _STEPS, _TRIES = 32, 200, 16  # of the first run; later runs make more tries
_RUNS, _ROUNDS, _ROUND_TRIES = 4, 5, 6  # before each run, rounds refit the mixture to the cloud
_CLOUD, _COMPONENTS = 4000, 24  # which leaves a component over a hundred points on average
_WIDTHS = ((0.7, 1.1), (0.22, 2.0), (0.08, 5.0))  # each component's share at each width
_LINEAR_REACH = 3.0  # beyond it, distances shrink logarithmically


def _mixture(cloud: Array, rng: np.random.Generator) -> Proposal:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.mixture import GaussianMixture

    seed = int(rng.integers(2**31))
    fit = GaussianMixture(_COMPONENTS, reg_covar=1e-6, max_iter=25, random_state=seed)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        fit.fit(cloud)
    # Square roots give the light components, which lie in the tails, more than their share.
    shares = np.sqrt(fit.weights_) / np.sqrt(fit.weights_).sum()
    parts = zip(shares, fit.means_, np.linalg.cholesky(fit.covariances_), strict=True)
    return Proposal.of([(s * w, m, width * f) for w, m, f in parts for s, width in _WIDTHS])


def _stretched(w: Array) -> Array:
    return _LINEAR_REACH * np.sinh(w.clip(-100, 100) / _LINEAR_REACH)


def importance_chains(
    log_density: LogDensity, explored: Array, rng: np.random.Generator
) -> Iterator[Array]:
    """Runs of shape (chains, draws, k), each from a better mixture than the last.

    `explored` (n, k) are rough draws from the posterior, whose core should have a width near one.
    """

    def target(w: Array) -> Array:
        log_jacobian = np.logaddexp(w / _LINEAR_REACH, -w / _LINEAR_REACH).sum(1)
        return log_density(_stretched(w)) + log_jacobian

    cloud = _LINEAR_REACH * np.arcsinh(rng.permutation(explored)[:_CLOUD] / _LINEAR_REACH)
    values = target(cloud)
    for run in range(1, _RUNS + 1):
        for _ in range(_ROUNDS):
            mixture = _mixture(cloud, rng)
            path, values = independence_chains(target, mixture, cloud, values, 1, rng, _ROUND_TRIES)
            cloud = path[:, -1]
        start = cloud[:_CHAINS], values[:_CHAINS]
        path, _ = independence_chains(target, mixture, *start, _STEPS, rng, _TRIES * run)
        yield _stretched(path[:, 1:])
