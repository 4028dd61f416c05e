"""Write a model as a file that predicts without this library.

The suffix chooses the format: .py (NumPy alone), .c (C99), .onnx, .fmu (FMI 2.0) or .html (a page
with sliders).
"""

import argparse
import json
from pathlib import Path

from surrogate_uq.cli.common import open_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("archive", type=Path, help="a saved study or model")
    about = "a .py, .c, .onnx, .fmu or .html file to write"
    parser.add_argument("files", type=Path, nargs="*", metavar="FILE", help=about)
    parser.add_argument(
        "-o", "--output", type=Path, action="append", default=[], metavar="FILE", help="the same"
    )


def run(arguments: argparse.Namespace) -> None:
    if not (files := [*arguments.files, *arguments.output]):
        raise ValueError("name a file to write, such as model.py, model.c or model.html")

    from surrogate_uq.exports.targets import checked_kind, export

    for file in files:
        checked_kind(file)
    content, _ = open_model(arguments.archive)
    for file in files:
        export(content, file)
        if not arguments.json:
            print(f"Wrote {file}")
    if arguments.json:
        print(json.dumps({"files": {"exports": list(map(str, files))}}))
