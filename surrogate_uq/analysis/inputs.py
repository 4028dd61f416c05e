"""The distribution of a simulator's inputs."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import special
from sklearn.utils.validation import check_is_fitted

from surrogate_uq.core.marginals import quantiles
from surrogate_uq.core.surrogate import Surrogate
from surrogate_uq.numerics.random import RandomState, resolve_seed, sobol_points
from surrogate_uq.numerics.tensors import Array
from surrogate_uq.records import record


def _checked_correlation(correlation: Any, size: int) -> Array:
    matrix = np.array(correlation, dtype=np.float64)
    if matrix.shape != (size, size):
        raise ValueError(f"correlation must have shape ({size}, {size}), not {matrix.shape}")
    if not (np.allclose(matrix, matrix.T) and np.allclose(np.diag(matrix), 1)):
        raise ValueError("correlation must be symmetric, with ones on its diagonal")
    if np.linalg.eigvalsh(matrix)[0] <= 1e-12:
        raise ValueError(
            "correlation must be positive definite; these values contradict each other"
        )
    return matrix


@record("inputs")
@dataclass(frozen=True, eq=False)
class Inputs:
    """The joint distribution of a simulator's inputs.

    Analyses also accept a plain dict of distributions; this class adds correlation and sampling.

    Parameters
    ----------
    marginals
        For each input's name, a SciPy distribution, or a number that holds it fixed.
    correlation
        The correlation matrix of the inputs' normal scores (a Gaussian copula), in the order of
        `marginals`. By default the inputs are independent.

    Attributes
    ----------
    names : tuple of str
        The inputs, in order.
    independent : bool
        Whether no two inputs are correlated.

    Examples
    --------
    >>> import numpy as np, surrogate_uq as suq
    >>> from scipy import stats
    >>> marginals = {"load": stats.norm(100, 10), "span": stats.norm(5, 0.1)}
    >>> X = suq.Inputs(marginals, correlation=[[1, 0.8], [0.8, 1]]).sample(1024)
    >>> print(X.mean(0).round(), np.corrcoef(X.T)[0, 1].round(1))
    [100.   5.] 0.8
    """

    marginals: Mapping[str, Any]
    correlation: Array | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "marginals", dict(self.marginals))
        for name, marginal in self.marginals.items():
            try:
                valid = all(np.isfinite(quantiles(marginal, np.array([0.1, 0.5, 0.9]))))
            except (TypeError, ValueError):
                valid = False
            if not valid:
                raise ValueError(
                    f"input {name!r} needs a number or a SciPy distribution with valid parameters, "
                    "such as scipy.stats.norm(0, 1)"
                )
        if self.correlation is not None:
            matrix = _checked_correlation(self.correlation, len(self.marginals))
            object.__setattr__(self, "correlation", matrix)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.marginals)

    @property
    def independent(self) -> bool:
        return self.correlation is None or not np.triu(self.correlation, 1).any()

    def from_unit_cube(self, points: Array) -> Array:
        """Turn uniform points into points of this distribution.

        Parameters
        ----------
        points
            Of shape (n, inputs), strictly between 0 and 1.

        Returns
        -------
        ndarray of shape (n, inputs)
        """
        if self.correlation is not None:
            scores = special.ndtri(points) @ np.linalg.cholesky(self.correlation).T
            points = special.ndtr(scores).clip(1e-16, 1 - 1e-16)
        pairs = zip(self.marginals.values(), points.T, strict=True)
        return np.column_stack([quantiles(marginal, u) for marginal, u in pairs])

    def sample(self, n: int, random_state: RandomState = 0) -> Array:
        """Draw evenly spread points, from a scrambled Sobol sequence.

        Parameters
        ----------
        n
            The number of points.
        random_state
            The seed of the scrambling.

        Returns
        -------
        ndarray of shape (n, inputs)
        """
        rng = np.random.default_rng(resolve_seed(random_state))
        return self.from_unit_cube(sobol_points(rng, n, len(self.marginals)))

    def for_model(self, model: Surrogate) -> Self:
        """Put the inputs in a model's column order.

        Parameters
        ----------
        model
            A fitted model. If its inputs have no names, the order stays as it was given.

        Returns
        -------
        Inputs
        """
        check_is_fitted(model)
        wanted = model.input_names_
        if set(wanted) == set(self.names):
            order = [self.names.index(name) for name in wanted]
            matrix = None if self.correlation is None else self.correlation[np.ix_(order, order)]
            marginals = {name: self.marginals[name] for name in wanted}
            return replace(self, marginals=marginals, correlation=matrix)
        if hasattr(model, "feature_names_in_") or len(wanted) != len(self.names):
            raise ValueError(
                f"the model's inputs are {list(wanted)}, but distributions were given for "
                f"{list(self.names)}"
            )
        return self


def as_distribution(inputs: Any, model: Surrogate) -> Inputs | None:
    """`inputs` in the model's column order, or None if they are samples."""
    if isinstance(inputs, Mapping):
        inputs = Inputs(inputs)
    return inputs.for_model(model) if isinstance(inputs, Inputs) else None


def independent_inputs(inputs: Any, model: Surrogate, analysis: str) -> Inputs:
    """`inputs` in the model's column order, for an analysis that varies them one at a time."""
    distribution = as_distribution(inputs, model)
    if distribution is None or not distribution.independent:
        cause = "samples may be dependent" if distribution is None else "these are correlated"
        raise ValueError(
            f"{analysis} need independent inputs, and {cause}: an input's own share of the output "
            "is not defined when it moves with others. Give one distribution per input, without "
            "correlation"
        )
    return distribution
