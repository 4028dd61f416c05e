"""Blocks about results that have a value at every point of a field."""

import numpy as np
from numpy.typing import NDArray

from surrogate_uq.analysis.scores import Validation
from surrogate_uq.core.estimate import Estimate
from surrogate_uq.fields.coordinates import Coordinates
from surrogate_uq.numerics.tensors import Array
from surrogate_uq.report.formats import estimate_table
from surrogate_uq.report.maps import Map, map_chart, prediction_maps
from surrogate_uq.report.page import Block, DataTable
from surrogate_uq.studies.field_verdict import PooledScores


def held_out_charts(
    validation: Validation,
    blank: NDArray[np.bool_],
    X: Array | None = None,
    where: Coordinates | None = None,
) -> list[Block]:
    """Maps of held-out runs. `blank` marks the points of a field that lie outside the domain."""
    v, order = validation, np.argsort(PooledScores(validation).run_errors)
    truth, mean, std, inside = (
        np.where(blank, np.nan, values.reshape(-1, *blank.shape))
        for values in (v.observed, v.mean, v.std, v.inside)
    )
    rows = [
        ([] if X is None else [Map(f"Input of run {v.rows[k]}", X[v.rows[k]])])
        + prediction_maps(truth[k], mean[k], std[k])
        for k in (order[len(order) // 2], order[-1])
    ]
    pooled = [
        Map("Spread of the output", truth.std(0), "size"),
        Map("RMSE", np.sqrt(((mean - truth) ** 2).mean(0)), "size"),
        Map("Predicted std", np.sqrt((std**2).mean(0)), "size"),
        Map("Share outside the band", 1 - inside.mean(0), "size", np.array([0, 0.25])),
    ]
    return [
        map_chart(rows, "The held-out runs with the median error (top) and the largest.", where),
        map_chart([pooled], "Over all held-out runs, at each point.", where),
    ]


def statistics_table(mean: Estimate, std: Estimate) -> DataTable:
    """The statistics at the point that varies most."""
    index = tuple(map(int, np.unravel_index(np.argmax(std.value), np.shape(std.value))))
    caption = f"At {list(index)}, the point that varies most." if index else ""
    pair = {"Mean": mean, "Standard deviation": std}
    return estimate_table({k: v[index] if index else v for k, v in pair.items()}, caption=caption)
