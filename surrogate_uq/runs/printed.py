"""The outputs among what a simulator wrote. This module is loaded once for each run."""

import math
import re
from collections.abc import Mapping

# The whole word is taken, so that 1,5 is refused and not read as 1.
_VALUE = r"""[ \t]*[=:][ \t]*["']?((?:[^\s,;}\]"']|,(?=\d))+)"""
# What may come before a name that stands alone. Anything else, as in "delta-y", "max y" or "f(y",
# makes it part of another name.
_BEFORE_NAME = re.compile(
    r"""( ^\s*([#*>%!-]+\s+|\#)?(?i:final\s+)?  # the start of a line, perhaps with a bullet
        | [,;:{|\[\]\t]\s* | (^|\s)\(           # a mark between items, or after a label
        | =\s*[^\s=:]+\s+ | :\s*[-+.\d]\S*\s+   # the value of the item before
        )$""",
    re.VERBOSE,
)


def read_outputs(text: str, patterns: Mapping[str, str | None], source: str) -> dict[str, float]:
    """Each output's value: the last match of its pattern, or else the last under its name."""
    outputs = {}
    for name, pattern in patterns.items():
        if pattern is not None:
            found = [match[1] or "" for match in re.finditer(pattern, text, re.MULTILINE)]
        elif len(patterns) == 1 and len(text.split()) == 1 and not re.search("[=:]", text):
            found = text.split()
        else:
            found = _under_name(name, text, source)
        if not found:
            raise ValueError(f"{source} holds no value for {name}")
        try:  # Fortran writes 1.5D+03, and drops the letter from 1.5-103
            outputs[name] = float(re.sub(r"(?<=[\d.])([dD]|(?=[+-]\d{3}$))", "e", found[-1]))
        except ValueError:
            outputs[name] = math.nan
        if not math.isfinite(outputs[name]):
            raise ValueError(f"{name} is {found[-1][:40]!r}, not a finite number")
    return outputs


def _under_name(name: str, text: str, source: str) -> list[str]:
    exact: list[str] = []
    nested: list[str] = []  # inside another member of a JSON object
    longer, depth, seen = "", 0, 0
    for match in re.finditer(rf"""(?<!\w)(["']?){re.escape(name)}\1{_VALUE}""", text):
        before = re.split("[\r\n]", text[max(match.start() - 80, 0) : match.start()])[-1]
        depth += text.count("{", seen, match.start()) - text.count("}", seen, match.start())
        seen = match.start()
        if _BEFORE_NAME.search(before):
            (nested if match[1] and depth > 1 else exact).append(match[2])
        else:
            longer = (before + match[0]).strip()
    if longer and not (exact or nested):
        raise ValueError(
            f"{source} holds no value for {name}, only {longer!r}; if that is the output, give "
            "it a regular expression in patterns"
        )
    return exact or nested
