"""Study the project's Pd and Au curves and the paper's own Pd curve, or that alone if given."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import surrogate_uq as suq
from experiments.eos import paper
from experiments.publish import publish
from problems.energy_curves import paper_curve, paper_path, shipped
from surrogate_uq.eos import FORMS, Analysis
from surrogate_uq.numerics.tensors import Array
from surrogate_uq.report.describe import describe
from surrogate_uq.report.formats import estimate_table
from surrogate_uq.report.page import DataTable, Section


def recipes(analysis: Analysis) -> Section:
    """The paper's standard errors beside the textbook's."""
    rows = []
    for form, methods in analysis.fits.items():
        fit = methods["delta"]
        pairs = zip((fit.V0.std, fit.E0.std, fit.B.std), paper.table_2(fit), strict=True)
        rows.append([FORMS[form].title, *(f"{error:.2g}" for pair in pairs for error in pair)])
    header = [f"{name}, {way}" for name in ("V0", "E0", "B") for way in ("textbook", "paper")]
    factor = ((len(analysis.gp.curve.volumes) - 4) / 2) ** 0.5
    why = (
        "The library's errors come from SSE / (n − p) · (JᵀJ)⁻¹, and HMC agrees with them. The "
        "paper's Table 2 uses SSE · (H + 1e-5 I)⁻¹, with H the Hessian of the SSE. That is about "
        f"√((n − p) / 2) = {factor:.2f} times larger, except where the added 1e-5 matters."
    )
    return Section("The paper's standard errors", [why, DataTable(["Form", *header], rows)])


def study(name: str, volumes: Array, energies: Array, folder: Path, *extra: Section) -> None:
    analysis = replace(suq.eos.analyze(volumes, energies), name=name)
    page = describe(analysis)
    publish(analysis, replace(page, sections=[*page.sections, recipes(analysis), *extra]), folder)


def study_the_papers_curve(path: Path, folder: Path) -> None:
    volumes, energies = paper_curve(path)
    why = "Their intervals are wide because each energy is given a noise of 0.5 meV by hand."
    table = estimate_table(paper.palladium_gp(volumes, energies), caption=why)
    extra = Section("The GP with the authors' settings", [table])
    study("the paper's fcc Pd", volumes, energies, folder, extra)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments.eos", description=__doc__)
    parser.add_argument("paper_curve", nargs="?", type=Path, help="a CSV of volume_A3, energy_eV")
    parser.add_argument("--out", type=Path, default=Path("out", "eos"))
    options = parser.parse_args(argv)
    if (path := options.paper_curve) is None:
        for element in ("Pd", "Au"):
            study(f"fcc {element}", *shipped(element)[:2], options.out / element.lower())
        try:
            path = paper_path()
        except FileNotFoundError as error:
            print(f"Skipped the paper's curve: {error}")
            return
    study_the_papers_curve(path, options.out / "paper")


if __name__ == "__main__":
    main()
