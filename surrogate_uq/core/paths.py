"""Functions drawn from a fitted model."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.core.expansion import BasisExpansion, ExpandedValues
from surrogate_uq.core.points import Points
from surrogate_uq.core.process import Draws
from surrogate_uq.numerics.tensors import Array, to_numpy
from surrogate_uq.records import record

if TYPE_CHECKING:
    from surrogate_uq.core.surrogate import Surrogate

MOST_PLAIN_OUTPUTS = 32  # more outputs than this are treated as one field


@record("paths")
@record("derivative_paths")  # some archives hold this name; the outer one is written
@dataclass(frozen=True, eq=False, repr=False)
class Paths:
    """Functions drawn from a fitted model's posterior.

    They come from `model.sample_paths()`. Call them on inputs: they are the same functions wherever
    and however often they are evaluated.

    Attributes
    ----------
    model : Surrogate
        A snapshot of the model. Fitting the original again does not change the paths.
    count : int
        The number of functions, which `len` gives too.
    seed : int
        With the model, it determines the functions.

    Examples
    --------
    >>> import numpy as np
    >>> import surrogate_uq as suq
    >>> X = np.linspace(0, 3, 12)[:, None]
    >>> model = suq.ExactGP("rbf", hyperparameters="map").fit(X, np.sin(X[:, 0]))
    >>> paths = model.sample_paths(8)
    >>> paths([[1.0], [5.0]]).shape
    (8, 2)
    >>> np.allclose(paths([[5.0]]), paths([[1.0], [5.0]])[:, 1:])
    True
    """

    model: "Surrogate"
    count: int
    seed: int

    @cached_property
    def draws(self) -> Draws:
        """The functions on (n, d) tensors, without validation."""
        with torch.no_grad():
            return self.model.process_.draw(self.count, np.random.default_rng(self.seed))

    def __call__(
        self, X: Any, *, order: Any = None, low_fidelity: Any = None, fidelity: Any = None
    ) -> Any:
        """Evaluate every function at each row of `X`.

        Parameters
        ----------
        X : array, tensor or DataFrame of shape (n, d)
            The inputs. A DataFrame's columns are matched by name, if the model was fitted on one.
        order : array_like, optional
            For a `DerivativeGP`: how often to differentiate along each input. By default, values.
        low_fidelity : array_like, optional
            For a `FieldSurrogate` that was fitted with them: the cheap model's outputs at `X`.
        fidelity : array_like, optional
            For a `MultiFidelityGP`: the level, or one for each row. By default, the finest.

        Returns
        -------
        ndarray or Tensor of shape (count, n, *output shape)
            A tensor if `X` is one, and then differentiable with respect to it.
        """
        x = self.model.pack(Points(X, order, low_fidelity, fidelity))
        values = self.draws.values(x).reshape(self.count, len(x), *self.model.output_shape_)
        return values if isinstance(X, Tensor) else to_numpy(values)

    @property
    def _expanded(self) -> ExpandedValues | None:
        values, outputs = self.draws.values, math.prod(self.model.output_shape_)
        if isinstance(values, ExpandedValues) and outputs > max(MOST_PLAIN_OUTPUTS, values.rank):
            return values
        return None

    @property
    def width(self) -> int:
        """The numbers that `compact` holds for each path and point."""
        return self._expanded.rank if self._expanded else math.prod(self.model.output_shape_)

    def compact(self, x: Tensor) -> Array | BasisExpansion:
        """The values, in a form whose size does not grow with paths × points × outputs.

        Parameters
        ----------
        x : Tensor
            Points from `model.pack`.

        Returns
        -------
        ndarray or BasisExpansion
            Of shape (count, n, *output shape). Only a large field gives an expansion.
        """
        if self._expanded:
            return self._expanded.expansion(x)
        return to_numpy(self.draws.values(x)).reshape(self.count, len(x), *self.model.output_shape_)

    def __len__(self) -> int:
        return self.count

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "draws"}

    def __repr__(self) -> str:
        return f"Paths({self.count} from {type(self.model).__name__})"
