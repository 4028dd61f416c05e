"""Fitting an analytic form to a set of curves that have the same observations."""

from functools import cached_property

import numpy as np
import torch
from scipy import special
from torch import Tensor

from surrogate_uq.eos.curves import Curve
from surrogate_uq.eos.forms import PROPERTIES, Form, strain
from surrogate_uq.eos.units import GPA
from surrogate_uq.models.parametric.problem import RegressionProblem
from surrogate_uq.numerics.optimise.least_squares import EPS, Regression, regress
from surrogate_uq.numerics.tensors import Array, to_numpy, to_tensor

_FEWEST_FOR_OWN_NOISE = 6  # rows of each kind: two more than the parameters can absorb
# Most solids have a B′ of 3 to 8. Open frameworks that soften under pressure reach about -10.
_PHYSICAL_BPRIME = (-15.0, 30.0)
_CERTAIN = 3.0  # standard errors


class FormRegression:
    """The rows are the energies above each curve's lowest, then the pressures times a volume.

    That volume, a tenth of the curve's range, puts all rows in eV. Where either kind has too few
    rows to learn its own noise, both share one.
    """

    def __init__(self, form: Form, curves: Curve, device: torch.device) -> None:
        self.form, self.curves = form, curves
        has_energy, has_pressure = np.split(curves.observed[0], 2)
        lever = np.ptp(curves.volumes, axis=1, keepdims=True) / 10
        self.offset = np.nanmin(curves.energies, axis=1, keepdims=True)
        y = [(curves.energies - self.offset)[:, has_energy], curves.pressures[:, has_pressure]]
        noise = [curves.noise[:, has_energy], curves.pressure_noise[:, has_pressure]]
        self.y, std = (to_tensor(np.hstack([e, p * lever / GPA]), device) for e, p in (y, noise))
        self.lever = to_tensor(lever, device)
        self.at_energy, self.at_pressure = (
            to_tensor(curves.volumes[:, has], device) for has in (has_energy, has_pressure)
        )
        self.weight = std.reciprocal().nan_to_num(1.0)

        sizes = [int(has_energy.sum()), int(has_pressure.sum())]
        kinds = self.y.new_tensor(np.repeat(np.eye(2), sizes, 0)) * std[0].isnan()[:, None]
        learned = kinds.any(0).tolist()
        if all(learned) and min(sizes) < _FEWEST_FOR_OWN_NOISE:
            kinds, learned = kinds.sum(1, keepdim=True).expand(-1, 2), [True, False]
        self.groups = kinds[:, learned]
        self.noise_names = tuple(np.array(["noise", "pressure_noise"])[learned].tolist())

    def model(self, parameters: Tensor) -> Tensor:
        columns = parameters[..., None].unbind(-2)
        energies = self.form.energy(self.at_energy, *columns)
        if not self.at_pressure.numel():
            return energies
        return torch.cat([energies, self.form.pressure(self.at_pressure, *columns) * self.lever], 1)

    @cached_property
    def _reference(self) -> Tensor:
        return self.y.new_tensor(np.sqrt(self.curves.volumes[:, [0, -1]].prod(1, keepdims=True)))

    def _powers(self, degree: int) -> Tensor:
        """The weighted rows of each power of the strain, (curves, rows, degree + 1)."""
        k = self.form.power
        exponents = torch.arange(degree + 1, dtype=self.y.dtype, device=self.y.device)
        at_energy, at_pressure = (
            (V / self._reference).log() for V in (self.at_energy, self.at_pressure)
        )
        rate = (-self.lever * (k * at_pressure).exp() / self.at_pressure)[..., None]
        slopes = (
            rate * exponents * strain(at_pressure, k)[..., None] ** (exponents - 1).clamp_min(0)
        )
        rows = torch.cat([strain(at_energy, k)[..., None] ** exponents, slopes], 1)
        return self.weight[..., None] * rows

    @cached_property
    def start(self) -> Tensor:
        """The minimum of the best cubic in the strain, (curves, 4); NaN where it has none."""
        basis, triangle = torch.linalg.qr(self._powers(3))
        projected = basis.mT @ (self.weight * self.y)[..., None]
        a0, a1, a2, a3 = torch.linalg.solve_triangular(triangle, projected, upper=True)[..., 0].T
        half_curvature = (a2.square() - 3 * a1 * a3).sqrt()
        s, k = -a1 / (a2 + half_curvature), self.form.power
        stretch = 1 + k * s  # (V0 / reference)^k
        V0 = self._reference[:, 0] * (stretch.log() / k if k else s).exp()
        E0 = a0 + s * (a1 + s * (a2 + s * a3))
        Bprime = 2 - 3 * k - 3 * a3 * stretch / half_curvature
        return torch.stack([V0, E0, 2 * half_curvature * stretch.square() / V0, Bprime], 1)

    @cached_property
    def fit(self) -> Regression:
        return regress(self.model, self.start, self.y, self.weight, self.groups, iterations=80)

    def problems(self) -> dict[int, str]:
        """Why each curve that has no answer has none."""
        solution, volumes = self.fit.solution, self.curves.volumes
        V0, _, B, _ = to_numpy(solution.parameters).T
        inside = (volumes[:, 0] <= V0) & (volumes[:, -1] >= V0) & (B > 0)
        sound = to_numpy(solution.converged & ~self.fit.curvature.unidentified.any(1))
        free = to_numpy((self.fit.freedom >= 0.5).all(1))
        problems = {}
        for k in np.flatnonzero(~(inside & sound & free)).tolist():
            if not (inside[k] and sound[k]):
                problems[k] = self.curves[k].without_minimum(V0[k])
            else:
                problems[k] = "there are too few points to learn the noise; give it, or add volumes"
        return problems

    def unphysical(self) -> dict[int, str]:
        """The same, for the curves that have an answer, but with a B′ that no solid has."""
        values = to_numpy(self.fit.solution.parameters[:, 3])
        stds = to_numpy(self.fit.curvature.factor[:, 3].norm(dim=1))
        beyond = np.abs(values - values.clip(*_PHYSICAL_BPRIME)) > _CERTAIN * stds
        return {
            k: f"the curve is unphysical: it gives B′ = {values[k]:.0f}, where solids have about 3 "
            "to 8. Look for an energy that did not converge, or a change of phase or magnetic state"
            for k in sorted(set(np.flatnonzero(beyond).tolist()) - set(self.problems()))
        }

    def in_user_units(self) -> tuple[Array, Array]:
        """The scale (4,) and shift (curves, 4) from fitted parameters to Å³, eV and GPa."""
        return np.array([1, 1, GPA, 1]), self.offset * np.array([0, 1, 0, 0])

    def first_problem(self) -> RegressionProblem:
        """The first curve, for Bayesian regression."""
        start = self.fit.solution.parameters[0]
        rows = self.y[0], self.weight[0], self.groups
        return RegressionProblem(self.model, PROPERTIES, start, *rows, self.noise_names)

    def lack_of_fit(self) -> float:
        """For the first curve, how probable so poor a fit would be if the form were right.

        With the noise given, this is the χ² test. Otherwise it is the F test of adding the next
        powers of the strain, which needs six points.
        """
        residuals, jacobian = self.fit.solution.residuals[0], self.fit.solution.jacobian[0]
        squares, freedom = float(residuals.square().sum()), len(residuals) - len(PROPERTIES)
        if not self.noise_names:
            return float(special.chdtrc(freedom, squares)) if freedom else np.nan
        if (added := min(freedom // 2, 3)) < 1:
            return np.nan
        if self.fit.noise[0, 0] < 100 * EPS * np.nanmax(np.abs(self.curves.energies[0])):
            return 1.0  # the residuals are rounding
        rescale = (self.groups @ (1 / self.fit.noise[0] - 1) + 1)[:, None]
        wider = torch.cat([jacobian, rescale * self._powers(3 + added)[0, :, 4:]], 1)
        explained = float((residuals @ torch.linalg.qr(wider).Q).square().sum())
        ratio = explained / added / (max(squares - explained, 1e-300) / (freedom - added))
        return float(special.fdtrc(added, freedom - added, ratio))
