"""Saving and loading models and results as HDF5. The format is described in docs/archives.md."""

import json
import os
from importlib import metadata
from pathlib import Path
from typing import Any

import h5py
import torch

from surrogate_uq import __version__
from surrogate_uq.io.nodes import ArchiveError, Reader, Writer, as_text, text_attribute
from surrogate_uq.io.ownership import ARCHIVE_FORMAT, archive_of
from surrogate_uq.numerics.tensors import resolve_device

__all__ = ["FORMAT_VERSION", "ArchiveError", "load", "save"]

FORMAT_VERSION = 2  # format 1 is the same, less some kinds of node and members that have defaults
_LIBRARIES = ("torch", "numpy", "scipy", "scikit-learn", "gpytorch", "h5py")


def save(thing: Any, path: str | os.PathLike[str]) -> None:
    """Write a model, a result, or a dict or list of them.

    An earlier archive at `path` is replaced in one step. Any other file there is refused.
    """
    with archive_of().replacing(path) as temporary:
        temporary.write_bytes(archive_image(thing))


def archive_image(thing: Any) -> bytes:
    """The bytes of an archive. Raises ArchiveError if `thing` cannot be saved."""
    versions = {ARCHIVE_FORMAT: __version__} | {name: metadata.version(name) for name in _LIBRARIES}
    # HDF5 copes badly with a disk that fills up, so the image is built in memory first.
    with h5py.File.in_memory(libver=("v110", "v110")) as file:
        file.attrs["format"], file.attrs["format_version"] = as_text(ARCHIVE_FORMAT), FORMAT_VERSION
        file.attrs["versions"] = as_text(json.dumps(versions))
        Writer().write(file, "content", thing)
        file.flush()
        return file.id.get_file_image()


def load(path: str | os.PathLike[str], device: str | torch.device = "cpu") -> Any:
    """Read what `save` wrote, onto `device`. No code from the file is run."""
    target = resolve_device(device)
    if not Path(path).is_file():
        raise FileNotFoundError(f"there is no file {os.fspath(path)}")
    try:
        if not h5py.is_hdf5(path):
            raise ArchiveError("it is not an HDF5 file")
        with h5py.File(path, "r") as file:
            _check_format(file)
            _check_storage(file, Path(path).stat().st_size)
            return Reader(target).read(file, "content")
    except ArchiveError as error:
        raise ArchiveError(f"cannot load {os.fspath(path)}: {error}") from None
    except PermissionError:
        raise
    except (OSError, LookupError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        reason = f"it is truncated or damaged ({error})"
        raise ArchiveError(f"cannot load {os.fspath(path)}: {reason}") from error


def _check_format(file: h5py.File) -> None:
    if text_attribute(file, "format") != ARCHIVE_FORMAT:
        raise ArchiveError(f"it is an HDF5 file, but not a {ARCHIVE_FORMAT} archive")
    version = int(file.attrs["format_version"])
    if not 1 <= version <= FORMAT_VERSION:
        raise ArchiveError(
            f"it has format version {version}, and this release reads up to {FORMAT_VERSION}; "
            f"upgrade {ARCHIVE_FORMAT}"
        )


def _check_storage(file: h5py.File, file_size: int) -> None:
    """Refuse anything that reads other files, or that declares more data than the file holds."""
    links: dict[str, Any] = {}
    file.visititems_links(links.__setitem__)
    declared, seen = 0, set()
    for name, link in links.items():
        if not isinstance(link, h5py.HardLink):
            raise ArchiveError(f"{name!r} is a link, which could lead to another file")
        node = file[name]
        if not isinstance(node, h5py.Dataset) or node.id in seen:
            continue
        seen.add(node.id)
        if node.is_virtual or node.external:
            raise ArchiveError(f"{name!r} keeps its data in another file")
        declared += node.nbytes
        if declared > file_size:
            raise ArchiveError(f"it declares {declared:,} bytes of data but has only {file_size:,}")
        filters = node.id.get_create_plist()
        if any(
            filters.get_filter(k)[0] != h5py.h5z.FILTER_FLETCHER32
            for k in range(filters.get_nfilters())
        ):
            raise ArchiveError(f"{name!r} is compressed or needs an HDF5 plugin")
