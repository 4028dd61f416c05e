"""Pages for a field surrogate and for a study of fields."""

from typing import Any

import numpy as np

from surrogate_uq.core.packing import Packing
from surrogate_uq.fields.estimator import FieldSurrogate
from surrogate_uq.report import field_sections, sections
from surrogate_uq.report.describe import page_for, unfitted_page
from surrogate_uq.report.formats import plus_minus
from surrogate_uq.report.maps import statistics_chart
from surrogate_uq.report.page import Block, Bullets, DataTable, Page, Section
from surrogate_uq.studies.field_study import FieldStudy, PooledScores, judge_fields
from surrogate_uq.studies.verdict import Verdict


def _comparison(model: FieldSurrogate) -> Section:
    ranked = sorted(model.comparison_.items(), key=lambda item: item[1].value)
    rows = [[name + " (chosen)" * (name == model.design_), plus_minus(e)] for name, e in ranked]
    caption = "Each run's RMSE over the outputs' spread, averaged over the first fold's runs."
    return Section(
        "Architectures compared", [DataTable(["Architecture", "Relative error"], rows, caption)]
    )


def _page(
    model: FieldSurrogate, title: str, verdict: Verdict, outputs: Packing | None = None
) -> Page:
    parts, data = [sections.model_section(model)], dict[str, Any]()
    if model.validation_ is not None:
        blank = np.zeros(model.output_shape_, bool)
        if outputs is not None:
            ones = [np.ones((1, *mask.shape)) for mask in outputs.blank.values()]
            blank = np.asarray(outputs.pack(ones)[0] == 0)
        figures = field_sections.held_out_charts(model.validation_, blank, model.X_train_)
        parts[:0] = [Section("Held-out runs", figures), _comparison(model)]
        data["validation"] = PooledScores(model.validation_).scores
    parts.insert(0, sections.verdict_section(verdict))
    data |= {
        "type": "FieldSurrogate",
        "verdict": sections.verdict_data(verdict),
        "runs": len(model.X_train_),
        "input_shape": model.input_shape_,
        "output_shape": model.output_shape_,
        "design": model.design_,
        "comparison": model.comparison_,
        "notes": model.notices_,
    }
    shapes = f"inputs of shape {model.input_shape_} and outputs of shape {model.output_shape_}"
    return Page(title, f"{len(model.X_train_):,} runs with {shapes}: {model.design_}", parts, data)


@page_for.register
def field_surrogate_page(model: FieldSurrogate) -> Page:
    if not hasattr(model, "process_"):
        return unfitted_page(model)
    return _page(model, "FieldSurrogate", judge_fields(model))


@page_for.register
def field_study_page(study: FieldStudy) -> Page:
    inputs, outputs = (", ".join(study.packings[role].names) for role in ("inputs", "outputs"))
    page = _page(study.model, f"{outputs} from {inputs}", study.verdict, study.packings["outputs"])
    added = []
    if study.mean is not None and study.std is not None:
        blocks: list[Block] = [
            "The runs' inputs are taken as a sample of the inputs that matter. The standard errors "
            "include the luck of that sample.",
            field_sections.statistics_table(study.mean, study.std),
            statistics_chart(study.mean, study.std),
        ]
        added.append(Section("Output statistics", blocks))
    if study.notes:
        added.append(Section(f"Reading {study.source}", [Bullets(study.notes)]))
    data = {**page.data, "type": "FieldStudy", "notes": [*study.notes, *study.model.notices_]}
    return Page(page.title, page.subtitle, [*page.sections[:-1], *added, page.sections[-1]], data)
