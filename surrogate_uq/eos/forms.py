"""The seven analytic equations of state, each in terms of (V0, E0, B, B′).

Sharing the parameters makes every property a parameter. Volumes are in Å³, energies in eV, and
B and pressures in eV/Å³. Each form is E = E0 + B V0 e(L) and P = B p(L), where L = ln(V / V0).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

Shape = Callable[[Tensor, Tensor], Tensor]  # of L and B′
PROPERTIES = ("V0", "E0", "B", "Bprime")


def strain(log_ratio: Tensor, power: float) -> Tensor:
    """((V / V0)^power − 1) / power, which is ln(V / V0) at power 0."""
    return torch.expm1(power * log_ratio) / power if power else log_ratio


def _cubic_energy(power: float, L: Tensor, Bprime: Tensor) -> Tensor:
    s = strain(L, power)
    return s.square() * (0.5 + (2 - 3 * power - Bprime) / 6 * s)


def _cubic_pressure(power: float, L: Tensor, Bprime: Tensor) -> Tensor:
    s = strain(L, power)
    return -s * (1 + (2 - 3 * power - Bprime) / 2 * s) * torch.exp((power - 1) * L)


def _well(s: Tensor, rate: Tensor) -> Tensor:
    """The integral of u exp(rate · u) from 0 to s."""
    t = rate * s
    grown = torch.expm1(t)
    return (t * grown + (t - grown)) / rate.square()


def _vinet_energy(L: Tensor, Bprime: Tensor) -> Tensor:
    return _well(strain(L, 1 / 3), (1 - Bprime) / 2)


def _vinet_pressure(L: Tensor, Bprime: Tensor) -> Tensor:
    s = strain(L, 1 / 3)
    return -s * torch.exp((1 - Bprime) / 2 * s - 2 / 3 * L)


def _anton_schmidt_energy(L: Tensor, Bprime: Tensor) -> Tensor:
    return _well(L, 1 - Bprime / 2)


def _anton_schmidt_pressure(L: Tensor, Bprime: Tensor) -> Tensor:
    return -L * torch.exp(-Bprime / 2 * L)


def _murnaghan_energy(L: Tensor, Bprime: Tensor) -> Tensor:
    return (torch.expm1(L) - torch.expm1((1 - Bprime) * L) / (1 - Bprime)) / Bprime


def _murnaghan_pressure(L: Tensor, Bprime: Tensor) -> Tensor:
    return torch.expm1(-Bprime * L) / Bprime


@dataclass(frozen=True)
class Form:
    """An analytic equation of state.

    Attributes
    ----------
    title : str
        Its name in reports.
    power : float
        The power of the volume in which the form is a cubic, or is close to one.
    reduced_energy, reduced_pressure : callable
        e(L, B′) and p(L, B′), which `energy` and `pressure` scale to eV and eV/Å³.
    """

    title: str
    power: float
    reduced_energy: Shape
    reduced_pressure: Shape

    def energy(self, V: Tensor, V0: Tensor, E0: Tensor, B: Tensor, Bprime: Tensor) -> Tensor:
        return E0 + B * V0 * self.reduced_energy(torch.log(V / V0), Bprime)

    def pressure(self, V: Tensor, V0: Tensor, E0: Tensor, B: Tensor, Bprime: Tensor) -> Tensor:
        return B * self.reduced_pressure(torch.log(V / V0), Bprime)


def _cubic(title: str, power: float) -> Form:
    return Form(title, power, partial(_cubic_energy, power), partial(_cubic_pressure, power))


FORMS = {
    "sj": _cubic("Stabilised jellium", -1 / 3),
    "anton_schmidt": Form("Anton-Schmidt", -2 / 3, _anton_schmidt_energy, _anton_schmidt_pressure),
    "poly3": _cubic("Cubic polynomial", 1.0),
    "murnaghan": Form("Murnaghan", -2 / 3, _murnaghan_energy, _murnaghan_pressure),
    "birch": _cubic("Birch-Murnaghan", -2 / 3),
    "poirier_tarantola": _cubic("Poirier-Tarantola", 0.0),
    "vinet": Form("Vinet", -2 / 3, _vinet_energy, _vinet_pressure),
}
"""The analytic forms, by the name that `fit` takes as `form`."""
