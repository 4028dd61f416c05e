"""Python values as HDF5 groups and datasets, and back.

Every node has a `kind` attribute. Only classes marked with `record` are ever constructed.
"""

import dataclasses
import math
import pkgutil
from collections.abc import Callable, Mapping
from functools import cached_property
from importlib import import_module
from typing import Any

import h5py
import numpy as np
import torch
from torch import Tensor

from surrogate_uq.core.model import Model
from surrogate_uq.io import foreign
from surrogate_uq.numerics.tensors import to_numpy
from surrogate_uq.records import RECORD_NAMES, RECORDS, is_user_name

# Searched in this order for records, so that loading a model imports little else.
_FOLDERS = ("core", "models", "analysis", "auto", "studies", "fields", "eos", "io", "runs")
_CHECKSUM_CHUNK = 2**17  # values that share a checksum: a megabyte of float64
_IN_HEADER = 2**15  # bytes; HDF5 allows a dataset of up to 64 KiB in its header
_OUTPUT_OPTION = "_sklearn_output_config"  # where `set_output` keeps its choice
_NARROWED_FROM = 1024  # values; fewer would save under 4 KiB
_PACKED_FROM = 128  # rows of a triangular matrix; a smaller one takes under 128 KiB whole


class ArchiveError(ValueError):
    """A file that cannot be loaded, or a value that cannot be saved. It is a ValueError.

    Examples
    --------
    >>> import surrogate_uq as suq
    >>> try:
    ...     suq.save(print, "function.h5")
    ... except suq.ArchiveError as error:
    ...     print(str(error).split(":")[0])
    cannot save /content
    """


def as_text(text: Any) -> np.ndarray:
    """Fixed-length UTF-8. HDF5 keeps strings of varying length in a heap that has no checksum."""
    encoded = np.char.encode(np.asarray(text, dtype=str), "utf-8")
    return np.asarray(encoded, dtype=h5py.string_dtype("utf-8", max(encoded.itemsize, 1)))


def text_attribute(node: h5py.HLObject, name: str) -> str:
    value = node.attrs.get(name, "")
    return value.decode() if isinstance(value, bytes) else str(value)


def import_records(until: str | None = None) -> None:
    """Import the modules that define records, or only enough of them to know the one named."""
    for folder in _FOLDERS:
        package = import_module(f"surrogate_uq.{folder}")
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if until in RECORDS:
                return
            import_module(module.name)


def _record_class(name: str) -> Callable[..., Any]:
    if name not in RECORDS and is_user_name(name):
        raise ArchiveError(
            f"it holds a {name!r}, which this program does not know. It is defined outside "
            "surrogate_uq, so import the module that defines it before you load the file"
        )
    if name not in RECORDS:
        import_records(until=name)
    if name not in RECORDS:
        raise ArchiveError(f"it holds a {name!r}, which this release does not know")
    return RECORDS[name]


def _fitted(kind: type, attributes: Mapping[str, Any]) -> dict[str, Any]:
    """What a fit learned, less what is only cached."""
    return {
        name: value
        for name, value in attributes.items()
        if (name == _OUTPUT_OPTION or (name.endswith("_") and not name.startswith("_")))
        and not isinstance(getattr(kind, name, None), cached_property)
    }


def _is_node_name(key: Any) -> bool:
    return isinstance(key, str) and key.isprintable() and "/" not in key and key not in ("", ".")


def _is_large_triangle(array: np.ndarray) -> bool:
    square = array.ndim == 2 and _PACKED_FROM <= len(array) == array.shape[1]
    return square and not np.triu(array, 1).any()


def _fits_single(array: np.ndarray) -> bool:
    """Whether a large float64 array loses nothing as float32."""
    if array.dtype != np.float64 or array.size < _NARROWED_FROM:
        return False
    with np.errstate(over="ignore"):
        return bool((array.astype(np.float32) == array).all())


def _unpacked(values: np.ndarray) -> np.ndarray:
    """The lower triangular matrix that holds these values, row by row."""
    lower = np.tri(math.isqrt(2 * len(values)), dtype=bool)
    matrix = np.zeros(lower.shape, values.dtype)
    matrix[lower] = values
    return matrix


def _in_header(parent: h5py.Group, array: np.ndarray) -> h5py.Dataset:
    """A dataset inside its checksummed header, where `create_dataset` would not put a scalar."""
    options = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    options.set_layout(h5py.h5d.COMPACT)
    options.set_obj_track_times(False)
    kind, space = h5py.h5t.py_create(array.dtype, logical=True), h5py.h5s.create_simple(array.shape)
    created = h5py.h5d.create(parent.id, None, kind, space, options)
    created.write(h5py.h5s.ALL, h5py.h5s.ALL, np.asarray(array, order="C"))
    return h5py.Dataset(created)


class NodeWriter:
    """A record or an array that occurs twice is stored once, under two names."""

    def __init__(self) -> None:
        self._written: dict[int, tuple[Any, h5py.HLObject]] = {}

    def write(self, parent: h5py.Group, name: str, value: Any) -> None:
        if id(value) in self._written:
            parent[name] = self._written[id(value)][1]
            return
        if hasattr(value, "to_numpy"):  # a pandas column or table, given as an option
            value = value.to_numpy()
        if isinstance(value, str | bool | int | float | np.generic):
            self._dataset(parent, name, "scalar", np.asarray(value))
        elif isinstance(value, np.ndarray | Tensor):
            kind, array = "tensor" if isinstance(value, Tensor) else "array", to_numpy(value)
            if kind == "tensor" and _is_large_triangle(array):
                kind, array = "triangle", array[np.tri(len(array), dtype=bool)]
            if _fits_single(array):
                kind, array = f"{kind}32", array.astype(np.float32)
            self._dataset(parent, name, kind, array)
            self._written[id(value)] = value, parent[name]
        else:
            group = parent.create_group(name, track_order=True)
            kind, members = self._members(value, group.name)
            group.attrs["kind"] = as_text(kind)
            for key, member in members.items():
                self.write(group, key, member)
            if type(value) in RECORD_NAMES:
                self._written[id(value)] = value, group

    def _members(self, value: Any, where: str) -> tuple[str, Mapping[str, Any]]:
        if value is None:
            return "none", {}
        if (kind := RECORD_NAMES.get(type(value))) is not None:
            if isinstance(value, Model):
                return kind, {
                    "parameters": value.archived_params(),
                    **_fitted(type(value), vars(value)),
                }
            if not dataclasses.is_dataclass(value):
                raise ArchiveError(f"cannot save {where}: {kind!r} must be a dataclass or a model")
            fields = [field.name for field in dataclasses.fields(value) if field.init]
            return kind, {name: getattr(value, name) for name in fields}
        if isinstance(value, Mapping):
            if all(map(_is_node_name, value)):
                return "dict", value
            return "pairs", {"keys": list(value), "values": list(value.values())}
        if isinstance(value, list | tuple):
            kind = "list" if isinstance(value, list) else "tuple"
            return kind, {str(place): item for place, item in enumerate(value)}
        try:
            return foreign.describe(value)
        except foreign.UnsupportedError as error:
            raise ArchiveError(f"cannot save {where}: {error}") from None

    def _dataset(self, parent: h5py.Group, name: str, kind: str, array: np.ndarray) -> None:
        if array.dtype.kind in "OU":
            if not all(isinstance(item, str) for item in array.flat):
                raise ArchiveError(f"cannot save {parent.name}/{name}: it is not numbers or text")
            array = as_text(array)
        if array.nbytes <= _IN_HEADER:
            dataset = parent[name] = _in_header(parent, array)
        elif array.ndim:
            # Chunks of even length: a last one that is nearly empty would still be stored whole.
            rows = math.ceil(len(array) / math.ceil(array.size / _CHECKSUM_CHUNK))
            chunks = (rows, *array.shape[1:])
            dataset = parent.create_dataset(name, data=array, fletcher32=True, chunks=chunks)
        else:  # a very long text
            dataset = parent.create_dataset(name, data=array)
        dataset.attrs["kind"] = as_text(kind)


class NodeReader:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._read: dict[Any, Any] = {}
        self._open: set[Any] = set()

    def read(self, parent: h5py.Group, name: str) -> Any:
        node = parent[name]
        if node.id in self._open:
            raise ArchiveError(f"{node.name!r} contains itself")
        if node.id not in self._read:
            self._open.add(node.id)
            build = self._from_dataset if isinstance(node, h5py.Dataset) else self._from_group
            self._read[node.id] = build(node, text_attribute(node, "kind"))
            self._open.remove(node.id)
        return self._read[node.id]

    def _from_dataset(self, node: h5py.Dataset, kind: str) -> Any:
        text = node.dtype.kind == "S"
        if not text and node.dtype.kind not in "biuf":
            raise ArchiveError(f"{node.name!r} holds neither numbers nor text")
        array = np.asarray(node.asstr()[()], dtype=object) if text else np.asarray(node[()])
        if kind.endswith("32"):
            kind, array = kind.removesuffix("32"), array.astype(np.float64)
        if kind in ("tensor", "triangle"):
            whole = _unpacked(array) if kind == "triangle" else array
            return torch.from_numpy(whole).to(self._device)
        if kind == "scalar":
            return array[()] if array.dtype.kind == "f" else array.item()
        return array

    def _from_group(self, node: h5py.Group, kind: str) -> Any:
        members = {name: self.read(node, name) for name in node}
        if kind == "none":
            return None
        if kind == "dict":
            return members
        if kind == "pairs":
            return dict(zip(members["keys"], members["values"], strict=True))
        if kind in ("list", "tuple"):
            items = [members[str(place)] for place in range(len(members))]
            return items if kind == "list" else tuple(items)
        if kind in foreign.BUILDERS:
            return foreign.BUILDERS[kind](**members)
        cls = _record_class(kind)
        if not (isinstance(cls, type) and issubclass(cls, Model)):
            return cls(**members)
        model = cls(**members.pop("parameters") | {"device": str(self._device)})
        model.__dict__.update(_fitted(cls, members))
        return model
