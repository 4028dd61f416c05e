"""Run a simulator as a study file says, choosing each batch of runs from those before it.

Every finished run is on disk at once, and the same command resumes an interrupted campaign.
Writes runs.csv, campaign.h5 and report.html in the campaign's folder.
"""

import argparse
from pathlib import Path

from surrogate_uq.cli.common import add_device_option, print_page, progress_bar


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("study", type=Path, help="a TOML file: inputs, simulator, budget and goal")
    parser.add_argument(
        "--folder", type=Path, metavar="DIR", help="default: STUDY-campaign, beside the study"
    )
    where = parser.add_mutually_exclusive_group()
    where.add_argument(
        "--workers", type=int, metavar="N", help="runs at once (default: the cores, up to 8)"
    )
    where.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask scheduler")
    parser.add_argument("--retry-failed", action="store_true", help="run the failed runs again")
    parser.add_argument(
        "--same-simulator",
        action="store_true",
        help="go on although the simulator was edited: the recorded results still hold",
    )
    add_device_option(parser)


def run(arguments: argparse.Namespace) -> None:
    with progress_bar() as progress:
        progress("loading", 0.0)
        from surrogate_uq.io.ownership import REPORT
        from surrogate_uq.report.pages.campaign import campaign_page
        from surrogate_uq.report.render import write_html
        from surrogate_uq.runs.study_file import read_study

        campaign = read_study(arguments.study, arguments.folder, arguments.device)
        REPORT.check(campaign.ledger.folder / "report.html")
        outcome = campaign.run(
            arguments.scheduler,
            workers=arguments.workers,
            retry_failed=arguments.retry_failed,
            same_simulator=arguments.same_simulator,
            progress=progress,
        )
        progress("writing the report", 1.0)
        folder, page = campaign.ledger.folder, campaign_page(outcome)
        write_html(page, folder / "report.html")
    files = {"runs": "runs.csv", "campaign": "campaign.h5", "report": "report.html"}
    print_page(page, arguments.json, False, **{key: folder / name for key, name in files.items()})
