"""What every result offers: a plot, a table and a notebook display.

The drawing lives in `report`, a higher layer, and is imported only when it is asked for. A result
gets the first figure of its page and a table of its estimates, unless `report.plots` and
`report.frames` register something better for its type.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd


class Result:
    """A base class with no fields, for anything that an analysis returns."""

    def plot(self, ax: Any = None, *, output: str | int | None = None) -> Any:
        """Draw the result's main figure, as its report does.

        Parameters
        ----------
        ax : matplotlib Axes, or a sequence of them, optional
            Where to draw: axes for each panel, or one to be divided among the panels. By default,
            a new figure.
        output : str or int, optional
            The name or position of the output to draw, if there are several. By default the first.

        Returns
        -------
        Axes or ndarray of Axes
            One for each panel.
        """
        return import_module("surrogate_uq.report.plots").plot(self, ax, output)

    def to_frame(self) -> pd.DataFrame:
        """Tabulate the result.

        Returns
        -------
        DataFrame
            An estimate takes a row, with its `value`, its standard error `std`, and the `lower` and
            `upper` ends of its 95% interval.
        """
        return import_module("surrogate_uq.report.frames").frame_for(self)

    def _repr_html_(self) -> str:
        return import_module("surrogate_uq.report.notebook").display(self)
