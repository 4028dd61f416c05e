"""Chains for posteriors of few dimensions whose shape defeats HMC: plateaus, funnels, thin arms.

Each step of a chain picks, by their importance weights, among its current point and several new
draws from a Gaussian mixture (iterated sampling importance resampling). That leaves the posterior
invariant whatever the mixture; where the mixture is too thin, chains stick and the diagnostics
show it. The mixture is fitted, over several rounds, to a large cloud of such chains. No draw
depends on a chain's state, so all are evaluated as one batch, without gradients.
"""

import warnings
from collections.abc import Callable, Iterator

import numpy as np

from surrogate_uq.numerics.sampling.proposal import Proposal
from surrogate_uq.numerics.tensors import Array

LogDensity = Callable[[Array], Array]  # (batch, k) -> (batch,)

_CHAINS, _STEPS, _TRIES = 32, 200, 16
_ATTEMPTS, _ROUNDS, _ROUND_TRIES = 4, 5, 6
_CLOUD, _COMPONENTS = 4000, 24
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


def _walk(
    log_density: LogDensity,
    proposal: Proposal,
    start: Array,
    steps: int,
    tries: int,
    rng: np.random.Generator,
) -> Array:
    """(steps, chains, k): where chains from `start` go, in the shrunken coordinates."""
    count, k = start.shape
    drawn = proposal.from_unit_cube(rng.uniform(1e-16, 1, (steps * count * tries, 1 + k)))
    w = np.concatenate([start, drawn])
    log_jacobian = np.logaddexp(w / _LINEAR_REACH, -w / _LINEAR_REACH).sum(1)
    log_weights = log_density(_stretched(w)) + log_jacobian - proposal.log_density(w)
    log_weights[~np.isfinite(log_weights)] = -np.inf
    path = [np.arange(count)]
    for new in np.arange(count, len(w)).reshape(steps, count, tries):
        options = np.column_stack([path[-1], new])
        picked = (log_weights[options] + rng.gumbel(size=options.shape)).argmax(1)
        path.append(options[path[0], picked])
    return w[np.array(path[1:])]


def importance_chains(
    log_density: LogDensity, explored: Array, rng: np.random.Generator
) -> Iterator[Array]:
    """Runs of shape (chains, draws, k), each from a better mixture than the last.

    `explored` (n, k) are rough draws from the posterior, whose core should have a width near one.
    """
    cloud = _LINEAR_REACH * np.arcsinh(rng.permutation(explored)[:_CLOUD] / _LINEAR_REACH)
    for attempt in range(_ATTEMPTS):
        for _ in range(_ROUNDS):
            proposal = _mixture(cloud, rng)
            cloud = _walk(log_density, proposal, cloud, 1, _ROUND_TRIES, rng)[0]
        run = _walk(log_density, proposal, cloud[:_CHAINS], _STEPS, _TRIES * (1 + attempt), rng)
        yield _stretched(run.swapaxes(0, 1))
