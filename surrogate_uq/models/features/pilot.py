"""A small, quick Gaussian process that tells which scales and which places of levels suit the runs.

Its kernel is 1 + (1 − w) RBF(s) + w Matérn52(s), of the squared distance

    s = Σₖ (xₖ − xₖ′)² / ℓₖ² + Σ_c (|E_c[l] − E_c[l′]|² + τ_c² [l ≠ l′])

between two runs with levels l and l′ of each categorical input c. E_c gives each level a place in a
few dimensions (Zhang, Tao, Chen and Apley, 2020), and τ_c is what every level has of its own. Each
column of E_c has a normal prior whose variance is learned, which switches off idle ones.

θ = (log 1/ℓ, log τ, logit w, log of the relative noise, the columns of each E_c). The matrices are
so small that NumPy is several times faster than torch.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, special

from surrogate_uq.numerics.tensors import Array

_NUGGET = 1e-10
_PRIOR_SUM = 0.01  # the signal variance as if from one earlier run of this square
_LOG_LENGTH_STD, _LOG_OWN_STD = 1.75, 2.5
_WEIGHT_PRIOR, _LOG_NOISE_PRIOR = (0.0, 4.0), (-14.0, 8.0)  # mean and standard deviation
_FIRST_LOG_NOISE = -5.0  # noise falls readily, but once tiny it has no gradient to rise by
_LEAST_SPREAD = 1e-3  # of a column of E
_TOLERANCE = 0.02  # two steps that each gain less end a search
_LONGEST_STEP = 3.0  # in a logarithm
_RETRIES = 8


class Solution(NamedTuple):
    """The algebra at one θ. A is the kernel matrix with its noise."""

    misfit: float  # the negative log likelihood, with the signal variance integrated out
    z: Array  # (n, coordinates)
    by_distance: Array  # ∂A/∂s
    by_weight: Array  # ∂A/∂logit w
    factor: Array  # of A
    alpha: Array  # A⁻¹y
    signal: float


class Fit(NamedTuple):
    """The mode of θ, and its Laplace approximation."""

    pilot: "Pilot"
    theta: Array
    prior_std: Array
    root: Array  # times its transpose, the covariance of θ
    score: float  # the negative log evidence

    def places(self, c: int) -> Array:
        """E_c: (levels, rank)."""
        columns = [self.theta[block] for k, block in self.pilot.blocks if k == c]
        return np.column_stack([np.empty((self.pilot.counts[c], 0)), *columns])

    def own(self, c: int) -> float:
        """τ_c."""
        return math.exp(self.theta[self.pilot.x.shape[1] + c])


@dataclass(frozen=True, eq=False)
class Pilot:
    x: Array  # (n, real inputs), standardised
    levels: NDArray[np.intp]  # (n, categorical inputs)
    counts: Sequence[int]  # of the levels of each
    y: Array  # (n,), standardised
    rank: int = 0  # the most columns of each E_c; two levels need none

    @cached_property
    def head(self) -> int:
        """The length of θ without the places."""
        return self.x.shape[1] + len(self.counts) + 2

    @cached_property
    def blocks(self) -> list[tuple[int, slice]]:
        """For each column of places, its input and its part of θ."""
        found, start = [], self.head
        for c, count in enumerate(self.counts):
            for _ in range(min(self.rank, count - 1) if count > 2 else 0):
                found.append((c, slice(start, start := start + count)))
        return found

    @cached_property
    def prior(self) -> tuple[Array, Array]:
        """The mean and standard deviation of θ. A fit replaces the latter for the places."""
        reach = -math.log(2 * math.sqrt(self.head - 2))
        prior = [(reach, _LOG_LENGTH_STD)] * self.x.shape[1]
        prior += [(reach - bool(self.rank), _LOG_OWN_STD)] * len(self.counts)
        prior += [_WEIGHT_PRIOR, _LOG_NOISE_PRIOR]
        prior += [(0.0, 1.0)] * sum(self.counts[c] for c, _ in self.blocks)
        mean, std = np.array(prior).T
        return mean, std

    def indicators(self, c: int) -> Array:
        """(n, levels), with a one for the level of each run."""
        return np.eye(self.counts[c])[self.levels[:, c]]

    @cached_property
    def _differ(self) -> list[Array]:
        return [(level[:, None] != level).astype(np.float64) for level in self.levels.T]

    def weight(self, theta: Array) -> float:
        """w."""
        return float(special.expit(theta[self.head - 2]))

    def projection(self, theta: Array) -> Array:
        """From `x` beside all the indicators, to points whose squared distances are s."""
        d, parts = self.x.shape[1], []
        for c, count in enumerate(self.counts):
            own = math.exp(theta[d + c]) / math.sqrt(2) * np.eye(count)
            parts.append(np.column_stack([*(theta[b] for k, b in self.blocks if k == c), own]))
        return np.asarray(linalg.block_diag(np.diag(np.exp(theta[:d])), *parts))

    def solve(self, theta: Array) -> Solution | None:
        """None if A is not positive definite."""
        n, d = self.x.shape
        places = (theta[block][self.levels[:, c]] for c, block in self.blocks)
        z = np.column_stack([self.x * np.exp(theta[:d]), *places])
        squares = np.square(z).sum(1)
        s = (squares[:, None] + squares - 2 * z @ z.T).clip(0)
        for c, differ in enumerate(self._differ):
            s += math.exp(2 * theta[d + c]) * differ
        w, r = self.weight(theta), np.sqrt(5 * s)
        smooth, decay = np.exp(-0.5 * s), np.exp(-r)
        rough = (1 + r + 5 / 3 * s) * decay
        matrix = 1 + (1 - w) * smooth + w * rough
        matrix.flat[:: n + 1] += math.exp(theta[self.head - 1]) + _NUGGET
        try:
            factor = linalg.cholesky(matrix, lower=True, check_finite=False)
        except linalg.LinAlgError:
            return None
        alpha = linalg.cho_solve((factor, True), self.y, check_finite=False)
        signal = (self.y @ alpha + _PRIOR_SUM) / (n + 1)
        misfit = (n + 1) / 2 * math.log(signal) + np.log(factor.diagonal()).sum()
        by_distance = -(1 - w) / 2 * smooth - 5 / 6 * w * (1 + r) * decay
        return Solution(
            misfit, z, by_distance, w * (1 - w) * (rough - smooth), factor, alpha, signal
        )

    def by_matrix(self, at: Solution) -> Array:
        """∂misfit/∂A."""
        inverse = linalg.cho_solve((at.factor, True), np.eye(len(self.y)), check_finite=False)
        return np.asarray(0.5 * (inverse - np.outer(at.alpha, at.alpha) / at.signal))

    def expand(self, theta: Array, at: Solution) -> tuple[Array, Array]:
        """The gradient of the misfit, and the average information, which stands for its Hessian.

        A lengthscale or a place moves one coordinate z by a vector u, so that s moves by
        2 (zᵢ − zⱼ)(uᵢ − uⱼ). All of them are thus served by a few matrix products.
        """
        (n, d), back, slope, alpha = self.x.shape, self.by_matrix(at), at.by_distance, at.alpha
        moved = np.repeat(range(at.z.shape[1]), [1] * d + [self.counts[c] for c, _ in self.blocks])
        u = np.hstack([at.z[:, :d], *(self.indicators(c) for c, _ in self.blocks)])
        z, a, pulls = at.z[:, moved.astype(np.intp)], alpha[:, None], back * slope
        gradient = 4 * (u * (z * pulls.sum(1)[:, None] - pulls @ z)).sum(0)
        shifts = u * (z * (slope @ a) - slope @ (z * a)) - z * (slope @ (u * a))
        shifts = 2 * (shifts + slope @ (z * u * a))  # ∂A/∂θ α

        others = [2 * math.exp(2 * theta[d + c]) * slope * m for c, m in enumerate(self._differ)]
        others += [at.by_weight, math.exp(theta[self.head - 1]) * np.eye(n)]
        gradient = np.r_[gradient[:d], [np.vdot(back, each) for each in others], gradient[d:]]
        shifts = np.column_stack([shifts[:, :d], *(each @ alpha for each in others), shifts[:, d:]])
        white = linalg.solve_triangular(at.factor, shifts, lower=True, check_finite=False)
        along = shifts.T @ alpha  # the part that a change of the signal variance would absorb
        information = white.T @ white - np.outer(along, along) / (at.signal * (n + 1))
        return gradient, information / (2 * at.signal)

    def fit(self, start: Array | None = None, std: Array | None = None, steps: int = 60) -> Fit:
        """Levenberg-Marquardt steps, each after an EM update of the priors of the places."""
        mean = self.prior[0]
        std = (self.prior[1] if std is None else std).copy()
        theta = (mean + math.log(2) if start is None else start).copy()
        if start is None:
            theta[self.head - 1] = _FIRST_LOG_NOISE
        while (at := self.solve(theta)) is None:
            theta[self.head - 1] += 2

        def cost(point: Array, solution: Solution | None) -> float:
            penalty = float(np.square((point - mean) / std).sum()) / 2
            return math.inf if solution is None else solution.misfit + penalty

        damping, slow = 1.0, 0
        gradient, information = self.expand(theta, at)
        for step in range(steps):
            if self.blocks and step > 1:
                variances = np.linalg.inv(information + np.diag(std**-2.0)).diagonal().clip(0)
                for _, block in self.blocks:
                    mean_square = np.mean(theta[block] ** 2 + variances[block])
                    std[block] = math.sqrt(mean_square + _LEAST_SPREAD**2)
            stiffness = np.r_[np.ones(self.head), (2 / std[self.head :]) ** 2]
            for _ in range(_RETRIES):
                curvature = information + np.diag(std**-2.0 + damping * stiffness)
                move = -np.linalg.solve(curvature, gradient + (theta - mean) / std**2)
                trial = theta + move / max(1, np.abs(move[: self.head]).max() / _LONGEST_STEP)
                gain = cost(theta, at) - cost(trial, there := self.solve(trial))
                if gain > 0:
                    break
                damping = max(4 * damping, 0.5)
            if there is None or not gain > 0:
                break
            theta, at, damping = trial, there, damping / 3
            gradient, information = self.expand(theta, at)
            if (slow := slow + 1 if gain < _TOLERANCE else 0) == 2:
                break
        gains, axes = np.linalg.eigh(information * np.outer(std, std))
        gains = 1 + gains.clip(0)
        score = cost(theta, at) + float(np.log(gains).sum()) / 2
        return Fit(self, theta, std, std[:, None] * (axes / np.sqrt(gains) @ axes.T), score)
