"""What every estimator here shares: device, seed, input checks and all-or-nothing fits."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, check_is_fitted
from torch import Tensor

from surrogate_uq.numerics.random import RandomState, resolve_seed
from surrogate_uq.numerics.tensors import Array, resolve_device, to_numpy, to_tensor


def finite_array(values: Any, name: str, allow_nan: bool = False, table: bool = False) -> Array:
    """The user's `values` as float64 numbers, in any shape unless they must be a 2-D `table`."""
    finite = "allow-nan" if allow_nan else True
    shape = {"ensure_2d": table, "allow_nd": not table}
    array = to_numpy(values)
    return check_array(array, dtype=np.float64, ensure_all_finite=finite, input_name=name, **shape)


class Model(BaseEstimator):
    """Subclasses take `device="cpu"` and `random_state=0` in their constructor."""

    device: str | torch.device
    random_state: RandomState

    seed_: int
    notices_: list[str]  # what the fit found worth saying, in sentences

    @contextmanager
    def _fitting(self) -> Iterator[np.random.Generator]:
        """Start a fit from a clean state. If it fails, the earlier fit is still there."""
        before = dict(vars(self))
        try:
            for name in before:
                if name.endswith("_"):
                    delattr(self, name)
            resolve_device(self.device)
            self.seed_ = resolve_seed(self.random_state)
            self.notices_ = []
            enabled = torch.is_grad_enabled()  # leaving inference mode would turn it on
            with torch.inference_mode(False), torch.set_grad_enabled(enabled):
                yield np.random.default_rng(self.seed_)
        except BaseException:
            self.__dict__ = before
            raise

    def archived_params(self) -> dict[str, Any]:
        """The constructor's arguments, as an archive holds them.

        Returns
        -------
        dict
            As `get_params`, with the device as text and the seed that the fit used.
        """
        seed = getattr(self, "seed_", self.random_state)
        return self.get_params(deep=False) | {"device": str(self.device), "random_state": seed}

    def _seed(self, random_state: RandomState) -> int:
        return self.seed_ if random_state is None else resolve_seed(random_state)

    def _tensor(self, values: Any) -> Tensor:
        return to_tensor(values, resolve_device(self.device))

    def _coded(self, X: Any) -> Any:
        """`X` with numbers in the place of any levels."""
        return X

    def checked_inputs(self, X: Any, *, allow_nan: bool = False) -> Tensor:
        """Check inputs against those of the fit.

        Parameters
        ----------
        X : array, tensor or DataFrame of shape (n, d)
            The inputs. A DataFrame's columns are matched by name, if the model was fitted on one.
        allow_nan : bool, default False
            Whether missing values are allowed.

        Returns
        -------
        Tensor of shape (n, d)
            In float64, on the model's device. A tensor that was given stays differentiable.
        """
        if not hasattr(self, "seed_"):
            check_is_fitted(self)
        plain = type(X) is np.ndarray and X.dtype == np.float64 and X.ndim == 2
        if plain and len(X) and X.shape[1] == self.n_features_in_ and np.isfinite(X).all():
            return self._tensor(self._coded(X))  # the checks below take longer than a prediction
        names = getattr(self, "feature_names_in_", None)
        if names is not None and hasattr(X, "columns"):
            if missing := [name for name in names if name not in X.columns]:
                raise ValueError(f"X lacks the columns {missing}; it has {list(X.columns)}")
            X = X[list(names)]
        checked = finite_array(self._coded(to_numpy(X)), "X", allow_nan, table=True)
        if checked.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {checked.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input"
            )
        if isinstance(X, Tensor):
            return X.to(resolve_device(self.device), torch.float64)
        return self._tensor(checked)
