"""The study of a file's energy-volume curves: what `surrogate-uq eos` does."""

import warnings
from dataclasses import replace
from typing import Any

from surrogate_uq import eos
from surrogate_uq.io.curves import CurveFile


def study_curves(data: CurveFile, name: str, **options: Any) -> eos.Analysis | eos.Survey:
    """`eos.analyze` on a file's curves. The result keeps their names and the notes on the file."""
    volumes, energies, stated = data.arguments()
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # the result carries them
        result = eos.analyze(volumes, energies, **{**stated, **options})
    result = replace(result, name=name, notices=(*data.notes, *result.notices))
    return replace(result, labels=tuple(data.names)) if isinstance(result, eos.Survey) else result
