"""Measurements to calibrate against, matched to a model's inputs and outputs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from surrogate_uq.analysis.columns import gives_field, require_named_inputs, width
from surrogate_uq.core.surrogate import Surrogate, noise_stds
from surrogate_uq.numerics.tensors import Array, to_numpy
from surrogate_uq.records import record

MOST_VALUES = 20_000  # a few hundred snapshots of them are held and factorised


def parameter_columns(model: Surrogate, names: tuple[str, ...]) -> list[int]:
    """Where the parameters stand among the inputs: by name, or last if the model has no names."""
    check_is_fitted(model)
    require_named_inputs(model, "calibrate")
    inputs = model.input_names_
    if names and set(names) <= set(inputs):
        return [inputs.index(name) for name in names]
    if hasattr(model, "feature_names_in_") or set(names) & set(inputs) or not names:
        raise ValueError(f"priors must name some of the inputs {list(inputs)}, not {list(names)}")
    if len(names) > len(inputs):
        raise ValueError(f"there are {len(names)} priors, and the model has {len(inputs)} inputs")
    return list(range(len(inputs) - len(names), len(inputs)))


def _is_table(values: Any) -> bool:
    return isinstance(values, Mapping) or hasattr(values, "columns")


def _matrix(values: Any, names: tuple[str, ...], what: str, gaps: bool = False) -> Array:
    """(rows, names), from columns by name or from an array. With `gaps`, absent columns are NaN."""
    try:
        if _is_table(values):
            missing = [name for name in names if name not in values]
            if missing and (not gaps or len(missing) == len(names)):
                raise ValueError(f"found only the columns {list(values)}")
            columns = [np.asarray(values.get(name, np.nan), dtype=np.float64) for name in names]
            return np.column_stack(np.broadcast_arrays(*map(np.atleast_1d, columns)))
        array = np.asarray(to_numpy(values), dtype=np.float64)
        if array.ndim > 1 and array[0].size == len(names):
            return array.reshape(len(array), -1)
        if array.size == len(names) or (array.ndim == 1 and len(names) == 1):
            return array.reshape(-1, len(names))
        raise ValueError(f"found an array of shape {array.shape}")
    except (TypeError, ValueError, IndexError) as error:
        raise ValueError(f"{what} need numbers for {list(names)!s:.200}: {error}") from None


def _outputs(model: Surrogate, values: Any, what: str) -> Array:
    """(rows, columns), with NaN for gaps."""
    if not gives_field(model):
        return _matrix(values, model.output_names_, what, gaps=True)
    shape = model.output_shape_
    if _is_table(values) or shape not in (np.shape(values), np.shape(values)[1:]):
        raise ValueError(f"{what} must be arrays of the field's shape {shape}, with NaN for gaps")
    return np.asarray(to_numpy(values), dtype=np.float64).reshape(-1, width(model))


def for_measurements(model: Any, observations: Any, names: tuple[str, ...]) -> Surrogate:
    """A table of readings of a curve or a field has its coordinates as further controls."""
    columns = parameter_columns(model, names)
    paired = isinstance(observations, tuple) and len(columns) == len(model.input_names_)
    located = _is_table(observations) or (paired and getattr(model, "coordinates_", None))
    if not (located and gives_field(model) and hasattr(model, "pointwise")):
        return model
    pointwise, given = model.pointwise(), dict(zip(columns, names, strict=True))
    pointwise.input_names_ = tuple(given.get(k, n) for k, n in enumerate(pointwise.input_names_))
    return pointwise


def control_matrix(controls: Any, names: tuple[str, ...], model: Surrogate) -> Array:
    """The settings of the inputs that are not calibrated; one empty row if there are none."""
    if not names:
        return np.empty((1, 0))
    if controls is None:
        raise ValueError(
            f"the inputs {list(names)} have no prior, so their values are needed: give a table "
            "with those columns, or observations as a pair (controls, outputs)"
        )
    if _is_table(controls):
        categorical = [name for name in names if name in model.levels_ and name in controls]
        codes = {n: model.columns_[n].encode(np.atleast_1d(controls[n])) for n in categorical}
        controls = {**controls, **codes}
    matrix = _matrix(controls, names, "the controls")
    if not np.isfinite(matrix).all():
        raise ValueError(f"the controls {list(names)} must be finite in every row")
    return matrix


@record("measurements")
@dataclass(frozen=True, eq=False)
class Measurements:
    """Rows of outputs, measured at known settings of the control inputs. NaN marks a gap."""

    control_names: tuple[str, ...]
    controls: Array  # (rows, controls)
    values: Array  # (rows, outputs)
    noise_std: Array | None  # (rows, outputs), or None if it is to be learned

    @classmethod
    def of(cls, model: Surrogate, parameters: list[int], observations: Any, noise: Any) -> Self:
        names = tuple(name for k, name in enumerate(model.input_names_) if k not in parameters)
        settings, measured = (observations if _is_table(observations) else None), observations
        if names and isinstance(observations, tuple) and len(observations) == 2:
            settings, measured = observations
        controls = control_matrix(settings, names, model)
        values = _outputs(model, measured, "the observations")
        if len(controls) not in (1, len(values)):
            raise ValueError(
                f"there are {len(controls)} rows of controls and {len(values)} of observations"
            )
        count = int(np.isfinite(values).sum())
        if np.isinf(values).any() or not count:
            raise ValueError("observations must be finite numbers, with NaN for gaps")
        if count > MOST_VALUES:
            raise ValueError(
                f"calibrate takes at most {MOST_VALUES:,} measured values, not {count:,}; "
                "average neighbouring ones, and reduce their noise to match"
            )
        if _is_table(noise) or (gives_field(model) and np.size(noise) >= width(model)):
            noise = np.where(np.isnan(values), 0, _outputs(model, noise, "the noise levels"))
        elif len(values) == 1 and np.ndim(noise) == 1:
            noise = np.atleast_2d(noise)
        std = None if noise is None else np.array(noise_stds(noise, *values.shape))
        return cls(
            names, np.array(np.broadcast_to(controls, (len(values), len(names)))), values, std
        )
