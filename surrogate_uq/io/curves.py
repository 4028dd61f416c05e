"""Energy-volume curves from a table, from phonopy's e-v.dat, or from structures that ASE reads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from surrogate_uq.core.messages import TableError, listing
from surrogate_uq.eos.curves import CurveOptions
from surrogate_uq.eos.units import ENERGY_UNITS, GPA, PRESSURE_UNITS, VOLUME_UNITS
from surrogate_uq.io.curve_labels import (
    ATOM,
    CELL,
    ROLES,
    after_role,
    atoms_stated,
    basis_of,
    unit_of,
)
from surrogate_uq.io.failure_codes import NOTHING_DECLARED, Declared, Mask, find_codes
from surrogate_uq.io.status import status_columns
from surrogate_uq.io.tables import Table
from surrogate_uq.numerics.tensors import Array

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".xlsx", ".xls", ".xlsm")

_UNITS = {"volume": VOLUME_UNITS, "energy": ENERGY_UNITS, "pressure": PRESSURE_UNITS}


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


def _find_columns(table: Table, given: Mapping[str, str | None]) -> dict[str, str]:
    numeric = [name for name in table.names if table.is_numeric(name)]
    columns = {role: table.find(name) for role, name in given.items() if name}
    for role in (role for role in ROLES if role not in given or given[role] is None):
        found = [
            n for n in numeric if after_role(role, n) is not None and n not in columns.values()
        ]
        if role == "atoms":
            found = [name for name in found if not after_role(role, name)]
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


def _failed(
    table: Table, found: Mapping[str, str], values: Mapping[str, Array], declared: Declared
) -> Mask:
    """The points that did not finish, by the rule for all tables."""
    energies, others = values["energy"], [n for n in table.names if n not in found.values()]
    statuses = list(status_columns(table, others, np.isfinite(energies), declared.finished))
    codes, guesses = find_codes(
        values["volume"][:, None], energies[:, None], [found["energy"]], declared
    )
    table.guesses += [*filter(None, (status.guess for status in statuses)), *guesses]
    return np.isfinite(codes) | np.any([status.unfinished for status in statuses], axis=0)


def _per_cell(
    table: Table, found: Mapping[str, str], count: Array | None, declared: Declared
) -> dict[str, Array]:
    """Volumes and energies for the same amount of matter, and the atoms in that."""
    values = {role: table.numbers(name) for role, name in found.items()}
    values["energy"][_failed(table, found, values, declared)] = np.nan
    bases = {role: basis_of(table, role, found[role]) for role in ("volume", "energy")}
    count, kinds = values.get("atoms", count), set(bases.values())
    said = " and ".join(f"{found[role]!r} is per {basis}" for role, basis in bases.items() if basis)
    if len(kinds) > 1 and not kinds <= {ATOM, CELL, None}:
        raise TableError(f"{table.source}: {said}; give both per atom or both per cell")
    if count is None and len(kinds) > 1 and ATOM in kinds:
        raise TableError(
            f"{table.source}: {said}, so the atoms in the cell are needed. Give --atoms N, or "
            "--atoms 1 if both volume and energy are per atom"
        )
    values["atoms"] = np.ones(len(table.rows)) if count is None else count
    return values | {r: values[r] * values["atoms"] for r, basis in bases.items() if basis == ATOM}


def _labels(table: Table, by: Sequence[str], used: Sequence[str]) -> list[str]:
    """Text columns name the curves, unless they hardly ever repeat, as file names do."""
    names = [table.find(name) for name in by] or [
        name
        for name in table.names
        if name not in used
        and not table.is_numeric(name)
        and not any(status_columns(table, [name], np.ones(len(table.rows), dtype=bool), {}))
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
    declared: Declared = NOTHING_DECLARED,
) -> CurveFile:
    """`columns` and `units` are by quantity. None means to find it, and "" not to use it."""
    found = _find_columns(table, {**columns, "atoms": ""} if atoms is not None else columns)
    stated = {
        r: units.get(r) or (unit_of(table, r, found[r]) if r in found else "") for r in _UNITS
    }
    chosen = {role: unit or next(iter(_UNITS[role])) for role, unit in stated.items()}
    atoms = atoms_stated(table) if atoms is None and "atoms" not in found else atoms
    values = _per_cell(
        table, found, None if atoms is None else np.full(len(table.rows), float(atoms)), declared
    )
    count = values["atoms"]
    labels = _labels(table, by, list(found.values()))
    if not by:
        _refuse_mixed_curves(table, labels, values["volume"] / count, list(found.values()))
    used = [
        f"{found[role]!r} as the {role} in {chosen[role]}" + " (assumed)" * (not stated[role])
        for role in _UNITS
        if role in found
    ]
    per_cell = f"{found['atoms']!r}" if "atoms" in found else f"{count[0]:g}"
    notes = [*table.notes, *(guess.text for guess in table.guesses)]
    notes += [f"Read {', '.join(used)}; atoms per cell: {per_cell}."]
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
                # A stress is the derivative of the free energy, where smearing makes that differ.
                free = stressed and "free_energy" in atoms.calc.results
                energy = atoms.get_potential_energy(force_consistent=free)
                rows.append((atoms.get_volume(), energy, pressure, len(atoms)))
                labels.append(atoms.get_chemical_formula(empirical=True))
        except Exception as error:  # each of ASE's readers fails in its own way
            raise ValueError(f"ASE found no cells with energies in {path.name}: {error}") from error
    if not rows:
        raise ValueError(f"ASE found no structures in {paths[0].name}")
    volumes, energies, pressures, counts = np.array(rows).T
    units = {role: next(iter(table)) for role, table in _UNITS.items()}
    notes = [f"Read {len(rows)} structures with ASE; each composition is a curve."]
    return CurveFile(labels, volumes, energies, pressures, counts, units, notes)
