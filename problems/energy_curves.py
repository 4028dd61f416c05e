"""Energy-volume curves: fcc Pd and Au, outside reference sets, and curves of known truth."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from problems.problem import Array
from problems.public_data import data_file
from surrogate_uq.eos.units import GPA

if TYPE_CHECKING:
    import pandas as pd

POTENTIALS = ("morse", "mie", "born_mayer", "embedded_atom")


def shipped_path(element: str) -> Path:
    """The table of "Pd" or "Au"; data/README.md has the settings."""
    return Path(__file__).parent / "data" / f"{element.lower()}_fcc.csv"


def shipped(element: str) -> tuple[Array, Array, Array]:
    """Volumes (Å³), energies (eV) and pressures (GPa) of one atom."""
    volumes, energies, pressures = np.loadtxt(shipped_path(element), delimiter=",", skiprows=1).T
    return volumes, energies, pressures


def paper_path() -> Path:
    """The table of Boes's Pd curve, among the public data."""
    return data_file("eos_zhan_kitchin/pd_fcc.csv", "jboes/amp-tutorial")


def paper_curve(path: Path) -> tuple[Array, Array]:
    """The 24 points of Boes's Pd curve that Zhan and Kitchin fit."""
    table = np.genfromtxt(path, delimiter=",", names=True)
    volumes, energies = table["volume_A3"], table["energy_eV"]
    offset = volumes - volumes[energies.argmin()]
    window = (offset > -2.2) & (offset < 3.2)
    return volumes[window], energies[window]


def acwf(folder: Path | None = None) -> tuple[Array, Array, "pd.DataFrame"]:
    """Volumes and energies per cell, (1152, 7), and the published fit of each curve."""
    import pandas as pd

    source = "aiidateam/acwf-verification-scripts (Bosoni et al., Nat. Rev. Phys. 6, 45)"
    keys = ["code", "element", "structure"]
    points = pd.read_csv(data_file("eos_acwf/unaries_ev.csv", source, folder))
    published = pd.read_csv(data_file("eos_acwf/unaries_published_fits.csv", source, folder))
    points = points.sort_values(keys)
    volumes, energies = (points[c].to_numpy().reshape(-1, 7) for c in ("volume_A3", "energy_eV"))
    return volumes, energies, points[keys].drop_duplicates().merge(published)


@dataclass(frozen=True)
class KnownCurve:
    """Noisy points of a curve, and its true V0, E0, B (GPa) and Bprime."""

    potential: str
    volumes: Array
    energies: Array
    pressures: Array
    noise: float
    truth: dict[str, float]


def known_curve(
    seed: int,
    points: tuple[int, int] = (7, 25),
    reach: tuple[float, float] = (0.06, 0.25),
    noise_share: tuple[float, float] = (1e-4, 1e-2),
) -> KnownCurve:
    """A curve from an interatomic potential, none of which is one of the seven forms.

    Its number of points, its relative reach on each side of the minimum, and its noise as a share
    of its depth are drawn from the ranges given.
    """
    rng = np.random.default_rng(seed)
    potential = POTENTIALS[seed % len(POTENTIALS)]
    V0, E0, B = rng.uniform(10, 40), rng.uniform(-9, -2), rng.uniform(30, 300)
    steep, soft = rng.uniform(7, 13), rng.uniform(3, 6)

    def shape(V: NDArray[Any]) -> NDArray[Any]:
        r = (V / V0) ** (1 / 3)
        repulsion = np.exp(steep * (1 - r)) / steep
        return {
            "morse": np.exp(2 * soft * (1 - r)) - 2 * np.exp(soft * (1 - r)),
            "mie": r**-steep / steep - r**-soft / soft,
            "born_mayer": repulsion - 1 / r,
            "embedded_atom": repulsion - np.sqrt(1 + np.exp(2 * soft * (1 - r))) * 2**0.5 / soft,
        }[potential]

    # Taylor coefficients in V / V0 − 1, by Cauchy's integral.
    circle = 0.1 * np.exp(2j * np.pi * np.arange(32) / 32)
    taylor = np.fft.fft(shape(V0 * (1 + circle))).real / 32 / 0.1 ** np.arange(32)
    scale = B / GPA * V0 / (2 * taylor[2])

    half = rng.uniform(*reach)
    volumes = V0 * (
        1
        + half * (np.linspace(-1, 1, rng.integers(*points, endpoint=True)) + rng.uniform(-0.3, 0.3))
    )
    energies = E0 + scale * (shape(volumes) - taylor[0])
    noise = float(np.ptp(energies) * 10 ** rng.uniform(*np.log10(noise_share)))
    pressures = -GPA * scale * shape(volumes + 1e-20j).imag / 1e-20
    return KnownCurve(
        potential,
        volumes,
        rng.normal(energies, noise),
        rng.normal(pressures, GPA * noise / (0.1 * half * V0)),
        noise,
        {"V0": V0, "E0": E0, "B": B, "Bprime": -1 - 3 * taylor[3] / taylor[2]},
    )
