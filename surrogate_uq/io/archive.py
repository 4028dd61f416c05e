"""Saving and loading models and results as HDF5. The format is described in docs/archives.md."""

import json
import os
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

import h5py
import torch

from surrogate_uq import __version__
from surrogate_uq.io.nodes import ArchiveError, NodeReader, NodeWriter, as_text, text_attribute
from surrogate_uq.io.ownership import ARCHIVE_FORMAT, archive_of
from surrogate_uq.numerics.tensors import resolve_device

__all__ = ["FORMAT_VERSION", "ArchiveError", "load", "save"]

FORMAT_VERSION = 2  # format 1 lacks some kinds of node, and some fields that have defaults
_LIBRARIES = ("torch", "numpy", "scipy", "scikit-learn", "gpytorch", "h5py")


def save(thing: Any, path: str | os.PathLike[str]) -> None:
    """Write a model or a result to an HDF5 archive.

    Parameters
    ----------
    thing
        A model, a result, an array, an instance of a class marked with `record`, or dicts and
        lists of these.
    path
        The file. An earlier archive there is replaced in one step. Any other file is refused.

    Raises
    ------
    ArchiveError
        If part of `thing` could not be loaded again without running code, such as a function.

    Examples
    --------
    >>> import surrogate_uq as suq
    >>> model = suq.ExactGP("rbf", hyperparameters="map").fit([[0], [1], [2]], [0, 1, 4])
    >>> suq.save({"model": model, "note": "first try"}, "saved.h5")
    >>> suq.load("saved.h5")["note"]
    'first try'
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
        NodeWriter().write(file, "content", thing)
        file.flush()
        return file.id.get_file_image()


def load(path: str | os.PathLike[str], device: str | torch.device = "cpu") -> Any:
    """Read what `save` wrote. No code from the file is run, and no module it names is imported.

    Parameters
    ----------
    path
        The archive. If it holds a class of your own, import that class's module first.
    device
        Where models and tensors are put: "cpu", "cuda" or "cuda:N".

    Returns
    -------
    object
        What was saved.

    Raises
    ------
    ArchiveError
        If the file is damaged, is no archive, has a newer format, or holds an unknown class.

    Examples
    --------
    >>> import surrogate_uq as suq
    >>> model = suq.ExactGP("rbf", hyperparameters="map").fit([[0], [1], [2]], [0, 1, 4])
    >>> suq.save(model, "model.h5")
    >>> suq.load("model.h5").y_train_
    array([0., 1., 4.])
    """
    target = resolve_device(device)
    if not Path(path).is_file():
        raise FileNotFoundError(f"there is no file {os.fspath(path)}")
    try:
        if not h5py.is_hdf5(path):
            raise ArchiveError("it is not an HDF5 file")
        with h5py.File(path, "r") as file:
            _check_format(file)
            _check_storage(file, Path(path).stat().st_size)
            return NodeReader(target).read(file, "content")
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


def _datasets(file: h5py.File) -> Iterator[h5py.Dataset]:
    """Each dataset once. h5py's own visitor turns a failed checksum into a SystemError."""
    groups, seen = [file["/"]], set()
    for group in groups:
        for name in group:
            if not isinstance(group.get(name, getlink=True), h5py.HardLink):
                raise ArchiveError(f"{name!r} is a link, which could lead to another file")
            if (node := group[name]).id not in seen:
                seen.add(node.id)
                if isinstance(node, h5py.Group):
                    groups.append(node)
                elif isinstance(node, h5py.Dataset):
                    yield node


def _check_storage(file: h5py.File, file_size: int) -> None:
    """Refuse anything that reads other files, or that declares more data than the file holds."""
    declared = 0
    for node in _datasets(file):
        if node.is_virtual or node.external:
            raise ArchiveError(f"{node.name!r} keeps its data in another file")
        declared += node.nbytes
        if declared > file_size:
            raise ArchiveError(f"it declares {declared:,} bytes of data but has only {file_size:,}")
        filters = node.id.get_create_plist()
        if any(
            filters.get_filter(k)[0] != h5py.h5z.FILTER_FLETCHER32
            for k in range(filters.get_nfilters())
        ):
            raise ArchiveError(f"{node.name!r} is compressed or needs an HDF5 plugin")
