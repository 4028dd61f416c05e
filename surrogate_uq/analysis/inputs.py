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
    """A SciPy distribution for each input, or a number that holds it fixed.

    `correlation` joins them by a Gaussian copula: it is the correlation of their normal scores,
    in the order of `marginals`.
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
        """Uniform points (n, d), carried to this distribution."""
        if self.correlation is not None:
            scores = special.ndtri(points) @ np.linalg.cholesky(self.correlation).T
            points = special.ndtr(scores).clip(1e-16, 1 - 1e-16)
        pairs = zip(self.marginals.values(), points.T, strict=True)
        return np.column_stack([quantiles(marginal, u) for marginal, u in pairs])

    def sample(self, n: int, random_state: RandomState = 0) -> Array:
        """`n` evenly spread points (scrambled Sobol), of shape (n, inputs)."""
        rng = np.random.default_rng(resolve_seed(random_state))
        return self.from_unit_cube(sobol_points(rng, n, len(self.marginals)))

    def for_model(self, model: Surrogate) -> Self:
        """In the model's column order: by name if the model has names, and as given otherwise."""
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
