"""Energy-volume curves from a table, from phonopy's e-v.dat, or from structures that ASE reads."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from surrogate_uq.eos.curves import CurveOptions
from surrogate_uq.eos.units import ENERGY_UNITS, GPA, PRESSURE_UNITS, VOLUME_UNITS
from surrogate_uq.io.tables import Table, TableError, listing
from surrogate_uq.numerics.tensors import Array

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".xlsx", ".xls", ".xlsm")

# The words that a column's name may start with, once it is lower case and has only letters.
_NAMES = {
    "volume": "(cell|unitcell)?(volumes?|vol|v)",
    "energy": "(total|free|cell|dft)?(energy|energies|etotal|etot|toten|e)(total|tot)?",
    "pressure": "(pressures?|press|p)",
    "atoms": "(n|num|numberof)?atoms(incell|percell)?|nat|nsites",
}
_UNITS = {"volume": VOLUME_UNITS, "energy": ENERGY_UNITS, "pressure": PRESSURE_UNITS}
_SPELLINGS = {
    "volume": {"A3": "(a|aa|ang|angstroms?)3", "bohr3": "(bohrs?|au|a0)3|au", "nm3": "nm3"},
    "energy": {"eV": "ev", "meV": "mev", "Ry": "ry|ryd|rydbergs?", "Ha": "ha|hartrees?|eh|au"},
    "pressure": {"GPa": "gpa", "kbar": "kbar|kb", "eV/A3": "ev(per)?(a|aa|ang|angstrom)3"},
}
_PER = "((per)?(atom|cell|unitcell|fu))?"
_OTHER_UNITS = {
    "j",
    "kj",
    "kcal",
    "mol",
    "mry",
    "mha",
    "m3",
    "cm3",
    "pm3",
    "pa",
    "kpa",
    "mpa",
    "bar",
    "mbar",
    "atm",
}


@dataclass(frozen=True)
class CurveFile:
    """A file's points, each with the label of its curve. `units` are by quantity."""

    labels: list[str]
    volumes: Array
    energies: Array
    pressures: Array
    atoms: Array
    units: dict[str, str]
    notes: list[str]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(self.labels))

    def only(self, name: str) -> Self:
        if name not in self.labels:
            raise ValueError(f"no curve is named {name!r}; there are {listing(self.names)}")
        keep = np.array(self.labels) == name
        arrays = {key: v[keep] for key, v in vars(self).items() if isinstance(v, np.ndarray)}
        return replace(self, labels=[name] * int(keep.sum()), **arrays)

    def arguments(self) -> tuple[Any, Any, CurveOptions]:
        """What `eos.fit` and `eos.analyze` take: arrays for one curve, lists of them for many."""
        rows: dict[str, list[int]] = {}
        for row, label in enumerate(self.labels):
            rows.setdefault(label, []).append(row)

        def by_curve(values: Array) -> Any:
            return values if len(rows) == 1 else [values[each] for each in rows.values()]

        options = CurveOptions(
            pressures=by_curve(self.pressures),
            atoms=by_curve(self.atoms),
            volume_unit=self.units["volume"],
            energy_unit=self.units["energy"],
            pressure_unit=self.units["pressure"],
        )
        return by_curve(self.volumes), by_curve(self.energies), options


def _words(text: str) -> list[str]:
    """Lower-case words without accents: "V (Å³/atom)" gives v, a3, atom."""
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode().lower()
    return re.findall("[a-z0-9]+", plain.replace("^", "").replace("**", "").replace(".", ""))


def _after_name(role: str, name: str) -> str | None:
    """What follows the words for `role` at the start of a column's name, if they are there."""
    words = _words(name)
    for count in range(len(words), 0, -1):
        if re.fullmatch(_NAMES[role], "".join(words[:count])):
            return "".join(words[count:])
    return None


def _find_columns(table: Table, given: Mapping[str, str | None]) -> dict[str, str]:
    numeric = [name for name in table.names if table.is_numeric(name)]
    columns = {role: table.find(name) for role, name in given.items() if name}
    for role in (role for role in _NAMES if role not in given or given[role] is None):
        found = [
            n for n in numeric if _after_name(role, n) is not None and n not in columns.values()
        ]
        if role == "atoms":
            found = [name for name in found if not _after_name(role, name)]
        if len(found) > 1:
            raise TableError(
                f"{table.source}: {listing(found)} could each be the {role}; give --{role}"
            )
        if found:
            columns[role] = found[0]
    if len(numeric) == 2 and numeric == [f"column{k}" for k in (1, 2)]:  # as in e-v.dat
        columns = dict(zip(("volume", "energy"), numeric, strict=True)) | columns
    for role in ("volume", "energy"):
        if role not in columns:
            raise TableError(
                f"{table.source}: which of {listing(numeric, 12)} is the {role}? Give --{role}"
            )
    return columns


def _unit(table: Table, role: str, column: str | None, given: str | None) -> str:
    """The unit given, or else the one in the header, or else the usual one."""
    usual = next(iter(_UNITS[role]))
    if given or column is None:
        return given or usual
    label = re.sub(
        r"(?<![A-Za-z])Au(?![a-z])", "", f"{column} {table.units.get(column, '')}"
    )  # gold
    words = _words(label)
    runs = ("".join(words[i:j]) for i in range(1, len(words)) for j in range(len(words), i, -1))
    for text in runs:
        for unit, spelling in _SPELLINGS[role].items():
            if re.fullmatch(spelling, text):
                return unit
    bracketed = "".join(_words(" ".join(re.findall(r"[(\[](.*?)[)\]]", label))))
    if column in table.units or not re.fullmatch(_PER, bracketed) or _OTHER_UNITS & set(words[1:]):
        raise TableError(
            f"{table.source}: the unit of {column!r} is not one of {listing(_UNITS[role])}; "
            f"convert it, or give --{role}-unit"
        )
    return usual


def _labels(table: Table, by: Sequence[str], used: Sequence[str]) -> list[str]:
    """Text columns name the curves, unless they hardly ever repeat, as file names do."""
    names = [table.find(name) for name in by] or [
        name
        for name in table.names
        if name not in used
        and not table.is_numeric(name)
        and 1 < len(set(table.text(name))) <= len(table.rows) / 3
        and all(table.text(name))
    ]
    if not names:
        return [""] * len(table.rows)
    table.notes.append(f"Curves are told apart by {listing(names)}.")
    return [" ".join(cells) for cells in zip(*map(table.text, names), strict=True)]


def from_table(
    table: Table,
    columns: Mapping[str, str | None],
    units: Mapping[str, str | None],
    by: Sequence[str] = (),
    atoms: float | None = None,
) -> CurveFile:
    """`columns` and `units` are by quantity. None means to find it, and "" not to use it."""
    found = _find_columns(table, {**columns, "atoms": ""} if atoms is not None else columns)
    chosen = {role: _unit(table, role, found.get(role), units.get(role)) for role in _UNITS}
    values = {role: table.numbers(name) for role, name in found.items()}
    count = values.get("atoms", np.full(len(table.rows), 1.0 if atoms is None else float(atoms)))
    for role in ("volume", "energy"):
        if _words(f"{found[role]} {table.units.get(found[role], '')}")[-1:] == ["atom"]:
            values[role] = values[role] * count  # already per atom
    labels = _labels(table, by, list(found.values()))
    if not by:
        _refuse_mixed_curves(table, labels, values["volume"] / count, list(found.values()))
    used = [f"{found[role]!r} as the {role} in {chosen[role]}" for role in _UNITS if role in found]
    per_cell = f"{found['atoms']!r}" if "atoms" in found else f"{count[0]:g}"
    notes = [*table.notes, f"Read {', '.join(used)}; atoms per cell: {per_cell}."]
    pressures = values.get("pressure", np.full_like(count, np.nan))
    return CurveFile(labels, values["volume"], values["energy"], pressures, count, chosen, notes)


def _refuse_mixed_curves(table: Table, labels: list[str], volumes: Array, used: list[str]) -> None:
    """A setting whose few values each cover much the same volumes marks separate curves."""
    for name in (name for name in table.names if name not in used):
        curves: dict[str, dict[str, list[float]]] = {}
        for label, cell, volume in zip(labels, table.text(name), volumes.tolist(), strict=True):
            curves.setdefault(label, {}).setdefault(cell, []).append(volume)
        for parts in curves.values():
            if len(parts) > 1 and min(map(len, parts.values())) >= 4:
                low, high = np.array([(min(part), max(part)) for part in parts.values()]).T
                if high.min() - low.max() > 0.7 * (high.max() - low.min()):
                    raise TableError(
                        f"{table.source}: each value of {name!r} covers the same volumes. Give "
                        f"--by {name} if those are separate curves, or remove the column if not"
                    )


def from_structures(paths: Sequence[Path]) -> CurveFile:
    """Structures with energies. One file gives all its frames; several give their last."""
    try:
        import ase.io
    except ImportError as error:
        raise ImportError(
            f"{paths[0].name} is not a table ({', '.join(TABLE_SUFFIXES)}), and reading structures "
            "needs ASE: install the 'ase' extra"
        ) from error
    labels, rows = [], []
    for path in paths:
        path.stat()
        try:
            frames = ase.io.read(
                path, ":" if len(paths) == 1 else "-1:", do_not_split_by_at_sign=True
            )
            for atoms in frames:
                stressed = atoms.calc is not None and "stress" in atoms.calc.results
                pressure = -GPA * atoms.get_stress()[:3].mean() if stressed else np.nan
                rows.append(
                    (atoms.get_volume(), atoms.get_potential_energy(), pressure, len(atoms))
                )
                labels.append(atoms.get_chemical_formula(empirical=True))
        except Exception as error:  # each of ASE's readers fails in its own way
            raise ValueError(f"ASE found no cells with energies in {path.name}: {error}") from error
    if not rows:
        raise ValueError(f"ASE found no structures in {paths[0].name}")
    volumes, energies, pressures, counts = np.array(rows).T
    units = {role: next(iter(table)) for role, table in _UNITS.items()}
    notes = [f"Read {len(rows)} structures with ASE; each composition is a curve."]
    return CurveFile(labels, volumes, energies, pressures, counts, units, notes)
