"""Compute the fcc Pd or Au energy-volume curve that ships in problems/data.

Needs GPAW and its PAW datasets (Debian: gpaw, gpaw-data), which the library does not:

    python3 experiments/eos/compute_curves.py Pd > problems/data/pd_fcc.csv

One FFT grid serves every volume. Left to itself GPAW changes the grid as the cell grows,
and each change puts a step in the curve.
"""

import sys

import numpy as np
from ase.build import bulk
from ase.units import GPa
from gpaw import GPAW, PW, FermiDirac

VOLUMES = {"Pd": np.linspace(13.1, 18.5, 24), "Au": np.linspace(14.4, 21.3, 29)}  # Å³ per atom
CUTOFF_EV = 600.0
K_POINTS = 16
SMEARING_EV = 0.1
GRID_POINTS = 20


def calculate(element: str, volume: float) -> tuple[float, float]:
    """Return the energy in eV, extrapolated to zero smearing, and the pressure in GPa."""
    atoms = bulk(element, "fcc", a=(4 * volume) ** (1 / 3))
    atoms.calc = GPAW(
        mode=PW(CUTOFF_EV),
        xc="PBE",
        kpts={"size": (K_POINTS,) * 3, "gamma": True},
        gpts=(GRID_POINTS,) * 3,
        occupations=FermiDirac(SMEARING_EV),
        convergence={"energy": 1e-7, "density": 1e-6},
        txt=None,
    )
    return atoms.get_potential_energy(), -atoms.get_stress()[:3].mean() / GPa


def main(element: str) -> None:
    """Print the curve as CSV, a row at a time."""
    print("volume_A3,energy_eV,pressure_GPa")
    for volume in VOLUMES[element].round(6):
        energy, pressure = calculate(element, volume)
        print(f"{volume:.6f},{energy:.8f},{pressure:.5f}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
