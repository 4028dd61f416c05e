"""What a table's names and comments say about its volumes, energies and pressures.

That is their unit, and their basis: whether they are per atom or per cell.
"""

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from surrogate_uq.core.messages import TableError, listing
from surrogate_uq.core.units import quantity_of
from surrogate_uq.io.tables import Table

ATOM, CELL = "atom", "cell"

# The words that a column's name may start with, once it is lower case and has only letters.
ROLES = {
    "volume": "(cell|unitcell|total)?(volumes?|vol|v)|vpa",
    "energy": "(total|free|cell|dft)?(energy|energies|etotal|etot|toten|e)(total|tot)?|epa",
    "pressure": "(pressures?|press|p)",
    "atoms": "(n|num|numberof)?atoms(incell|percell)?|nat|nsites",
}
_ANGSTROM, _BOHR = "(a|aa|ang|angs|angstro?e?ms?)", "(bohrs?|au|a0)"
_SPELLINGS = {
    "volume": {
        name: f"{length}(3|cubed)|(cubic|cu){length}"
        for name, length in (("A3", _ANGSTROM), ("bohr3", _BOHR), ("nm3", "(nm|nanomet(er|re)s?)"))
    },
    "energy": {
        "eV": "ev|electronvolts?",
        "meV": "mev",
        "Ry": "ry|ryd|rydbergs?",
        "Ha": "ha|hartrees?|eh",
    },
    "pressure": {"GPa": "gpa", "kbar": "kbar|kb|kilobars?", "eV/A3": f"ev(per)?{_ANGSTROM}3"},
}
_ATOMIC_UNITS = {"volume": "bohr3", "energy": "Ha"}
_QUANTITIES = {
    "volume": ("length", "volume"),
    "energy": ("energy", "amount"),
    "pressure": ("pressure", "energy"),
}
_UNKNOWN = "?"
_PER_ATOM = re.compile(
    r"\b(?:(?:per|pro|par|each) (?:atom\w*|at|ion|site|particle|n|nat|n ?atoms?)\b"
    r"|(?<!\d )atom(?:ic)?(?: 1)?\b(?! (?:super)?cell)|[ev]?pa\b|at(?: 1)?$)"
)
_PER_CELL = re.compile(r"\b(?:per (?:\w+ )?(?:super)?cell|per \d+ atoms?|(?:unit |super)?cell)\b")
_PER_OTHER = re.compile(r"\bper (formula unit|\w+)")
_FILLER = r"in|is|are|and|all|the|of|given|per|atoms?|cell|units?|values?|results?|data|everything"


class _Mention(NamedTuple):
    unit: str
    before: list[str]  # words
    after: list[str]


def words_of(text: str) -> list[str]:
    """Lower-case words without accents: "V (Å³/atom)" gives v, a3, per, atom."""
    text = re.sub(r"(?<![A-Za-z])Au(?![a-z^³3])", " ", text)  # gold
    text = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z]{2})", " ", text).replace("/", " per ")
    plain = unicodedata.normalize("NFKD", text).replace("μ", "u").encode("ascii", "ignore").decode()
    plain = re.sub(r"(?i)atomic[ _]units?", " au", re.sub(r"\^|\*\*|\.(?!\d)", "", plain))
    plain = re.sub(r"(?<=[a-z])(?=(atom|mol)(?![a-z]))", " ", plain.lower())
    return re.findall(
        "[a-z0-9]+", re.sub(r"divided by (the )?(number of )?atoms?", "per atom", plain)
    )


def after_role(role: str, name: str) -> list[str] | None:
    """The words that follow those for `role` at the start of a column's name, if it starts so."""
    words = words_of(name)
    words = words[2:] if words[:2] == ["per", ATOM] else words[words[:1] == ["atomic"] :]
    for count in range(len(words), 0, -1):
        if re.fullmatch(ROLES[role], "".join(words[:count])):
            return words[count:]
    return None


def _mentions(role: str, words: list[str]) -> Iterator[_Mention]:
    """The units among some words that could measure `role`, whether or not they can be used."""
    start = 0
    while start < len(words):
        spans = ((end, "".join(words[start:end])) for end in range(start + 5, start, -1))
        found = next(
            (
                (min(end, len(words)), unit)
                for end, text in spans
                for unit, spelling in _SPELLINGS[role].items()
                if re.fullmatch(spelling, text)
            ),
            None,
        )
        word = words[start].rstrip("23")
        cases = (word, word.upper(), word.title(), word[:1] + word[1:].title(), word[:-1] + "V")
        other = len(words[start]) > 1 or word == "j"
        other = other and any(
            quantity_of(each) in _QUANTITIES[role] for each in cases[: 4 + word.endswith("ev")]
        )
        if found is None and (word == "au" or (other and not re.fullmatch(_FILLER, word))):
            found = start + 1, "au" if word == "au" else _UNKNOWN
        if found:
            yield _Mention(found[1], words[:start], words[found[0] :])
        start = found[0] if found else start + 1


def _clauses(table: Table) -> Iterator[tuple[int, list[str]]]:
    for remark in table.remarks:
        for clause in re.split(r"[,;]|\.\s", remark.text):
            yield remark.row, words_of(clause)


def _is_about(role: str, words: list[str]) -> bool | None:
    """Whether the last subject among the words is `role`. None if they have no subject."""
    subjects = [w for w in words if not re.fullmatch(_FILLER, w)]
    if not subjects or _names_units(subjects[-1:]):
        return None
    return re.fullmatch(ROLES[role], subjects[-1]) is not None


def _in_remark(role: str, words: list[str]) -> Iterator[tuple[str, bool | None]]:
    """The units that a clause states, each with whether it is said of `role`."""
    if re.search(r"(?<!formula )\bunits (?!of|in)", " ".join(words)) and not _names_units(words):
        yield _UNKNOWN, None  # a system of units, such as "units real"
    for unit, before, after in _mentions(role, words):
        lead = " ".join(before)
        if scale := re.search(r"\b(in|of) (\d\w* ?)+$", lead):
            yield _UNKNOWN, _is_about(role, lead[: scale.start()].split())
            continue
        if any(word[0].isdigit() for word in before[-1:] + after[:1]):
            continue  # a setting, such as "cutoff 60 Ry"
        about, rest = _is_about(role, before), [w for w in after if not re.fullmatch(_FILLER, w)]
        if role == "volume" and not about:  # a unit of length stands for its cube
            cubes = _mentions(role, [words[len(before)], "3"])
            unit = next((m.unit for m in cubes if unit in ("au", _UNKNOWN)), unit)
        # Other words may only look like units, as in "Hartree-Fock" or "by J. Smith".
        if about or before[-1:] == ["in"] or (about is None and (not rest or _names_units(rest))):
            yield "bohr3" if (unit, role) == ("au", "volume") else unit, about


def _names_units(words: list[str]) -> bool:
    return any(any(_mentions(role, words)) for role in _SPELLINGS)


def unit_of(table: Table, role: str, column: str) -> str | None:
    """The unit that the file states for a quantity, or None. One that cannot be used is refused."""

    def refusal(complaint: str) -> TableError:
        return TableError(f"{table.source}: {complaint}; convert it, or give --{role}-unit")

    stated: dict[str, str] = {}
    for text in filter(None, [table.unit(column), *re.findall(r"[(\[](.*)[)\]]", column)]):
        plain = " ".join(words_of(text))
        for basis in () if role == "pressure" else (_PER_ATOM, _PER_CELL, _PER_OTHER):
            plain = basis.sub("", plain)
        found = list(_mentions(role, plain.split()))
        scaled = any(word[0].isdigit() for m in found for word in m.before)
        if scaled or (plain.strip() and not found):
            stated[_UNKNOWN] = text
        stated |= {mention.unit: text for mention in found}
    rest = after_role(role, column)
    stated |= {m.unit: column for m in _mentions(role, words_of(column) if rest is None else rest)}
    if "au" in stated:
        text = stated.pop("au")
        stated = stated or {_ATOMIC_UNITS.get(role, _UNKNOWN): text}
    if _UNKNOWN in stated:
        raise refusal(f"the unit of {column!r} is not one of {listing(_SPELLINGS[role])}")

    vague, own = {}, bool(stated)
    for row, words in _clauses(table):
        for unit, about in _in_remark(role, words):
            if unit in _SPELLINGS[role] and (about or (about is None and not own)):
                stated.setdefault(unit, f"row {row}")
            elif about and unit == _UNKNOWN:
                raise refusal(f"row {row} gives the {role} in none of {listing(_SPELLINGS[role])}")
            elif unit != next(iter(_SPELLINGS[role])):
                vague[row] = unit
    if len(stated) > 1:
        both = " and ".join(f"{unit} ({place})" for unit, place in stated.items())
        raise refusal(f"the {role} is stated to be in {both}")
    if vague and not stated:
        said = next(remark.text for remark in table.remarks if remark.row in vague)
        raise refusal(f"{said!r} leaves the unit of the {role} in doubt")
    return next(iter(stated), None)


def _basis(words: list[str]) -> str | None:
    text = " ".join(words)
    if _PER_ATOM.search(text):
        return ATOM
    if _PER_CELL.search(text):
        return CELL
    other = _PER_OTHER.search(text)
    return (
        other[1].replace("fu", "formula unit")
        if other and not _names_units(text[other.start(1) :].split()[:2])
        else None
    )


def basis_of(table: Table, role: str, column: str) -> str | None:
    """ATOM, CELL, whatever else the values are said to be per, or None if nothing is said."""
    found = {_basis(words_of(text)) for text in (column, table.unit(column))} - {None}
    if found == {ATOM, CELL} and "per" not in words_of(column):  # "cell volume", in Å³/atom
        found = {ATOM}
    for _, words in _clauses(table):
        for place in (n for n, word in enumerate(words) if word == "per"):
            basis = _basis(words[place : place + 3])
            if basis not in (ATOM, CELL, "formula unit") or re.search(
                r"\b\d\w* \w+$", " ".join(words[:place])
            ):
                continue  # as in "4 atoms per cell" or "converged to 1 meV per atom"
            start = max((n + 1 for n, word in enumerate(words[:place]) if word == "per"), default=0)
            subjects = [*words[start:place], *words[place + 2 : place + 3] * (place == 0)]
            roles = [
                r for r in ("volume", "energy") if any(re.fullmatch(ROLES[r], w) for w in subjects)
            ]
            roles = roles or [r for r in ("volume", "energy") if any(_mentions(r, subjects))]
            general = all(re.fullmatch(_FILLER, word) for word in subjects) and not found
            if role in roles or general:
                found.add(basis)
    if len(found) > 1:
        both = " and per ".join(sorted(map(str, found)))
        raise TableError(f"{table.source}: the {role} is said to be per {both}")
    return next(iter(found), None)


def atoms_stated(table: Table) -> float | None:
    """The atoms in the cell, if a comment gives one number, as in "4 atoms" or "natoms = 4"."""
    pattern = rf"\b(\d+) atoms?\b|\b(?:{ROLES['atoms']}|atoms per cell) (\d+)\b"
    texts = [" ".join(words) for _, words in _clauses(table)]
    if any("supercell" in text and "atom" not in text for text in texts):
        raise TableError(f"{table.source}: how many atoms does the supercell hold? Give --atoms")
    counts = {m[1] or m[m.lastindex or 0] for text in texts for m in re.finditer(pattern, text)}
    return float(counts.pop()) if len(counts) == 1 else None
