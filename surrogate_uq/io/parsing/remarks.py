"""What the text around a table says about it: units, longer names, and a fresh start."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from surrogate_uq.core.messages import Guess, TableError
from surrogate_uq.core.units import is_general, is_unit, quantity_of, split_unit
from surrogate_uq.io.parsing.cells import is_number
from surrogate_uq.io.parsing.layout import Grid, Remark, is_units_row, match_name

_ENDS = r"(?=\s*(?:[,;)]|\.(?:\s|$)|$)|\s)"
_STATEMENT = re.compile(
    r"(?P<open>[(\[])(?:in )?(?P<bracketed>[^(\[\])]+)[)\]](?!\s*[:=,]?\s*[-+]?\.?\d[\d.eE+-]*\W*$)"
    rf"|(?i:\bin(?: units of)?\s|(?P<colon>[:=]|(?i:(?<=\bunit)|(?<=\bunits))[,;\s]))\s*"
    rf"(?=(?P<words>[^\s,;:=()]+(?: [^\s,;:=()]+){{0,3}}){_ENDS})"
)
_ABOUT_UNITS = re.compile(r"(?i)\bunits?\b(?![ _-]?cells?\b)")
_FILLER = re.compile(r"(?i)and|&|is|are|all|both|values?|given|measured|expressed|units?|of|the")
_SCALE = re.compile(r"^(1e|10\^|0\.0*)?[-+]?\d+ ")  # as in "1e-3 m"
_MOST_QUOTED = 3


class Statement(NamedTuple):
    """A unit, the columns that it is stated for, and the words that came before it."""

    unit: str
    columns: tuple[str, ...]
    subject: str


def stated_units(
    names: Sequence[str],
    grid: Grid,
    remarks: Sequence[Remark],
    rows: NDArray[np.int64],
    notes: list[str],
) -> tuple[dict[str, dict[str, str]], dict[str, str]]:
    """By column, each unit that is stated for it and where; and by subject, the general units."""
    stated: dict[str, dict[str, str]] = {}
    general: dict[str, str] = {}

    def state(name: str, unit: str, place: str) -> None:
        if unit and unit != name:
            stated.setdefault(name, {}).setdefault(unit, place)

    for name in names:
        state(name, split_unit(name)[1], "its name")
    if below := grid.layout.units:
        row = (grid.layout.header_row or 0) + 2
        units = 2 * sum(" " in cell and not is_unit(cell) for cell in below) < len(below) - 1
        units = units or is_units_row(below)
        if grid.spaced and units and len(below) != len(names):
            raise TableError(f"row {row} needs a unit for every column; write - for none")
        notes.append(f"Row {row} was read as {'units' if units else 'descriptions'}.")
        for name, cell in zip(names, below, strict=False):
            state(name, _cell_unit(cell) if units else split_unit(cell)[1], f"row {row}")
    for remark in remarks:
        among = rows[0] < remark.row < rows[-1]
        for unit, columns, subject in _statements(remark, names):
            for name in columns:
                state(name, unit, f"row {remark.row}")
            changed = not columns and general.setdefault(subject, unit) != unit
            new = any(stated.get(c, {}).get(unit) == f"row {remark.row}" for c in columns)
            first = (
                not columns
                and is_general(subject)
                and not any(unit in earlier.text for earlier in remarks if earlier.row < rows[0])
            )
            if among and (changed or new or first):
                raise TableError(
                    f"row {remark.row} brings in the unit {unit} among the runs "
                    f"({remark.text[:80]!r}); keep one unit to a column, and state it above them"
                )
    return stated, general


def _statements(remark: Remark, names: Sequence[str]) -> Iterator[Statement]:
    """The units that a line states: one for each column in turn, or in a sentence."""
    label, _, rest = remark.text.rpartition(":")
    listed = re.split(r"[\s,;|]+", rest.strip(" ,;|"))
    for cells in (remark.cells, listed if not label or _ABOUT_UNITS.search(label) else ()):
        if len(cells) == len(names) > 1 and is_units_row(cells, 0.75):
            for name, cell in zip(names, cells, strict=True):
                yield Statement(_cell_unit(cell), (name,), name)
            return
    yield from _in_sentence(remark.text, names)


def _cell_unit(cell: str) -> str:
    """The unit in a cell of a row of units, or "" if it marks a column that has none."""
    unit = cell[1:-1].strip() if re.fullmatch(r"[(\[].*[)\]]", cell) else cell
    return "" if unit in ("1", "-", "–", "—") or _ABOUT_UNITS.fullmatch(unit.strip(":")) else unit


def _in_sentence(text: str, names: Sequence[str]) -> Iterator[Statement]:
    start = 0
    for match in _STATEMENT.finditer(text):
        if match.start() < start:
            continue
        before = text[start : match.start()]
        columns = _columns_named(before, names)
        words = (match["bracketed"] or match["words"]).rstrip(".").split()
        phrases = [" ".join(words[:count]) for count in range(len(words), 0, -1)]
        phrases = phrases[:1] if match["open"] else [p for p in phrases if not p.endswith(" in")]
        unit = next(
            (p for p in phrases if is_unit(_SCALE.sub("", p) if "in" in match[0] else p)), ""
        )
        announced = _ABOUT_UNITS.search(text[: match.end()])
        if match["colon"] and not (announced or columns or is_general(before.strip())):
            continue  # "Revision: C"
        if not unit and len(words) == 1 and words[0][:1].isalpha():
            # A word that is no known unit counts where its place says that it is one.
            last = re.fullmatch(r"(?i)\W*units?\W*", before) and words[0] not in ("SI", "metric")
            unit = words[0] if last or (columns and (announced or match["open"] == "[")) else ""
        if unit:
            clause = re.findall(r"[^\W_][\w.]*", re.split(r"[,;]", before.rstrip(" ,;"))[-1])
            subject = " ".join(word for word in clause[-4:] if not _FILLER.fullmatch(word))
            system = re.split("-(?!\\d)", unit) if not (subject or columns) else [unit]  # in-lbf-s
            for each in system:
                yield Statement(each, columns, subject or quantity_of(each) or "values")
            start = match.end() + (0 if match["open"] else len(unit))


def _columns_named(text: str, names: Sequence[str]) -> tuple[str, ...]:
    """The columns listed at the end of `text`, or else the one that opens its last clause."""
    words, found = [w for w in re.split(r"[\s,;:=]+", text) if w][-12:], []
    while words:
        tails = (" ".join(words[k:]) for k in range(len(words)))
        hit = next(((tail, n) for tail in tails if (n := match_name(tail, names))), None)
        if hit is None and not _FILLER.fullmatch(words[-1]):
            break
        found += [hit[1]] if hit else []
        del words[-len(hit[0].split()) if hit else -1 :]
    clause = re.split(r"[,;]", text)[-1]
    numbered = re.match(r"(?i)\s*(?:col(?:umn)?\.? ?(\d+)\b|(\d+)\s*[:.)])", clause)
    if numbered and 0 < (place := int(numbered[1] or numbered[2])) <= len(names):
        return (names[place - 1],)
    defined = re.match(r"\s*(\S+?)\s*(?:[:=]| - )", clause)
    opening = defined and match_name(defined[1], names)
    return tuple(found) or ((opening,) if opening else ())


def names_from(remarks: Sequence[Remark], header: Sequence[str], width: int) -> list[str]:
    """The header, with longer names from a legend such as "P1 - depth [mm]".

    Without a header, a line that gives a subject and a unit for every column names them, as do
    lines such as "Column 2: load" and the legends of an xvg file.
    """
    names = [*header, *[""] * (width - len(header))]
    for remark in remarks:
        for cell in remark.cells:
            short, dash, _ = cell.partition(" - ")
            if dash and short in header and short in names:
                names[names.index(short)] = cell
        if not header:
            subjects = [statement.subject for statement in _in_sentence(remark.text, ())]
            if len(set(subjects)) == len(subjects) == width:
                names = subjects
            elif match := re.fullmatch(r"(?i)col(?:umn)?\.? ?(\d+)\s*[:=-]\s*(.+)", remark.text):
                names = [match[2] if str(n + 1) == match[1] else x for n, x in enumerate(names)]
            elif match := re.fullmatch(r'@ (?:xaxis label|s(\d+) legend) "(.+)"', remark.text):
                names = [
                    match[2] if int(match[1] or -1) + 1 == n else x for n, x in enumerate(names)
                ]
    return names


def interruptions(
    remarks: Sequence[Remark], columns: Mapping[str, NDArray[Any]], rows: NDArray[np.int64]
) -> Iterator[Guess]:
    """Comments between runs, which may withdraw the runs above.

    One below which a series starts anew is refused, unless some column tells the two apart.
    """
    among = [
        remark
        for remark in remarks
        if rows[0] < remark.row < rows[-1]
        and any(map(str.isalpha, remark.text))
        and 2 * sum(map(is_number, remark.cells)) < len(columns)
        and not all(match_name(cell, list(columns)) for cell in remark.cells if cell)
        and not is_units_row(remark.cells)
    ]
    for remark in among[:_MOST_QUOTED]:
        quoted = f"row {remark.row} says {remark.text[:200]!r}"
        start = max((other.row for other in among if other.row < remark.row), default=0)
        sides = (rows > start) & (rows < remark.row), rows > remark.row
        parts = {
            name: [column[side].tolist() for side in sides] for name, column in columns.items()
        }
        if not any(
            len(set(above)) == 1 and above[0] != below[0] for above, below in parts.values()
        ):
            for name, (above, below) in parts.items():
                if len(set(above)) == len(above) > 2 and above[: len(below)] == below[: len(above)]:
                    raise TableError(
                        f"{quoted}, and {name!r} starts again below it. Delete the rows that no "
                        "longer hold or, if all do, that line"
                    )
        yield Guess(f"Between the runs, {quoted}. The runs on both sides of it are used.")
