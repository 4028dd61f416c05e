"""What a fit returns: V0 in Å³, E0 in eV, B in GPa, and B′."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import special

from surrogate_uq.core.estimate import Estimate
from surrogate_uq.eos.curves import Curve
from surrogate_uq.eos.forms import FORMS, PROPERTIES
from surrogate_uq.eos.gaussian_process import StrainGP
from surrogate_uq.eos.units import GPA
from surrogate_uq.models.parametric.bayes import to_arviz
from surrogate_uq.numerics.sampling.convergence import Diagnostics
from surrogate_uq.numerics.tensors import Array, to_numpy, to_tensor
from surrogate_uq.records import record

REJECTION_LEVEL = 0.01
KEPT_DRAWS = 399
"""Draws for each of many curves. The 10th and the 390th bound the central 95%."""


@record("eos_fit")
@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """One curve by one form and method. The draws of the four properties are joint."""

    form: str
    method: str
    V0: Estimate
    E0: Estimate
    B: Estimate
    Bprime: Estimate
    noise: Estimate | None  # of the energies, in eV, if it was learned
    curve: Curve
    notices: tuple[str, ...] = ()
    lack_of_fit: float = np.nan  # a p-value: below 0.01, the data reject the form
    diagnostics: Diagnostics | None = None
    gp: StrainGP | None = None
    without_minimum: int = 0  # of the GP's paths; they are not among the draws

    @property
    def properties(self) -> dict[str, Estimate]:
        return {name: getattr(self, name) for name in PROPERTIES}

    @property
    def rejected(self) -> bool:
        return bool(self.lack_of_fit < REJECTION_LEVEL)

    def predict(self, volumes: ArrayLike) -> tuple[Array, Array]:
        """The fitted energies, and pressures in GPa."""
        V = np.atleast_1d(np.asarray(volumes, dtype=np.float64))
        if self.gp is not None:
            return self.gp.mean(V)
        form, cpu = FORMS[self.form], torch.device("cpu")
        values = V, self.V0.value, self.E0.value, self.B.value / GPA, self.Bprime.value
        arguments = [to_tensor(value, cpu) for value in values]
        return to_numpy(form.energy(*arguments)), GPA * to_numpy(form.pressure(*arguments))

    @cached_property
    def residuals(self) -> Array:
        """Each energy less its fit, by ascending volume."""
        return self.curve.energies - self.predict(self.curve.volumes)[0]

    @property
    def rmse(self) -> float:
        return float(np.sqrt(np.nanmean(self.residuals**2)))

    @property
    def mae(self) -> float:
        return float(np.nanmean(np.abs(self.residuals)))

    def to_arviz(self) -> Any:
        """The draws of a Bayesian fit as ArviZ inference data, by (chain, draw)."""
        noise = {} if self.noise is None else {"noise": self.noise}
        return to_arviz(self.properties | noise, self.diagnostics)

    def __repr__(self) -> str:
        shown = (f"{name}={e.value:.7g} ± {e.std:.2g}" for name, e in self.properties.items())
        return f"Fit({self.form}, {self.method}: {', '.join(shown)})"


@record("eos_fits")
@dataclass(frozen=True, eq=False, repr=False)
class Fits:
    """Many curves by one form and method. A curve with no answer is NaN; `problems` says why."""

    form: str
    method: str
    values: Array  # (curves, 4)
    errors: Array  # (curves, 4)
    dof: Array  # (curves,): of the delta method's Student t
    draws: Array | None  # (draws, curves, 4), from the other methods
    rmse: Array  # (curves,)
    problems: dict[int, str]
    notices: tuple[str, ...] = ()

    def _estimate(self, column: int) -> Estimate:
        value, std = self.values[:, column], self.errors[:, column]
        if self.draws is not None:
            return Estimate(value, std, self.draws[..., column], 0 * std)
        distinct, which = np.unique(self.dof.round(1), return_inverse=True)
        levels = np.random.default_rng(column).permutation(KEPT_DRAWS) + 1
        nodes = special.stdtrit(distinct, levels[:, None] / (KEPT_DRAWS + 1))
        estimate = Estimate(value, std, value + std * nodes[:, which], 0 * std)
        shared = distinct[~np.isnan(distinct)]
        return replace(estimate, dof=float(shared[0])) if len(shared) == 1 else estimate

    @cached_property
    def V0(self) -> Estimate:
        return self._estimate(0)

    @cached_property
    def E0(self) -> Estimate:
        return self._estimate(1)

    @cached_property
    def B(self) -> Estimate:
        return self._estimate(2)

    @cached_property
    def Bprime(self) -> Estimate:
        return self._estimate(3)

    @property
    def properties(self) -> dict[str, Estimate]:
        return {name: getattr(self, name) for name in PROPERTIES}

    def __len__(self) -> int:
        return len(self.values)

    def __repr__(self) -> str:
        return (
            f"Fits({self.form}, {self.method}: {len(self)} curves, {len(self.problems)} unanswered)"
        )
