"""What a fit returns: V0 in Å³, E0 in eV, B in GPa, and B′."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import special

from surrogate_uq.core.estimate import Estimate
from surrogate_uq.core.result import Result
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
class Fit(Result):
    """One curve by one form and method, as `fit` returns it.

    Attributes
    ----------
    form, method : str
        What was fitted, and how. Both are "gp" for the Gaussian process.
    V0, E0, B, Bprime : Estimate
        The volume in Å³ and energy in eV per atom at the minimum, the bulk modulus in GPa, and
        its derivative in pressure. Their draws are joint.
    noise : Estimate or None
        The standard deviation of the energies in eV, if it was learned.
    curve : Curve
        The points that were fitted, per atom and by ascending volume.
    notices : tuple of str
        The warnings, as sentences.
    lack_of_fit : float
        A p-value: below 0.01, the data reject the form. It is NaN if no test was possible.
    diagnostics : Diagnostics or None
        Of a Bayesian fit. They name the sampler that ran.
    gp : StrainGP or None
        Of a Gaussian process fit. Its `model` is the fitted `DerivativeGP`.
    without_minimum : int
        How many of the Gaussian process's paths have no minimum; they are not among the draws.

    Examples
    --------
    >>> import numpy as np
    >>> import surrogate_uq as suq
    >>> V = np.linspace(14, 18, 9)
    >>> E = 0.03 * (V - 16) ** 2 + np.random.default_rng(0).normal(0, 1e-4, 9)
    >>> found = suq.eos.fit(V, E, "poly3")
    >>> energies, pressures = found.predict([15.0])
    >>> print(f"{energies[0]:.2f} eV, {pressures[0]:.1f} GPa")
    0.03 eV, 9.6 GPa
    """

    form: str
    method: str
    V0: Estimate
    E0: Estimate
    B: Estimate
    Bprime: Estimate
    noise: Estimate | None
    curve: Curve
    notices: tuple[str, ...] = ()
    lack_of_fit: float = np.nan
    diagnostics: Diagnostics | None = None
    gp: StrainGP | None = None
    without_minimum: int = 0

    @property
    def properties(self) -> dict[str, Estimate]:
        """V0, E0, B and Bprime, by name."""
        return {name: getattr(self, name) for name in PROPERTIES}

    @property
    def rejected(self) -> bool:
        """Whether the lack-of-fit test rejects the form, at the 1% level."""
        return bool(self.lack_of_fit < REJECTION_LEVEL)

    def predict(self, volumes: ArrayLike) -> tuple[Array, Array]:
        """Evaluate the fitted curve.

        Parameters
        ----------
        volumes : array-like
            In Å³ per atom.

        Returns
        -------
        energies, pressures : ndarray
            In eV per atom, and in GPa.
        """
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
        """The root mean square of the residuals, in eV."""
        return float(np.sqrt(np.nanmean(self.residuals**2)))

    @property
    def mae(self) -> float:
        """The mean absolute residual, in eV."""
        return float(np.nanmean(np.abs(self.residuals)))

    def to_arviz(self) -> Any:
        """Export the draws of a Bayesian fit. This needs the `arviz` extra.

        Returns
        -------
        arviz.InferenceData or xarray.DataTree
            The posterior of the four properties and the noise, by (chain, draw).
        """
        noise = {} if self.noise is None else {"noise": self.noise}
        return to_arviz(self.properties | noise, self.diagnostics)

    def __repr__(self) -> str:
        shown = (f"{name}={e.value:.7g} ± {e.std:.2g}" for name, e in self.properties.items())
        return f"Fit({self.form}, {self.method}: {', '.join(shown)})"


@record("eos_fits")
@dataclass(frozen=True, eq=False, repr=False)
class Fits(Result):
    """Many curves by one form and method, as `fit` returns them. A curve with no answer is NaN.

    Attributes
    ----------
    V0, E0, B, Bprime : Estimate
        As in `Fit`, with one value for each curve.
    form, method : str
        What was fitted, and how.
    values, errors : ndarray of shape (curves, 4)
        The four properties, and their standard errors.
    dof : ndarray of shape (curves,)
        The degrees of freedom of the delta method's Student t.
    draws : ndarray of shape (draws, curves, 4), or None
        Joint draws, from methods other than "delta".
    rmse : ndarray of shape (curves,)
        The root mean square of each curve's residuals, in eV.
    problems : dict of int to str
        Why each curve without an answer has none, by index.
    notices : tuple of str
        The warnings, as sentences.

    Examples
    --------
    >>> import numpy as np
    >>> import surrogate_uq as suq
    >>> V = np.linspace(14, 18, 9)
    >>> E = 0.03 * (V - 16) ** 2 + np.random.default_rng(0).normal(0, 1e-4, 9)
    >>> suq.eos.fit([V, V + 1], [E, E], "poly3").V0.value.round(1).tolist()
    [16.0, 17.0]
    """

    form: str
    method: str
    values: Array
    errors: Array
    dof: Array
    draws: Array | None
    rmse: Array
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
        """V0, E0, B and Bprime, by name."""
        return {name: getattr(self, name) for name in PROPERTIES}

    def __len__(self) -> int:
        return len(self.values)

    def __repr__(self) -> str:
        return (
            f"Fits({self.form}, {self.method}: {len(self)} curves, {len(self.problems)} unanswered)"
        )
