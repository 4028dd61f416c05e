"""Guesses at where a response has a step or a kink, as starting values of the hidden units.

The numbers written into the starts only spread them over plausible shapes. They are no part of the
prior, and annealing moves every one of them.
"""

import numpy as np
from torch import Tensor

from surrogate_uq.kernels.families import FAMILIES
from surrogate_uq.models.deep.sampled.parameters import LayeredCovarianceModel
from surrogate_uq.models.exact.evidence import Evidence
from surrogate_uq.models.exact.pilot import Pilot
from surrogate_uq.numerics.linalg import cholesky, diagonal, inverse
from surrogate_uq.numerics.tensors import Array, to_numpy

KINDS = 4  # of surface: curved and flat contours of the output, oblique and axis-aligned planes
_SMOOTH_NOISE = 0.01  # of the GP whose misses hint at a narrow feature, as a share of its variance
_ALONG_AN_AXIS = 0.6  # the share of narrow starts that cut one input, as a threshold in it would


def _features(model: LayeredCovarianceModel, x: Tensor) -> Array:
    return np.c_[np.ones(len(x)), to_numpy(model.basis(x))]


def _contour(features: Array, y: Array, rng: np.random.Generator) -> Array:
    """Weights of a surface that parts the runs above some level from those below it."""
    ordered = np.sort(y)[len(y) // 20 : len(y) - len(y) // 20]
    gaps = np.diff(ordered) ** 2 + 1e-12  # a wide gap in the outputs hints at a jump
    above = y > rng.choice(ordered[:-1], p=gaps / gaps.sum())
    ridge = 10 ** rng.uniform(-3, -1) * np.eye(features.shape[1])
    weights = np.zeros(features.shape[1])
    for _ in range(6):  # Newton steps of logistic regression
        p = 0.5 + 0.5 * np.tanh(features @ weights / 2)
        hessian = (features.T * (p * (1 - p))) @ features + ridge
        weights -= np.linalg.solve(hessian, features.T @ (p - above) + ridge @ weights)
    return weights


def _axis_normal(linear: Array, rng: np.random.Generator) -> Array:
    """The normal of a plane across one input, chosen in proportion to its relevance."""
    relevance = linear.std(0) + 1e-12
    return np.eye(len(relevance))[rng.choice(len(relevance), p=relevance / relevance.sum())]


def _surface(kind: int, features: Array, y: Array, d: int, rng: np.random.Generator) -> Array:
    """Weights on (1, basis) of a function with unit spread over the runs."""
    weights = np.zeros(features.shape[1])
    if kind < 2:
        used = features.shape[1] if kind == 0 else 1 + d
        weights[:used] = _contour(features[:, :used], y, rng)
    else:
        axis = _axis_normal(features[:, 1 : 1 + d], rng)
        weights[1 : 1 + d] = rng.standard_normal(d) if kind == 2 else axis
        weights[0] = -np.quantile(features @ weights, rng.uniform(0.1, 0.9))
    return weights / max((features @ weights).std(), 1e-3)


def _misses(z: Tensor, y: Tensor) -> Array:
    """Each run's share of the squared, standardised leave-one-out errors of a smooth GP."""
    matrix = FAMILIES["matern52"](z, z)
    diagonal(matrix).add_(_SMOOTH_NOISE)
    precision = inverse(cholesky(matrix)[0])
    squares = to_numpy((precision @ y).square() / diagonal(precision)) + 1e-12
    return squares / squares.sum()


def _through_misses(features: Array, misses: Array, d: int, rng: np.random.Generator) -> Array:
    """As `_surface`, a plane that passes just beside one badly missed run, or beside several."""
    weights, linear = np.zeros(features.shape[1]), features[:, 1 : 1 + d]
    rows = rng.choice(len(linear), min(d, len(linear)), replace=False, p=misses)
    if rng.random() < _ALONG_AN_AXIS:
        weights[1 : 1 + d] = _axis_normal(linear, rng)
    else:
        span = linear[rows] - linear[rows[0]]
        any_way = rng.standard_normal(d)
        weights[1 : 1 + d] = any_way - np.linalg.pinv(span) @ (span @ any_way)
    weights /= max((features @ weights).std(), 1e-3)
    weights[0] = 0.01 * rng.standard_normal() - features[rows[0]] @ weights
    return weights


def candidate_starts(
    evidence: Evidence,
    model: LayeredCovarianceModel,
    pilot: Pilot,
    each: int,
    rng: np.random.Generator,
) -> Tensor:
    """(KINDS, each, k) vectors, by the kind of their first unit. Later units start weak."""
    x, y = evidence.x, to_numpy(evidence.y)
    features = _features(model, x)
    count, units, d = KINDS * each, model.units, model.inputs
    surfaces = np.array([_surface(k // each, features, y, d, rng) for k in range(count)])
    chosen = np.c_[np.arange(count), rng.integers(count, size=(count, units - 1))]
    shape = rng.integers(3, size=(count, units))  # a jump, a gentle warp or a kink
    later = 1.5 * (np.arange(units) > 0)

    vectors = evidence.prior[0].repeat(count, 1)
    part = model.parts(vectors)
    pieces = x.new_tensor(surfaces[chosen]).split([1, d, len(model.basis) - d], -1)
    for name, piece in zip(("offset", "linear", "curved"), pieces, strict=True):
        part[name][:] = piece
    part["log_curvature"][:] = 0
    part["log_softness"][:] = -2
    part["logit_power"][:] = x.new_tensor(np.where(shape == 1, -1, 2))[..., None]
    odd, even = 3.0 * (shape == 2) + later, 3.0 * (shape != 2) + later
    part["log_unit_lengthscale"][:] = x.new_tensor(np.c_[odd, even])
    longer = x.new_tensor(rng.uniform(0, 1.5, (count, 1)))
    part["log_input_lengthscale"][:] = pilot.lengthscales.log() + longer
    part["log_rough_weight"][:] = 1.0
    vectors[:, len(model.prior_mean)] = max(np.log(pilot.noise_variance + 1e-12) - 1, -5)
    return vectors.view(KINDS, each, -1)


def narrow_starts(
    evidence: Evidence,
    model: LayeredCovarianceModel,
    pilot: Pilot,
    others: Tensor,
    rng: np.random.Generator,
) -> Tensor:
    """The starts `others`, without noise and with a sharp, flat first unit beside missed runs."""
    x, vectors, d = evidence.x, others.clone(), model.inputs
    smooth, count = pilot.lengthscales.clamp_min(1.0), len(vectors)
    features, misses = _features(model, x), _misses(x / smooth, evidence.y)
    planes = x.new_tensor(
        np.array([_through_misses(features, misses, d, rng) for _ in range(count)])
    )
    part = model.parts(vectors)
    part["offset"][:, 0], part["linear"][:, 0] = planes[:, :1], planes[:, 1 : 1 + d]
    part["curved"][:, 0], part["log_curvature"][:, 0] = 0, -4
    part["log_softness"][:, 0] = x.new_tensor(rng.uniform(-5.5, -3.5, (count, 1)))
    part["logit_power"][:, 0] = 2
    part["log_unit_lengthscale"][:, 0], part["log_unit_lengthscale"][:, model.units] = 0, 3
    longer = x.new_tensor(rng.uniform(0, 0.75, (count, 1)))
    part["log_input_lengthscale"][:] = smooth.log() + longer
    vectors[:, len(model.prior_mean)] = -8
    return vectors
