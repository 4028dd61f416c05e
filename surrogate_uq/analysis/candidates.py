"""The models worth comparing on data of a given size."""

from typing import NamedTuple

from surrogate_uq.models.exact_gp import ExactGP
from surrogate_uq.models.sparse_gp import SparseGP
from surrogate_uq.models.surrogate import Surrogate
from surrogate_uq.numerics.hyperparameters import MOST_SEARCH_ROWS

_SPARSE_FROM_ROWS = 1500
_EXACT_UP_TO_ROWS = 12_000
_FITS = 3  # a candidate is affordable if the budget holds this many of its fits


class Candidate(NamedTuple):
    name: str
    model: Surrogate
    cost: float = 1.0  # roughly the seconds of one fit on two cores


def default_candidates(rows: int, outputs: int, budget: float) -> list[Candidate]:
    """In order of preference. If none is affordable, the cheapest."""
    exact = outputs * (1 + 2e-6 * min(rows, MOST_SEARCH_ROWS) ** 2 + 1.5e-11 * rows**3)
    sparse = outputs * (6 + 4e-5 * rows)
    found = []
    if rows <= _EXACT_UP_TO_ROWS:
        found.append(Candidate("ExactGP", ExactGP(), exact))
        found.append(Candidate("ExactGP (Matérn 5/2)", ExactGP("matern52"), 0.4 * exact))
    if rows < _SPARSE_FROM_ROWS:
        found.append(Candidate("ExactGP (RBF)", ExactGP("rbf"), 0.4 * exact))
    else:
        if rows > _EXACT_UP_TO_ROWS:
            found.append(Candidate("SparseGP (2048 points)", SparseGP(2048), 3 * sparse))
        found.append(Candidate("SparseGP", SparseGP(), sparse))
    if rows > _EXACT_UP_TO_ROWS:
        found.append(Candidate("SparseGP (256 points)", SparseGP(256), sparse / 2))
    affordable = [candidate for candidate in found if _FITS * candidate.cost <= budget]
    return affordable or [min(found, key=lambda candidate: candidate.cost)]
