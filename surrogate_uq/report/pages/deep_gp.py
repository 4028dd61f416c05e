"""The page for a deep GP."""

from dataclasses import replace

import numpy as np

from surrogate_uq.core.estimate import Estimate
from surrogate_uq.models.deep.estimator import DeepGP
from surrogate_uq.report import layer_charts
from surrogate_uq.report.describe import page_for
from surrogate_uq.report.page import Block, Bullets, Page, Section
from surrogate_uq.report.pages.surrogate import surrogate_page

_SAMPLERS = {
    "hmc": "the hidden layers were drawn by short chains of Hamiltonian Monte Carlo.",
    "laplace": "with this many runs no chain was run. Predictions average the best optima, and "
    "the hyperparameters' intervals come from a Laplace approximation.",
}


def _with_layers(page: Page, blocks: list[Block], data: dict[str, object]) -> Page:
    sections = [*page.sections[:-1], Section("Layers", blocks), page.sections[-1]]
    return replace(page, sections=sections, data={**page.data, **data})


@page_for.register
def deep_gp_page(model: DeepGP) -> Page:
    """The usual page, with the sampler that ran, or with each collapsed layer's weights."""
    page = surrogate_page(model)
    if samplers := getattr(model, "samplers_", None):
        lines = [f"{output}: {_SAMPLERS[name]}" for output, name in samplers.items()]
        return _with_layers(page, [Bullets(lines)], {"samplers": samplers})
    if getattr(model, "inference_", None) != "collapsed":
        return page
    spread = dict(zip(model.input_names_, model.X_train_.std(0), strict=True))
    weights = {}
    for name, weight in model.hyperparameters_.items():
        if name.rpartition(".")[2] == "weight" and weight.labels:
            units = np.array([spread.get(label, 1.0) for label in weight.labels])
            title = name.rpartition(".")[0].replace("layer", "Layer ") or "Output layer"
            weights[title] = Estimate.from_draws(weight.draws * units, weight.labels)
    blocks: list[Block] = [layer_charts.training_sentence(model)]
    if weights:
        caption = (
            "The weight of each input of each layer, with its 95% interval. Weights are inverse "
            "lengthscales, here per standard deviation of the model's inputs."
        )
        blocks.append(layer_charts.relevance_chart(weights, caption))
    return _with_layers(page, blocks, {"bound": model.bound_, "stop_reason": model.stop_reason_})
