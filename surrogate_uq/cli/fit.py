"""Fit and validate a surrogate for a table of runs, and write its archive and report.

Writes DIR/study.h5 and DIR/report.html, and prints the verdict and the main results.
"""

import argparse
from pathlib import Path

from surrogate_uq.cli import fields
from surrogate_uq.cli.common import (
    StudyFolder,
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
    from surrogate_uq.io.parsing.layout import match_name
    from surrogate_uq.io.runs import select_runs

    folder = StudyFolder(arguments.output_dir or Path(f"{arguments.table.stem}-study"))
    folder.check(arguments.table)
    if fields.wants_arrays(arguments):
        fields.fit(arguments, folder)
        return
    table = open_table(arguments.table, arguments)

    def columns(given: list[str]) -> list[str]:
        """Names may also be joined by commas, unless a column is really named so."""
        parts = ([text] if match_name(text, table.names) else text.split(",") for text in given)
        return [name for names in parts for name in names]

    outputs, use, ignore = map(columns, (arguments.outputs, arguments.use, arguments.ignore))
    if arguments.inputs and not arguments.inputs.exists():
        raise ValueError(
            f"there is no file {arguments.inputs}; --inputs takes a TOML file of distributions, "
            "and --use chooses the input columns"
        )

    with progress_bar() as progress:
        # An unreadable table is reported above, without the wait for torch.
        progress("loading", 0.0)
        from surrogate_uq.auto.estimator import AutoSurrogate
        from surrogate_uq.io.distributions import described_names, read_inputs
        from surrogate_uq.report.pages.study import study_page
        from surrogate_uq.report.render import write_html
        from surrogate_uq.studies.study import analyse_study, fit_study

        runs = select_runs(
            table,
            outputs,
            use=use,
            ignore=ignore,
            described=described_names(arguments.inputs),
            **failure_options(arguments),
        )
        inputs, assumed = read_inputs(arguments.inputs, runs)
        model = AutoSurrogate(
            lower=arguments.lower,
            upper=arguments.upper,
            device=arguments.device,
            random_state=arguments.seed,
        )
        if arguments.time_budget is not None:
            model.time_budget = arguments.time_budget
        fitted = fit_study(runs, inputs, model, assumed, progress)
        study = folder.finish(fitted, lambda study: analyse_study(study, progress))
        progress("writing the report", 0.97)
        page = study_page(study)
        write_html(page, folder.files["report"])
    print_page(page, arguments.json, False, **folder.files)
