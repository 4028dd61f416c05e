"""Fields as maps, and time series as curves."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from surrogate_uq.core.paths import MOST_PLAIN_OUTPUTS
from surrogate_uq.report.page import Chart
from surrogate_uq.report.style import panels

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from surrogate_uq.core.estimate import Estimate
    from surrogate_uq.fields.coordinates import Coordinates
    from surrogate_uq.numerics.tensors import Array

_MOST_CURVES = 7
_MOST_INPUTS = 8
_CORNERS = {"triangle": [[0, 1, 2]], "quad": [[0, 1, 2], [0, 2, 3]]}
_LONGEST_SHAPE = 8  # the ratio of its sides up to which a mesh is drawn to scale
_COLOURS = {"value": "viridis", "signed": "RdBu_r", "size": "magma_r"}


class Map(NamedTuple):
    title: str
    field: Array
    kind: Literal["value", "signed", "size"] = "value"
    like: Array | None = None  # the values that set the scale, to share it between maps


def is_field(shape: tuple[int, ...]) -> bool:
    """Whether an output of this shape is better shown as a whole than value by value."""
    return len(shape) > 1 or math.prod(shape) > MOST_PLAIN_OUTPUTS


def _plane(field: Array) -> Array:
    """At most two axes: the middle of the shortest axis, as often as needed."""
    field = np.atleast_1d(np.squeeze(field))
    while field.ndim > 2:
        axis = int(np.argmin(field.shape))
        field = field.take((field.shape[axis] - 1) // 2, axis)
    return field


def _triangles(where: Coordinates) -> NDArray[np.integer]:
    """A mesh's triangles, and its quadrilaterals cut in two. Mid-side nodes are left out."""
    parts = [
        rows[:, corners]
        for kind, rows in where.cells.items()
        for shape, halves in _CORNERS.items()
        if kind.startswith(shape)
        for corners in halves
    ]
    return np.concatenate([np.empty((0, 3), np.int32), *parts])


def _on_coordinates(axes: Axes, where: Coordinates, field: Array, **colours: Any) -> Any:
    """A flat mesh is filled in. Other nodes are dots, seen along their shortest extent."""
    from matplotlib.tri import Triangulation

    points = where.points
    plane = np.sort(np.argsort(-np.ptp(points, axis=0))[:2])
    x, y = points[:, plane[0]], points[:, plane[-1]]
    image: Any
    if len(where.axes) == 2:
        image = axes.pcolormesh(*where.axes, field.T, rasterized=True, **colours)
    elif points.shape[1] == 2 and len(triangles := _triangles(where)):
        image = axes.tripcolor(
            Triangulation(x, y, triangles), field, shading="gouraud", rasterized=True, **colours
        )
    else:
        order = np.abs(field.ravel() - np.nanmedian(field)).argsort()  # extremes are drawn on top
        size = np.clip(1e4 / len(x), 2, 30)
        image = axes.scatter(
            x[order], y[order], size, field.ravel()[order], lw=0, rasterized=True, **colours
        )
    similar = np.ptp(x) < _LONGEST_SHAPE * np.ptp(y) < _LONGEST_SHAPE**2 * np.ptp(x)
    axes.set_aspect("equal" if similar and not where.axes else "auto")
    axes.set_xlabel(where.names[plane[0]], fontsize=7, labelpad=1)
    axes.set_ylabel(where.names[plane[-1]], fontsize=7, labelpad=1)
    axes.locator_params(nbins=3)
    return image


def _colour_bar(figure: Figure, axes: Axes, image: Any) -> None:
    bar = figure.colorbar(image, ax=axes, location="bottom", pad=0.02, shrink=0.9, aspect=14)
    bar.ax.tick_params(labelsize=7)
    bar.ax.xaxis.get_offset_text().set_fontsize(7)
    bar.ax.locator_params(nbins=3)


def _draw(figure: Figure, axes: Axes, item: Map, where: Coordinates | None) -> None:
    field, like = _plane(item.field), _plane(item.field if item.like is None else item.like)
    finite = like[np.isfinite(like)]
    low, high = (finite.min(), finite.max()) if finite.size else (0.0, 0.0)
    reach = max(-low, high)
    low, high = {"value": (low, high), "signed": (-reach, reach), "size": (0, high)}[item.kind]
    axes.set_title(item.title if len(item.title) <= 34 else f"{item.title[:33]}…", fontsize=9)
    axes.tick_params(labelsize=7)
    if where is not None and len(where.axes) < 3:
        colours = {"cmap": _COLOURS[item.kind], "vmin": low, "vmax": high}
        _colour_bar(figure, axes, _on_coordinates(axes, where, item.field, **colours))
        return
    if field.ndim == 1 or min(field.shape) <= _MOST_CURVES:
        curves = field if len(field) == max(field.shape) else field.T
        axes.plot(curves, marker="o" if len(curves) <= _MOST_CURVES else None, lw=1.2)
        if field.ndim == 2 and axes is figure.axes[0]:
            names = list(map(str, range(min(field.shape))))
            axes.legend(names, title="channel", fontsize=7, title_fontsize=7, handlelength=1)
        axes.update_datalim([(0, low), (0, high)])
        axes.autoscale_view()
        return
    aspect: Literal["equal", "auto"] = (
        "equal" if max(field.shape) <= 2 * min(field.shape) else "auto"
    )
    image = axes.imshow(
        field.T, _COLOURS[item.kind], vmin=low, vmax=high, origin="lower", aspect=aspect
    )
    axes.set(xticks=[], yticks=[])
    _colour_bar(figure, axes, image)


def map_chart(
    rows: Sequence[Sequence[Map]], caption: str, where: Coordinates | None = None
) -> Chart:
    """Rows of maps. A field's first axis runs to the right, and its second upwards."""
    items, columns = [item for row in rows for item in row], len(rows[0])

    def draw(figure: Figure) -> None:
        for axes, item in zip(panels(figure, len(items), columns), items, strict=True):
            _draw(figure, axes, item, where)

    if any(np.squeeze(item.field).ndim > 2 for item in items):
        caption += " Of more than two axes, the middle of the shortest is shown."
    return Chart(draw, caption, (9.0, len(rows) * (min(9 / columns, 2.4) + 0.8)))


def prediction_maps(truth: Array, mean: Array, std: Array) -> list[Map]:
    """Truth, prediction, error and spread."""
    return [
        Map("Truth", truth),
        Map("Prediction", mean, like=truth),
        Map("Error", mean - truth, "signed"),
        Map("Predicted std", std, "size"),
    ]


def statistics_chart(mean: Estimate, std: Estimate, where: Coordinates | None = None) -> Chart:
    row = [
        Map("Mean", mean.value),
        Map("Its standard error", mean.std, "size"),
        Map("Standard deviation", std.value, "size"),
        Map("Its standard error", std.std, "size"),
    ]
    return map_chart([row], "The output's mean and standard deviation over the inputs.", where)


def index_chart(
    names: Sequence[str], first: Estimate, total: Estimate, where: Coordinates | None = None
) -> Chart:
    """The Sobol index fields of the most influential inputs."""
    order = np.argsort(-total.value.reshape(len(names), -1).mean(1), kind="stable")[:_MOST_INPUTS]
    unit = np.array([0.0, 1.0])
    rows = [
        [
            Map(f"{names[k]}: first order", first.value[k], "size", unit),
            Map("Its standard error", first.std[k], "size"),
            Map(f"{names[k]}: total", total.value[k], "size", unit),
            Map("Its standard error", total.std[k], "size"),
        ]
        for k in order
    ]
    return map_chart(rows, "The share of the variance at each point that an input causes.", where)
