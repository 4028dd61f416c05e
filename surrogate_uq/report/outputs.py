"""One output at a time, whether a result holds one or many."""

from collections.abc import Sequence
from dataclasses import replace

from surrogate_uq.analysis.scores import Validation
from surrogate_uq.models.estimate import Estimate

MOST_CHARTED = 8
_PER_RUN = ("observed", "mean", "std", "pit", "pointwise_crps", "pointwise_nlpd")


def by_output(validation: Validation, names: Sequence[str]) -> dict[str, Validation]:
    """Split a validation into one for each output."""
    rows = len(validation.rows)
    return {
        name: replace(
            validation,
            **{key: getattr(validation, key).reshape(rows, -1)[:, k] for key in _PER_RUN},
        )
        for k, name in enumerate(names)
    }


def of_output(estimate: Estimate, column: int, axes: int) -> Estimate:
    """One output of an estimate that has `axes` axes before its outputs axis, if it has that."""
    return estimate[..., column] if estimate.value.ndim > axes else estimate
