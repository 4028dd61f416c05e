"""Run the experiments of the collapsed deep GP and the GP-LVM: all, or those named."""

import argparse
from importlib import import_module
from pathlib import Path

from experiments.publish import publish

NAMES = (
    "regression",
    "step",
    "kraichnan_orszag",
    "inducing_points",
    "open_box",
    "oil_flow",
    "motion_capture",
    "faces",
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments.deep", description=__doc__)
    parser.add_argument("names", nargs="*", help=", ".join(NAMES))
    parser.add_argument("--data", type=Path, help="the public data (default: $SURROGATE_UQ_DATA)")
    parser.add_argument("--out", type=Path, default=Path("out", "deep"))
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in NAMES]:
        parser.error(f"there is no experiment {unknown[0]!r}; choose from {', '.join(NAMES)}")
    for name in options.names or NAMES:
        try:
            results, page = import_module(f"experiments.deep.{name}").run(options.data)
        except FileNotFoundError as error:
            if options.names:
                raise SystemExit(str(error)) from None
            print(f"Skipped {name}: {error}\n")
            continue
        publish(results, page, options.out / name)


if __name__ == "__main__":
    main()
