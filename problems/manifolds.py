"""Rows that lie near a surface of few dimensions: two made up here, and three public sets."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from problems.problem import Array
from problems.public_data import data_file

_MIRROR = "https://github.com/lawrennd/datasets_mirror"
_OIL = f"{_MIRROR} (three_phase_oil_flow), saved as CSV with the columns x1 to x12 and label"
_FACES = f"{_MIRROR} (brendan_faces), saved with numpy.savez as a 1965 x 560 array named faces"
_MOCAP = (
    "http://mocap.cs.cmu.edu, each trial's AMC file saved as CSV: a frame column, then the 62 "
    "channels named <bone>_<index>"
)
MOCAP_CREDIT = (
    "The data used in this project was obtained from mocap.cs.cmu.edu. The database was created "
    "with funding from NSF EIA-0196217."
)
FACE_SHAPE = (28, 20)
BOX_FACES = np.array(["bottom", "left", "right", "front", "back"])


def open_box(n: int, noise: float = 0.01, seed: int = 0) -> tuple[Array, Array]:
    """Return points on five faces of the cube [-1, 1]³, and the face of each."""
    rng = np.random.default_rng(seed)
    points, face = rng.uniform(-1, 1, (n, 3)), np.arange(n) % 5
    points[np.arange(n), np.array([2, 0, 0, 1, 1])[face]] = np.array([-1, -1, 1, -1, 1])[face]
    return points + noise * rng.standard_normal((n, 3)), BOX_FACES[face]


def curved_sheet(
    n: int, columns: int = 50, noise: float = 0.02, frequency: float = 1.5, seed: int = 0
) -> Array:
    """Return points on a square that random sine waves bend through `columns` dimensions."""
    rng = np.random.default_rng(seed)
    waves, phases = (
        frequency * rng.standard_normal((2, columns)),
        rng.uniform(0, 2 * np.pi, columns),
    )
    sheet = np.sin(rng.uniform(-1, 1, (n, 2)) @ waves + phases)
    return sheet + noise * rng.standard_normal((n, columns))


def hide_half(rows: Array, seed: int = 0) -> Array:
    """Return a copy in which each row has its own random half of the entries set to NaN."""
    order = np.random.default_rng(seed).random(rows.shape).argsort(1)
    return np.where(order < (rows.shape[1] + 1) // 2, np.nan, rows)


def oil_flow(part: str = "train", folder: Path | None = None) -> tuple[Array, Array]:
    """Return Bishop and James's 1000 x 12 densitometry readings, and the flow regime of each."""
    table = pd.read_csv(data_file(f"oil_flow/{part}.csv", _OIL, folder))
    return table.drop(columns="label").to_numpy(), table["label"].to_numpy()


def frey_faces(folder: Path | None = None) -> Array:
    """Return the 1965 frames of Frey, Colmenarez and Huang's video, each of `FACE_SHAPE`."""
    with np.load(data_file("frey_faces/frey_faces.npz", _FACES, folder)) as file:
        return file["faces"].astype(np.float64)


def motion_capture(trials: Sequence[str], folder: Path | None = None) -> pd.DataFrame:
    """Return the 59 joint angles, in degrees, of CMU trials such as "35_01", indexed by trial."""
    tables = [pd.read_csv(data_file(f"cmu_mocap/{name}.csv", _MOCAP, folder)) for name in trials]
    frames = pd.concat(tables, keys=trials).droplevel(1)
    return frames.drop(columns=["frame", "root_0", "root_1", "root_2"])
