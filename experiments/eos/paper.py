"""The authors' own recipes, which the library does not follow, for comparison with it."""

import numpy as np
import torch
from torch import Tensor

import surrogate_uq as suq
from surrogate_uq.eos import FORMS, Fit
from surrogate_uq.eos.units import GPA
from surrogate_uq.numerics.optimise.roots import expand, find_roots
from surrogate_uq.numerics.tensors import Array

_POLYNOMIALS = {"sj": -1 / 3, "poly3": 1.0}  # cubics in this power of V
_RIDGE = 1e-5


def _energy(form: str, V: Tensor, theta: Tensor) -> Tensor:
    """The form in the authors' parameters, which matter because of their ridge."""
    if form in _POLYNOMIALS:
        return (V[:, None] ** (_POLYNOMIALS[form] * torch.arange(4, dtype=V.dtype))) @ theta
    if form == "anton_schmidt":
        V0, Einf, B, n = theta
        return Einf + B * V0 / (n + 1) * (V / V0) ** (n + 1) * ((V / V0).log() - 1 / (n + 1))
    return FORMS[form].energy(V, *theta)


def _parameters(fit: Fit) -> Array:
    if fit.form in _POLYNOMIALS:
        return np.polyfit(fit.curve.volumes ** _POLYNOMIALS[fit.form], fit.curve.energies, 3)[::-1]
    V0, E0, B, n = fit.V0.value, fit.E0.value, fit.B.value / GPA, -fit.Bprime.value / 2
    if fit.form == "anton_schmidt":
        return np.array([V0, E0 + B * V0 / (n + 1) ** 2, B, n])
    return np.array([V0, E0, B, fit.Bprime.value])


def table_2(fit: Fit) -> Array:
    """Errors of V0, E0 and B from SSE · (H + 1e-5 I)⁻¹, where H is the Hessian of the SSE.

    H is about 2 JᵀJ, and the SSE is not divided by n − p, so these are about √((n − p) / 2) times
    the textbook errors.
    """
    V, E, theta = (
        torch.tensor(a.copy()) for a in (fit.curve.volumes, fit.curve.energies, _parameters(fit))
    )

    def squares(theta: Tensor) -> Tensor:
        return (E - _energy(fit.form, V, theta)).square().sum()

    def properties(theta: Tensor) -> Tensor:
        def at(volume: Tensor) -> tuple[Tensor, ...]:
            return expand(lambda v: _energy(fit.form, v[:, 0], theta), volume[:, None])

        V0 = find_roots(lambda v: at(v)[2][:, 0], V[:1], V[-1:])
        _, E0, _, curvature = at(V0)
        return torch.cat([V0, E0, GPA * V0 * curvature[0, 0]])

    hessian = torch.autograd.functional.hessian(squares, theta)
    gradient = torch.autograd.functional.jacobian(properties, theta)
    covariance = squares(theta) * torch.linalg.inv(hessian + _RIDGE * torch.eye(4))
    return (gradient @ covariance @ gradient.T).diagonal().sqrt().numpy()


def palladium_gp(volumes: Array, energies: Array) -> dict[str, suq.Estimate]:
    """The GP with the authors' settings for Pd: zero mean, and a noise set by hand."""
    model = suq.DerivativeGP("rbf", mean=0, lengthscale=2.5931, signal=0.0796**0.5, noise=5e-4)
    found = model.fit(volumes[:, None], energies).minimum(paths=20_000)
    B = suq.Estimate.from_draws(GPA * found.position.draws * found.curvature.draws)
    return {"V0 (Å³)": found.position, "E0 (eV)": found.value, "B (GPa)": B}
