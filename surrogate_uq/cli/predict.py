"""Predict the outputs, with error bars, for a table of inputs.

Prints CSV: the inputs; each output's mean, std, lower and upper; and whether the row lies outside
the region that the training runs cover.
"""

import argparse
import sys
from pathlib import Path

from surrogate_uq.cli import fields
from surrogate_uq.cli.common import (
    add_device_option,
    add_table_options,
    note,
    open_model,
    open_table,
    progress_bar,
    refuse_overwriting,
    utf8_stdout,
)


def _level(text: str) -> float:
    if not 0 < float(text) < 1:
        raise argparse.ArgumentTypeError(f"must be between 0 and 1, such as 0.95, not {text}")
    return float(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("archive", type=Path, help="a saved study or model")
    parser.add_argument(
        "table", type=Path, help="a table with a column for each input; or npz or HDF5"
    )
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="write here, not to stdout"
    )
    parser.add_argument(
        "--level", type=_level, default=0.95, help="of the interval (default: %(default)s)"
    )
    parser.add_argument(
        "--no-noise",
        action="store_true",
        help="give the error bars of the underlying function, not those of a new observation",
    )
    parser.add_argument(
        "--keep",
        nargs="+",
        action="extend",
        default=[],
        metavar="COLUMN",
        help="columns to copy to the result, such as a run id",
    )
    add_device_option(parser)
    add_table_options(parser)
    fields.add_predict_options(parser)


def run(arguments: argparse.Namespace) -> None:
    if arguments.output:
        refuse_overwriting(arguments.output, arguments.archive, arguments.table)
    if fields.wants_arrays(arguments, "use"):
        fields.predict(arguments)
        return
    table = open_table(arguments.table, arguments, verbatim=arguments.keep)

    from surrogate_uq.atomic import replacing
    from surrogate_uq.io.predictions import Predictions
    from surrogate_uq.io.tables import rows_in_words

    _, model = open_model(arguments.archive, arguments.device)
    fields.refuse_table(model, arguments.archive)
    result = Predictions(model, table, arguments.level, not arguments.no_noise, arguments.keep)
    write = result.write_json if arguments.json else result.write_csv
    with progress_bar(hidden=not arguments.output and sys.stdout.isatty()) as progress:
        if arguments.output:
            with replacing(arguments.output) as path, path.open("w", encoding="utf-8") as file:
                write(file, progress)
        else:
            write(utf8_stdout(), progress)

    for sentence in table.notes:
        note(sentence)
    if not result.complete.all():
        note(f"An input is missing in {rows_in_words(table.rows[~result.complete])}.")
    if result.extrapolating:
        note(f"{result.extrapolating:,} of {len(table.rows):,} rows lie outside the runs.")
