"""The models worth comparing on given data."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from surrogate_uq.core.scaling import Scaling, snap
from surrogate_uq.core.surrogate import Surrogate
from surrogate_uq.models.bounded.estimator import BoundedOutput
from surrogate_uq.models.deep.estimator import DeepGP
from surrogate_uq.models.deep.minibatch.inference import minibatch_steps
from surrogate_uq.models.exact.estimator import ExactGP
from surrogate_uq.models.exact.hyperparameters import MOST_SEARCH_ROWS
from surrogate_uq.models.exact.pilot import pilot_fit
from surrogate_uq.models.sparse.estimator import SparseGP

_LARGE_ROWS = 1500  # past this, sparse and minibatch models replace a second exact GP and sampling
_EXACT_UP_TO_ROWS = 12_000  # where one covariance matrix takes over a gigabyte
_MANY_INDUCING = 2048  # points of the sparse GP that then takes the exact GP's place
_DEEP_FROM_ROWS, _DEEP_ROWS_PER_INPUT = 20, 5  # fewer runs say too little about a hidden layer
_VARYING_NOISE_FROM_ROWS = 50  # fewer runs say too little about how the noise changes
_VISIBLE_NOISE = 0.01  # of the output's variance, which is a tenth of its standard deviation
_NOISE_CHECKED_OUTPUTS = 4  # each costs a quick fit
_WIDE_RANGE = 100  # the largest positive output over the smallest, from which a log is tried
_FITS_IN_BUDGET = 2.5  # one fold and the final fit, with some to spare

# The cost model gives rough seconds for one fit on two cores. It only decides which candidates are
# worth starting; the clock is checked as they run. These are costs relative to a default model:
_ONE_KERNEL_COST, _VARYING_NOISE_COST, _MANY_INDUCING_COST = 0.4, 1.6, 3
_SECONDS_PER_MINIBATCH = 0.014


def _exact_seconds(rows: int) -> float:
    """A fixed part, the search for hyperparameters on a subset, and factorising all the rows."""
    return 1 + 1.5e-6 * min(rows, MOST_SEARCH_ROWS) ** 2 + 1.5e-11 * rows**3


def _sparse_seconds(rows: int) -> float:
    """A fixed part for the search, and passes over all the rows."""
    return 6 + 4e-5 * rows


def _sampled_deep_seconds(rows: int) -> float:
    """A fixed part, one that levels off at 300 rows, and one for each pair of rows."""
    return 1 + 0.02 * min(rows, 300) + 2.5e-6 * rows**2


class Candidate(NamedTuple):
    name: str
    model: Surrogate
    cost: float = 1.0  # roughly the seconds of one fit on two cores


def _is_noisy(x: Tensor, y: Tensor, rng: np.random.Generator) -> bool:
    x, y = (snap(Scaling.of(columns).standardise(columns)) for columns in (x, y))
    fits = (pilot_fit(x, column, rng) for column in y.T[:_NOISE_CHECKED_OUTPUTS])
    return any(fit.noise_variance > _VISIBLE_NOISE for fit in fits)


def default_candidates(
    x: Tensor, y: Tensor, budget: float, try_log: bool, rng: np.random.Generator
) -> list[Candidate]:
    """In order of preference. If none is affordable, the cheapest."""
    rows, outputs = y.shape
    exact, sparse = outputs * _exact_seconds(rows), outputs * _sparse_seconds(rows)
    found = []
    if rows <= _EXACT_UP_TO_ROWS:
        found.append(Candidate("ExactGP", ExactGP(), exact))
    else:
        name = f"SparseGP ({_MANY_INDUCING} points)"
        found.append(Candidate(name, SparseGP(_MANY_INDUCING), _MANY_INDUCING_COST * sparse))
    if rows > _LARGE_ROWS:
        deep = _SECONDS_PER_MINIBATCH * minibatch_steps(rows)
        found.append(Candidate("DeepGP", DeepGP(inference="minibatch"), deep))
        found.append(Candidate("SparseGP", SparseGP(), sparse))
    else:
        found.append(
            Candidate("ExactGP (Matérn 5/2)", ExactGP("matern52"), _ONE_KERNEL_COST * exact)
        )
        if rows >= max(_DEEP_FROM_ROWS, _DEEP_ROWS_PER_INPUT * x.shape[1]):
            deep = outputs * _sampled_deep_seconds(rows)
            found.append(Candidate("DeepGP", DeepGP(inference="sampled"), deep))
    if _VARYING_NOISE_FROM_ROWS <= rows <= MOST_SEARCH_ROWS and _is_noisy(x, y, rng):
        cost = _VARYING_NOISE_COST * exact
        found.append(Candidate("ExactGP (varying noise)", ExactGP(noise="varying"), cost))
    if try_log and y.min() > 0 and (y.amax(0) > _WIDE_RANGE * y.amin(0)).any():
        name, model, cost = found[0]
        found.append(Candidate(f"{name} of the log", BoundedOutput(model), cost))
    affordable = [each for each in found if _FITS_IN_BUDGET * each.cost <= budget]
    return affordable or [min(found, key=lambda candidate: candidate.cost)]
