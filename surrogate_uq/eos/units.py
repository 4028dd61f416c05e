"""The units that curves may come in, as multiples of Å³, eV and GPa."""

from scipy import constants

GPA = constants.eV * 1e21
"""GPa in one eV/Å³."""

_BOHR3 = (constants.value("Bohr radius") * 1e10) ** 3
_HARTREE = constants.value("Hartree energy in eV")

VOLUME_UNITS = {"A3": 1.0, "bohr3": _BOHR3, "nm3": 1000.0}
ENERGY_UNITS = {"eV": 1.0, "meV": 1e-3, "Ry": _HARTREE / 2, "Ha": _HARTREE}
PRESSURE_UNITS = {"GPa": 1.0, "kbar": 0.1, "eV/A3": GPA}
