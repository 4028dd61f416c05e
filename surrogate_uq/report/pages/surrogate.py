"""Pages for any fitted surrogate, and for the results of the analyses."""

import numpy as np

from surrogate_uq.analysis.scores import Validation, by_output
from surrogate_uq.analysis.statistics.main_effects import MainEffects
from surrogate_uq.analysis.statistics.propagation import Propagation
from surrogate_uq.analysis.statistics.sensitivity import SobolIndices
from surrogate_uq.auto.estimator import AutoSurrogate
from surrogate_uq.core.messages import percent
from surrogate_uq.core.surrogate import Surrogate
from surrogate_uq.report import charts, field_sections, maps, sections
from surrogate_uq.report.describe import page_for, unfitted_page
from surrogate_uq.report.outputs import numbered_outputs
from surrogate_uq.report.page import Block, DataTable, Page, Section
from surrogate_uq.report.slices import surface_sections
from surrogate_uq.studies.checks import held_out
from surrogate_uq.studies.field_verdict import PooledScores
from surrogate_uq.studies.study import output_statistics
from surrogate_uq.studies.verdict import Verdict


@page_for.register
def surrogate_page(model: Surrogate) -> Page:
    kind = type(model).__name__
    if not hasattr(model, "process_"):
        return unfitted_page(model)
    y = model.y_train_.reshape(len(model.X_train_), -1)
    rows = [
        [name, role, *sections.range_cells(values)]
        for role, names, table in (
            ("input", model.input_names_, model.X_train_),
            ("output", model.output_names_, y),
        )
        for name, values in zip(names, table.T, strict=True)
    ]
    blocks: list[Block] = [DataTable(["Column", "Role", "Lowest", "Highest"], rows, text_columns=2)]
    parts = [Section("Data", blocks), *_response(model), sections.model_section(model)]
    data = {
        "type": kind,
        "runs": len(y),
        "inputs": model.input_names_,
        "outputs": model.output_names_,
        "notes": model.notices_,
        "hyperparameters": model.hyperparameters_,
    }
    if isinstance(model, AutoSurrogate) and (by_name := held_out(model)):
        parts[:0] = [sections.validation_section(by_name), sections.comparison_section(model)]
        data["validation"] = {name: sections.scores(each) for name, each in by_name.items()}
    return Page(kind, f"A surrogate for {', '.join(model.output_names_)}", parts, data)


def _response(model: Surrogate) -> list[Section]:
    try:
        model.predict(model.X_train_[:1])
    except RuntimeError as error:  # a parametric model whose function could not be archived
        return [Section("Response", [f"The curve cannot be drawn: {error}."])]
    if len(model.input_names_) > 1:
        return surface_sections(model)
    fits = [charts.fit_chart(model, k) for k, _ in sections.charted(model.output_names_)]
    return [Section("Response", fits)]


def _outside(share: float) -> str:
    return f"Share of the result that comes from outside the runs: {percent(share)}"


@page_for.register
def validation_page(validation: Validation) -> Page:
    if maps.is_field(shape := validation.observed.shape[1:]):
        pooled, blank = PooledScores(validation), np.zeros(shape, bool)
        verdict = sections.verdict_section(Verdict(pooled.findings(bands_were_set=False), []))
        figures = Section("Held-out runs", field_sections.held_out_charts(validation, blank))
        return Page("Validation", validation.method, [verdict, figures], pooled.scores)
    by_name = by_output(validation, numbered_outputs(shape))
    data = {"type": "Validation", "method": validation.method} | sections.scores(validation)
    return Page("Validation", "", [sections.validation_section(by_name)], data)


@page_for.register
def propagation_page(propagation: Propagation) -> Page:
    blocks: list[Block]
    if maps.is_field(propagation.values.shape[2:]):
        moments = propagation.mean, propagation.std
        blocks = [field_sections.statistics_table(*moments), maps.statistics_chart(*moments)]
    else:
        blocks = sections.statistics_blocks(output_statistics(propagation))
    section = Section("Statistics", blocks)
    data = {"type": "Propagation", "mean": propagation.mean, "std": propagation.std}
    return Page("Output distribution", _outside(propagation.extrapolating), [section], data)


@page_for.register
def sobol_page(indices: SobolIndices) -> Page:
    blocks: list[Block]
    if maps.is_field(indices.first.value.shape[1:]):
        blocks = [maps.index_chart(indices.names, indices.first, indices.total)]
    else:
        names = indices.output_names or numbered_outputs(indices.first.value.shape[1:])
        blocks = sections.sobol_blocks(indices, names)
    data = {"type": "SobolIndices", "first": indices.first, "total": indices.total}
    return Page(
        "Sobol indices", _outside(indices.extrapolating), [Section("Indices", blocks)], data
    )


@page_for.register
def main_effects_page(effects: MainEffects) -> Page:
    names = effects.output_names or numbered_outputs(effects.curves.value.shape[2:])
    figures = sections.main_effect_charts(effects, names, {})
    data = {"type": "MainEffects", "grids": effects.grids, "curves": effects.curves}
    return Page(
        "Main effects", f"Of {', '.join(effects.names)}", [Section("Curves", figures)], data
    )
