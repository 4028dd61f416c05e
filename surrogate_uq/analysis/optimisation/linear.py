"""Linear constraints on the inputs, written as text such as "2*width + height"."""

import re
from collections.abc import Sequence

import numpy as np

from surrogate_uq.numerics.tensors import Array

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"


def coefficients(text: object, names: Sequence[str]) -> Array | None:
    """The factor of each name in a sum of multiples of them; None if `text` is no such sum."""
    if not (isinstance(text, str) and text.strip()):
        return None
    name = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    term = re.compile(rf"\s*([-+]?)\s*(?:({_NUMBER})\s*\*?\s*)??({name})\s*(?=[-+]|\Z)")
    factors, place = np.zeros(len(names)), 0
    while place < len(text):
        if not (match := term.match(text, place)):
            return None
        factors[names.index(match[3])] += float(match[1] + (match[2] or "1"))
        place = match.end()
    return factors
