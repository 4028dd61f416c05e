"""Surrogate models and uncertainty quantification from few simulator runs.

Public names are imported on first use, so that the command starts without loading torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from surrogate_uq import eos as eos
    from surrogate_uq.analysis.auto import AutoSurrogate as AutoSurrogate
    from surrogate_uq.analysis.calibration import calibrate as calibrate
    from surrogate_uq.analysis.design import suggest as suggest
    from surrogate_uq.analysis.effects import main_effects as main_effects
    from surrogate_uq.analysis.field_surrogate import FieldSurrogate as FieldSurrogate
    from surrogate_uq.analysis.inputs import Inputs as Inputs
    from surrogate_uq.analysis.propagation import propagate as propagate
    from surrogate_uq.analysis.reliability import failure_probability as failure_probability
    from surrogate_uq.analysis.sensitivity import sobol as sobol
    from surrogate_uq.analysis.space_filling import space_filling as space_filling
    from surrogate_uq.analysis.validation import cross_validate as cross_validate
    from surrogate_uq.io.archive import ArchiveError as ArchiveError
    from surrogate_uq.io.archive import load as load
    from surrogate_uq.io.archive import save as save
    from surrogate_uq.models.bounded_output import BoundedOutput as BoundedOutput
    from surrogate_uq.models.deep_gp import DeepGP as DeepGP
    from surrogate_uq.models.derivative_gp import DerivativeGP as DerivativeGP
    from surrogate_uq.models.estimate import Estimate as Estimate
    from surrogate_uq.models.exact_gp import ExactGP as ExactGP
    from surrogate_uq.models.fields.symmetry import Reflection as Reflection
    from surrogate_uq.models.gplvm import GPLVM as GPLVM
    from surrogate_uq.models.parametric import ParametricModel as ParametricModel
    from surrogate_uq.models.paths import Paths as Paths
    from surrogate_uq.models.posterior import Posterior as Posterior
    from surrogate_uq.models.regression import ConvergenceError as ConvergenceError
    from surrogate_uq.models.sparse_gp import SparseGP as SparseGP
    from surrogate_uq.models.surrogate import Surrogate as Surrogate
    from surrogate_uq.runs.campaign import Campaign as Campaign
    from surrogate_uq.runs.simulators import Program as Program

_MODULES = {
    "ArchiveError": "io.archive",
    "AutoSurrogate": "analysis.auto",
    "BoundedOutput": "models.bounded_output",
    "Campaign": "runs.campaign",
    "ConvergenceError": "models.regression",
    "DeepGP": "models.deep_gp",
    "DerivativeGP": "models.derivative_gp",
    "Estimate": "models.estimate",
    "ExactGP": "models.exact_gp",
    "FieldSurrogate": "analysis.field_surrogate",
    "GPLVM": "models.gplvm",
    "Inputs": "analysis.inputs",
    "ParametricModel": "models.parametric",
    "Paths": "models.paths",
    "Posterior": "models.posterior",
    "Program": "runs.simulators",
    "Reflection": "models.fields.symmetry",
    "SparseGP": "models.sparse_gp",
    "Surrogate": "models.surrogate",
    "calibrate": "analysis.calibration",
    "cross_validate": "analysis.validation",
    "failure_probability": "analysis.reliability",
    "load": "io.archive",
    "main_effects": "analysis.effects",
    "propagate": "analysis.propagation",
    "save": "io.archive",
    "sobol": "analysis.sensitivity",
    "space_filling": "analysis.space_filling",
    "suggest": "analysis.design",
}
__all__ = [*_MODULES, "eos"]


def __getattr__(name: str) -> Any:
    if name == "eos":
        return import_module(f"{__name__}.eos")
    if name in _MODULES:
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
