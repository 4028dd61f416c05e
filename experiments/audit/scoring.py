"""Runs the pipeline on one study, and compares what it reports with the truth."""

import tempfile
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd

import surrogate_uq as suq
from experiments.audit.studies import Case

_UNSCORED = ("sobol", "shapley", "main_effects", "local_effects")  # skipped, to save time
_TEST_POINTS, _TRUTH_POINTS = 1024, 2**17


def _study(table: pd.DataFrame, inputs: Any, model: Any) -> tuple[Any, Any]:
    """The study and its verdict. Version 0.1, measured for comparison, has no `run_study`."""
    current = hasattr(suq, "run_study")
    module = import_module(f"surrogate_uq.{'studies' if current else 'io'}.study")
    with ExitStack() as stack:
        for name in _UNSCORED:
            stack.enter_context(patch.object(module, name, return_value=None, create=True))
        if current:
            study = suq.run_study(table, "y", inputs, use=inputs.names, model=model)
            return study, study.verdict
        from surrogate_uq.io.runs import select_runs
        from surrogate_uq.io.tables import read_table

        table.to_csv(path := Path(stack.enter_context(tempfile.TemporaryDirectory()), "t.csv"))
        runs = select_runs(read_table(path), ["y"], use=inputs.names)
        study = module.run_study(runs, inputs, model)
        return study, import_module("surrogate_uq.report.verdict").judge(study)


def score(case: Case, model: Any = None) -> dict[str, Any]:
    """What the study says, and what is true of new runs from the input distribution."""
    names = [f"x{k}" for k in range(case.X.shape[1])]
    inputs = suq.Inputs(dict.fromkeys(names, case.marginal), case.correlation)
    table = pd.DataFrame(case.X, columns=names).assign(y=case.y)
    # The generous budget keeps the load on the machine out of the result.
    study, verdict = _study(table, inputs, model or suq.AutoSurrogate(time_budget=3600))

    X = case.sample(_TEST_POINTS)
    exact, population = case.function(X), case.function(case.sample(_TRUTH_POINTS))
    y = exact + case.noise * np.random.default_rng(0).normal(size=len(X))
    posterior, spread = study.model.posterior(X), population.std()
    found = study.statistics["y"]
    (mean_low, mean_high), (std_low, std_high) = found.mean.interval(), found.std.interval()
    return {
        "design": case.design,
        "family": case.family,
        "runs": len(case.X),
        "model": study.model.best_name_,
        "predictions": verdict.prediction_level,
        "statistics": verdict.statistics_level,
        "doubts": [text for level, text in verdict.findings if level in ("caution", "poor")],
        "coverage": float(np.mean(np.abs(posterior.cdf(y) - 0.5) <= 0.475)),
        "crps": float(posterior.crps(y).mean() / spread),
        "rmse": float(np.sqrt(np.mean((posterior.mean - y) ** 2)) / spread),
        "reported_rmse": float(study.model.validation_.rmse.value / spread),
        "band": float(np.sqrt(posterior.variance.mean()) / spread),
        "held_out_band": float(np.sqrt(np.mean(study.model.validation_.std**2)) / spread),
        "std_interval": [std_low / spread, std_high / spread],
        "r2": float(1 - np.mean((posterior.mean - exact) ** 2) / exact.var()),
        "mean_held": bool(mean_low <= population.mean() <= mean_high),
        "std_held": bool(std_low <= spread <= std_high),
    }


def judged(scores: list[dict[str, Any]]) -> pd.DataFrame:
    """The scores, with whether each study is `trusted`, and whether it is `wrong`."""
    table = pd.DataFrame(scores)
    understated = (table.rmse > 3 * table.reported_rmse) & (table.rmse > 0.02)
    return table.assign(
        trusted=table.statistics == "good", wrong=(table.coverage < 0.8) | understated
    )
