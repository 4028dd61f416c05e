"""The page of Shapley effects."""

from surrogate_uq.analysis.statistics.shapley import ShapleyEffects
from surrogate_uq.core.messages import percent
from surrogate_uq.report import maps, sections
from surrogate_uq.report.describe import page_for
from surrogate_uq.report.formats import estimate_table
from surrogate_uq.report.page import Page, Section


@page_for.register
def shapley_page(found: ShapleyEffects) -> Page:
    one_name = len(found.output_names) < found.effects.value[0].size
    field = one_name or maps.is_field(found.effects.value.shape[1:])
    blocks = (
        [estimate_table({"effect": found.effects})] if field else sections.shapley_blocks(found)
    )
    outside = (
        f"Share of the variance from outside the training runs: {percent(found.extrapolating)}"
    )
    data = {"type": "ShapleyEffects", "effects": found.effects}
    return Page("Shapley effects", outside, [Section("Effects", blocks)], data)
