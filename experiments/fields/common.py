"""What these experiments share: options, scores, and writing the results."""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import surrogate_uq as suq
from problems import elliptic
from problems.problem import Array, Split
from surrogate_uq.report.page import Page, Section
from surrogate_uq.report.render import to_text, write_html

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


def finish(folder: Path, title: str, sections: list[Section], results: Mapping[str, Any]) -> None:
    page = Page(title, "", sections)
    folder.mkdir(parents=True, exist_ok=True)
    suq.save(dict(results), folder / "results.h5")
    write_html(page, folder / "report.html")
    print(f"{to_text(page)}\n\nWrote {folder / 'results.h5'} and {folder / 'report.html'}")
