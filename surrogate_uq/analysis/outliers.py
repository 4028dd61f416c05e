"""Finding the few runs that disagree with all the runs around them, as unconverged ones do.

A quick GP predicts each run from the others. The worst are set aside and the GP is fitted again,
since they spoil it. A run is an outlier only if nothing else explains its error: the flank of a
spike shows in its neighbours, a jump or heavy-tailed noise gives errors of all sizes, and a steep
tail is where the other runs point. Runs in the design's corners get the benefit of the doubt.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from surrogate_uq.core.scaling import Scaling, snap
from surrogate_uq.kernels.ard import ArdModel
from surrogate_uq.models.exact.evidence import Evidence
from surrogate_uq.models.exact.hyperparameters import find_mode
from surrogate_uq.models.exact.solver import DenseSolver
from surrogate_uq.numerics.linalg import inverse
from surrogate_uq.numerics.tensors import Array, to_numpy

Rows = NDArray[np.intp]

_FEWEST_RUNS, _RUNS_PER_INPUT = 20, 5  # on fewer, the others cannot vouch for a run
_MOST_OUTPUTS = 3  # a run that did not converge is wrong in most of its outputs
_SEARCH_ROWS, _BLOCK_ROWS, _MOST_BLOCKS = 200, 1000, 20  # the limits of the screen's cost
_MOST_SHARE = 0.06  # of the runs; more than a few are a feature of the simulator
_WORTH_A_LOOK = 3.5  # robust standard deviations, under the fit that the outliers spoil
_LEAST_SCORE, _GAP = 7.0, 3.0  # an outlier's error in standard deviations, and over any other run's
_GAUSSIAN_MARGIN = 1.2  # the largest of n Gaussian scores seldom passes √(2 log n) by this
_GAP_IN_NOISE = 5.0  # Student's t with 3 degrees of freedom leaves such a gap under 1% of the time
_LEAST_ERROR = 0.02  # of the output's spread; a smaller one bends nothing
_NEIGHBOURS, _AROUND = 3, 8  # the runs that are next to one, and those in its part of the design
_CLIFF = 3.0  # a fall of this many standard deviations of the output, between neighbours
_SAME_STEP = 0.1  # runs beyond one jump have errors this alike
_CORNER = 0.15  # the share of the runs, those that stick out most, that counts as the corners
_EXTREME = 0.05  # the share of the runs at each end that counts as the tail


class _Errors(NamedTuple):
    """Of predicting each run from the kept runs, less itself."""

    error: Array
    std: Array
    noise: float  # the part of that which is noise
    coordinates: Array  # the inputs over their lengthscales

    @property
    def scores(self) -> Array:
        return np.abs(self.error / self.std)


def _robust_std(scores: Array) -> float:
    return float(np.median(scores) / 0.6745)


class _Screen:
    """One output at standardised inputs."""

    def __init__(self, x: Tensor, y: Tensor, rng: np.random.Generator) -> None:
        self.x, self.y, self.rng, self.model = x, y, rng, ArdModel(("matern52",), x)

    def fit(self, left_out: Rows) -> None:
        kept = np.setdiff1d(np.arange(len(self.y)), left_out).tolist()
        self.standard = snap(Scaling.of(self.y[kept, None]).standardise(self.y[:, None]))[:, 0]
        x, y = self.x[kept[:_SEARCH_ROWS]], self.standard[kept[:_SEARCH_ROWS]]
        evidence = Evidence(self.model, x, y, torch.ones_like(x[:, :1]))
        vector = find_mode(evidence, self.rng, restarts=2).vector[None]
        theta, noise, _ = evidence.split(vector)
        self.signal, self.noise = float(evidence.signal_variance(vector)), float(noise)
        self.coordinates = to_numpy(self.x / theta.exp())
        solver = DenseSolver.of(self.model.covariance(theta), self.x, noise)
        self.precision = to_numpy(inverse(solver.factor)[0])

    def errors(self, left_out: Rows) -> _Errors:
        """Leaving runs out takes their block from the precision matrix P (a Schur complement)."""
        P, y = self.precision, to_numpy(self.standard)
        block, alpha = np.linalg.inv(P[np.ix_(left_out, left_out)]), P @ y
        through = P[:, left_out] @ block
        diagonal = P.diagonal() - (through * P[:, left_out]).sum(1)
        variance = 1 / diagonal.clip(np.finfo(float).tiny)
        variance[left_out] = block.diagonal()
        error = (alpha - through @ alpha[left_out]) * variance
        error[left_out] = block @ alpha[left_out]
        noise = math.sqrt(self.signal * self.noise)
        return _Errors(error, np.sqrt(self.signal * variance), noise, self.coordinates)

    def worst(self, count: int) -> Rows:
        """One at a time, since an outlier also spoils the predictions of its neighbours."""
        rows = np.empty(0, np.intp)
        for _ in range(count):
            scores = self.errors(rows).scores
            scores[rows] = -1
            rows = np.append(rows, scores.argmax())
        return rows


def _standing_apart(screen: _Screen, suspects: Rows) -> Rows:
    """The most of the suspects whose errors all far exceed those of the other runs."""
    ranked = suspects[np.argsort(-screen.errors(suspects).scores[suspects])]
    for count in range(len(ranked), 0, -1):
        scores = screen.errors(rows := ranked[:count]).scores
        if scores[rows].min() > max(_LEAST_SCORE, _GAP * np.delete(scores, rows).max()):
            return rows
    return ranked[:0]


def _nearest(points: Array, rows: Rows, count: int = _NEIGHBOURS) -> Rows:
    distances = np.square(points[rows, None] - points).sum(2)
    distances[np.arange(len(rows)), rows] = np.inf
    return np.asarray(distances.argsort(1)[:, :count])


def _exposure(x: Array) -> Array:
    """How far each run lies beyond all the others, in its own direction from the centre."""
    along = x / np.linalg.norm(x, axis=1, keepdims=True).clip(np.finfo(float).tiny) @ x.T
    own = along.diagonal().copy()
    np.fill_diagonal(along, -np.inf)
    return np.asarray(own - along.max(1))


def _is_real(found: _Errors, x: Array, y: Array, rows: Rows) -> bool:
    """Whether these runs look like a feature of the response, or of its noise."""
    others = np.setdiff1d(np.arange(len(y)), rows)
    scores, usual = found.scores[others], _robust_std(found.scores[others])
    reach = math.sqrt(2 * math.log(len(y))) + _GAUSSIAN_MARGIN
    heavy = scores.max() > min(reach * usual, found.scores[rows].max() / _GAP_IN_NOISE)
    if heavy and _GAP * found.noise > np.median(found.std):
        return True  # the noise has heavy tails
    # A feature may depend on inputs that the rest of the response ignores.
    nearest = np.hstack([_nearest(points, rows) for points in (found.coordinates, x)])
    exposure = _exposure(x)
    strained = others[scores >= max(_WORTH_A_LOOK * usual, np.sort(scores)[-2])]
    low, high = np.quantile(y[others], [_EXTREME, 1 - _EXTREME])
    error, predicted = found.error[rows], y[rows] - found.error[rows]
    alike = np.isin(nearest, rows) & (found.error[nearest] * error[:, None] > 0)
    as_wrong = ~np.isin(nearest, rows) & (_GAP * np.abs(found.error[nearest] / error[:, None]) > 1)
    real = (alike | as_wrong | np.isin(nearest, strained)).any(1)  # a spike, a kink or a jump
    real |= np.ptp(y[nearest], axis=1) > np.maximum(_CLIFF, np.abs(error))  # it is on a cliff
    around = found.error[_nearest(x, rows, _AROUND)]
    real |= np.isclose(around, error[:, None], rtol=_SAME_STEP, atol=0).any(1)  # beyond one jump
    real |= np.where(error > 0, predicted > high, predicted < low)  # a steep tail
    real |= found.std[rows] > _GAP * np.quantile(found.std[others], 0.9)  # no run is near
    real |= exposure[rows] > np.quantile(
        exposure, 1 - _CORNER
    )  # another regime may start in a corner
    return bool(real.mean() > 0.5)


def _of_output(x: Tensor, y: Tensor, rng: np.random.Generator) -> Rows:
    screen, none = _Screen(x, y, rng), np.empty(0, np.intp)
    screen.fit(none)
    scores = screen.errors(none).scores
    if scores.max() <= _WORTH_A_LOOK * _robust_std(scores):
        return none
    rows = screen.worst(1 + int(_MOST_SHARE * len(y)))
    for _ in range(2):  # the first fit lacks the hardest honest runs too, and so is too sure
        screen.fit(rows)
        if not len(rows := _standing_apart(screen, screen.worst(len(rows)))):
            return none
    found, standard = screen.errors(rows), to_numpy(screen.standard)
    if _is_real(found, to_numpy(x), standard, rows):
        return none
    return rows[np.abs(found.error[rows]) > _LEAST_ERROR]


def find_outliers(x: Tensor, y: Tensor, rng: np.random.Generator) -> Rows:
    """The positions of the outliers among runs with features (n, D) and outputs (n, p)."""
    x, values = snap(Scaling.of(x).standardise(x)), to_numpy(torch.cat([x, y], 1))
    _, first, copies = np.unique(values, axis=0, return_index=True, return_inverse=True)
    if len(first) < max(_FEWEST_RUNS, _RUNS_PER_INPUT * x.shape[1]):
        return np.empty(0, np.intp)
    blocks = np.array_split(rng.permutation(first), -(-len(first) // _BLOCK_ROWS))[:_MOST_BLOCKS]
    found = [
        block[_of_output(x[block.tolist()], column[block.tolist()], rng)]
        for column in y.T[Scaling.of(y).varies][:_MOST_OUTPUTS]
        for block in blocks
    ]
    return np.flatnonzero(np.isin(first[copies], np.concatenate([first[:0], *found])))
