"""The one interface of every regression model: fit, predict, posterior, sample paths."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from types import MappingProxyType
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import MultiOutputMixin, RegressorMixin, clone
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from surrogate_uq.core.columns import Columns, Levels, encoded, frame_levels, frame_names
from surrogate_uq.core.estimate import Estimate
from surrogate_uq.core.inspection import Inspectable
from surrogate_uq.core.model import Model
from surrogate_uq.core.options import require_count
from surrogate_uq.core.paths import Paths
from surrogate_uq.core.points import Extra, Points
from surrogate_uq.core.posterior import Posterior
from surrogate_uq.core.process import Process
from surrogate_uq.core.support import Support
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


class Surrogate(Inspectable, MultiOutputMixin, RegressorMixin, Model, ABC):
    """A scikit-learn regressor that, once fitted, is a distribution over functions.

    This is the base class of every regression model. A subclass stores its options in `__init__`,
    `device` and `random_state` among them, and implements `_fit`, which returns a `Process`.
    Prediction, sample paths and every analysis then work on it.

    Attributes
    ----------
    X_train_, y_train_ : ndarray
        The training runs.
    input_names_, output_names_ : tuple of str
        The names of the columns, from a DataFrame or Series if one was given.
    columns_ : Columns
        Each input's kind, levels and scale. It turns DataFrames into arrays such as `X_train_`, in
        which levels are codes, and back.
    output_shape_ : tuple of int
        The shape of one run's output: () for one-dimensional `y`.
    hyperparameters_ : dict of str to Estimate
        What the fit learned, in the units of the data.
    notices_ : list of str
        What the fit found worth saying, in sentences.
    seed_ : int
        The seed that the fit used.
    process_ : Process
        The fitted distribution over functions, on tensors.

    Examples
    --------
    >>> import numpy as np
    >>> import surrogate_uq as suq
    >>> X = np.linspace(0, 3, 12)[:, None]
    >>> model = suq.ExactGP("rbf", hyperparameters="map").fit(X, np.sin(X[:, 0]))
    >>> isinstance(model, suq.Surrogate)
    True
    >>> model.predict([[1.0]]).round(2)
    array([0.84])
    >>> model.extrapolating([[1.0], [5.0]]).tolist()
    [False, True]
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
    levels_: Mapping[str, Levels] = MappingProxyType({})  # of the categorical inputs

    @cached_property
    def columns_(self) -> Columns:
        return Columns.of_runs(self.input_names_, self.X_train_, self.levels_)

    @cached_property
    def region_(self) -> Support:
        return Support.of(self._tensor(self.X_train_), self.columns_, self.process_.mean)

    @abstractmethod
    def _fit(self, x: Tensor, y: Tensor, rng: np.random.Generator) -> Process:
        """Learn from (n, d) inputs and (n, p) outputs, and fill `hyperparameters_`."""

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from runs.

        Parameters
        ----------
        X : array, tensor or DataFrame of shape (n, d)
            The inputs. A DataFrame's text, category and boolean columns are categorical.
        y : array, tensor, Series or DataFrame of shape (n,) or (n, outputs)
            The outputs.

        Returns
        -------
        self
            The fitted model. If the fit fails, any earlier fit is kept.
        """
        with self._fitting() as rng:
            self.process_ = self._fit(*self._take_data(X, y), rng)
        return self

    def fit_like(self, other: "Surrogate", outputs: Array | None = None) -> Self:
        """Fit to the training data of another model, under its column names and levels.

        Parameters
        ----------
        other : Surrogate
            The model whose runs are shared.
        outputs : ndarray, optional
            Outputs to use in place of its own.

        Returns
        -------
        self
            The fitted model. If the fit fails, any earlier fit is kept.
        """
        with self._fitting() as rng:
            x, y = self._take_data(other.X_train_, other.y_train_ if outputs is None else outputs)
            self.X_train_ = other.X_train_  # one copy, in memory and in an archive
            if outputs is None:
                self.y_train_ = other.y_train_
            self.input_names_, self.output_names_ = other.input_names_, other.output_names_
            self.levels_ = dict(other.levels_)
            if hasattr(other, "feature_names_in_"):
                self.feature_names_in_ = other.feature_names_in_
            self.process_ = self._fit(x, y, rng)
        return self

    def _take_data(self, X: Any, y: Any) -> tuple[Tensor, Tensor]:
        self.levels_ = frame_levels(X)
        if self.levels_:
            X = encoded(X, frame_names(X), self.levels_)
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

    def _coded(self, X: Any) -> Any:
        return encoded(X, self.input_names_, self.levels_)

    def _report(self, output: str, estimates: dict[str, Estimate]) -> None:
        """Add one output's hyperparameters. With several outputs, its name comes first."""
        prefix = f"{output}." if len(self.output_names_) > 1 else ""
        self.hyperparameters_ |= {prefix + name: value for name, value in estimates.items()}

    def pack(self, points: Points) -> Tensor:
        """Check the user's points, and turn them into the tensor that `process_` takes.

        Parameters
        ----------
        points : Points
            The inputs, with any of the model's `extras`.

        Returns
        -------
        Tensor
            One row for each point, on the model's device.
        """
        points.require_only(self.extras, self)
        x = self.checked_inputs(points.inputs)
        return self._with_extras(x, points).packed() if self.extras else x

    def _with_extras(self, x: Tensor, given: Points) -> Points:
        """A model that has `extras` checks those given, and adds them to `x` as tensors."""
        raise NotImplementedError

    def posterior(
        self,
        X: Any,
        noise: bool | ArrayLike = True,
        *,
        order: Any = None,
        low_fidelity: Any = None,
        fidelity: Any = None,
    ) -> Posterior:
        """The predictive distribution at each row of `X`.

        Parameters
        ----------
        X : array, tensor or DataFrame of shape (n, d)
            The inputs. A DataFrame's columns are matched by name, if the model was fitted on one.
        noise : bool or array_like, default True
            True gives the distribution of a new observation, and False that of the function itself.
            Standard deviations (a number, or one per row) give observations with that noise.
        order : array_like, optional
            For a `DerivativeGP`: how often to differentiate along each input. By default, values.
        low_fidelity : array_like, optional
            For a `FieldSurrogate` that was fitted with them: the cheap model's outputs at `X`.
        fidelity : array_like, optional
            For a `MultiFidelityGP`: the level, or one for each row. By default, the finest.

        Returns
        -------
        Posterior
            Its moments, intervals, scores and samples are computed when they are asked for.
        """
        x = self.pack(Points(X, order, low_fidelity, fidelity)).detach().clone()
        if isinstance(noise, bool | np.bool_):
            return Posterior(self.process_, x, bool(noise), self.output_shape_, self.seed_)
        std = self._tensor(noise_stds(noise, len(x), *(self.output_shape_ or (1,))))
        return Posterior(self.process_, x, False, self.output_shape_, self.seed_, std)

    def predict(
        self,
        X: Any,
        return_std: bool = False,
        *,
        order: Any = None,
        low_fidelity: Any = None,
        fidelity: Any = None,
    ) -> Any:
        """The posterior mean at each row of `X`.

        Parameters
        ----------
        X : array, tensor or DataFrame of shape (n, d)
            The inputs. A DataFrame's columns are matched by name, if the model was fitted on one.
        return_std : bool, default False
            Whether to give the standard deviation of a new observation too.
        order : array_like, optional
            For a `DerivativeGP`: how often to differentiate along each input. By default, values.
        low_fidelity : array_like, optional
            For a `FieldSurrogate` that was fitted with them: the cheap model's outputs at `X`.
        fidelity : array_like, optional
            For a `MultiFidelityGP`: the level, or one for each row. By default, the finest.

        Returns
        -------
        mean : ndarray of shape (n, *output_shape_)
            The prediction.
        std : ndarray of the same shape
            Only with `return_std`.
        """
        if return_std:
            posterior = self.posterior(X, order=order, low_fidelity=low_fidelity, fidelity=fidelity)
            return posterior.mean, posterior.std
        x = self.pack(Points(X, order, low_fidelity, fidelity)).detach()
        return to_numpy(self.process_.mean(x)).reshape(len(x), *self.output_shape_)

    def sample_paths(self, count: int = 64, random_state: RandomState = None) -> Paths:
        """Draw whole functions from the posterior.

        Parameters
        ----------
        count : int, default 64
            How many.
        random_state : int or Generator, optional
            By default the model's seed is used, so each call gives the same functions.

        Returns
        -------
        Paths
            A callable that evaluates all of them.
        """
        check_is_fitted(self)
        require_count("count", count)
        return Paths(copy.copy(self), count, self._seed(random_state))

    def extrapolating(self, X: Any) -> NDArray[np.bool_]:
        """Whether each row of `X` lies outside the region that the training runs cover.

        Parameters
        ----------
        X : array, tensor or DataFrame of shape (n, d)
            The inputs. A DataFrame's columns are matched by name, if the model was fitted on one.

        Returns
        -------
        ndarray of bool, of shape (n,)
            True outside the runs' box, in a hole inside it, far from the plane on which correlated
            inputs lie, or where the design hides curvature or an interaction. An input counts by
            how much it matters.
        """
        return to_numpy(self.outside(self.checked_inputs(X)))

    def outside(self, x: Tensor) -> Tensor:
        """`extrapolating` on tensors, without checks. A model with its own rule overrides this.

        Parameters
        ----------
        x : Tensor of shape (n, d)
            Inputs from `checked_inputs`.

        Returns
        -------
        Tensor of bool, of shape (n,)
        """
        return self.region_.outside(x)

    def for_rows(self, rows: NDArray[np.intp]) -> Self:
        """An unfitted copy, to be fitted on some of the training rows.

        Give it `columns_.decode(X_train_[rows])`, which keeps every level of a categorical input.

        Parameters
        ----------
        rows : ndarray of int
            Positions in the training data.

        Returns
        -------
        Surrogate
            The copy. Options that have a value for each row keep those of `rows`.
        """
        unfitted, noise = clone(self), self.noise_of_rows(rows)
        return unfitted if noise is True else unfitted.set_params(noise=noise)

    def noise_of_rows(self, rows: NDArray[np.intp]) -> bool | Array:
        """The `noise` argument of `posterior` that describes some of the training rows.

        Parameters
        ----------
        rows : ndarray of int
            Positions in the training data.

        Returns
        -------
        bool or ndarray
            Their standard deviations, if the model was given one for each row; otherwise True.
        """
        noise: Any = to_numpy(getattr(self, "noise", None))
        per_row = np.ndim(noise) > 0 and len(noise) > 1
        return np.asarray(noise, dtype=np.float64)[rows] if per_row else True
