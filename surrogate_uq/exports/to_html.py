"""One offline page, with a slider for each input and the predictions redrawn as they move."""

import math
from typing import Any

import numpy as np

from surrogate_uq.analysis.slices import grid
from surrogate_uq.core.paths import MOST_PLAIN_OUTPUTS
from surrogate_uq.exports import loops
from surrogate_uq.exports.predictor import Predictor
from surrogate_uq.exports.templates import render, source
from surrogate_uq.exports.to_python import packed

_POINTS = 49  # on a curve, which is about 250 pixels wide
_MOST_CURVES = 8  # in a field of two axes; with more it is an image


def _curves(predictor: Predictor) -> list[dict[str, Any]]:
    """For outputs that are curves: the positions in `mean` of each, and its coordinate."""
    model, shape = predictor.model, predictor.model.output_shape_
    where = predictor.coordinates
    if where is None and len(shape) < 2 and math.prod(shape) <= MOST_PLAIN_OUTPUTS:
        return []
    places = np.arange(math.prod(shape)).reshape(shape)
    rows = np.atleast_2d(places.T if where or shape[0] == max(shape) else places)
    if rows.ndim > 2 or len(rows) > _MOST_CURVES or (where and not where.is_curve):
        raise ValueError(f"a page shows numbers and curves, and not a field of shape {shape}")
    names = getattr(model, "channel_names", model.output_names_)
    along = where.axes[0] if where else np.arange(rows.shape[1])
    return [
        {
            "label": predictor.units.label(names[k] if len(names) == len(rows) else f"channel {k}"),
            "places": row[along.argsort()].tolist(),
            "coordinate": where.names[0] if where else "position",
            "grid": np.sort(along).tolist(),
        }
        for k, row in enumerate(rows)
    ]


def html_page(predictor: Predictor, name: str) -> bytes:
    nodes, model, label = predictor.nodes, predictor.model, predictor.units.label
    results = [predictor.mean, predictor.std, predictor.extrapolating]
    steps = list(loops.steps(nodes, results, loops.JAVASCRIPT))
    call = loops.call(nodes, steps, results)
    y = model.y_train_.reshape(len(model.X_train_), -1)
    data = {
        "inputs": [
            {
                "label": label(column.name),
                "kind": column.kind,
                "log": column.scale == "log",
                "levels": list(map(str, column.levels)),
                "grid": grid(column, runs, _POINTS).tolist(),
                "start": start,
            }
            for column, runs, start in zip(
                predictor.columns, model.X_train_.T, predictor.start, strict=True
            )
        ],
        "outputs": list(map(label, predictor.output_names)),
        "lowest": np.nanmin(y, 0).tolist(),
        "highest": np.nanmax(y, 0).tolist(),
        "curves": _curves(predictor),
        "checks": predictor.checks.plain(),
        "work": call.work,
        "places": {
            k: [place, place + math.prod(nodes[k].shape)] for k, place in call.places.items()
        },
        "steps": [[step.node, *step.sources] for step in call.steps],
        "results": results,
        "tables": {k: packed(node.data) for k, node in enumerate(nodes) if node.data is not None},
    }
    return render(
        "page.html",
        about=predictor.about,
        name=name,
        data=data,
        steps=call.steps,
        css=source("page.css"),
        script=source("page.js"),
    ).encode(errors="replace")
