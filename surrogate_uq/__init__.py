"""Surrogate models and uncertainty quantification from few simulator runs.

Public names are imported on first use, so that the command starts without loading torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

if TYPE_CHECKING:
    from surrogate_uq import eos as eos
    from surrogate_uq.analysis.calibration.posterior import calibrate as calibrate
    from surrogate_uq.analysis.design.suggest import suggest as suggest
    from surrogate_uq.analysis.inputs import Categorical as Categorical
    from surrogate_uq.analysis.inputs import Inputs as Inputs
    from surrogate_uq.analysis.optimisation.optimize import optimize as optimize
    from surrogate_uq.analysis.reliability.probability import (
        failure_probability as failure_probability,
    )
    from surrogate_uq.analysis.space_filling import space_filling as space_filling
    from surrogate_uq.analysis.statistics.main_effects import main_effects as main_effects
    from surrogate_uq.analysis.statistics.propagation import propagate as propagate
    from surrogate_uq.analysis.statistics.scatter import scatter as scatter
    from surrogate_uq.analysis.statistics.sensitivity import sobol as sobol
    from surrogate_uq.analysis.statistics.shapley import shapley as shapley
    from surrogate_uq.analysis.validation import cross_validate as cross_validate
    from surrogate_uq.auto.estimator import AutoSurrogate as AutoSurrogate
    from surrogate_uq.core.estimate import Estimate as Estimate
    from surrogate_uq.core.paths import Paths as Paths
    from surrogate_uq.core.posterior import Posterior as Posterior
    from surrogate_uq.core.process import Draws as Draws
    from surrogate_uq.core.process import IndependentOutputs as IndependentOutputs
    from surrogate_uq.core.process import Process as Process
    from surrogate_uq.core.surrogate import Surrogate as Surrogate
    from surrogate_uq.exports.targets import export as export
    from surrogate_uq.fields.estimator import FieldSurrogate as FieldSurrogate
    from surrogate_uq.fields.symmetry import Reflection as Reflection
    from surrogate_uq.io.archive import ArchiveError as ArchiveError
    from surrogate_uq.io.archive import load as load
    from surrogate_uq.io.archive import save as save
    from surrogate_uq.models.bounded.estimator import BoundedOutput as BoundedOutput
    from surrogate_uq.models.chaos.estimator import PolynomialChaos as PolynomialChaos
    from surrogate_uq.models.classifier.estimator import GPClassifier as GPClassifier
    from surrogate_uq.models.deep.estimator import DeepGP as DeepGP
    from surrogate_uq.models.derivative.estimator import DerivativeGP as DerivativeGP
    from surrogate_uq.models.exact.estimator import ExactGP as ExactGP
    from surrogate_uq.models.fidelity.estimator import MultiFidelityGP as MultiFidelityGP
    from surrogate_uq.models.gplvm.estimator import GPLVM as GPLVM
    from surrogate_uq.models.parametric.estimator import ParametricModel as ParametricModel
    from surrogate_uq.models.sparse.estimator import SparseGP as SparseGP
    from surrogate_uq.models.standardised import StandardisedSurrogate as StandardisedSurrogate
    from surrogate_uq.models.vecchia.estimator import VecchiaGP as VecchiaGP
    from surrogate_uq.numerics.mixture import Mixture as Mixture
    from surrogate_uq.numerics.sampling.convergence import ConvergenceError as ConvergenceError
    from surrogate_uq.records import record as record
    from surrogate_uq.runs.campaign import Campaign as Campaign
    from surrogate_uq.runs.simulators import Program as Program
    from surrogate_uq.studies.pipeline import run_study as run_study

_MODULES = {
    "ArchiveError": "io.archive",
    "AutoSurrogate": "auto.estimator",
    "BoundedOutput": "models.bounded.estimator",
    "Campaign": "runs.campaign",
    "Categorical": "analysis.inputs",
    "ConvergenceError": "numerics.sampling.convergence",
    "DeepGP": "models.deep.estimator",
    "DerivativeGP": "models.derivative.estimator",
    "Draws": "core.process",
    "Estimate": "core.estimate",
    "ExactGP": "models.exact.estimator",
    "FieldSurrogate": "fields.estimator",
    "GPClassifier": "models.classifier.estimator",
    "GPLVM": "models.gplvm.estimator",
    "IndependentOutputs": "core.process",
    "Inputs": "analysis.inputs",
    "Mixture": "numerics.mixture",
    "MultiFidelityGP": "models.fidelity.estimator",
    "ParametricModel": "models.parametric.estimator",
    "Paths": "core.paths",
    "PolynomialChaos": "models.chaos.estimator",
    "Posterior": "core.posterior",
    "Process": "core.process",
    "Program": "runs.simulators",
    "Reflection": "fields.symmetry",
    "SparseGP": "models.sparse.estimator",
    "StandardisedSurrogate": "models.standardised",
    "Surrogate": "core.surrogate",
    "VecchiaGP": "models.vecchia.estimator",
    "calibrate": "analysis.calibration.posterior",
    "cross_validate": "analysis.validation",
    "export": "exports.targets",
    "failure_probability": "analysis.reliability.probability",
    "load": "io.archive",
    "main_effects": "analysis.statistics.main_effects",
    "optimize": "analysis.optimisation.optimize",
    "propagate": "analysis.statistics.propagation",
    "record": "records",
    "run_study": "studies.pipeline",
    "save": "io.archive",
    "scatter": "analysis.statistics.scatter",
    "shapley": "analysis.statistics.shapley",
    "sobol": "analysis.statistics.sensitivity",
    "space_filling": "analysis.space_filling",
    "suggest": "analysis.design.suggest",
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
