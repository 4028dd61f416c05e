"""The formats that a model can be exported to, and the function that writes one."""

import os
import zipfile
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from sklearn.utils.validation import check_is_fitted

from surrogate_uq.core.surrogate import Surrogate
from surrogate_uq.core.units import Units
from surrogate_uq.exports.predictor import MAKER, Predictor
from surrogate_uq.exports.to_c import c_source
from surrogate_uq.exports.to_fmu import DESCRIPTION, fmu_archive
from surrogate_uq.exports.to_html import html_page
from surrogate_uq.exports.to_onnx import onnx_model
from surrogate_uq.exports.to_python import python_module
from surrogate_uq.io.ownership import FileKind, suffix_of

_HEAD_BYTES = 512  # every target names its maker within these
# With more, an ONNX file nears its limit of 2 GB, and a C compiler or a browser runs out of memory.
_MOST_NUMBERS = 2**25


class Target(NamedTuple):
    name: str
    write: Callable[[Predictor, str], bytes]
    needs: tuple[str, str] | None = None  # a library, and the extra that installs it


TARGETS = {
    ".py": Target("a Python export", python_module),
    ".c": Target("a C export", c_source),
    ".onnx": Target("an ONNX export", onnx_model, ("onnx", "onnx")),
    ".fmu": Target("an FMU", fmu_archive, ("fmpy", "fmi")),
    ".html": Target("an exported page", html_page),
}


def _is_export(path: Path) -> bool:
    if suffix_of(path) == ".fmu":
        with zipfile.ZipFile(path) as archive, archive.open(DESCRIPTION) as description:
            return f'generationTool="{MAKER}"'.encode() in description.read()
    with path.open("rb") as file:
        mark = MAKER if suffix_of(path) == ".onnx" else f"Written by {MAKER} "
        return mark.encode() in file.read(_HEAD_BYTES)


def checked_kind(path: Path) -> FileKind:
    """The kind of file that `path` names, if it can be written there."""
    if (target := TARGETS.get(suffix_of(path))) is None:
        raise ValueError(f"cannot export to {path}; its name must end in {', '.join(TARGETS)}")
    if target.needs and find_spec(target.needs[0]) is None:
        library, extra = target.needs
        raise ImportError(f"{target.name} needs {library}: pip install 'surrogate-uq[{extra}]'")
    kind = FileKind(target.name, (suffix_of(path),), _is_export)
    kind.check(path)
    return kind


def export(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted model as a file that predicts without this library.

    Every format gives the mean, the standard deviation of a new observation and the extrapolation
    flag. The model's operations are traced, and checked against the model itself before anything
    is written. The file carries those check points.

    Parameters
    ----------
    model : Surrogate, or a study or other result that holds one
        What to export. A study also gives the units of its table.
    path : str or path
        Its suffix chooses the format: ".py" for a module that needs only NumPy, ".c" for C99,
        ".onnx", ".fmu" for FMI 2.0, or ".html" for a page with sliders. An earlier export is
        replaced, and any other file is refused.

    Raises
    ------
    ValueError
        If the model cannot be exported. The message says why.

    Examples
    --------
    >>> import runpy, surrogate_uq as suq
    >>> model = suq.ExactGP("rbf", hyperparameters="map").fit([[0], [1], [2], [3]], [0, 1, 4, 9])
    >>> suq.export(model, "square.py")
    >>> mean, std = runpy.run_path("square.py")["predict"]([[2.0]])
    >>> mean.round(1)
    array([4.])
    """
    path = Path(path)
    kind, units = checked_kind(path), getattr(model, "units", None)
    surrogate = model if isinstance(model, Surrogate) else getattr(model, "model", None)
    if not isinstance(surrogate, Surrogate):
        raise ValueError(f"a {type(model).__name__} cannot be exported; give a fitted surrogate")
    check_is_fitted(surrogate)
    predictor = Predictor.of(surrogate, units if isinstance(units, Units) else Units())
    numbers = sum(node.data.size for node in predictor.nodes if node.data is not None)
    if numbers > _MOST_NUMBERS and suffix_of(path) != ".py":
        raise ValueError(
            f"this model holds {numbers:,} numbers, and {kind.name} takes {_MOST_NUMBERS:,}; "
            "export it to .py, or fit a VecchiaGP or a SparseGP, which are far smaller"
        )
    content = TARGETS[suffix_of(path)].write(predictor, path.stem)
    with kind.replacing(path) as temporary:
        temporary.write_bytes(content)
