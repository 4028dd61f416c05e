"""A campaign from a study file in TOML, or from a saved study or model."""

import inspect
from collections.abc import Collection, Mapping
from dataclasses import replace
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
from surrogate_uq.core.runs import Runs
from surrogate_uq.core.surrogate import Surrogate
from surrogate_uq.io.distributions import read_toml, stated_inputs
from surrogate_uq.io.runs import select_runs
from surrogate_uq.io.tables import read_table
from surrogate_uq.numerics.tensors import resolve_device
from surrogate_uq.runs.campaign import Campaign
from surrogate_uq.runs.ledger import Ledger
from surrogate_uq.runs.simulators import Function, Program

_MODELS = {"exact": "ExactGP", "deep": "DeepGP", "sparse": "SparseGP", "auto": "AutoSurrogate"}
_DECLARED = ("failed_values", "real_values", "finished")
_OPTIONS = ("outputs", "budget", "start", "design", "batch", "seed", *_DECLARED)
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


def _earlier(path: Path, inputs: Inputs, options: Mapping[str, Any]) -> Runs:
    """A table's runs, with a column for each of the campaign's inputs."""
    table, outputs = read_table(path), options["outputs"]
    fixed = {k: v for k, v in inputs.marginals.items() if isinstance(v, int | float)}
    used = [name for name in inputs.names if name not in fixed or name in table.names]
    runs = select_runs(
        table, outputs, use=used, **{k: options[k] for k in _DECLARED if k in options}
    )
    X = np.empty((len(runs.attempted), len(inputs.names)))
    for k, name in enumerate(inputs.names):
        if name not in used:
            X[:, k] = fixed[name]
        elif (column := table.find(name)) in runs.input_names:
            X[:, k] = runs.attempted[:, runs.input_names.index(column)]
        else:  # it does not vary
            X[:, k] = np.nanmedian(table.numbers(column))
    units = table.units_of({name: name for name in [*used, *outputs]})
    X, failed = np.split(X, [len(runs.X)])
    return replace(
        runs, input_names=inputs.names, output_names=tuple(outputs), X=X, failed=failed, units=units
    )


def read_study(
    path: Path,
    folder: Path | None = None,
    device: str = "cpu",
    declared: Mapping[str, Any] | None = None,
    **goal: Any,
) -> Campaign:
    """The campaign that a study file describes. `declared` and `goal` overrule the file."""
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
        options |= declared or {}
        options["outputs"] = np.atleast_1d(study.get("outputs", "y")).tolist()
        folder = folder or base / str(study.get("folder", default_folder(path).name))
        if "earlier" in study:
            earlier = base / str(study["earlier"])
            if earlier.resolve() == Ledger(folder).runs_table.resolve():
                raise ValueError(
                    f"the campaign would write its own runs over the earlier ones, in {earlier}; "
                    "rename that file, or use another folder"
                )
            options["earlier"] = _earlier(earlier, inputs, options)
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
    distribution = distribution.for_model(model)
    earlier = Runs.of(distribution.names, model.output_names_, X, y)
    earlier = replace(
        earlier, **{k: getattr(saved, k) for k in ("failed", "units") if hasattr(saved, k)}
    )
    return Campaign(
        None,
        distribution,
        folder,
        outputs=model.output_names_,
        model=model,
        earlier=earlier,
        **options,
    )
