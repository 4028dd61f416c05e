"""The one interface of every regression model: fit, predict, posterior, sample paths."""

import copy
from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import MultiOutputMixin, RegressorMixin, clone
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from surrogate_uq.core.estimate import Estimate
from surrogate_uq.core.model import Model
from surrogate_uq.core.options import require_count
from surrogate_uq.core.paths import Paths
from surrogate_uq.core.points import Extra, Points
from surrogate_uq.core.posterior import Posterior
from surrogate_uq.core.process import Process
from surrogate_uq.core.support import outside_data
from surrogate_uq.numerics.random import RandomState
from surrogate_uq.numerics.tensors import Array, to_numpy


def noise_stds(noise: Any, rows: int, *output_shape: int, where: Any = True) -> Array:
    """Standard deviations as (rows, output values), checked `where` they are needed.

    They are a number, a vector over the rows, or an array that broadcasts to (rows, *output_shape).
    """
    shape = (rows, *output_shape)
    try:
        std = np.asarray(to_numpy(noise), dtype=np.float64)
        std = std.reshape(-1, *[1] * len(output_shape)) if std.ndim == 1 else std
        std = np.broadcast_to(std, shape)
    except (TypeError, ValueError):
        std = np.full(shape, np.nan)
    if isinstance(noise, bool) or not (np.isfinite(std) & (std >= 0)).all(where=where):
        raise ValueError(
            f"noise must be a standard deviation of 0 or more: a number, one for each of the "
            f"{rows} rows, or an array of shape {shape}; got {noise!r:.60}"
        )
    return std.reshape(rows, -1)


def _output_names(y: Any, shape: tuple[int, ...]) -> tuple[str, ...]:
    if hasattr(y, "columns"):
        return tuple(map(str, y.columns))
    if shape:
        return tuple(f"y{k}" for k in range(shape[0]))
    name = getattr(y, "name", None)
    return (name if isinstance(name, str) else "y",)


class Surrogate(MultiOutputMixin, RegressorMixin, Model, ABC):
    """A scikit-learn regressor that, once fitted, is a distribution over functions.

    A model implements `_fit`. Inputs are arrays, tensors or DataFrames.
    """

    extras: ClassVar[tuple[Extra, ...]] = ()  # what a row may carry besides its inputs

    feature_names_in_: NDArray[Any]  # only after a fit on a DataFrame
    X_train_: Array
    y_train_: Array
    input_names_: tuple[str, ...]
    output_names_: tuple[str, ...]
    output_shape_: tuple[int, ...]  # () for one-dimensional y
    hyperparameters_: dict[str, Estimate]  # in the user's units
    process_: Process

    @abstractmethod
    def _fit(self, x: Tensor, y: Tensor, rng: np.random.Generator) -> Process:
        """Learn from (n, d) inputs and (n, p) outputs, and fill `hyperparameters_`."""

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from inputs of shape (n, d) and outputs of shape (n,) or (n, outputs)."""
        with self._fitting() as rng:
            self.process_ = self._fit(*self._take_data(X, y), rng)
        return self

    def fit_like(self, other: "Surrogate", outputs: Array | None = None) -> Self:
        """Fit to the training data of `other`, or to other `outputs`, under its column names."""
        with self._fitting() as rng:
            x, y = self._take_data(other.X_train_, other.y_train_ if outputs is None else outputs)
            self.X_train_ = other.X_train_  # one copy, in memory and in an archive
            if outputs is None:
                self.y_train_ = other.y_train_
            self.input_names_, self.output_names_ = other.input_names_, other.output_names_
            if hasattr(other, "feature_names_in_"):
                self.feature_names_in_ = other.feature_names_in_
            self.process_ = self._fit(x, y, rng)
        return self

    def _take_data(self, X: Any, y: Any) -> tuple[Tensor, Tensor]:
        inputs, outputs = validate_data(
            self, to_numpy(X), to_numpy(y), dtype=np.float64, multi_output=True, y_numeric=True
        )
        self.X_train_, self.y_train_ = np.array(inputs), np.array(outputs, dtype=np.float64)
        default_names = [f"x{k}" for k in range(inputs.shape[1])]
        self.input_names_ = tuple(getattr(self, "feature_names_in_", default_names))
        self.output_shape_ = outputs.shape[1:]
        self.output_names_ = _output_names(y, self.output_shape_)
        self.hyperparameters_ = {}
        return self._tensor(inputs), self._tensor(self.y_train_.reshape(len(inputs), -1))

    def pack(self, points: Points) -> Tensor:
        """The user's points, checked, as the tensor that `process_` takes."""
        points.require_only(self.extras, self)
        x = self.checked_inputs(points.inputs)
        return self._with_extras(x, points).packed() if self.extras else x

    def _with_extras(self, x: Tensor, given: Points) -> Points:
        """A model that has `extras` checks those given, and adds them to `x` as tensors."""
        raise NotImplementedError

    def posterior(
        self, X: Any, noise: bool | ArrayLike = True, *, order: Any = None, low_fidelity: Any = None
    ) -> Posterior:
        """The distribution of a new observation at each row of `X`.

        `noise=False` gives that of the function itself. Standard deviations (a number, or one
        per row) give that of observations with this noise. `known` is whatever else the model
        needs to know of the points, such as a FieldSurrogate's `low_fidelity` outputs.
        """
        x = self.pack(Points(X, order, low_fidelity)).detach().clone()
        if isinstance(noise, bool | np.bool_):
            return Posterior(self.process_, x, bool(noise), self.output_shape_, self.seed_)
        std = self._tensor(noise_stds(noise, len(x), *(self.output_shape_ or (1,))))
        return Posterior(self.process_, x, False, self.output_shape_, self.seed_, std)

    def predict(
        self, X: Any, return_std: bool = False, *, order: Any = None, low_fidelity: Any = None
    ) -> Any:
        """The posterior mean, and optionally the standard deviation of a new observation."""
        if return_std:
            posterior = self.posterior(X, order=order, low_fidelity=low_fidelity)
            return posterior.mean, posterior.std
        x = self.pack(Points(X, order, low_fidelity)).detach()
        return to_numpy(self.process_.mean(x)).reshape(len(x), *self.output_shape_)

    def sample_paths(self, count: int = 64, random_state: RandomState = None) -> Paths:
        """Functions drawn from the posterior. Without `random_state`, the model's seed is used."""
        check_is_fitted(self)
        require_count("count", count)
        return Paths(copy.copy(self), count, self._seed(random_state))

    def extrapolating(self, X: Any) -> NDArray[np.bool_]:
        """Whether each row of `X` lies outside the region that the training runs cover."""
        return to_numpy(outside_data(self.checked_inputs(X), self._tensor(self.X_train_)))

    def for_rows(self, rows: NDArray[np.intp]) -> Self:
        """An unfitted copy for these training rows: options given per row follow their rows."""
        unfitted, noise = clone(self), self.noise_of_rows(rows)
        return unfitted if noise is True else unfitted.set_params(noise=noise)

    def noise_of_rows(self, rows: NDArray[np.intp]) -> bool | Array:
        """The `noise` argument of `posterior` that describes these training rows."""
        noise: Any = to_numpy(getattr(self, "noise", None))
        per_row = np.ndim(noise) > 0 and len(noise) > 1
        return np.asarray(noise, dtype=np.float64)[rows] if per_row else True
