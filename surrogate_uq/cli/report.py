"""Write the HTML report of an archive."""

import argparse
import json
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("archive", type=Path, help="a saved study, model or result")
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="default: the archive's name with .html"
    )


def run(arguments: argparse.Namespace) -> None:
    from surrogate_uq.io.ownership import REPORT

    target = arguments.output or arguments.archive.with_suffix(".html")
    if target.is_dir():
        target /= "report.html"
    REPORT.check(target, arguments.archive)

    from surrogate_uq.io.archive import load
    from surrogate_uq.report.describe import describe
    from surrogate_uq.report.render import write_html

    write_html(describe(load(arguments.archive)), target)
    print(json.dumps({"files": {"report": str(target)}}) if arguments.json else f"Wrote {target}")
