"""Drawing a report's chart on a user's matplotlib axes, or in a new pyplot figure."""

from typing import Any, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from surrogate_uq.report.page import Chart
from surrogate_uq.report.style import plain_logarithms, styled


class _GivenAxes:
    """Stands in for the figure that a chart expects to have to itself."""

    def __init__(self, given: list[Axes]) -> None:
        self.given, self.figure = given, given[0].figure
        self.scratch = Figure()  # holds the places of a grid that no given axes fill
        self.axes: list[Axes] = []
        self.colorbar = self.figure.colorbar

    def subplots(self, rows: int = 1, columns: int = 1, squeeze: bool = True, **shared: Any) -> Any:
        place = self.given[0].get_subplotspec()
        if len(self.given) == 1 < rows * columns and place is not None:
            self.axes = list(
                place.subgridspec(rows, columns).subplots(squeeze=False, **shared).flat
            )
            self.given[0].remove()
        else:
            spare = [self.scratch.add_subplot() for _ in range(rows * columns - len(self.given))]
            self.axes = [*self.given, *spare][: rows * columns]
        grid = np.array(self.axes, dtype=object).reshape(rows, columns)
        return grid.squeeze()[()] if squeeze else grid

    def legend(self, *entries: Any, **_: Any) -> None:
        self.axes[0].legend(*entries)

    def supylabel(self, text: str, **_: Any) -> None:
        self.axes[0].set_ylabel(text)

    def supxlabel(self, text: str, **_: Any) -> None:
        self.axes[-1].set_xlabel(text)

    def drawn(self) -> list[Axes]:
        used = [axes for axes in self.axes if axes.figure is not None]
        if self.scratch.axes:
            raise ValueError(
                f"this plot has {len(self.axes)} panels; give that many axes, or a single subplot "
                f"to divide among them, not {len(self.given)}"
            )
        return used


def show(chart: Chart, ax: Any) -> Any:
    """Draw the chart, and return its one axes or an array of them."""
    with styled(reset=False):
        if ax is None:
            from matplotlib import pyplot

            figure = pyplot.figure(figsize=chart.size, layout="constrained")
            chart.draw(figure)
            made = [axes for axes in figure.axes if axes.get_label() != "<colorbar>"]
        else:
            given = list(np.ravel(ax))
            if not given or not all(isinstance(axes, Axes) for axes in given):
                raise TypeError(f"ax must be matplotlib axes, or a sequence of them, not {ax!r}")
            canvas = _GivenAxes(given)
            chart.draw(cast(Figure, canvas))
            made = canvas.drawn()
        plain_logarithms(made)
    return made[0] if len(made) == 1 else np.array(made, dtype=object)
