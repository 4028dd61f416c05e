"""A campaign from a study file in TOML, or from a saved study or model."""

import inspect
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

import surrogate_uq
from surrogate_uq.analysis.columns import (
    gives_field,
    takes_field,
    training_data,
)
from surrogate_uq.analysis.inputs import Inputs
from surrogate_uq.core.messages import listing
from surrogate_uq.core.options import require_choice
from surrogate_uq.core.surrogate import Surrogate
from surrogate_uq.io.distributions import read_toml, stated_inputs
from surrogate_uq.io.runs import select_runs
from surrogate_uq.io.tables import read_table
from surrogate_uq.numerics.tensors import resolve_device
from surrogate_uq.runs.campaign import Campaign
from surrogate_uq.runs.ledger import Ledger
from surrogate_uq.runs.simulators import Function, Program

_MODELS = {"exact": "ExactGP", "deep": "DeepGP", "sparse": "SparseGP", "auto": "AutoSurrogate"}
_OPTIONS = ("outputs", "budget", "start", "design", "batch", "seed", "failed_values", "real_values")
_GOAL = ("output", "quantile", "above", "below", "tolerance", "relative_tolerance")
_OTHERS = ("inputs", "correlation", "simulator", "goal", "model", "earlier", "folder")


def default_folder(source: Path) -> Path:
    return source.with_name(f"{source.stem}-campaign")


def _section(name: str, table: object, known: Collection[str]) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise ValueError(f"{name} must be a table, not {table!r}")
    if unknown := [key for key in table if key not in known]:
        raise ValueError(f"{name} has no {listing(unknown)}; it takes {', '.join(known)}")
    return dict(table)


def _simulator(table: object, base: Path) -> tuple[Function | Program | None, Any]:
    program = [name for name in inspect.signature(Program).parameters if name != "base"]
    entries = _section("[simulator]", table, ["function", *program, "timeout"])
    timeout = entries.pop("timeout", None)
    if not entries:
        return None, timeout
    if list(entries) == ["function"]:
        return Function(str(entries["function"]), base), timeout
    if "command" not in entries or "function" in entries:
        raise ValueError("[simulator] needs either a function, or a command with its files")
    return Program(**entries, base=base), timeout


def _earlier(path: Path, inputs: Inputs, options: Mapping[str, Any]) -> dict[str, Any]:
    """The campaign's options for a table of earlier runs."""
    table, outputs = read_table(path), options["outputs"]
    declared = {key: options.get(key, ()) for key in ("failed_values", "real_values")}
    fixed = {k: v for k, v in inputs.marginals.items() if isinstance(v, int | float)}
    used = [name for name in inputs.names if name not in fixed or name in table.names]
    runs = select_runs(table, outputs, use=used, **declared)
    columns = dict(zip(runs.input_names, np.vstack([runs.X, runs.failed]).T, strict=True))
    X = np.empty((len(runs.X) + len(runs.failed), len(inputs.names)))
    for k, name in enumerate(inputs.names):
        if name in used:
            column = table.find(name)  # the choice of runs leaves out one that does not vary
            X[:, k] = columns.get(column, np.nanmedian(table.numbers(column)))
        else:
            X[:, k] = fixed[name]
    y = np.vstack([runs.y, np.full((len(runs.failed), len(outputs)), np.nan)])
    return {"earlier": (X, y), "units": table.units_of({n: n for n in [*used, *outputs]})}


def read_study(
    path: Path, folder: Path | None = None, device: str = "cpu", **goal: Any
) -> Campaign:
    """The campaign that a study file describes. Any `goal` options replace its [goal]."""
    base = path.absolute().parent
    resolve_device(device)  # before any run is spent
    try:
        study = _section("a study", read_toml(path), _OPTIONS + _OTHERS)
        if not isinstance(study.get("inputs"), dict):
            raise ValueError("a study needs an [inputs.NAME] table for each input")
        pairs = {"correlation": study["correlation"]} if "correlation" in study else {}
        inputs = stated_inputs(study["inputs"] | pairs)
        simulator, timeout = _simulator(study.get("simulator", {}), base)
        if not goal:
            stated = study.get("goal", {})
            stated = {"statistic": stated} if isinstance(stated, str) else stated
            goal = _section("[goal]", stated, ("statistic", *_GOAL))
            goal["goal"] = goal.pop("statistic", None)
        options = {name: study[name] for name in _OPTIONS if name in study} | goal
        options["outputs"] = np.atleast_1d(study.get("outputs", "y")).tolist()
        folder = folder or base / str(study.get("folder", default_folder(path).name))
        if "earlier" in study:
            earlier = base / str(study["earlier"])
            if earlier.resolve() == Ledger(folder).runs_table.resolve():
                raise ValueError(
                    f"the campaign would write its own runs over the earlier ones, in {earlier}; "
                    "rename that file, or use another folder"
                )
            options |= _earlier(earlier, inputs, options)
        require_choice("model", study.get("model", "exact"), _MODELS)
        model = getattr(surrogate_uq, _MODELS[study.get("model", "exact")])(device=device)
        return Campaign(simulator, inputs, folder, model=model, timeout=timeout, **options)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def from_model(
    model: Surrogate, saved: object, folder: Path, inputs: Mapping[str, Any] | None, **options: Any
) -> Campaign:
    """An offline campaign that continues a model, from the study that it was `saved` in, if any.

    The distributions are `inputs` (parsed TOML), the study's, or else uniform over the runs.
    """
    X, y = training_data(model)
    fields = gives_field(model) or takes_field(model)
    if fields or np.any(getattr(model, "order_train_", 0)):
        kind = "fields" if fields else "derivatives"
        raise ValueError(f"the model was fitted to {kind}; use the library's suggest for it")
    distribution = stated_inputs(inputs) if inputs else getattr(saved, "inputs", None)
    if distribution is None:
        ranges = (stats.uniform(x.min(), np.ptp(x)) if np.ptp(x) else x[0] for x in X.T)
        distribution = Inputs(dict(zip(model.input_names_, ranges, strict=True)))
    failed = getattr(saved, "failed", X[:0])
    earlier = np.vstack([X, failed]), np.vstack([y, np.full((len(failed), y.shape[1]), np.nan)])
    return Campaign(
        None,
        distribution.for_model(model),
        folder,
        outputs=model.output_names_,
        model=model,
        earlier=earlier,
        units=getattr(saved, "units", None),
        **options,
    )
