"""Equations of state: V0, E0, B and B′ from energy-volume curves, with their uncertainty."""

from surrogate_uq.eos.analysis import Analysis, Survey, analyze
from surrogate_uq.eos.curves import CurveOptions, UndeterminedError
from surrogate_uq.eos.fitting import fit
from surrogate_uq.eos.forms import FORMS
from surrogate_uq.eos.results import Fit, Fits
from surrogate_uq.numerics.sampling.convergence import ConvergenceError

__all__ = [
    "FORMS",
    "Analysis",
    "ConvergenceError",
    "CurveOptions",
    "Fit",
    "Fits",
    "Survey",
    "UndeterminedError",
    "analyze",
    "fit",
]
