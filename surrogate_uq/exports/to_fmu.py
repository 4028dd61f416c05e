"""The C export as a Functional Mock-up Unit: FMI 2.0, for model exchange and co-simulation."""

import hashlib
import io
import json
import os
import shlex
import shutil
import subprocess
import tempfile
import uuid
import warnings
import zipfile
from collections.abc import Iterable
from pathlib import Path

from surrogate_uq.exports.loops import literal
from surrogate_uq.exports.predictor import MAKER, Predictor
from surrogate_uq.exports.templates import render
from surrogate_uq.exports.to_c import c_source, identifier

DESCRIPTION = "modelDescription.xml"


def _distinct(texts: Iterable[object]) -> list[str]:
    """Names as FMI needs them: not empty, with no control character, and no two alike."""
    names: dict[str, None] = {}
    for text in texts:
        name = "".join(each if each.isprintable() else " " for each in str(text)).strip() or "_"
        while name in names:
            name += "_"
        names[name] = None
    return list(names)


def _description(predictor: Predictor, name: str, guid: str) -> str:
    columns, outputs = predictor.columns, predictor.output_names
    *names, flag = _distinct(
        [*columns.names, *outputs, *(f"{output}_std" for output in outputs), "extrapolating"]
    )
    variables: list[dict[str, object]] = []
    for shown, given in zip(names, [*columns.names, *outputs, *outputs], strict=True):
        unit = predictor.units.columns.get(given)
        variables.append({"name": shown, "unit": _distinct([unit])[0] if unit else None})
    for variable, column, start in zip(variables, columns, predictor.start, strict=False):
        variable |= {"levels": [], "start": literal(start)}
        if column.kind == "categorical":
            variable |= {
                "levels": _distinct(column.levels),
                "start": column.places(start[None])[0] + 1,
            }
    return render(
        "fmu.xml",
        name=name,
        guid=guid,
        about=predictor.about,
        maker=MAKER,
        inputs=variables[: len(columns)],
        outputs=variables[len(columns) :],
        flag=flag,
    )


def _binaries(code: str, name: str) -> dict[str, bytes]:
    """The library for this machine, by its place in the FMU, if there is a compiler."""
    import fmpy

    compiler = shlex.split(os.environ.get("CC", "")) or [
        next(filter(shutil.which, ("cc", "gcc", "clang")), "cc")
    ]
    if not shutil.which(compiler[0]):
        warnings.warn(
            "With no C compiler, the FMU holds only its source; `fmpy compile` adds a binary.",
            stacklevel=4,
        )
        return {}
    with tempfile.TemporaryDirectory() as folder:
        source, library = (
            Path(folder, "model.c"),
            Path(folder, "model" + fmpy.sharedLibraryExtension),
        )
        source.write_text(code)
        headers = Path(fmpy.__file__).with_name("c-code")
        options = ["-O2", "-fno-math-errno", "-shared", "-fPIC", "-fvisibility=hidden"]
        command = [*compiler, *options, f"-I{headers}", str(source), "-o", str(library), "-lm"]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise OSError(f"{compiler[0]} could not compile the FMU: {done.stderr[-500:]}")
        return {f"binaries/{fmpy.platform}/{name}{library.suffix}": library.read_bytes()}


def fmu_archive(predictor: Predictor, name: str) -> bytes:
    name = identifier(name)
    surrogate = c_source(predictor, name)
    guid = str(uuid.UUID(bytes=hashlib.sha256(surrogate).digest()[:16]))
    code = render(
        "fmu.c",
        surrogate=surrogate.decode(),
        name=name,
        guid=guid,
        start=list(map(literal, predictor.start)),
        outputs=len(predictor.output_names),
    )
    files: dict[str, str | bytes] = {
        DESCRIPTION: _description(predictor, name, guid),
        f"sources/{name}.c": code,
        "resources/checks.json": json.dumps(predictor.description() | predictor.checks.plain()),
        **_binaries(code, name),
    }
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for place, content in files.items():
            archive.writestr(place, content)
    return buffer.getvalue()
