"""Curve registration: for each run, the warp of its coordinate that lines it up with the others.

A warp φ is linear between K knots, and beyond them. It takes the template's coordinate s to the
run's own, which spans [0, 1]. Runs are matched by their smoothed slopes q, scaled to unit norm, so
that levels and heights do not count, and sharp features count most. A search over all shifts and
stretches finds the right basin, and Gauss-Newton steps on ‖template − b · q(φ(s))‖² finish there.
"""

from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from scipy import fft, ndimage, signal

from surrogate_uq.numerics.tensors import Array

Family = Literal["shifted", "stretched", "shifted and stretched", "warped", "matched by landmarks"]

_LEAST_BLUR = 1.5  # grid steps: it hides where a shock falls between two points
_NOISE_IN_SLOPES = 0.05  # the share of their sum of squares that blurring may leave to noise
_LOG_STRETCH = 1.2  # the search covers stretches from 0.3 to 3.3
_STRETCHES = 15, 200  # the fewest and the most; their spacing follows the shortest wave
_UPSIDE_DOWN = 0.7  # how much a match counts if the feature has changed sign
_KNOTS = 4  # of a free warp, which follows a drifting frequency
_STIFFNESS = 0.01  # the share of the misfit that a unit change of slope at one knot costs
_PROMINENT, _MOST_LANDMARKS = 0.08, 8  # a landmark stands out by this share of the steepest slope
_LANDMARK_PLACES = 256  # at most, in the search; its cost grows with the square
_GAP_COST = 0.1  # for each squared logarithm of a gap's ratio; a landmark's best score is one
_STEPS, _DAMPING = 8, 0.05
_LEAST_SLOPE = 0.1
_EDGE = 4  # blurs, over which a run's weight rises from its ends


class Warps(NamedTuple):
    knots: Array  # (K,), in the template's coordinate
    places: Array  # (runs, K): φ at the knots

    def __call__(self, s: Array) -> Array:
        return self.places @ _hats(self.knots, s)

    def inverse(self, t: Array) -> Array:
        """(runs, len(t)), for `t` of shape (runs, any)."""
        return np.array([self.knots @ _hats(*each) for each in zip(self.places, t, strict=True)])

    def with_knots(self, knots: Array) -> "Warps":
        return Warps(knots, self(knots))

    def padded(self, count: int) -> "Warps":
        """The same warps, with further knots after the last."""
        added = self.knots[-1] + np.arange(1, count - len(self.knots) + 1) / count
        return self.with_knots(np.r_[self.knots, added])


def _hats(knots: Array, s: Array) -> Array:
    """(K, len(s)): the weights of linear interpolation, which continues past the ends."""
    left = (np.searchsorted(knots, s) - 1).clip(0, len(knots) - 2)
    share = (s - knots[left]) / (knots[left + 1] - knots[left])
    weights = np.zeros((len(knots), len(s)))
    weights[left, np.arange(len(s))], weights[left + 1, np.arange(len(s))] = 1 - share, share
    return weights


def _sampled(rows: Array, t: Array) -> Array:
    """Each row at its own places in [0, 1], and zero outside."""
    grid = np.linspace(0, 1, rows.shape[1])
    return np.array([np.interp(at, grid, row, 0, 0) for at, row in zip(t, rows, strict=True)])


class Registration:
    """`curves` are on an even grid over [0, 1], and `ends` (runs, 2) bound what each run has."""

    def __init__(self, curves: Array, ends: Array, noise: float) -> None:
        self._ends, self._size, self._blur = ends, curves.shape[1], _LEAST_BLUR
        while True:
            q = ndimage.gaussian_filter1d(
                curves - curves[:, :1], self._blur, order=1, mode="nearest"
            )
            of_noise = noise**2 / (4 * np.pi**0.5 * self._blur**3)
            if of_noise <= _NOISE_IN_SLOPES * np.mean(q**2) or self._blur > self._size / 32:
                break
            self._blur *= 1.5
        self._q = q / np.linalg.norm(q, axis=1, keepdims=True).clip(1e-300)

    @cached_property
    def _reference(self) -> int:
        """The run that is most typical in where its slopes lie, and in how fast they change."""
        q, t = self._q, np.linspace(0, 1, self._size)
        traits = np.column_stack([q**2 @ t, np.square(np.diff(q)).sum(1), np.ptp(self._ends, 1)])
        distance = np.abs(traits - np.median(traits, 0)) / (traits.std(0) + 1e-9)
        return int((distance.sum(1) + np.where(q.any(1), 0, np.inf)).argmin())

    @cached_property
    def _matches(self) -> tuple[Array, Array, Array, Array]:
        """The stretches; then by run and stretch, the best shift, its score, and no shift's."""
        q, size = self._q, self._size
        reference = q[self._reference]
        radians = np.linalg.norm(np.diff(reference)) * size  # of phase, from end to end
        count = int(np.clip(_LOG_STRETCH * radians, *_STRETCHES)) // 2 * 2 + 1
        stretches = np.exp(np.linspace(-_LOG_STRETCH, _LOG_STRETCH, count))
        found = np.empty((3, len(q), count))
        for k, stretch in enumerate(stretches):
            copy = np.interp(np.arange(0, size - 1, 1 / stretch), np.arange(size), reference)
            length = fft.next_fast_len(size + len(copy), real=True)
            spectrum = fft.rfft(q, length) * fft.rfft(copy / stretch**0.5, length).conj()
            scores = fft.irfft(spectrum, length)
            scores = np.maximum(scores, -_UPSIDE_DOWN * scores)
            lag = scores.argmax(1)
            shift = np.where(lag < size, lag, lag - length) / (size - 1)
            found[:, :, k] = shift, scores.max(1), scores[:, 0]
        return stretches, found[0], found[1], found[2]

    def _activity_quantiles(self, warps: Warps, levels: Array, floor: float) -> Array:
        s = self._template_grid(warps)
        activity = np.abs(_sampled(self._q, warps(s))).mean(0)
        total = np.cumsum(activity + floor * activity.mean() + 1e-300)
        return np.interp(levels, total / total[-1], s)

    def _template_grid(self, warps: Warps) -> Array:
        low, high = np.quantile(warps.inverse(self._ends), [0.1, 0.9], axis=0).diagonal()
        return np.linspace(low, high, int(np.clip(high - low, 0.5, 2) * self._size))

    def _refined(self, warps: Warps, free: Array, cost_of_bends: float) -> Warps:
        """The warps after moving along the rows of `free`."""
        q, s, places = self._q, self._template_grid(warps), warps.places
        change = np.gradient(q, 1 / (self._size - 1), axis=1)
        hats, lengths = _hats(warps.knots, s), np.diff(warps.knots)
        bends = np.diff(np.diff(np.eye(len(warps.knots)), axis=0) / lengths[:, None], axis=0)
        stiffness, moves = cost_of_bends * bends.T @ bends, free @ hats
        for _ in range(_STEPS):
            t = places @ hats
            inside = np.minimum(t - self._ends[:, :1], self._ends[:, 1:] - t)
            weight = (inside * self._size / (_EDGE * self._blur)).clip(0, 1)
            values = _sampled(q, t)
            signs = np.where(np.sum(values * values[self._reference] * weight, 1) < 0, -1, 1)
            template = (signs @ (weight * values)) / weight.sum(0).clip(1e-9)
            template /= max(float(np.linalg.norm(template)), 1e-300)
            squares = (weight * values**2).sum(1, keepdims=True).clip(1e-12)
            gain = (weight * values * template).sum(1, keepdims=True) / squares
            residual = template - gain * values
            slopes = (gain * _sampled(change, t))[:, None] * moves  # (runs, free, s)
            slopes -= (slopes @ (weight * values / squares)[..., None]) * values[:, None]
            normal = (slopes * weight[:, None]) @ slopes.mT + free @ stiffness @ free.T
            normal += np.eye(len(free)) * (_DAMPING * normal + 1e-3)
            pull = (slopes @ (weight * residual)[..., None])[..., 0] - places @ stiffness @ free.T
            places = places + np.linalg.solve(normal, pull[..., None])[..., 0] @ free
            steps = np.maximum(np.diff(places), _LEAST_SLOPE * lengths)
            places = np.cumsum(np.column_stack([places[:, 0], steps]), 1)
        return warps._replace(places=places)

    def _searched(self, family: Family) -> Warps:
        stretches, shifts, scores, unshifted = self._matches
        best = (unshifted if family == "stretched" else scores).argmax(1)
        best = np.where(scores.any(1) & (family != "shifted"), best, len(stretches) // 2)
        shift = shifts[np.arange(len(best)), best] * (family != "stretched")
        return Warps(np.array([0.0, 1.0]), np.column_stack([shift, shift + stretches[best]]))

    @cached_property
    def _affine(self) -> Warps:
        """Its knots lie on the feature, whose place is then the best known of its parameters."""
        warps = self._searched("shifted and stretched")
        warps = warps.with_knots(self._activity_quantiles(warps, np.array([0.2, 0.8]), 0))
        return self._refined(warps, np.array([[1.0, 1.0], [-1.0, 1.0]]), 0.0)

    def _by_landmarks(self) -> Warps | None:
        """Each steep part of the reference moves as a whole, and what lies between is stretched."""
        q = self._q
        steepness = np.abs(q[self._reference])
        peaks = signal.find_peaks(steepness, prominence=_PROMINENT * steepness.max())[0]
        if not 2 <= len(peaks) <= _MOST_LANDMARKS:
            return None
        widths = signal.peak_widths(steepness, peaks)[0]
        # On a root scale a weak feature counts too, and is not lost to a strong one.
        roots, index = np.sign(q) * np.abs(q) ** 0.5, np.arange(self._size)
        scores = []
        for peak, width in zip(peaks, widths, strict=True):
            offsets = np.arange(-int(width), int(width) + 1)
            window = np.interp(peak + offsets, index, roots[self._reference], 0, 0)
            match = ndimage.correlate1d(roots, window, mode="constant")
            energy = ndimage.correlate1d(roots**2, np.ones(len(window)), mode="constant")
            scores.append(2 * match / (energy + window @ window))
        step = -(-self._size // _LANDMARK_PLACES)
        found = step * _best_chains(np.stack(scores, 1)[..., ::step], np.diff(peaks) / step)
        gaps = np.r_[np.inf, np.minimum(np.diff(found).min(0), np.diff(peaks)), np.inf]
        reach = np.minimum(1.5 * widths[:, None], 0.4 * np.column_stack([gaps[:-1], gaps[1:]]))
        knots, places = (each[..., None] + reach * [-1, 1] for each in (peaks, found))
        warps = Warps(knots.ravel() / index[-1], places.reshape(len(q), -1) / index[-1])
        return self._refined(warps, np.repeat(np.eye(len(peaks)), 2, 1), 0.0)

    def warps(self, family: Family) -> Warps | None:
        """None if the curves do not suit the family."""
        if family == "shifted and stretched":
            return self._affine
        if family == "matched by landmarks":
            return self._by_landmarks()
        if family == "warped":
            knots = self._activity_quantiles(self._affine, np.linspace(0.02, 0.98, _KNOTS), 0.3)
            return self._refined(self._affine.with_knots(knots), np.eye(_KNOTS), _STIFFNESS)
        return self._refined(self._searched(family), np.array([[family == "shifted", 1.0]]), 0.0)


def _best_chains(scores: Array, gaps: Array) -> np.ndarray:
    """For each run, the rising places of its landmarks, by dynamic programming.

    They have the greatest sum of (runs, landmarks, places) scores, less a cost for each gap that
    differs from the usual one.
    """
    index = np.arange(scores.shape[2])
    apart = index[:, None] - index  # to, from
    ratios = np.log(apart.clip(1) / gaps[:, None, None])
    costs, chains = np.where(apart > 0, _GAP_COST * ratios**2, np.inf), []
    for run in scores:
        total, origins = run[0], []
        for score, cost in zip(run[1:], costs, strict=True):
            origins.append((total - cost).argmax(1))
            total = score + total[origins[-1]] - cost[index, origins[-1]]
        chain = [total.argmax()]
        for origin in reversed(origins):
            chain.append(origin[chain[-1]])
        chains.append(chain[::-1])
    return np.array(chains)
