"""Calls a Python simulator once, in a process of its own, so that a crash costs only that run."""

import importlib
import pickle
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

OUTPUT_FILE = "outputs.txt"


def _load(target: str | bytes) -> Callable[..., Any]:
    if isinstance(target, bytes):
        return pickle.loads(target)
    module, _, name = target.rpartition(":")
    return getattr(importlib.import_module(module), name)


def _in_order(result: Any, names: tuple[str, ...]) -> list[Any]:
    if isinstance(result, Mapping):
        return [result[name] for name in names]
    result = result.tolist() if hasattr(result, "tolist") else result
    values = list(result) if isinstance(result, list | tuple) else [result]
    if len(values) != len(names):
        raise ValueError(f"the function returned {len(values)} values for the outputs {names}")
    return values


def main() -> None:
    target, search_path, inputs, names = pickle.load(sys.stdin.buffer)  # from the supervisor
    sys.path[:0], path = search_path, Path(OUTPUT_FILE).absolute()
    del sys.argv[1:]
    values = _in_order(_load(target)(**inputs), names)
    lines = [f"{k} {'nan' if value is None else float(value)}\n" for k, value in enumerate(values)]
    path.write_text("".join(lines), encoding="utf-8")
