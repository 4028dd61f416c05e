"""Run benchmarks and rewrite their tables in docs/figures: all, or NAME, or NAME.FUNCTION."""

import argparse
import pkgutil
from importlib import import_module
from pathlib import Path

HELPERS = ("__main__", "harness", "scoring", "suite_peers", "workloads")
NAMES = [
    module.name
    for module in pkgutil.iter_modules([str(Path(__file__).parent)])
    if not module.ispkg and module.name not in HELPERS
]

parser = argparse.ArgumentParser(prog="python -m experiments.benchmarks", description=__doc__)
parser.add_argument("names", nargs="*", default=NAMES, help=", ".join(NAMES))
for target in parser.parse_args().names:
    name, _, function = target.partition(".")
    getattr(import_module(f"experiments.benchmarks.{name}"), function or "main")()
