"""The fit that assumes no form: a Gaussian process over E, in the volume's Eulerian strain."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch

from surrogate_uq.eos.curves import Curve
from surrogate_uq.eos.units import GPA
from surrogate_uq.models.derivative.estimator import DerivativeGP
from surrogate_uq.numerics.tensors import Array, to_numpy
from surrogate_uq.records import record

_POWER = -2 / 3
"""In V^(−2/3) a curve is close to a parabola, so one lengthscale suits both of its sides."""

_SMOOTHNESS = 2.0
"""What the parabola leaves over is expected to vary on this many times the volumes' spread."""


class PathProperties(NamedTuple):
    """The paths that have a minimum among the volumes fitted."""

    properties: Array  # (paths, 4): V0, E0, B, B′
    energies: Array  # (paths, volumes asked for)
    without_minimum: int


@record("eos_gp")
@dataclass(frozen=True, eq=False)
class StrainGP:
    """`model` is E(u), a parabola plus an RBF process in u = (V / reference)^(−2/3)."""

    model: DerivativeGP
    reference: float

    @classmethod
    def of(cls, curve: Curve, device: torch.device, seed: int) -> Self:
        reference = float(np.sqrt(curve.volumes[0] * curve.volumes[-1]))
        u = (curve.volumes / reference) ** _POWER
        per_pressure = -curve.volumes / (_POWER * u * GPA)  # dE/du = per_pressure · P
        observed = np.split(curve.observed, 2)
        stds = curve.noise, curve.pressure_noise * per_pressure
        given = [std[rows] for std, rows in zip(stds, observed, strict=True)]
        noise = {order: std for order, std in enumerate(given) if np.isfinite(std).any()}
        model = DerivativeGP(
            "rbf",
            trend=2,
            lengthscale=_SMOOTHNESS * u.std(),
            noise=noise or None,
            device=str(device),
            random_state=seed,
        )
        rows = curve.observed
        y = np.concatenate([curve.energies, curve.pressures * per_pressure])
        model.fit(np.tile(u, 2)[rows, None], y[rows], order=np.repeat([0, 1], len(u))[rows])
        return cls(model, reference)

    def _strain(self, volumes: Array) -> Array:
        return (volumes / self.reference) ** _POWER

    def mean(self, volumes: Array) -> tuple[Array, Array]:
        """The posterior mean energies, and pressures in GPa."""
        u = self._strain(volumes)
        energies, slopes = (self.model.predict(u[:, None], order=order) for order in (0, 1))
        return energies, -GPA * slopes * _POWER * u / volumes

    def derivatives(self, volumes: Array, count: int = 1024) -> tuple[Array, Array, Array]:
        """Joint draws of E, dE/dV and d²E/dV², each (count, volumes), in eV and Å³."""
        u, paths = self._strain(volumes), self.model.sample_paths(count)
        value, first, second = (paths(u[:, None], order=order) for order in range(3))
        rate = _POWER * u / volumes
        return value, first * rate, second * rate**2 + first * rate * (_POWER - 1) / volumes

    def sample(self, count: int, volumes: Array | None = None) -> PathProperties:
        """Each path's own minimum, and its energies at `volumes`."""
        paths, found, interior = self.model.path_minima(None, count)
        third = paths.own(found.point, found.point.new_tensor([3.0]))
        u, E0, second, third = (to_numpy(part[interior]) for part in (*found.summary(), third))
        V0 = self.reference * u ** (1 / _POWER)
        B = GPA * second * (_POWER * u) ** 2 / V0
        Bprime = 2 - 3 * _POWER - _POWER * u * third / second
        at = found.point.new_tensor(self._strain(V0[:1] if volumes is None else volumes))
        energies = to_numpy(paths.shared(at[:, None])[interior]) if len(at) else np.empty((0, 0))
        return PathProperties(np.stack([V0, E0, B, Bprime], 1), energies, int((~interior).sum()))
