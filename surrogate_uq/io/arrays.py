"""Named arrays in npz and HDF5 files."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from surrogate_uq.io.ownership import FileKind
from surrogate_uq.io.parsing.workbooks import DAMAGED_ZIP

SUFFIXES = (".npz", ".h5", ".hdf5")
MOST_VALUES = 2**28  # in one array: 2 GB
_LISTED = 12


def holds_arrays(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def _is_npz(path: Path) -> bool:
    return path.suffix.lower() == ".npz"


def _npz_shapes(path: Path) -> dict[str, tuple[int, ...]]:
    shapes = {}
    with zipfile.ZipFile(path) as archive:
        for member in (name for name in archive.namelist() if name.endswith(".npy")):
            with archive.open(member) as file:
                old = np.lib.format.read_magic(file) == (1, 0)
                formats = np.lib.format
                header = formats.read_array_header_1_0 if old else formats.read_array_header_2_0
                shape, _, dtype = header(file)
            if dtype.kind in "biuf":
                shapes[member.removesuffix(".npy")] = shape
    return shapes


def _hdf5_shapes(path: Path) -> dict[str, tuple[int, ...]]:
    """Links, and datasets kept in other files, are left out: they could read any file."""
    import h5py

    shapes = {}

    def visit(name: str, node: Any) -> None:
        stored = isinstance(node, h5py.Dataset) and not (node.is_virtual or node.external)
        if stored and node.dtype.kind in "biuf" and node.shape is not None:
            shapes[name] = node.shape

    with h5py.File(path, "r") as file:
        file.visititems(visit)
    return shapes


class ArrayFile:
    """The arrays of real numbers in a file. Only those asked for are read."""

    def __init__(self, path: Path) -> None:
        self.path = path
        path.open("rb").close()  # a missing or forbidden file is told as such
        try:
            self.shapes = _npz_shapes(path) if _is_npz(path) else _hdf5_shapes(path)
        except (*DAMAGED_ZIP, ValueError) as error:
            kind = "an npz" if _is_npz(path) else "an HDF5"
            raise ValueError(f"{path} is not {kind} file, or is damaged ({error})") from None

    def contents(self) -> str:
        listed = [f"{name} {shape}" for name, shape in list(self.shapes.items())[:_LISTED]]
        more = ", ..." if len(self.shapes) > _LISTED else ""
        return f"it holds {', '.join(listed)}{more}" if listed else "it holds no arrays of numbers"

    def read(self, name: str) -> NDArray[np.float64]:
        name = name.lstrip("/")
        if name not in self.shapes:
            raise ValueError(f"{self.path} has no array of numbers {name!r}; {self.contents()}")
        shape = self.shapes[name]
        if not shape or not 0 < np.prod(shape, dtype=float) <= MOST_VALUES:
            raise ValueError(
                f"{name!r} has shape {shape}; it needs a first axis that counts runs, and from 1 "
                f"to {MOST_VALUES:,} values"
            )
        import h5py

        try:
            with np.load(self.path) if _is_npz(self.path) else h5py.File(self.path, "r") as file:
                return np.asarray(file[name], dtype=np.float64)
        except (*DAMAGED_ZIP, ValueError) as error:
            raise ValueError(f"cannot read {name!r} from {self.path} ({error})") from None


def write_arrays(kind: FileKind, path: Path, arrays: Mapping[str, Any]) -> None:
    """Write npz or HDF5, as the suffix says. The file is replaced in one step."""
    import h5py

    with kind.replacing(path) as temporary, temporary.open("w+b") as stream:
        if _is_npz(path):
            np.savez(stream, allow_pickle=False, **arrays)
        else:
            with h5py.File(stream, "w") as file:
                file.update(arrays)
