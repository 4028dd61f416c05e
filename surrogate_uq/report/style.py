"""The look that all figures share."""

from __future__ import annotations

import io
import math
import warnings
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from surrogate_uq.report.page import Chart

# Distinguishable with the common kinds of colour blindness.
BLUE, ORANGE, GREEN, RED, PURPLE, SKY, GREY = PALETTE = (
    "#1f6aa5",
    "#e08a00",
    "#12896b",
    "#c8431f",
    "#a8619a",
    "#5ab0e0",
    "#66707a",
)

INK, PALE = "#1c242c", "#dfe4e9"  # of intervals over bars, and of backgrounds

_SETTINGS: dict[Any, Any] = {
    "font.size": 9.5,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "text.parse_math": False,  # a column may be named "cost ($) per $"
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.axisbelow": True,
    "axes.formatter.limits": (-4, 6),
    "grid.color": "#e4e8ec",
    "legend.frameon": False,
    "legend.fontsize": 9,
    "svg.fonttype": "none",  # the browser supplies the glyphs, for any script
    "svg.hashsalt": "surrogate_uq",
}


def panels(figure: Figure, count: int, columns: int = 4, **options: Any) -> list[Axes]:
    """Add `count` axes in rows of at most `columns`. Options go to `Figure.subplots`."""
    rows = math.ceil(count / columns)
    axes = list(figure.subplots(rows, math.ceil(count / rows), squeeze=False, **options).flat)
    for spare in axes[count:]:
        spare.remove()
    return axes[:count]


def styled(reset: bool) -> AbstractContextManager[None]:
    """Our settings for a while, over matplotlib's defaults if `reset`, and else over the user's."""
    from matplotlib import rcsetup, style

    return style.context(_SETTINGS | {"axes.prop_cycle": rcsetup.cycler(color=PALETTE)}, reset)


def plain_logarithms(made: Iterable[Axes]) -> None:
    """The usual labels of a logarithmic axis are math text, which is switched off."""
    from matplotlib import ticker

    for axis in (axis for axes in made for axis in (axes.xaxis, axes.yaxis)):
        if isinstance(axis.get_major_formatter(), ticker.LogFormatterMathtext):
            axis.set_major_formatter("{x:g}")
        if isinstance(axis.get_minor_formatter(), ticker.LogFormatterMathtext):
            axis.set_minor_formatter(ticker.LogFormatter())


def svg(chart: Chart) -> bytes:
    """Draw a chart, leaving matplotlib's global settings as they were."""
    from matplotlib.figure import Figure

    with styled(reset=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = Figure(figsize=chart.size, layout="constrained")
        chart.draw(figure)
        plain_logarithms(figure.axes)
        buffer = io.BytesIO()
        figure.savefig(buffer, format="svg", dpi=160, metadata={"Date": None})
    return buffer.getvalue()
