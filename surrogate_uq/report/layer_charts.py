"""The figures of models made of GP layers: latent maps, relevance and hyperparameter intervals."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from surrogate_uq.core.estimate import Estimate
from surrogate_uq.models.deep.collapsed.options import StackOptions
from surrogate_uq.models.gplvm.estimator import GPLVM
from surrogate_uq.report.charts import short_label, thinned
from surrogate_uq.report.page import Chart
from surrogate_uq.report.style import BLUE, INK, PALETTE, panels

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_BARS = 24
_MOST_CROSSES = 400
_STOPS = {
    "objective_stalled": "the bound had stopped rising",
    "state_stalled": "the parameters had stopped moving",
    "iteration_limit": "it had reached max_iter",
}


def training_sentence(model: StackOptions) -> str:
    return (
        f"Training stopped after {model.n_iter_:,} iterations: {_STOPS[model.stop_reason_]}. "
        f"The bound on the log evidence of the standardised data is {model.bound_:,.1f}."
    )


def draw_latent_points(
    axes: Axes, model: GPLVM, pair: tuple[int, int], labels: ArrayLike | None = None
) -> None:
    """The training rows in two latent dimensions, coloured by class or else by row number."""
    shown = thinned(len(model.embedding_))
    x, y = model.embedding_[shown][:, pair].T
    if len(shown) <= _MOST_CROSSES:
        x_reach, y_reach = 2 * model.embedding_std_[shown][:, pair].T
        axes.errorbar(x, y, y_reach, x_reach, "none", ecolor="#b9c2ca", elinewidth=0.6, zorder=1)
    if labels is None:
        axes.scatter(x, y, 10, shown, cmap="viridis", lw=0, rasterized=True)
    else:
        classes = np.asarray(labels)[shown]
        for k, name in enumerate(np.unique(classes)):
            own, colour = classes == name, PALETTE[k % len(PALETTE)]
            axes.scatter(x[own], y[own], 10, colour, lw=0, label=str(name), rasterized=True)
    axes.set(xlabel=f"z{pair[0]}", ylabel=f"z{pair[1]}")


def latent_map(model: GPLVM, labels: ArrayLike | None = None) -> Chart:
    """The two or three most relevant dimensions against each other."""
    pairs = [(0, 1), (0, 2), (1, 2)] if model.n_relevant_ > 2 else [(0, 1)]
    single = model.embedding_.shape[1] == 1

    def draw(figure: Figure) -> None:
        all_axes = panels(figure, len(pairs))
        if single:
            shown = thinned(len(model.embedding_))
            reach = 2 * model.embedding_std_[shown, 0]
            all_axes[0].errorbar(shown, model.embedding_[shown, 0], reach, fmt=".", elinewidth=0.6)
            all_axes[0].set(xlabel="Row", ylabel="z0")
            return
        for axes, pair in zip(all_axes, pairs, strict=True):
            draw_latent_points(axes, model, pair, labels)
        if labels is None:
            figure.colorbar(all_axes[-1].collections[-1], label="Row")
        else:
            entries = all_axes[0].get_legend_handles_labels()
            figure.legend(*entries, loc="outside upper center", ncols=6, markerscale=1.8)

    caption = "The training rows in the most relevant latent dimensions"
    caption += ", with bars of two standard deviations" * (len(model.embedding_) <= _MOST_CROSSES)
    return Chart(draw, f"{caption}.", (9, 3.2) if len(pairs) > 1 else (6, 4.4))


def relevance_chart(weights: Mapping[str, Estimate], caption: str) -> Chart:
    """Bars with 95% intervals, one panel for each layer. Past a limit, the largest are shown."""

    def draw(figure: Figure) -> None:
        layers = zip(panels(figure, len(weights), 3), weights.items(), strict=True)
        for axes, (title, weight) in layers:
            shown = np.sort(np.argsort(-weight.value)[:_MOST_BARS])
            low, high = weight.interval(0.95)
            places = np.arange(len(shown))
            axes.barh(places, weight.value[shown], 0.7, color=BLUE)
            axes.hlines(places, low[shown], high[shown], INK, lw=1.1)
            axes.set_yticks(places, [short_label((weight.labels or ())[k], 20) for k in shown])
            axes.set(title=title, xlabel="Weight", xlim=(0, None))
            axes.invert_yaxis()
            axes.grid(axis="x")

    bars = min(max(len(weight.value) for weight in weights.values()), _MOST_BARS)
    height = (1.1 + 0.22 * bars) * -(-len(weights) // 3)
    return Chart(draw, caption, (9 if len(weights) > 1 else 6, height))


def interval_chart(estimates: Mapping[str, Estimate], names: Sequence[str], caption: str) -> Chart:
    """Positive estimates over the columns `names`, with 95% intervals, on a logarithmic axis."""

    def draw(figure: Figure) -> None:
        (axes,) = panels(figure, 1)
        places = np.arange(len(names))
        for (title, estimate), colour in zip(estimates.items(), PALETTE, strict=False):
            axes.vlines(places, *estimate.interval(0.95), colour, lw=1.1, alpha=0.6)
            axes.plot(places, estimate.value, ".", color=colour, ms=5, label=title)
        if len(names) <= 3 * _MOST_BARS:
            axes.set_xticks(places, [short_label(n, 16) for n in names], rotation=90, fontsize=7.5)
        else:
            axes.set_xlabel("Column")
        axes.set_yscale("log")
        axes.grid(axis="y")
        figure.legend(loc="outside upper center", ncols=len(estimates))

    return Chart(draw, caption)
