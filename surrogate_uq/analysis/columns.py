"""Any model as a function from rows of numbers to columns of outputs, with fields flattened."""

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.core.columns import Column, Columns
from surrogate_uq.core.expansion import ExpandedValues
from surrogate_uq.core.paths import Paths
from surrogate_uq.core.points import Points
from surrogate_uq.core.surrogate import Surrogate
from surrogate_uq.numerics.tensors import Array, map_rows, to_numpy

Output = str | int | tuple[int, ...] | None  # a name, a number, or a place on a field's grid
_BLOCK_VALUES = 2**22  # of the posterior's moments, held at once: 32 MB for each


def width(model: Surrogate) -> int:
    """How many columns the outputs have."""
    return math.prod(model.output_shape_)


def gives_field(model: Surrogate) -> bool:
    """Whether all the columns are one quantity, with one name."""
    return len(model.output_names_) < width(model)


def takes_field(model: Surrogate) -> bool:
    """Likewise for the inputs."""
    return len(model.input_names_) < model.n_features_in_


def named_column(names: Sequence[str], output: Output) -> int:
    """The place of the output that a name or a number stands for."""
    if output is None and len(names) == 1:
        return 0
    if output in names:
        return list(names).index(str(output))
    if isinstance(output, Integral) and 0 <= int(output) < len(names):
        return int(output)
    raise ValueError(f"output must name one of {list(names)!s:.200}, not {output!r}")


def output_column(model: Surrogate, output: Output) -> int:
    """As `named_column`, or for an index into the shape of the outputs."""
    shape = model.output_shape_
    if not (gives_field(model) or isinstance(output, tuple)):
        return named_column(model.output_names_, output)
    try:
        return int(np.ravel_multi_index(tuple(np.ravel(np.array(output))), shape))
    except (TypeError, ValueError):
        raise ValueError(
            f"output must be the index of one value in the shape {shape}, not {output!r}; for a "
            "summary of a field, such as its maximum, fit a model to that summary"
        ) from None


def column_name(model: Surrogate, column: int) -> str:
    if not gives_field(model):
        return model.output_names_[column]
    place = ", ".join(map(str, np.unravel_index(column, model.output_shape_)))
    return f"{model.output_names_[0]}[{place}]"


def require_named_inputs(model: Surrogate, analysis: str) -> None:
    if takes_field(model):
        raise ValueError(
            f"{analysis} needs a distribution for each input, and this model's input is a field; "
            "fit it on the numbers that generate the fields"
        )


def input_rows(model: Surrogate, X: Any) -> Array:
    """The user's `X`, checked and flattened."""
    return to_numpy(model.checked_inputs(X))


def as_inputs(model: Surrogate, rows: Array) -> Array:
    """The reverse of `input_rows`."""
    return rows.reshape(len(rows), *model.X_train_.shape[1:])


def plain_rows(columns: Columns, X: Array) -> list[dict[str, Any]]:
    """Coded rows as a simulator takes them: by name, with levels, integers and floats."""

    def plain(column: Column, x: Array) -> list[Any]:
        if column.kind == "categorical":
            return column.decode(x)
        return [int(v) if column.kind == "integer" and v.is_integer() else v for v in x.tolist()]

    values = [plain(column, x) for column, x in zip(columns, X.T, strict=True)]
    return [dict(zip(columns.names, row, strict=True)) for row in zip(*values, strict=True)]


def training_data(model: Surrogate) -> tuple[Array, Array]:
    """(runs, inputs) and (runs, columns)."""
    runs = len(model.X_train_)
    return model.X_train_.reshape(runs, -1), model.y_train_.reshape(runs, -1)


def moments(
    model: Surrogate,
    rows: Array,
    columns: Sequence[int],
    noise: bool = False,
    fidelity: float | None = None,
) -> tuple[Array, Array]:
    """The posterior mean and variance, each (rows, columns), without holding all the others."""
    blocks, count = [], math.ceil(len(rows) * width(model) / _BLOCK_VALUES)
    for block in np.array_split(rows, min(count, len(rows))):
        posterior = model.posterior(as_inputs(model, block), noise, fidelity=fidelity)
        both = posterior.mean, posterior.variance
        blocks.append([each.reshape(len(block), -1)[:, columns] for each in both])
    mean, variance = np.concatenate(blocks, 1)
    return mean, variance


def path_values(
    paths: Paths, rows: Array, columns: Sequence[int], fidelity: float | None = None
) -> Array:
    """Likewise the values of sample paths, (paths, rows, columns)."""
    values, model, chosen = paths.draws.values, paths.model, list(columns)

    def block(x: Tensor) -> Tensor:
        if isinstance(values, ExpandedValues):
            return values.expansion(x).outputs(chosen)
        return values(x)[..., chosen]

    with torch.no_grad():
        x = model.pack(Points(as_inputs(model, rows), fidelity=fidelity))
        return to_numpy(map_rows(block, x, len(paths) * paths.width, dim=1, at_least=64))
