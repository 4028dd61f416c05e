"""Which inputs drive a failure probability.

An input's share is the Kullback-Leibler divergence of its distribution given failure from its usual
one, over the sum for all inputs. Unlike the direction to a design point, it sees failure on both
sides of an input, several failure regions and categorical inputs, and needs no more evaluations.
"""

import numpy as np
from scipy import sparse, special

from surrogate_uq.analysis.inputs import Inputs
from surrogate_uq.analysis.reliability.sampling import FailureSample
from surrogate_uq.core.estimate import Estimate

_EDGES = np.arange(-6, 6.1, 0.5)  # of the bins of each input's normal score
_PATHS = 64  # enough to show how sure the shares are


def importance(sample: FailureSample, inputs: Inputs) -> Estimate | None:
    """The shares of those sampled functions that fail anywhere, if several do."""
    terms = sample.chances[:_PATHS] * sample.weights
    terms = terms[terms.sum(1) > 0]
    if len(terms) < 2:
        return None
    terms /= terms.sum(1, keepdims=True)
    scores, divergences = sample.scores, []
    if inputs.correlation is not None:
        scores = scores @ np.linalg.cholesky(inputs.correlation).T
    usual = np.diff(special.ndtr(np.r_[-np.inf, _EDGES, np.inf]))
    rows, squares = np.arange(len(scores)), np.square(terms)
    for bins in _EDGES.searchsorted(scores).T:
        member = sparse.csr_array((np.ones(len(rows)), (rows, bins)), (len(rows), len(usual)))
        given = terms @ member
        # A histogram of weighted points overstates the divergence by about this (Miller, 1955).
        bias = ((squares @ member) * (1 - given) / np.where(given > 0, 2 * given, 1)).sum(1)
        divergences.append((special.rel_entr(given, usual).sum(1) - bias).clip(0))
    found = np.transpose(divergences)
    found = found[found.any(1)]
    if len(found) < 2:
        return None
    return Estimate.from_draws(found / found.sum(1, keepdims=True), inputs.names)
