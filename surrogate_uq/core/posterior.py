"""A model's prediction at given points."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from surrogate_uq.core.estimate import tail_probability
from surrogate_uq.core.options import require_count
from surrogate_uq.core.process import Process
from surrogate_uq.core.result import Result
from surrogate_uq.numerics.mixture import Mixture
from surrogate_uq.numerics.random import RandomState, normal, resolve_seed
from surrogate_uq.numerics.tensors import Array, row_blocks, to_numpy, to_tensor
from surrogate_uq.records import record

_TYPICAL_COMPONENTS = 64  # of a mixture, assumed in sizing the blocks of rows
_CACHED_VALUES = 2**24  # per array; blocks past this are computed again for each statistic


@record("posterior")
@dataclass(frozen=True, eq=False, repr=False)
class Posterior(Result):
    """The distribution of a model's outputs at given points.

    It comes from `model.posterior(X)`, and is not constructed directly. Results have shape
    (n, *output_shape), as the training outputs had. They are computed on demand, in blocks of rows,
    and no covariance between points is formed.

    Attributes
    ----------
    mean, variance, std : ndarray
        The moments at each point.
    shape : tuple of int
        (n, *output_shape).
    process : Process
        The fitted distribution over functions.
    x : Tensor
        The points, as `process` takes them.
    noise : bool
        Whether the model's own noise is included.
    output_shape : tuple of int
        That of one point's output: (), (outputs,) or a grid.
    seed : int
        Of the samples, unless another is given.
    added_noise_std : Tensor or None
        Noise that the caller gave, of shape (n, outputs) or (n, 1).

    Examples
    --------
    >>> import numpy as np
    >>> import surrogate_uq as suq
    >>> X = np.linspace(0, 3, 12)[:, None]
    >>> model = suq.ExactGP("rbf", hyperparameters="map").fit(X, np.sin(X[:, 0]))
    >>> posterior = model.posterior([[1.0], [2.0]])
    >>> posterior.mean.round(2)
    array([0.84, 0.91])
    >>> low, high = posterior.interval(0.95)
    >>> bool((low < high).all())
    True
    >>> posterior.sample(5).shape
    (5, 2)
    """

    process: Process
    x: Tensor
    noise: bool
    output_shape: tuple[int, ...]
    seed: int
    added_noise_std: Tensor | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """(n, *output_shape)."""
        return (len(self.x), *self.output_shape)

    @cached_property
    def _cache(self) -> dict[int, Mixture]:
        return {}

    def _blocks(self) -> Iterator[tuple[slice, Mixture]]:
        width = _TYPICAL_COMPONENTS * int(np.prod(self.output_shape))
        for rows in row_blocks(self.x, width, getattr(self.process, "block_rows", 16)):
            block = self._cache.get(rows.start)
            if block is None:
                block = marginals_of(self, rows)
                if (len(self._cache) + 1) * block.means.numel() <= _CACHED_VALUES:
                    self._cache[rows.start] = block
            yield rows, replace(block)  # a copy, so that what it caches is not kept

    def _collect(self, statistics: Callable[[Mixture, slice], list[Tensor]]) -> list[Array]:
        results: list[Array] = []
        for rows, block in self._blocks():
            parts = statistics(block, rows)
            results = results or [np.empty(self.shape) for _ in parts]
            for result, part in zip(results, parts, strict=True):
                result[rows] = to_numpy(part).reshape(-1, *self.output_shape)
        return results

    def _score(self, score: Callable[[Mixture, Tensor], Tensor], y: ArrayLike) -> Array:
        values = to_tensor(to_numpy(y), self.x.device)
        if values.ndim and values.shape != self.shape:
            raise ValueError(f"y must have shape {self.shape}, not {tuple(values.shape)}")
        values = values.expand(self.shape).reshape(len(self.x), -1)
        return self._collect(lambda block, rows: [score(block, values[rows])])[0]

    @cached_property
    def _moments(self) -> list[Array]:
        return self._collect(lambda block, _: [block.mean, block.variance])

    @property
    def mean(self) -> Array:
        """The mean at each point."""
        return self._moments[0]

    @property
    def variance(self) -> Array:
        """The variance at each point."""
        return self._moments[1]

    @property
    def std(self) -> Array:
        """The standard deviation at each point."""
        return np.sqrt(self.variance)

    def quantile(self, q: float) -> Array:
        """The value that each output stays below with probability `q`.

        Parameters
        ----------
        q : float
            A probability between 0 and 1.

        Returns
        -------
        ndarray
            One value for each point and output.
        """
        if not 0 < q < 1:
            raise ValueError(f"q must be between 0 and 1, not {q!r}")
        return self._collect(lambda block, _: [block.quantile(q)])[0]

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """The central interval at each point.

        Parameters
        ----------
        level : float, default 0.95
            The probability inside it.

        Returns
        -------
        low, high : ndarray
            Its ends.
        """
        tail = tail_probability(level)
        low, high = self._collect(lambda block, _: [block.quantile(tail), block.quantile(1 - tail)])
        return low, high

    def cdf(self, y: ArrayLike) -> Array:
        """The probability of a value at or below `y`.

        Parameters
        ----------
        y : array_like
            A number, or an array of the posterior's shape.

        Returns
        -------
        ndarray
            One value for each point and output.
        """
        return self._score(lambda block, at: block.cdf(at), y)

    def log_prob(self, y: ArrayLike) -> Array:
        """The log density of `y`, at each point on its own.

        Parameters
        ----------
        y : array_like
            A number, or an array of the posterior's shape.

        Returns
        -------
        ndarray
            One value for each point and output.
        """
        return self._score(lambda block, at: block.log_prob(at), y)

    def crps(self, y: ArrayLike) -> Array:
        """The continuous ranked probability score of `y`, in its units; lower is better.

        Parameters
        ----------
        y : array_like
            A number, or an array of the posterior's shape.

        Returns
        -------
        ndarray
            One value for each point and output.
        """
        return self._score(lambda block, at: block.crps(at), y)

    @cached_property
    def _stream(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    def sample(self, count: int = 1, random_state: RandomState = None) -> Array:
        """Joint draws at all the points.

        Parameters
        ----------
        count : int, default 1
            How many.
        random_state : int or Generator, optional
            By default, successive calls continue one stream that the model's seed starts.

        Returns
        -------
        ndarray of shape (count, *shape)
            The draws, with the correlations between points.
        """
        require_count("count", count)
        own = random_state is None
        rng = self._stream if own else np.random.default_rng(resolve_seed(random_state))
        with torch.no_grad():
            draws = self.process.draw(count, rng)
            values = draws.observe(self.x, rng) if self.noise else draws.values(self.x)
            if self.added_noise_std is not None:
                values = values + self.added_noise_std * normal(rng, values.shape, values)
        return to_numpy(values).reshape(count, *self.shape)

    def __repr__(self) -> str:
        noisy = self.noise or self.added_noise_std is not None
        return f"Posterior(of {'observations' if noisy else 'the function'}, shape={self.shape})"


def marginals_of(posterior: Posterior, rows: slice) -> Mixture:
    """The distribution at some of its points, with any noise that the caller gave."""
    with torch.no_grad():
        mixture = posterior.process.marginals(posterior.x[rows], posterior.noise)
    added = posterior.added_noise_std
    return mixture if added is None else mixture.with_noise(added[rows] ** 2)
