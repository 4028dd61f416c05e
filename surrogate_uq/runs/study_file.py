"""A campaign from a study file in TOML, or from a saved study or model."""

import contextlib
import copy
import inspect
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import surrogate_uq
from surrogate_uq.analysis.columns import (
    gives_field,
    takes_field,
    training_data,
)
from surrogate_uq.analysis.design.optimum import OptimumGoal, goal_and_inputs
from surrogate_uq.analysis.design.request import checked_costs
from surrogate_uq.analysis.design.suggest import FIDELITY
from surrogate_uq.analysis.inputs import Categorical, Inputs
from surrogate_uq.core.columns import as_level
from surrogate_uq.core.messages import listing
from surrogate_uq.core.options import require_choice
from surrogate_uq.core.runs import Runs
from surrogate_uq.core.surrogate import Surrogate
from surrogate_uq.io.distributions import read_inputs, read_toml, stated_inputs
from surrogate_uq.numerics.tensors import resolve_device
from surrogate_uq.runs.campaign import Campaign
from surrogate_uq.runs.earlier import read_earlier
from surrogate_uq.runs.ledger import Ledger
from surrogate_uq.runs.simulators import Function, Program

_MODELS = {"exact": "ExactGP", "deep": "DeepGP", "sparse": "SparseGP", "auto": "AutoSurrogate"}
_DECLARED = ("failed_values", "real_values", "finished")
_OPTIONS = ("outputs", "budget", "start", "design", "batch", "seed", *_DECLARED)
_GOAL = ("output", "quantile", "above", "below", "tolerance", "relative_tolerance")
_OPTIMUM = ("minimize", "maximize", "constraints", "reliability")
_TABLES = ("inputs", "correlation", "uncertain", "fidelity", "simulator", "goal")
_OTHERS = ("model", "earlier", "folder")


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


def _goal(stated: object) -> dict[str, Any]:
    stated = {"statistic": stated} if isinstance(stated, str) else stated
    goal = _section("[goal]", stated, ("statistic", *_GOAL, *_OPTIMUM))
    goal["goal"] = goal.pop("statistic", None)
    if isinstance(limits := goal.get("constraints"), dict):
        sides = {
            k: _section(f"the constraint on {k}", v, ("lower", "upper")) for k, v in limits.items()
        }
        goal["constraints"] = {k: (v.get("lower"), v.get("upper")) for k, v in sides.items()}
    return goal


def _fidelity(table: object) -> dict[str, Any]:
    """TOML's keys are text, so levels that are all numbers are read as such."""
    entries = _section("[fidelity]", table, ("name", "costs"))
    costs = checked_costs(entries.get("costs"))
    with contextlib.suppress(ValueError):
        costs = {as_level(float(level)): cost for level, cost in costs.items()}
    return {"costs": costs, "fidelity": entries.get("name", FIDELITY)}


def _earlier(path: Path, inputs: Inputs, options: Mapping[str, Any]) -> Runs:
    """A table without a column for the fidelity holds runs of the finest level."""
    aim = {name: options.get(name) for name in (*_OPTIMUM, "uncertain")}
    marginals = dict(goal_and_inputs(inputs, None, **aim)[1].marginals)
    usual = {k: v for k, v in marginals.items() if isinstance(v, int | float)}
    usual |= {
        k: v.levels[0]
        for k, v in marginals.items()
        if isinstance(v, Categorical) and not v.levels[1:]
    }
    if levels := list(options.get("costs", ())):
        marginals[options["fidelity"]], usual[options["fidelity"]] = levels, levels[-1]
    declared = {name: options[name] for name in _DECLARED if name in options}
    return read_earlier(path, Inputs(marginals).columns, usual, options["outputs"], declared)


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
        study = _section("a study", read_toml(path), _OPTIONS + _TABLES + _OTHERS)
        if not isinstance(study.get("inputs"), dict):
            raise ValueError("a study needs an [inputs.NAME] table for each input")
        pairs = {"correlation": study["correlation"]} if "correlation" in study else {}
        inputs = stated_inputs(study["inputs"] | pairs)
        simulator, timeout = _simulator(study.get("simulator", {}), base)
        options = {name: study[name] for name in _OPTIONS if name in study}
        options |= goal or _goal(study.get("goal", {}))
        if "uncertain" in study:
            if not isinstance(study["uncertain"], dict):
                raise ValueError("a study needs an [uncertain.NAME] table for each uncertain input")
            options.setdefault("uncertain", stated_inputs(study["uncertain"]))
        if "fidelity" in study:
            options |= _fidelity(study["fidelity"])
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
        kind = "MultiFidelityGP" if "fidelity" in study else "ExactGP"
        model = getattr(surrogate_uq, _MODELS[study["model"]] if "model" in study else kind)
        model = model(device=device)
        return Campaign(simulator, inputs, folder, model=model, timeout=timeout, **options)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def _at_levels(model: Any, saved: object, costs: Sequence[float]) -> tuple[Any, ...]:
    """The multi-fidelity model, its levels' costs by label, and each of its runs' labels."""
    model = getattr(model, "best_", model)
    if "fidelity" not in model.extras or len(costs) != len(model.fidelities_):
        count = len(getattr(model, "fidelities_", [0]))
        raise ValueError(f"there are {len(costs)} costs, and the model uses {count} level(s)")
    if list(costs) != sorted(costs):
        raise ValueError(f"give the costs from the coarsest level to the finest, not as {costs}")
    labels = [label for label, *_ in getattr(saved, "levels", ())]  # a campaign's, or a study's
    labels = labels or list(getattr(getattr(saved, "fidelity", None), "labels", ()))
    if len(labels) != len(costs):
        labels = list(map(as_level, model.fidelities_))
    of_runs = [labels[place] for place in model.fidelities_.searchsorted(model.runs_.fidelity)]
    return model, dict(zip(labels, costs, strict=True)), of_runs


def from_model(
    model: Surrogate,
    saved: object,
    folder: Path,
    inputs: Any,
    costs: Sequence[float] = (),
    **options: Any,
) -> Campaign:
    """An offline campaign that continues a model, from the study that it was `saved` in, if any.

    The distributions are `inputs`, the study's, or else uniform over the runs. `costs` are those
    of a multi-fidelity model's levels, from the coarsest; without them, runs are of the finest.
    """
    fields = gives_field(model) or takes_field(model)
    if fields or np.any(getattr(model, "order_train_", 0)):
        kind = "fields" if fields else "derivatives"
        raise ValueError(f"the model was fitted to {kind}; use the library's suggest for it")
    X, y = training_data(model)
    runs = Runs.of(model.input_names_, model.output_names_, X, y, model.levels_)
    inputs = inputs or getattr(saved, "inputs", None) or read_inputs(None, runs)[0]
    aim = {name: options.get(name) for name in (*_OPTIMUM, "uncertain")}
    goal, every = goal_and_inputs(inputs, model, **aim)
    own = every.for_model(model).names  # in the model's order
    inputs = goal.wanted.design if isinstance(goal, OptimumGoal) else every.for_model(model)
    names = goal.wanted.inputs.names if isinstance(goal, OptimumGoal) else own
    order, failed = list(map(own.index, names)), getattr(saved, "failed", X[:0])
    levels = {
        own[k]: each.levels for k, each in enumerate(model.columns_) if each.name in model.levels_
    }
    X, failed = X[:, order], failed[:, order]
    if costs:
        model, options["costs"], labels = _at_levels(model, saved, costs)
        column = Inputs({FIDELITY: list(options["costs"])}).columns[0]
        X, y = np.column_stack([model.runs_.X[:, order], column.encode(labels)]), model.runs_.y
        failed = np.column_stack(
            [failed, column.encode([list(options["costs"])[-1]] * len(failed))]
        )
        names, levels[FIDELITY] = (*names, FIDELITY), column.levels
    if "fidelity" in model.extras:  # a refit is given the coarse runs, or else holds them
        coarse = replace(model.coarse_, X=model.coarse_.X[:, order])
        model = copy.copy(model).set_params(coarse=None if costs else coarse)
    runs = Runs.of(names, model.output_names_, X, y, levels)
    earlier = replace(runs, failed=failed, units=getattr(saved, "units", runs.units))
    outputs = model.output_names_
    return Campaign(None, inputs, folder, outputs=outputs, model=model, earlier=earlier, **options)
