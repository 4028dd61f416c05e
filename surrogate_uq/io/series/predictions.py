"""What a table of inputs asks of a model of curves or fields."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from surrogate_uq.core.messages import TableError, listing
from surrogate_uq.core.surrogate import Surrogate
from surrogate_uq.fields.estimator import FieldSurrogate
from surrogate_uq.io.tables import Table

_MOST_ROWS = 2**24


def as_rows(model: FieldSurrogate, table: Table, at: Sequence[float]) -> tuple[Surrogate, Table]:
    """A model of numbers, and a table that has the coordinates among its inputs.

    Unless the table has them already, each of its rows is repeated at the times `at`, or else at
    all the model's own times or places.
    """
    pointwise = model.pointwise()
    where = pointwise.process_.coordinates  # type: ignore[attr-defined]
    if any(map(table.match, where.names)):
        if at:
            raise TableError(f"{table.source} has {listing(where.names)}; leave out --at")
        return pointwise, table
    if at and len(where.names) > 1:
        raise TableError(f"--at is for curves; give {listing(where.names)} as columns of the table")
    places = where.checked(at) if at else where.points
    if len(places) * len(table.rows) > _MOST_ROWS:
        raise TableError(
            f"{len(table.rows):,} inputs at {len(places):,} points make over {_MOST_ROWS:,} rows; "
            "ask for fewer points, or for --summaries"
        )
    columns = {name: cells.repeat(len(places)) for name, cells in table.columns.items()}
    columns |= dict(zip(where.names, np.tile(places, (len(table.rows), 1)).T, strict=True))
    return pointwise, replace(table, columns=columns, rows=table.rows.repeat(len(places)))
