"""`surrogate-uq fit` with its defaults on the public regression tables."""

import argparse
from pathlib import Path

from experiments.main_job import command
from problems.uci import UCI

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", nargs="?", choices=UCI, help="default: all")
    parser.add_argument("--data", type=Path, help="default: $SURROGATE_UQ_DATA")
    options = parser.parse_args()
    for problem in [UCI[options.table]] if options.table else UCI.values():
        try:
            table = problem.path(options.data)
        except FileNotFoundError as error:
            if options.table:
                parser.exit(1, f"{error}\n")
            print(f"Skipped {problem.name}: {error}")
            continue
        command("fit", table, "--outputs", *problem.outputs, "-o", Path("out", problem.name))
