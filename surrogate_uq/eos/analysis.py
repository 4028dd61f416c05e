"""Every form and method on one curve, and how far the answer depends on the choices made."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Unpack

import numpy as np
import torch
from numpy.typing import ArrayLike

from surrogate_uq.core.options import require_choice
from surrogate_uq.core.progress import Progress, silent
from surrogate_uq.core.result import Result
from surrogate_uq.eos.curves import Curve, CurveOptions, UndeterminedError, prepare
from surrogate_uq.eos.fitting import ALL_FORMS, Fitter, announce
from surrogate_uq.eos.forms import FORMS, PROPERTIES
from surrogate_uq.eos.results import Fit, Fits
from surrogate_uq.models.parametric import bayes
from surrogate_uq.models.parametric.estimator import METHODS
from surrogate_uq.numerics.random import RandomState
from surrogate_uq.numerics.sampling.convergence import ConvergenceError
from surrogate_uq.numerics.tensors import Array
from surrogate_uq.records import record

DEFAULT_METHODS = ("delta", "svi", "hmc")
MOST_CURVES_BY_GP = 50  # unless asked for; the GP fits curves one at a time, the forms as a batch
_SMALLEST_WINDOW = 7  # points: the four properties, and three to spare for the noise
_REFIT_PATHS = 1024  # fewer than for the answer, since refits only show a trend


@record("eos_sweep")
@dataclass(frozen=True, eq=False)
class Refits:
    """The properties as one choice changes: the window of volumes, or the noise.

    Attributes
    ----------
    settings : ndarray
        Of shape (steps, 2) for the ends of each window, or (steps,) for each noise.
    forms : tuple of str
        The forms that were refitted.
    values, lower, upper : ndarray of shape (forms, steps, 4)
        V0, E0, B and B′, and the ends of their 95% intervals. NaN marks a fit with no answer.
    """

    settings: Array
    forms: tuple[str, ...]
    values: Array
    lower: Array
    upper: Array


@record("eos_next_volume")
@dataclass(frozen=True, eq=False)
class NextVolume:
    """Where one more energy would teach the Gaussian process most.

    Attributes
    ----------
    candidates : ndarray of shape (m,)
        The volumes considered, in Å³ per atom.
    gains : ndarray of shape (m, 2)
        The shares of the variance of V0 and of B that each is expected to remove.
    best : int
        The index of the candidate with the largest sum of gains.
    volume : float
        That candidate.
    """

    candidates: Array
    gains: Array

    @property
    def best(self) -> int:
        return int(self.gains.sum(1).argmax())

    @property
    def volume(self) -> float:
        return float(self.candidates[self.best])


@record("eos_analysis")
@dataclass(frozen=True, eq=False, repr=False)
class Analysis(Result):
    """The study of one curve, as `analyze` returns it.

    Attributes
    ----------
    gp : Fit
        The Gaussian process's answer, which assumes no analytic form.
    fits : dict of str to dict of str to Fit
        `fits[form][method]`, each of which assumes that its form is right.
    failures : dict of str to str
        Why a fit has no result, under the key "form, method".
    all_points : Curve
        The data, including the points outside the window.
    windows : Refits
        Every form, refitted on ever more of the points around the minimum.
    noises : Refits
        The Gaussian process, refitted with the noise fixed at several levels.
    next_volume : NextVolume
        Where to compute one more energy.
    notices : tuple of str
        The warnings, as sentences.
    name : str
        A title for the report.

    Examples
    --------
    >>> import numpy as np
    >>> import surrogate_uq as suq
    >>> V = np.linspace(14, 18, 9)
    >>> E = 0.03 * (V - 16) ** 2 + np.random.default_rng(0).normal(0, 1e-4, 9)
    >>> study = suq.eos.analyze(V[1:-1], E[1:-1], forms=["poly3"], methods=["delta"])
    >>> print(f"{study.gp.V0.value:.1f}", study.rejected)
    16.0 []
    """

    gp: Fit
    fits: dict[str, dict[str, Fit]]
    failures: dict[str, str]
    all_points: Curve
    windows: Refits
    noises: Refits
    next_volume: NextVolume
    notices: tuple[str, ...]
    name: str = ""

    @property
    def rejected(self) -> list[str]:
        """The forms whose residuals are too large, or too smooth, to be noise."""
        return [form for form, methods in self.fits.items() if methods["delta"].rejected]

    def __repr__(self) -> str:
        return f"Analysis({self.gp!r}, rejected={self.rejected})"


@record("eos_survey")
@dataclass(frozen=True, eq=False)
class Survey(Result):
    """Many curves by each of several forms, as `analyze` returns them.

    Attributes
    ----------
    labels : tuple of str
        A name for each curve.
    fits : dict of str to Fits
        The results, by form.
    notices : tuple of str
        The warnings, as sentences.
    name : str
        A title for the report.

    Examples
    --------
    >>> import numpy as np
    >>> import surrogate_uq as suq
    >>> V = np.linspace(14, 18, 9)
    >>> E = 0.03 * (V - 16) ** 2 + np.random.default_rng(0).normal(0, 1e-4, 9)
    >>> survey = suq.eos.analyze([V, V + 1], [E, E], forms=["poly3"])
    >>> survey.fits["poly3"].V0.value.round(1).tolist()
    [16.0, 17.0]
    """

    labels: tuple[str, ...]
    fits: dict[str, Fits]
    notices: tuple[str, ...]
    name: str = ""


def analyze(
    volumes: ArrayLike,
    energies: ArrayLike,
    *,
    forms: Sequence[str] | None = None,
    methods: Sequence[str] | None = None,
    progress: Progress | None = None,
    device: str | torch.device = "cpu",
    random_state: RandomState = 0,
    **options: Unpack[CurveOptions],
) -> Any:
    """Fit every form and the Gaussian process, and show how far the answer depends on choices.

    Parameters
    ----------
    volumes, energies : array-like
        One curve, of shape (points,). For many, shape (curves, points) or lists of curves of any
        lengths. They are per cell, and in Å³ and eV unless the options say otherwise.
    forms : sequence of str, optional
        The forms to fit; by default all. One curve always gets the Gaussian process as well. Many
        get it if `forms` names "gp", or by default if there are at most 50.
    methods : sequence of str, optional
        For one curve, the methods to run beside "delta"; by default "svi" and "hmc". Many curves
        take a single method, by default "delta".
    progress : callable, optional
        Called with the name of each stage and the share of the work that is done.
    device : str or torch.device, default "cpu"
        Where the computation runs.
    random_state : int, numpy.random.Generator or None, default 0
        The seed of the random draws.
    **options
        How to read the numbers, as `CurveOptions` describes: `pressures`, `noise`,
        `pressure_noise`, `atoms`, `window`, `volume_unit`, `energy_unit` and `pressure_unit`.

    Returns
    -------
    Analysis or Survey
        An `Analysis` of one curve, or a `Survey` of many.

    Examples
    --------
    >>> import numpy as np
    >>> import surrogate_uq as suq
    >>> V = np.linspace(14, 18, 9)
    >>> E = 0.03 * (V - 16) ** 2 + np.random.default_rng(0).normal(0, 1e-4, 9)
    >>> survey = suq.eos.analyze([V, V], [E, 2 * E], forms=["poly3", "birch"])
    >>> survey.fits["poly3"].B.value.round(-1).tolist()
    [150.0, 310.0]
    """
    forms, methods = ([x] if isinstance(x, str) else x for x in (forms, methods))
    for form in forms or ():
        require_choice("each form", form, ALL_FORMS)
    for method in methods or ():
        require_choice("each method", method, METHODS)
    curve, notices = prepare(volumes, energies, **options)
    fitter, report = Fitter.on(device, random_state), progress or silent
    result: Analysis | Survey
    if curve.volumes.ndim == 2:
        result = _survey(fitter, curve, forms, methods or ["delta"], report)
    else:
        options["window"] = None
        everything = prepare(volumes, energies, **options)[0]
        analytic = [form for form in forms or FORMS if form != "gp"]
        result = _study(fitter, curve, everything, analytic, methods or DEFAULT_METHODS, report)
    return replace(result, notices=announce([*notices, *result.notices]))


def _survey(
    fitter: Fitter,
    curves: Curve,
    forms: Sequence[str] | None,
    methods: Sequence[str],
    progress: Progress,
) -> Survey:
    if len(methods) > 1:
        raise ValueError(f"many curves are fitted by one method at a time, not by {list(methods)}")
    count, fits = len(curves.volumes), {}
    forms = forms or (ALL_FORMS if count <= MOST_CURVES_BY_GP else tuple(FORMS))
    for k, form in enumerate(forms):
        progress(form, k / len(forms))
        fits[form] = fitter.many(curves, form, methods[0])
    notices = tuple(notice for each in fits.values() for notice in each.notices)
    return Survey(tuple(map(str, range(count))), fits, notices)


def _study(
    fitter: Fitter,
    curve: Curve,
    everything: Curve,
    forms: Sequence[str],
    methods: Sequence[str],
    progress: Progress,
) -> Analysis:
    progress("Gaussian process", 0.0)
    gp = fitter.one(curve, "gp")
    fits: dict[str, dict[str, Fit]] = {}
    failures, notices = {}, list(gp.notices)
    jobs = list(product(forms, dict.fromkeys(["delta", *methods])))
    for k, (form, method) in enumerate(jobs):
        progress(f"{form}, {method}", 0.05 + 0.7 * k / len(jobs))
        if method != "delta" and form not in fits:
            continue
        try:
            result = fitter.one(curve, form, method)
        except (UndeterminedError, ConvergenceError) as error:
            failures[f"{form}, {method}"] = str(error)
        else:
            fits.setdefault(form, {})[method] = result
            notices += bayes.notices(result.diagnostics)
    if failures:
        notices.append(f"These fits have no result: {'; '.join(failures)}.")
    progress("windows and noise", 0.75)
    quick = replace(fitter, paths=_REFIT_PATHS)
    windows, noises = _windows(quick, everything, gp, [*fits, "gp"]), _noises(quick, gp)
    return Analysis(
        gp, fits, failures, everything, windows, noises, _next_volume(gp), tuple(notices)
    )


def _refits(
    fitter: Fitter, settings: Array, curves: Sequence[Curve], forms: Sequence[str]
) -> Refits:
    results = np.full((3, len(forms), len(curves), len(PROPERTIES)), np.nan)
    for (i, form), (j, curve) in product(enumerate(forms), enumerate(curves)):
        try:
            estimates = fitter.one(curve, form).properties.values()
        except UndeterminedError:
            continue
        results[:, i, j] = np.transpose([(e.value, *e.interval()) for e in estimates])
    return Refits(settings, tuple(forms), *results)


def _windows(fitter: Fitter, everything: Curve, gp: Fit, forms: Sequence[str]) -> Refits:
    """Ever more of the points nearest the minimum, up to all that were given."""
    nearest = np.abs(np.log(everything.volumes / gp.V0.value)).argsort()
    sizes = np.geomspace(min(_SMALLEST_WINDOW, len(nearest)), len(nearest), 5).round().astype(int)
    curves = [everything[np.sort(nearest[:size])] for size in np.unique(sizes)]
    return _refits(fitter, np.array([curve.volumes[[0, -1]] for curve in curves]), curves, forms)


def _noise_level(gp: Fit) -> float:
    if gp.noise is None:
        return float(np.sqrt(np.nanmean(gp.curve.noise**2)))
    return float(np.median(gp.noise.draws))


def _noises(fitter: Fitter, gp: Fit) -> Refits:
    """The GP with the energies' noise fixed, from about what it found up to 1% of their range."""
    depth = np.nanmax(gp.curve.energies) - gp.E0.value
    found = max(_noise_level(gp), 1e-6 * depth)
    ladder = np.geomspace(found, max(depth / 100, 5 * found), 5)
    levels = sorted({float(f"{level:.0e}") for level in ladder})
    curves = [replace(gp.curve, noise=np.full_like(gp.curve.noise, level)) for level in levels]
    return _refits(fitter, np.array(levels), curves, ["gp"])


def _next_volume(gp: Fit) -> NextVolume:
    """The gain is the squared correlation, over paths, between a property and the new energy."""
    assert gp.gp is not None
    low, high = gp.curve.volumes[[0, -1]]
    candidates = low * (high / low) ** np.linspace(-0.15, 1.15, 66)
    properties, energies, _ = gp.gp.sample(4096, candidates)
    wanted, new = (draws - draws.mean(0) for draws in (properties[:, [0, 2]], energies))
    spread = new.var(0) + _noise_level(gp) ** 2
    return NextVolume(
        candidates, (new.T @ wanted / len(new)) ** 2 / np.outer(spread, wanted.var(0))
    )
