"""Where the public data sets lie. The repository holds none of them."""

import os
from pathlib import Path

VARIABLE = "SURROGATE_UQ_DATA"


def data_file(relative: str, source: str, folder: str | Path | None = None) -> Path:
    """Return a file under `folder` (default: $SURROGATE_UQ_DATA), or say where to get it."""
    root = folder or os.environ.get(VARIABLE)
    if not root:
        raise FileNotFoundError(
            f"Set {VARIABLE} to a folder that holds {relative}. The data come from {source}."
        )
    path = Path(root) / relative
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist. The data come from {source}.")
    return path
