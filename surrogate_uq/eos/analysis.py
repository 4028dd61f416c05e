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
MOST_CURVES_BY_GP = 50
_SMALLEST_WINDOW = 7
_SWEEP_PATHS = 1024


@record("eos_sweep")
@dataclass(frozen=True, eq=False)
class Refits:
    """The properties as one choice changes. Results are (forms, steps, 4); NaN is no answer."""

    settings: Array  # (steps,) for a noise; (steps, 2) for a window's ends
    forms: tuple[str, ...]
    values: Array
    lower: Array  # of the 95% interval
    upper: Array


@record("eos_next_volume")
@dataclass(frozen=True, eq=False)
class NextVolume:
    """The share of the GP's variance in V0 and in B that one more energy is expected to remove."""

    candidates: Array  # (m,)
    gains: Array  # (m, 2)

    @property
    def best(self) -> int:
        return int(self.gains.sum(1).argmax())

    @property
    def volume(self) -> float:
        return float(self.candidates[self.best])


@record("eos_analysis")
@dataclass(frozen=True, eq=False, repr=False)
class Analysis:
    """`gp` is the model-general answer, and `fits[form][method]` the model-specific ones."""

    gp: Fit
    fits: dict[str, dict[str, Fit]]
    failures: dict[str, str]  # "form, method" -> why it has no result
    all_points: Curve  # including those outside the window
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
class Survey:
    """Many curves, by each of several forms."""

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
    """An `Analysis` of one curve: the GP, and every form by the delta method, SVI and HMC.

    Many curves give a `Survey`: every form by one method (delta by default), and the GP for up to
    50 curves or when `forms` names it. The options are those of `fit`.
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
    quick = replace(fitter, paths=_SWEEP_PATHS)
    windows, noises = _windows(quick, everything, gp, [*fits, "gp"]), _noises(quick, gp)
    return Analysis(
        gp, fits, failures, everything, windows, noises, _next_volume(gp), tuple(notices)
    )


def _sweep(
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
    return _sweep(fitter, np.array([curve.volumes[[0, -1]] for curve in curves]), curves, forms)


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
    return _sweep(fitter, np.array(levels), curves, ["gp"])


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
