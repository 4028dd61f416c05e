"""What these experiments share: options and scores."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from problems import elliptic
from problems.problem import Array, Split

FAMILIES = {"smooth": elliptic.SMOOTH, "rough": elliptic.ROUGH, "channels": elliptic.CHANNELS}


def options(name: str, about: str | None, families: Sequence[str] = ()) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=about)
    if families:
        parser.add_argument("--fields", choices=families, default=families[0], help="of log k")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("out", name))
    return parser.parse_args()


def elliptic_split(fields: str, seed: int = 0) -> Split:
    return elliptic.published() if fields == "published" else FAMILIES[fields].split(seed)


def field_rmse(found: Array, truth: Array) -> float:
    """The mean over the fields of each field's RMSE."""
    return float(np.sqrt(((found - truth) ** 2).reshape(len(truth), -1).mean(1)).mean())


def coverage(interval: tuple[Array, Array], truth: Array) -> float:
    """The share of values inside the band, among the points that vary between the fields."""
    inside = (interval[0] <= truth) & (truth <= interval[1])
    return float(inside[:, np.ptp(truth, axis=0) > 1e-9].mean())
