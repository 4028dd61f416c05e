"""The page for a GP that has learned from derivatives."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from surrogate_uq.models.derivative.estimator import DerivativeGP
from surrogate_uq.report.describe import page_for
from surrogate_uq.report.page import Block, Chart, DataTable, Page, Section
from surrogate_uq.report.pages.surrogate import surrogate_page
from surrogate_uq.report.sections import range_cells
from surrogate_uq.report.style import BLUE, SKY, panels

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@page_for.register(DerivativeGP)
def derivative_page(model: DerivativeGP) -> Page:
    """The usual page, with the observations told apart by their order."""
    page = surrogate_page(model)
    if not hasattr(model, "order_train_") or not model.order_train_.any():
        return page
    kinds, kind = np.unique(model.order_train_, axis=0, return_inverse=True)
    y = model.y_train_.reshape(len(kind), -1)
    rows = [
        [name, ", ".join(map(str, order)), str((kind == k).sum()), *range_cells(y[kind == k, j])]
        for j, name in enumerate(model.output_names_)
        for k, order in enumerate(kinds)
    ]
    header = ["Output", f"Order in {', '.join(model.input_names_)}", "Rows", "Lowest", "Highest"]
    blocks: list[Block] = [DataTable(header, rows, text_columns=2)]

    def draw(figure: Figure) -> None:
        x, orders = model.X_train_[:, 0], sorted({0, *kinds[:, 0].tolist()})
        grid = np.linspace(x.min(), x.max(), 200)
        for axes, order in zip(panels(figure, len(orders)), orders, strict=True):
            posterior = model.posterior(grid[:, None], noise=False, order=order)
            axes.fill_between(grid, *posterior.interval(), color=SKY, alpha=0.4, lw=0)
            axes.plot(grid, posterior.mean, color=BLUE)
            seen = model.order_train_[:, 0] == order
            axes.plot(x[seen], y[seen], "o", color="black", ms=3)
            axes.set(xlabel=model.input_names_[0], title=f"Order {order}")

    if kinds.shape[1] == 1 and not model.output_shape_:
        blocks.append(Chart(draw, "The observations, and the function's 95% band, by order."))
    return replace(page, sections=[Section("Data", blocks), *page.sections[1:]])
