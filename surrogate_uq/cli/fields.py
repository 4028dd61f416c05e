"""Options and predictions for runs that are arrays, in npz and HDF5 files."""

import argparse
import json
import math
from pathlib import Path
from typing import Any

from surrogate_uq.cli.common import (
    note,
    open_model,
)

_GROUP = "fields and time series, from an npz or HDF5 file"
_ARRAY_OPTIONS = ("low_fidelity", "method", "reflect")
_TABLE_OPTIONS = (
    "ignore",
    "inputs",
    "keep",
    "lower",
    "upper",
    "time_budget",
    "finished",
    "sheet",
    "decimal",
    "encoding",
)


def _reflection(text: str) -> tuple[int, float | None]:
    axis, colon, about = text.partition(":")
    try:
        if int(axis) >= 0 and math.isfinite(float(about) if colon else 0):
            return int(axis), float(about) if colon else None
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"must be AXIS or AXIS:VALUE, such as 1 or 0:0.5, not {text}")


def _add_names(group: Any, option: str, about: str) -> None:
    group.add_argument(option, nargs="+", action="extend", default=[], metavar="ARRAY", help=about)


def add_fit_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(_GROUP, "--outputs and --use then name arrays.")
    _add_names(group, "--low-fidelity", "a cheap model's outputs for the same runs")
    group.add_argument("--method", choices=["auto", "two_stage", "joint"], help="default: auto")
    group.add_argument(
        "--reflect",
        type=_reflection,
        action="append",
        default=[],
        metavar="AXIS[:VALUE]",
        help="mirroring the input along AXIS mirrors the output, and turns it over about VALUE",
    )


def add_predict_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(_GROUP, "-o then names the npz or HDF5 file to write.")
    _add_names(group, "--use", "the input arrays (default: those named as in the fit)")
    _add_names(group, "--low-fidelity", "the cheap model's outputs (default: likewise)")


def wants_arrays(arguments: argparse.Namespace, *array_options: str) -> bool:
    """Whether the data file holds arrays. Options for the other kind of file are refused."""
    from surrogate_uq.io.arrays import holds_arrays

    arrays = holds_arrays(arguments.table)
    for name in _TABLE_OPTIONS if arrays else (*_ARRAY_OPTIONS, *array_options):
        if getattr(arguments, name, None) not in (None, []):
            kind = "tables" if arrays else "npz and HDF5 files"
            raise ValueError(f"--{name.replace('_', '-')} is for {kind}, not for {arguments.table}")
    return arrays


def refuse_table(model: Any, archive: Path) -> None:
    """A table has no columns for an input or an output that is one named field."""
    names = len(model.input_names_), len(model.output_names_)
    if names != (model.n_features_in_, math.prod(model.output_shape_)):
        raise ValueError(f"{archive} holds a model of fields; give the inputs as npz or HDF5")


def predict(arguments: argparse.Namespace) -> None:
    from surrogate_uq.io.array_predictions import PREDICTED_ARRAYS, predict_fields
    from surrogate_uq.io.arrays import SUFFIXES, ArrayFile, holds_arrays, write_arrays

    target = arguments.output
    if target is None or not holds_arrays(target):
        raise ValueError(
            f"name a file for the predictions with -o, ending in {', '.join(SUFFIXES)}"
        )
    PREDICTED_ARRAYS.check(target, arguments.archive, arguments.table)
    file = ArrayFile(arguments.table)
    content, model = open_model(arguments.archive, arguments.device)
    arrays, notes = predict_fields(
        model,
        getattr(content, "packings", None),
        file,
        arguments.use,
        arguments.low_fidelity,
        arguments.level,
        not arguments.no_noise,
    )
    write_arrays(PREDICTED_ARRAYS, target, arrays)
    for sentence in notes:
        note(sentence)
    written = {"arrays": list(arrays), "notes": notes, "files": {"predictions": str(target)}}
    print(json.dumps(written) if arguments.json else f"Wrote {target}")
