"""The distribution of a model's outputs when its inputs are uncertain."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from surrogate_uq.analysis.inputs import as_distribution
from surrogate_uq.analysis.monte_carlo import (
    BATCHES,
    PATHS,
    affordable_points,
    batched_unit_points,
    path_estimate,
)
from surrogate_uq.models.estimate import Estimate
from surrogate_uq.models.options import require_count
from surrogate_uq.models.surrogate import Surrogate
from surrogate_uq.numerics.random import RandomState, normal, resolve_seed
from surrogate_uq.numerics.tensors import Array, to_numpy
from surrogate_uq.records import record

_POINTS = 2**13
_GIVEN_POINTS = 2**16  # samples are not evenly spread, so more of them are used
_DENSITY_BINS = 1024


@record("propagation")
@dataclass(frozen=True, eq=False, repr=False)
class Propagation:
    """Statistics of the outputs. Each is an Estimate, with one value for each output."""

    values: Array  # (paths, points) or (paths, points, outputs)
    output_names: tuple[str, ...]
    extrapolating: float  # the share of the input distribution outside the training runs
    seed: int

    def _estimate(self, statistic: Callable[[Array], Array], **options: Any) -> Estimate:
        labels = self.output_names if self.values.ndim == 3 else None
        return path_estimate(statistic, self.values, labels=labels, **options)

    @cached_property
    def mean(self) -> Estimate:
        return self._estimate(lambda values: values.mean(1))

    @cached_property
    def std(self) -> Estimate:
        return self._estimate(lambda values: values.std(1, ddof=1), bounds=(0, np.inf))

    @cached_property
    def variance(self) -> Estimate:
        return self._estimate(lambda values: values.var(1, ddof=1), bounds=(0, np.inf))

    def quantile(self, q: float) -> Estimate:
        """The value that the output stays below with probability `q`."""
        if not 0 < q < 1:
            raise ValueError(f"q must be between 0 and 1, not {q!r}")
        needed = round(2 / min(q, 1 - q))
        if needed > self.values.shape[1]:
            raise ValueError(
                f"the {q:g} quantile needs at least {needed:,} points, and there are "
                f"{self.values.shape[1]:,}; propagate again with a larger n"
            )
        return self._estimate(lambda values: np.quantile(values, q, axis=1))

    def probability_above(self, threshold: ArrayLike) -> Estimate:
        """The probability that the output exceeds `threshold` (a number, or one per output)."""
        return self._probability(np.greater, threshold)

    def probability_below(self, threshold: ArrayLike) -> Estimate:
        return self._probability(np.less, threshold)

    def _probability(self, compare: np.ufunc, threshold: ArrayLike) -> Estimate:
        level = np.asarray(threshold, dtype=np.float64)
        if level.shape not in ((), self.values.shape[2:]) or np.isnan(level).any():
            raise ValueError(f"threshold must be a number or one per output, not {threshold!r}")
        resolution = 1 / self.values.shape[1]  # no point past the threshold does not prove zero
        return self._estimate(
            lambda values: compare(values, level).mean(1), bounds=(0, 1), resolution=resolution
        )

    def expectation(self, f: Callable[[Array], ArrayLike]) -> Estimate:
        """E[f(y)]. `f` takes outputs of shape (n,) or (n, outputs) and returns n values or rows."""
        paths, points, *outputs = self.values.shape
        mapped = np.asarray(to_numpy(f(self.values.reshape(-1, *outputs).copy())), dtype=np.float64)
        if mapped.shape[:1] != (paths * points,):
            raise ValueError(f"f must return one value for each row; it gave shape {mapped.shape}")
        if not np.isfinite(mapped).all():
            raise ValueError(
                "f is not finite at some of the surrogate's outputs, which range from "
                f"{self.values.min():.4g} to {self.values.max():.4g}"
            )
        by_path = mapped.reshape(paths, points, *mapped.shape[1:])
        return path_estimate(lambda values: values.mean(1), by_path)

    def density(self, grid: ArrayLike) -> Estimate:
        """A kernel density estimate at `grid`, of shape (g,) or (g, outputs).

        It smooths over a width of about a tenth of the output's spread; the error bars are those
        of the smoothed density.
        """
        columns = np.atleast_3d(self.values)
        at = np.atleast_1d(np.asarray(grid, dtype=np.float64))
        at = np.broadcast_to(at.reshape(len(at), -1), (len(at), columns.shape[2]))
        densities = [_smoother(columns[..., k], at[:, k]) for k in range(columns.shape[2])]

        def statistic(values: Array) -> Array:
            stacked = np.stack([f(values[..., k]) for k, f in enumerate(densities)], -1)
            return stacked.reshape(*stacked.shape[:2], *self.values.shape[2:])

        return path_estimate(statistic, columns, bounds=(0, np.inf))

    def __repr__(self) -> str:
        return f"Propagation(mean={self.mean!r}, std={self.std!r})"


def _smoother(pooled: Array, grid: Array) -> Callable[[Array], Array]:
    """(paths, points) -> (paths, grid): a histogram of each path, smoothed by a Gaussian."""
    spread = min(pooled[0].std(), stats.iqr(pooled[0]) / 1.34) or pooled[0].std()
    width = max(0.6 * spread * pooled.shape[1] ** -0.2, 1e-12 * np.abs(pooled[0]).max(), 1e-150)
    low = max(pooled.min(), grid.min() - 6 * width) - width
    step = (max(min(pooled.max(), grid.max() + 6 * width), low) + width - low) / _DENSITY_BINS
    centres = low + step * (np.arange(_DENSITY_BINS) + 0.5)
    weights = stats.norm.pdf(grid, centres[:, None], max(width, step))

    def density(values: Array) -> Array:
        slots = _DENSITY_BINS + 2  # the first and last collect what lies far off the grid
        bins = np.floor((values - low) / step + 1).clip(0, slots - 1).astype(np.intp)
        bins += slots * np.arange(len(values))[:, None]
        counts = np.bincount(bins.ravel(), minlength=slots * len(values)).reshape(-1, slots)
        return counts[:, 1:-1] @ weights / values.shape[1]

    return density


def propagate(
    model: Surrogate,
    inputs: Any,
    *,
    n: int | None = None,
    paths: int = PATHS,
    noise: bool = False,
    random_state: RandomState = 0,
) -> Propagation:
    """Carry uncertain inputs through a fitted model.

    `inputs` is a dict of SciPy distributions, an `Inputs`, or a table of samples. `paths`
    functions are evaluated at `n` points; of more samples than that, a random subset is used.
    With `noise`, the statistics are those of observations and not of the underlying function.
    """
    require_count("paths", paths, minimum=2)
    distribution = as_distribution(inputs, model)
    seed = resolve_seed(random_state)
    rng = np.random.default_rng(seed)
    functions = model.sample_paths(paths, rng)
    if n is None:
        n = affordable_points(
            _POINTS if distribution else _GIVEN_POINTS, paths * len(model.output_names_)
        )
    require_count("n", n, minimum=2 * BATCHES)
    if distribution:
        unit = batched_unit_points(rng, n, model.n_features_in_)
        x = model.points(distribution.from_unit_cube(unit))
    else:
        x = model.points(inputs).detach()
        require_count("the number of samples", len(x), minimum=2 * BATCHES)
        x = x[rng.permutation(len(x))[:n].tolist()]
    values = functions.draws.values(x)
    if noise:
        values = values + functions.draws.noise_std(x) * normal(rng, values.shape, values)
    shaped = to_numpy(values).reshape(paths, len(x), *model.output_shape_)
    return Propagation(shaped, model.output_names_, float(model.extrapolating(x).mean()), seed)
