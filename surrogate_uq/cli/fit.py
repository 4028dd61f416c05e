"""Fit and validate a surrogate for a table of runs, and write its archive and report.

Writes DIR/study.h5 and DIR/report.html, and prints the verdict and the main results.
"""

import argparse
from pathlib import Path
from typing import Any

from surrogate_uq.cli import fields
from surrogate_uq.cli.common import (
    add_device_option,
    add_failure_options,
    add_table_options,
    failure_options,
    open_table,
    print_page,
    progress_bar,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "table",
        type=Path,
        help="CSV, TSV, text or xlsx, with a row for each run; or npz or HDF5, with arrays",
    )
    for option, about in (
        ("--outputs", "the columns to predict (default: the last numeric column)"),
        ("--use", "the input columns (default: the other numeric ones, less labels and results)"),
        ("--ignore", "columns to leave out"),
    ):
        parser.add_argument(
            option, nargs="+", action="extend", default=[], metavar="COLUMN", help=about
        )
    parser.add_argument(
        "--inputs",
        type=Path,
        metavar="FILE",
        help="input distributions, in TOML (default: uniform over the table's range)",
    )
    parser.add_argument(
        "-o", "--output-dir", type=Path, metavar="DIR", help="default: TABLE-study, in this folder"
    )
    parser.add_argument(
        "--time-budget",
        type=float,
        metavar="SECONDS",
        help="the most time to aim for in choosing and fitting the model (default: 120)",
    )
    for side in ("lower", "upper"):
        about = f"a{'n' * (side == 'upper')} {side} bound that no output, and so no band, can pass"
        parser.add_argument(f"--{side}", type=float, metavar="VALUE", help=about)
    parser.add_argument("--seed", type=int, default=0, help="default: %(default)s")
    add_device_option(parser)
    add_failure_options(parser)
    add_table_options(parser)
    fields.add_fit_options(parser)


def run(arguments: argparse.Namespace) -> None:
    from surrogate_uq.io.ownership import REPORT

    folder = arguments.output_dir or Path(f"{arguments.table.stem}-study")
    REPORT.check(report := folder / "report.html", arguments.table)
    if arguments.inputs and not arguments.inputs.exists():
        raise ValueError(
            f"there is no file {arguments.inputs}; --inputs takes a TOML file of distributions, "
            "and --use chooses the input columns"
        )
    arrays = fields.wants_arrays(arguments)
    # An unreadable table is reported here, without the wait for torch.
    source = arguments.table if arrays else open_table(arguments.table, arguments)
    names = {key: _names(vars(arguments)[key], source) for key in ("outputs", "use", "ignore")}
    with progress_bar() as progress:
        progress("loading", 0.0)
        from surrogate_uq.report.describe import describe
        from surrogate_uq.report.render import write_html
        from surrogate_uq.studies.pipeline import ARCHIVE, run_study

        study = run_study(
            source,
            inputs=arguments.inputs,
            low_fidelity=arguments.low_fidelity,
            model=_model(arguments, arrays),
            folder=folder,
            progress=progress,
            **names,
            **failure_options(arguments),
        )
        progress("writing the report", 0.97)
        write_html(page := describe(study), report)
    print_page(page, arguments.json, study=folder / ARCHIVE, report=report)


def _names(given: list[str], source: Any) -> Any:
    """A table's columns may also be joined by commas, unless one is really named so."""
    whole = [isinstance(source, Path) or source.match(text) for text in given]
    parts = ([text] if one else text.split(",") for text, one in zip(given, whole, strict=True))
    return [name for names in parts for name in names]


def _model(arguments: argparse.Namespace, arrays: bool) -> Any:
    import surrogate_uq as suq

    keys = ("method",) if arrays else ("lower", "upper", "time_budget")
    options = {key: value for key in keys if (value := getattr(arguments, key)) is not None}
    options |= {"device": arguments.device, "random_state": arguments.seed}
    if not arrays:
        return suq.AutoSurrogate(**options)
    return suq.FieldSurrogate(symmetries=[suq.Reflection(*r) for r in arguments.reflect], **options)
