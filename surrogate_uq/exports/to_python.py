"""A Python module that needs only NumPy: the graph as data, and the code that runs graphs."""

import base64
import json
from typing import Any

from surrogate_uq.exports.predictor import Predictor
from surrogate_uq.exports.templates import render, source


def packed(data: Any) -> tuple[str, str]:
    """An array's bytes as text, which loads far faster than its numbers would, and their type."""
    dtype = "<f8" if data.dtype.kind == "f" else "<i4"
    return base64.b64encode(data.astype(dtype)).decode(), dtype


def _literal(value: Any) -> str:
    return ascii(json.dumps(value, separators=(",", ":")))


def python_module(predictor: Predictor, name: str) -> bytes:
    nodes = [
        (*node[:3], None if node.data is None else packed(node.data)) for node in predictor.nodes
    ]
    return render(
        "module.py",
        about=predictor.about,
        runtime=source("runtime.py").split('"""', 2)[2].strip() + "\n",
        description=_literal(predictor.description()),
        checks=_literal(predictor.checks.plain()),
        nodes=_literal(nodes),
        mean=predictor.mean,
        std=predictor.std,
        outside=predictor.extrapolating,
    ).encode()
