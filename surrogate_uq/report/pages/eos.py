"""Pages for equation-of-state fits: of one curve, and of many."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from surrogate_uq.core.messages import Level, number, percent
from surrogate_uq.eos.analysis import Analysis, Refits, Survey
from surrogate_uq.eos.forms import PROPERTIES
from surrogate_uq.eos.results import REJECTION_LEVEL, Fit, Fits
from surrogate_uq.report import eos_charts as charts
from surrogate_uq.report.describe import page_for
from surrogate_uq.report.eos_charts import LABELS, METHOD_TITLES, TITLES
from surrogate_uq.report.formats import estimate_table, plus_minus
from surrogate_uq.report.page import Block, Bullets, Callout, DataTable, Page, Section

_MOST_ROWS = 60
_MOST_NOTICES = 12
_SAMPLER_TITLES = METHOD_TITLES | {"importance": "importance chains, after HMC"}


def _fit_data(fit: Fit) -> dict[str, Any]:
    data: dict[str, Any] = {"form": fit.form, "method": fit.method, **fit.properties}
    data |= {"noise": fit.noise, "rmse": fit.rmse, "mae": fit.mae}
    if fit.gp is not None:
        return data | {"paths_without_minimum": fit.without_minimum}
    data |= {"lack_of_fit": fit.lack_of_fit, "rejected": fit.rejected}
    return data | ({"diagnostics": vars(fit.diagnostics)} if fit.diagnostics else {})


def _extent(fit: Fit) -> str:
    volumes, pressures = fit.curve.volumes, np.isfinite(fit.curve.pressures).sum()
    also = f" with {pressures} pressures" if pressures else ""
    return f"{len(volumes)} volumes from {volumes[0]:.4g} to {volumes[-1]:.4g} Å³ per atom{also}"


def _answer(fit: Fit, caption: str) -> DataTable:
    return estimate_table(
        {LABELS[name]: e for name, e in fit.properties.items()}, "Per atom", caption
    )


def _notes(notices: Iterable[str]) -> list[Section]:
    items = list(notices)
    if len(items) > _MOST_NOTICES:
        items[_MOST_NOTICES:] = [
            f"{len(items) - _MOST_NOTICES} more are in the archive and in --json."
        ]
    return [Section("Notes", [Bullets(items)])] if items else []


def _verdict(fit: Fit) -> str:
    if np.isnan(fit.lack_of_fit):
        return "" if fit.gp else "untested"
    return f"{'rejected' if fit.rejected else 'kept'} (p = {fit.lack_of_fit:.1g})"


def _forms_tables(fits: list[Fit]) -> list[Block]:
    values = [[TITLES[fit.form], *map(plus_minus, fit.properties.values())] for fit in fits]
    quality = [
        [TITLES[fit.form], *(number(1e3 * x, digits=2) for x in (fit.rmse, fit.mae)), _verdict(fit)]
        for fit in fits
    ]
    test = (
        "A form is rejected if residuals like its own would arise from noise less than "
        f"{REJECTION_LEVEL:.0%} of the time. Its errors above then understate how far off it is."
    )
    return [
        DataTable(["Form", *LABELS.values()], values, "Estimates and standard errors."),
        DataTable(["Form", "RMSE (meV)", "MAE (meV)", "Lack-of-fit test"], quality, test),
    ]


@page_for.register
def fit_page(fit: Fit) -> Page:
    blocks: list[Block] = [_answer(fit, f"The form is {_verdict(fit)}." if fit.gp is None else "")]
    if fit.diagnostics:
        blocks.append(f"{_SAMPLER_TITLES[fit.diagnostics.method]}: {fit.diagnostics}.")
    if fit.gp:
        blocks.append(charts.derivatives_chart(fit))
    sections = [Section("Properties", blocks), *_notes(fit.notices)]
    return Page(f"Equation of state: {TITLES[fit.form]}", _extent(fit), sections, _fit_data(fit))


def _findings(analysis: Analysis, deltas: list[Fit]) -> list[tuple[Level, str]]:
    gp, advice = analysis.gp, analysis.next_volume
    points: list[tuple[Level, str]] = [("caution", notice) for notice in gp.notices]
    kept = [TITLES[fit.form] for fit in deltas if not fit.rejected]
    if deltas and np.isnan(deltas[0].lack_of_fit):
        points.append(("caution", "There are too few points to test the forms; that takes six."))
    elif kept:
        points.append(("note", f"Forms that the data do not reject: {', '.join(kept)}."))
    elif deltas:
        points.append(
            ("note", "The data reject every form, so the forms' own errors are too small.")
        )
    if gp.noise is not None:
        level = number(1e3 * float(np.median(gp.noise.draws)), digits=2)
        points.append(
            (
                "note",
                f"The energies scatter by about {level} meV. Errors that are smooth in volume, "
                "such as the functional's or the cutoff's, are not in these intervals.",
            )
        )
    on_V0, on_B = map(percent, advice.gains[advice.best].tolist())
    gain = f"it should remove {on_V0} of the variance of V0 and {on_B} of that of B"
    return [*points, ("note", f"Compute {advice.volume:.4g} Å³ per atom next: {gain}.")]


def _refit_table(refits: Refits, heading: str, settings: list[str]) -> DataTable:
    gp = refits.forms.index("gp")

    def cell(step: int, k: int) -> str:
        low, high = refits.lower[gp, step, k], refits.upper[gp, step, k]
        return " to ".join(number(end, (high - low) / 4) for end in (low, high))

    rows = [[name, *(cell(step, k) for k in (0, 2, 3))] for step, name in enumerate(settings)]
    return DataTable(
        [heading, *(LABELS[PROPERTIES[k]] for k in (0, 2, 3))], rows, "The GP's 95% intervals."
    )


def _samplers(analysis: Analysis) -> list[Block]:
    rows = [
        [
            TITLES[form],
            _SAMPLER_TITLES[d.method],
            plus_minus(fit.V0),
            plus_minus(fit.B),
            f"{max(d.rhat.values()):.3f}",
            f"{min(d.ess.values()):.0f}",
            str(d.divergences),
        ]
        for form, methods in analysis.fits.items()
        for fit in methods.values()
        if (d := fit.diagnostics)
    ]
    header = ["Form", "Method", LABELS["V0"], LABELS["B"]]
    header += ["R-hat", "Effective draws", "Divergences"]
    blocks: list[Block] = [DataTable(header, rows, text_columns=2)] if rows else []
    if analysis.failures:
        blocks.append(Bullets([f"{which}: {why}" for which, why in analysis.failures.items()]))
    return blocks


@page_for.register
def analysis_page(analysis: Analysis) -> Page:
    gp, windows, noises = analysis.gp, analysis.windows, analysis.noises
    deltas = [methods["delta"] for methods in analysis.fits.values()]
    headline = f"V0 = {plus_minus(gp.V0)} Å³ and B = {plus_minus(gp.B)} GPa"
    answer: list[Block] = [
        Callout("caution" if gp.notices else "note", headline, _findings(analysis, deltas)),
        _answer(gp, "From the Gaussian process, which assumes no analytic form."),
    ]
    forms: list[Block] = [*_forms_tables([gp, *deltas]), charts.data_chart(analysis)]
    forms.append(charts.comparison_chart(analysis))
    choices: list[Block] = [
        _refit_table(noises, "Noise assumed (meV)", [f"{1e3 * x:g}" for x in noises.settings]),
        charts.noise_chart(noises),
    ]
    if len(windows.settings) > 1:
        spans = [f"{low:.4g} to {high:.4g}" for low, high in windows.settings]
        choices[:0] = [_refit_table(windows, "Window (Å³)", spans), charts.window_chart(windows)]
    sections = [
        Section("Answer", answer),
        Section("Model-specific and model-general uncertainty", forms),
        Section("How the answer moves with the window and the noise", choices),
        Section("The Gaussian process", [charts.derivatives_chart(gp)]),
        Section(
            "Where to compute next",
            [charts.next_volume_chart(analysis.next_volume, gp.curve.volumes)],
        ),
    ]
    if samplers := _samplers(analysis):
        best = [analysis.fits[fit.form] for fit in sorted(deltas, key=lambda fit: fit.rmse)[:1]]
        sections.append(
            Section("Bayesian regression", [*map(charts.methods_chart, best), *samplers], True)
        )
    data = {
        "type": "EquationOfState",
        "gp": _fit_data(gp),
        "fits": {
            f: {m: _fit_data(fit) for m, fit in each.items()} for f, each in analysis.fits.items()
        },
        "rejected": analysis.rejected,
        "failures": analysis.failures,
        "next_volume": analysis.next_volume.volume,
        "windows": vars(windows),
        "noises": vars(noises),
        "notes": analysis.notices,
    }
    sections += _notes(notice for notice in analysis.notices if notice not in gp.notices)
    return Page(
        f"Equation of state: {analysis.name}".removesuffix(": "), _extent(gp), sections, data
    )


@page_for.register
def survey_page(survey: Survey) -> Page:
    fits, labels = survey.fits, survey.labels
    shown = fits.get("gp") or fits.get("birch") or next(iter(fits.values()))
    compared = [each for form, each in fits.items() if form not in ("gp", "poly3")]
    rows = []
    for k, label in enumerate(labels[:_MOST_ROWS]):
        cells = [
            "n/a" if k in shown.problems else plus_minus(e[k]) for e in shown.properties.values()
        ]
        moduli = [each.values[k, 2] for each in compared if k not in each.problems]
        rows.append([label, *cells, number(np.ptp(moduli), digits=2) if len(moduli) > 1 else ""])
    caption = (
        f"{TITLES[shown.form]}, per atom, with standard errors. The last column is the range of B "
        "over the forms fitted, other than the cubic polynomial."
    )
    if len(labels) > _MOST_ROWS:
        caption += f" The first {_MOST_ROWS} of {len(labels):,} curves are shown."
    sections = [
        Section("Properties", [DataTable(["Curve", *LABELS.values(), "Range of B"], rows, caption)])
    ]
    if shown.problems:
        unanswered = [f"{labels[k]}: {why}." for k, why in sorted(shown.problems.items())]
        sections.append(Section("Curves without an answer", [Bullets(unanswered[:_MOST_ROWS])]))
    by_form = {
        form: {
            "method": each.method,
            **each.properties,
            "rmse": each.rmse,
            "problems": each.problems,
        }
        for form, each in fits.items()
    }
    data = {"type": "EquationsOfState", "curves": labels, "fits": by_form, "notes": survey.notices}
    title = f"Equations of state: {survey.name}".removesuffix(": ")
    subtitle = f"{len(labels):,} curves by {', '.join(TITLES[form] for form in fits)}"
    return Page(title, subtitle, [*sections, *_notes(survey.notices)], data)


@page_for.register
def fits_page(fits: Fits) -> Page:
    return survey_page(Survey(tuple(map(str, range(len(fits)))), {fits.form: fits}, fits.notices))
