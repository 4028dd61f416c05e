"""Rows that hold vectors in brackets, as OpenFOAM writes them: `0.5 ((1 2 3) (4 5 6))`."""

import re
from collections.abc import Sequence

from surrogate_uq.io.parsing.cells import is_number

_GROUP = re.compile(r"[(\[][^()\[\]]*[)\]]")
_NUMBERS_AND_BRACKETS = re.compile(r"(?i)(?:[\s\d.e()\[\]+-]|nan|inf)+")
_BRACKETS = str.maketrans("()[]", "    ")


def flatten_vectors(text: str, lines: Sequence[str]) -> str:
    """The text with a column for each component, if its first `lines` hold such rows."""
    first = next((n for n, line in enumerate(lines) if _holds_vectors(line)), None)
    if first is None or any(re.search(r"[,;|]", line) for line in lines[first : first + 3]):
        return text
    above, run = list(lines[:first]), lines[first]
    if above:
        above[-1] = _component_names(above[-1], run)
    body = text.split("\n", first)[-1].split("\n")
    rows = (
        line if line.lstrip().startswith("#") else " ".join(line.translate(_BRACKETS).split())
        for line in body
    )
    return "\n".join([*above, *rows])


def _holds_vectors(line: str) -> bool:
    """A lone (3) is an accountant's −3, and (1 234) may be −1234."""
    groups = _GROUP.findall(line)
    several = any(len(group.split()) > 1 and not is_number(group) for group in groups)
    return several and _NUMBERS_AND_BRACKETS.fullmatch(line) is not None


def _component_names(header: str, run: str) -> str:
    """From `t force(a b)` above `1 ((1 2 3) (4 5 6))`, the names t, force_a_x, ..., force_b_z."""
    mark, sizes, depth = "# " * header.startswith("#"), [0], 0
    for token in re.findall(r"[()\[\]]|[^\s()\[\]]+", run):
        depth += (token in "([") - (token in ")]")
        sizes[-1] += token not in "()[]"
        sizes += [0] * (depth == 0)
    items = re.findall(r"(?=\S)([^\s(]*)(?:\(([^)]*)\))?\)?", header.lstrip("#"))
    if len(items) != len(sizes) - 1:
        return header
    names = []
    for (label, inner), size in zip(items, sizes, strict=False):
        parts = inner.split() if inner.split() and size % len(inner.split()) == 0 else [""]
        count = size // len(parts)
        axes = [""] if count == 1 else list("xyz") if count == 3 else range(1, count + 1)
        names += ["_".join(filter(None, [label, p, str(axis)])) for p in parts for axis in axes]
    return mark + " ".join(names)
