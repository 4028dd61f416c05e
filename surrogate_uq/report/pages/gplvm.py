"""The page for a GP-LVM."""

from numpy.typing import ArrayLike

from surrogate_uq.models.gplvm.estimator import GPLVM
from surrogate_uq.report import layer_charts
from surrogate_uq.report.describe import page_for, unfitted_page
from surrogate_uq.report.formats import estimate_table
from surrogate_uq.report.page import Block, Bullets, Page, Section


@page_for.register
def gplvm_page(model: GPLVM, labels: ArrayLike | None = None) -> Page:
    """`labels`, one for each training row, colour the latent map."""
    if not hasattr(model, "space_"):
        return unfitted_page(model)
    estimates, (rows, offered) = model.hyperparameters_, model.embedding_.shape
    weights = [estimate for name, estimate in estimates.items() if name.endswith("weight")]
    latent: list[Block] = [
        f"The data use {model.n_relevant_} of the {offered} latent dimensions on offer.",
        layer_charts.latent_map(model, labels),
        layer_charts.relevance_chart(
            {f"Layer {k}" * (len(weights) > 1): each for k, each in enumerate(weights, 1)},
            "The relevance of each latent dimension, with its 95% interval. A weight is an inverse "
            "lengthscale: a small one acts almost linearly, and one near zero is switched off.",
        ),
    ]
    fitted: list[Block] = [f"Seed {model.seed_}. {layer_charts.training_sentence(model)}"]
    if model.notices_:
        fitted.append(Bullets(model.notices_))
    if model.scaling_.varies.any():
        levels = {"signal": estimates["signal_std"], "noise": estimates["noise_std"]}
        caption = "Standard deviations of each column, in its own units, with 95% intervals."
        fitted.append(layer_charts.interval_chart(levels, levels["noise"].labels or (), caption))
    data = {
        "type": "GPLVM",
        "rows": rows,
        "columns": model.column_names_,
        "relevance": model.relevance_,
        "relevant": model.n_relevant_,
        "bound": model.bound_,
        "stop_reason": model.stop_reason_,
        "notes": model.notices_,
        "hyperparameters": estimates,
    }
    sections = [
        Section("Latent space", latent),
        Section("Fitted model", fitted),
        Section("Hyperparameters", [estimate_table(estimates, "Hyperparameter")], detail=True),
    ]
    return Page("GPLVM", f"{rows:,} rows of {model.n_features_in_:,} columns", sections, data)
