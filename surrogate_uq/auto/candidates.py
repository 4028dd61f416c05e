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

_LARGE_ROWS = 1500
_EXACT_UP_TO_ROWS = 12_000
_DEEP_FROM_ROWS, _DEEP_ROWS_PER_INPUT = 20, 5
_VARYING_NOISE_FROM_ROWS = 50
_VISIBLE_NOISE = 0.01  # as a share of the output's variance
_WIDE_RANGE = 100  # of the largest positive output over the smallest
_FITS = 2.5  # a candidate is affordable if the budget holds this many of its fits


class Candidate(NamedTuple):
    name: str
    model: Surrogate
    cost: float = 1.0  # roughly the seconds of one fit on two cores


def _is_noisy(x: Tensor, y: Tensor, rng: np.random.Generator) -> bool:
    x, y = (snap(Scaling.of(columns).standardise(columns)) for columns in (x, y))
    return any(pilot_fit(x, column, rng).noise_variance > _VISIBLE_NOISE for column in y.T[:4])


def default_candidates(
    x: Tensor, y: Tensor, budget: float, try_log: bool, rng: np.random.Generator
) -> list[Candidate]:
    """In order of preference. If none is affordable, the cheapest."""
    rows, outputs = y.shape
    exact = outputs * (1 + 1.5e-6 * min(rows, MOST_SEARCH_ROWS) ** 2 + 1.5e-11 * rows**3)
    sparse = outputs * (6 + 4e-5 * rows)
    found = []
    if rows <= _EXACT_UP_TO_ROWS:
        found.append(Candidate("ExactGP", ExactGP(), exact))
    else:
        found.append(Candidate("SparseGP (2048 points)", SparseGP(2048), 3 * sparse))
    if rows > _LARGE_ROWS:
        deep = 0.014 * minibatch_steps(rows)
        found.append(Candidate("DeepGP", DeepGP(inference="minibatch"), deep))
        found.append(Candidate("SparseGP", SparseGP(), sparse))
    else:
        found.append(Candidate("ExactGP (Matérn 5/2)", ExactGP("matern52"), 0.4 * exact))
        if rows >= max(_DEEP_FROM_ROWS, _DEEP_ROWS_PER_INPUT * x.shape[1]):
            deep = outputs * (1 + 0.02 * min(rows, 300) + 2.5e-6 * rows**2)
            found.append(Candidate("DeepGP", DeepGP(inference="sampled"), deep))
    if _VARYING_NOISE_FROM_ROWS <= rows <= MOST_SEARCH_ROWS and _is_noisy(x, y, rng):
        found.append(Candidate("ExactGP (varying noise)", ExactGP(noise="varying"), 1.6 * exact))
    if try_log and y.min() > 0 and (y.amax(0) > _WIDE_RANGE * y.amin(0)).any():
        name, model, cost = found[0]
        found.append(Candidate(f"{name} of the log", BoundedOutput(model), cost))
    affordable = [candidate for candidate in found if _FITS * candidate.cost <= budget]
    return affordable or [min(found, key=lambda candidate: candidate.cost)]
