import json

import numpy as np
import pandas as pd
import pytest

import surrogate_uq as suq
from problems.energy_curves import shipped, shipped_path
from surrogate_uq.cli.main import main
from surrogate_uq.eos.units import ENERGY_UNITS, GPA, VOLUME_UNITS
from surrogate_uq.io.curves import from_structures, from_table
from surrogate_uq.io.tables import read_table

V, E, P = shipped("Pd")
BOHR3, RY = VOLUME_UNITS["bohr3"], ENERGY_UNITS["Ry"]


def table(path, header, *columns):
    path.write_text(
        "\n".join([header, *(",".join(map(str, row)) for row in zip(*columns, strict=True))])
    )
    return path


def assert_is_palladium(data):
    volumes, energies, options = data.arguments()
    fit, expected = suq.eos.fit(volumes, energies, **options), suq.eos.fit(V, E)
    for name, estimate in expected.properties.items():
        assert fit.properties[name].value == pytest.approx(estimate.value, abs=0.5 * estimate.std)


def test_the_study_of_one_curve(tmp_path, capsys):
    words = ["eos", str(shipped_path("Pd")), "-o", str(tmp_path), "--window", "13.5", "18"]
    assert (
        main([*words, "--forms", "vinet", "poly3", "--methods", "hmc", "--no-pressures", "--json"])
        == 0
    )
    printed = json.loads(capsys.readouterr().out)
    assert printed["gp"]["B"]["value"] == pytest.approx(168.15, abs=0.02)
    assert printed["rejected"] == ["vinet", "poly3"]
    assert printed["windows"]["settings"][-1] == [13.1, 18.5]
    assert (tmp_path / "report.html").read_text().count("<img") == 7
    assert list(pd.read_csv(tmp_path / "results.csv").method) == ["gp", *["delta", "hmc"] * 2]
    assert main(["show", str(tmp_path / "eos.h5"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["fits"] == printed["fits"]


def test_many_curves_in_one_table(tmp_path, capsys):
    names = np.repeat(["=Pd", "<b>half</b>", "shifted"], [24, 6, 24])
    path = table(
        tmp_path / "many.csv", "metal,V,E", names, np.r_[V, V[:6], V], np.r_[E, E[:6], E - 9]
    )
    assert main(["eos", str(path), "-o", str(tmp_path), "--forms", "birch", "gp"]) == 0
    assert "<b>half</b>: there is no minimum" in capsys.readouterr().out
    assert "<b>half" not in (tmp_path / "report.html").read_text()
    results = pd.read_csv(tmp_path / "results.csv")
    assert list(results.curve[:3]) == ["'=Pd", "<b>half</b>", "shifted"]
    assert results.E0_eV[0] - results.E0_eV[2] == pytest.approx(9)
    assert results.B_GPa.isna().tolist() == [False, True, False] * 2
    assert main(["eos", str(path), "-o", str(tmp_path), "--curve", "Ag"]) == 1
    assert "no curve is named 'Ag'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        ("Energy (eV),Volume (Å³)", (E, V)),
        ("a,vol [bohr^3],etot_Ry", (V ** (1 / 3), V / BOHR3, E / RY)),
        ("V (a.u.^3),E (Ha),P (kbar)", (V / BOHR3, E / RY / 2, 10 * P)),
        ("natoms,volume,total energy", (4 + 0 * V, 4 * V, 4 * E)),
        ("atoms,volume,energy (eV/atom)", (4 + 0 * V, 4 * V, E)),
        ("volume_per_atom,energy_per_atom,nsites", (V, E, 2 + 0 * V)),
        ("V,E\n(bohr3),(Ry)", (V / BOHR3, E / RY)),
        ("volume_Au,energy_Ry_Au", (V, E / RY)),
        ("V,energy_Au", (V, E)),
        ("file,V,E", ([f"run_{k}" for k in range(24)], V, E)),
    ],
)
@pytest.mark.filterwarnings("ignore:The pressures")
def test_headers_give_columns_and_units(header, columns, tmp_path):
    assert_is_palladium(from_table(read_table(table(tmp_path / "t.csv", header, *columns)), {}, {}))


@pytest.mark.parametrize(
    "comment", ["", "#   cell volume        energy of cell other than phonon\n"]
)
def test_phonopy_file(comment, tmp_path):
    path = tmp_path / "e-v.dat"
    path.write_text(
        comment + "".join(f"  {4 * v:.8f}   {4 * e:.8f}\n" for v, e in zip(V, E, strict=True))
    )
    assert_is_palladium(from_table(read_table(path), {}, {}, atoms=4))


@pytest.mark.parametrize(
    ("header", "columns", "message"),
    [
        ("x,y", (V, E), "Give --volume"),
        ("V,energy_pbe,energy_lda", (V, E, E), "could each be the energy"),
        ("V,energy_kJ_mol", (V, E), "give --energy-unit"),
        ("V,E (kJ/mol)", (V, E), "give --energy-unit"),
        ("V,E,cutoff", (np.r_[V, V], np.r_[E, E - 0.01], np.repeat([400, 600], 24)), "--by cutoff"),
        (
            "V,E,cutoff",
            (np.r_[V, V + 0.1], np.r_[E, E - 1], np.repeat([400, 600], 24)),
            "--by cutoff",
        ),
    ],
)
def test_ambiguous_tables_are_refused(header, columns, message, tmp_path, capsys):
    path = table(tmp_path / "t.csv", header, *columns)
    assert main(["eos", str(path), "-o", str(tmp_path / "out")]) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.filterwarnings("ignore:The pressures")
def test_structures_through_ase(tmp_path):
    pytest.importorskip("ase")
    from ase.build import bulk
    from ase.calculators.singlepoint import SinglePointCalculator
    from ase.io import write

    frames = [bulk("Pd", "fcc", a=(4 * volume) ** (1 / 3), cubic=True) for volume in V]
    for atoms, energy, pressure in zip(frames, E, P, strict=True):
        stress = -pressure / GPA * np.repeat([1, 0], 3)
        atoms.calc = SinglePointCalculator(atoms, energy=4 * energy, stress=stress)
    write(tmp_path / "pd.extxyz", frames)
    data = from_structures([tmp_path / "pd.extxyz"])
    np.testing.assert_allclose(data.pressures, P)
    assert_is_palladium(data)
    write(tmp_path / "bare.cif", frames[0].copy())
    with pytest.raises(ValueError, match=r"no cells with energies in bare\.cif"):
        from_structures([tmp_path / "bare.cif"])


CELL = 4 * V, 4 * E


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        *(
            (f"volume,{name},natoms", (4 * V, E, 4 + 0 * V))
            for name in (
                *("Energy per atom (eV)", "energy_per_atom_eV", "E (eV/at.)", "energyPerAtom"),
                *("E [eV atom^-1]", "per-atom energy", "epa", "energy_peratom", "E_at", "E/N"),
            )
        ),
        ("V,E/atom,natoms\nÅ³,eV,-", (4 * V, E, 4 + 0 * V)),
        ("atomic volume,energy per cell,natoms", (V, 4 * E, 4 + 0 * V)),
        ("# 4 atoms; energies are per atom\nV,E", (4 * V, E)),
        ("V,energy of the 4-atom cell,natoms", (*CELL, 4 + 0 * V)),
        ("volume_cubic_bohr,energy_rydberg", (V / BOHR3, E / RY)),
        ("# V (bohr^3), E (Ry) from pw.x", (V / BOHR3, E / RY)),
        ("# E (Ry), V (bohr^3)", (E / RY, V / BOHR3)),
        ("# volumes in bohr^3, total energies in Hartree\nV,E", (V / BOHR3, E / RY / 2)),
        ("# Rydberg atomic units\nV,E", (V / BOHR3, E / RY)),
        ("# cutoff 60 Ry\nV,E", (V, E)),
        ("# Hartree-Fock energies, by J. Smith\nV,E", (V, E)),
        ("# converged to 1 meV/atom\nV,E,natoms", (*CELL, 4 + 0 * V)),
        ("V/bohr^3,E/Ry", (V / BOHR3, E / RY)),
        ("V,E", ([f"{v} bohr3" for v in V / BOHR3], [f"{e} Ry" for e in E / RY])),
        ("V,E,status", (V, E + (V[9] == V), np.where(V[9] == V, "walltime", "done"))),
    ],
)
def test_units_and_atoms_however_they_are_worded(header, columns, tmp_path):
    data = from_table(read_table(table(tmp_path / "t.csv", header, *columns)), {}, {})
    volumes, energies, options = data.arguments()
    fit, expected = suq.eos.fit(volumes, energies, **options), suq.eos.fit(V, E)
    for name in ("V0", "E0", "B"):
        assert fit.properties[name].value == pytest.approx(expected.properties[name].value, 1e-3)


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ("V,E (eV/atom)", "Give --atoms"),
        ("V,E (eV/f.u.)", "per formula unit"),
        ("V,E (µeV)", "--energy-unit"),
        ("V,E (10^-3 eV)", "--energy-unit"),
        ("# energy in units of 0.001 Ry\nV,E", "--energy-unit"),
        ("V,energy_kJmol", "--energy-unit"),
        ("volume_litres,E", "--volume-unit"),
        ("# energies in kcal/mol\nV,E", "--energy-unit"),
        ("# energies in Ry\nV,E (eV)", "--energy-unit"),
        ("# lattice constants in bohr\nV,E", "--volume-unit"),
        ("# LAMMPS units real\nV,E", "in doubt"),
    ],
)
def test_a_unit_that_cannot_be_used_is_refused(header, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        from_table(read_table(table(tmp_path / "t.csv", header, V, E)), {}, {})
