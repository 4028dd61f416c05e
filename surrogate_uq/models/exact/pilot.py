"""A quick stationary fit, which tells a richer model what matters and where to start."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.kernels.ard import ArdModel
from surrogate_uq.kernels.low_rank import SmoothBasis
from surrogate_uq.models.exact.evidence import Evidence
from surrogate_uq.models.exact.hyperparameters import find_mode
from surrogate_uq.numerics.random import permutation

_ROWS = 400  # few enough for the search to take a single stage
_NOISE_REACH, _NOISE_FUNCTIONS = 1.0, 12  # a smooth basis: noise shows only in many runs together


class Pilot(NamedTuple):
    lengthscales: Tensor  # (d,)
    noise_variance: float


def pilot_fit(x: Tensor, y: Tensor, rng: np.random.Generator) -> Pilot:
    """A Matérn 5/2 GP on a few hundred of the standardised rows."""
    rows = permutation(rng, len(x), x)[:_ROWS]
    evidence = Evidence(ArdModel(("matern52",), x), x[rows], y[rows], torch.ones_like(x[rows, :1]))
    mode = find_mode(evidence, rng, restarts=2).vector
    return Pilot(mode[:-1].exp(), float(mode[-1].exp() * evidence.signal_variance(mode[None])))


def with_varying_noise(evidence: Evidence, rng: np.random.Generator) -> Evidence:
    """The same model, with a low-rank GP for the log of its noise variance.

    Noise may follow an input that the mean ignores, so all inputs count alike.
    """
    alike = torch.ones_like(evidence.x[0])
    basis = SmoothBasis.of(evidence.x, alike, _NOISE_REACH, _NOISE_FUNCTIONS, rng)
    return replace(evidence, noise_basis=basis)
