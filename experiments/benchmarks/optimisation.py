"""Optimisation against BoTorch, reliable designs, and campaigns that choose their fidelity.

With `cache`, a folder, every finished trial is kept there and is not made again.
"""

import math
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from scipy.stats import qmc

import surrogate_uq as suq
from experiments.benchmarks.harness import peer, timed, write_table
from problems.fidelities import FIDELITIES
from problems.optimisation import (
    DEVELOPMENT,
    HELD_OUT,
    RELIABLE,
    SEVERAL_OBJECTIVES,
    DesignProblem,
)
from problems.problem import Array

PAGE = "optimisation"
BATCH = 4
LEAST_REGRET = 1e-5  # of the objective's spread; below it, no ratio means anything
RELIABLE_RUNS = (40, 20, 100)  # the start, a batch and the budget
FINE_COST = 20  # in coarse runs
FINE_ONLY_RUNS = {"Borehole": 48, "Park": 36, "Currin": 30}

Trial = dict[str, Any]


def _cached(cache: str | None, name: str, work: Callable[[], Trial]) -> Trial:
    if cache is None:
        return work()
    if not (path := Path(cache, f"{name}.npz")).exists():
        np.savez(path, **work())
    return dict(np.load(path))


def _geometric_mean(ratios: Sequence[float]) -> str:
    return f"{np.exp(np.log(ratios).mean()):.2f}"


def start_and_noise(problem: DesignProblem, seed: int) -> tuple[Array, Array]:
    """The first design, and the noise of every run in the budget. Both optimisers get these."""
    d, rng = len(problem.design), np.random.default_rng(seed)
    X = problem.from_unit_cube(qmc.LatinHypercube(d, rng=rng).random(2 * d + 4))
    budget = len(X) + BATCH * (5 if problem.reference else min(4 + d // 2, 9))
    return X, problem.noise * rng.standard_normal((budget, problem.simulate(X).shape[1]))


def ours(problem: DesignProblem, X: Array, noise: Array, seed: int) -> Trial:
    """A front's reference point, which BoTorch is given, becomes limits on the objectives."""
    kinds = {name: v if isinstance(v, list) else 0.5 for name, v in problem.design.items()}
    columns, outputs = suq.Inputs(kinds).columns, [f"y{k}" for k in range(noise.shape[1])]
    limits = zip(outputs, problem.reference or [None, *[0] * problem.constraints], strict=True)
    goal: dict[str, Any] = {
        "minimize": outputs[: len(outputs) - problem.constraints],
        "constraints": {name: (None, limit) for name, limit in limits if limit is not None},
    }
    rng, seconds = np.random.default_rng(seed), []
    while len(X) < len(noise):
        y, start = problem.simulate(X) + noise[: len(X)], time.process_time()
        model = suq.ExactGP().fit(columns.frame(X), pd.DataFrame(y, columns=outputs))
        batch = suq.suggest(model, problem.design, BATCH, random_state=rng, **goal)
        X = np.vstack([X, columns.encode(batch)])
        seconds.append(time.process_time() - start)
    return {"X": X, "seconds": np.array(seconds)}


def hypervolume(points: Array, reference: Array) -> float:
    """Exactly, by slices along the last objective."""
    points = points[(points < reference).all(1)]
    if not len(points) or points.shape[1] == 1:
        return float(reference[0] - points[:, 0].min(initial=reference[0]))
    points = points[np.argsort(points[:, -1])]
    heights = np.diff(points[:, -1], append=reference[-1])
    return sum(h * hypervolume(points[: k + 1, :-1], reference[:-1]) for k, h in enumerate(heights))


def regret(problem: DesignProblem, X: Array) -> float:
    """Of the best feasible run, without noise; for several objectives, the hypervolume gap."""
    y = problem.simulate(X)
    if problem.reference:
        return problem.optimum - hypervolume(y, np.array(problem.reference, dtype=np.float64))
    anywhere = qmc.Sobol(len(problem.design), rng=0).random(1024)
    usual = problem.simulate(problem.from_unit_cube(anywhere))[:, 0]
    best = y[(y[:, 1:] <= 0).all(1), 0].min(initial=usual.max())
    return float(max(best - problem.optimum, LEAST_REGRET * usual.std()))


def _both(problem: DesignProblem, seed: int, cache: str | None) -> list[Trial]:
    X, noise = start_and_noise(problem, seed)
    given = {"name": problem.name, "X": X, "noise": noise, "batch": BATCH, "seed": seed}
    return [
        _cached(cache, f"ours {problem.name} {seed}", partial(ours, problem, X, noise, seed)),
        _cached(
            cache, f"botorch {problem.name} {seed}", partial(peer, "optimisation.botorch", **given)
        ),
    ]


def _compared(
    problems: Sequence[DesignProblem], seeds: int, cache: str | None
) -> tuple[list[list[str]], list[float]]:
    rows, ratios = [], []
    for problem in problems:
        trials = [_both(problem, seed, cache) for seed in range(seeds)]
        regrets = np.array([[regret(problem, each["X"]) for each in pair] for pair in trials])
        own, other = np.median(regrets, axis=0)
        sizes = len(problem.design), len(trials[0][0]["X"])
        wins = f"{(regrets[:, 0] < regrets[:, 1]).sum()} of {seeds}"
        ratios.append(own / other)
        cells = f"{own:.3g}", f"{other:.3g}", f"{own / other:.3g}", wins
        rows.append([problem.name, *map(str, sizes), *cells])
        print(rows[-1], flush=True)
    return rows, ratios


def regrets(seeds: int = 10, cache: str | None = None) -> None:
    rows, ratios = [], []
    for label, problems in ("development", DEVELOPMENT), ("held-out", HELD_OUT):
        part, own = _compared(problems, seeds, cache)
        rows += [*part, [f"Geometric mean, {label}", *[""] * 4, _geometric_mean(own), ""]]
        ratios += own
    rows.append(["Geometric mean, all", *[""] * 4, _geometric_mean(ratios), ""])
    header = ["Problem", "Inputs", "Runs", "Our regret", "qLogNEI", "Ratio", "Seeds won"]
    write_table(PAGE, "regrets", header, rows)


def fronts(seeds: int = 10, cache: str | None = None) -> None:
    header = ["Problem", "Inputs", "Runs", "Our gap", "qLogNEHVI", "Ratio", "Seeds won"]
    write_table(PAGE, "fronts", header, _compared(SEVERAL_OBJECTIVES, seeds, cache)[0])


def _reliable_model(problem: DesignProblem, seed: int) -> Callable[[], Any]:
    """Spend the budget, and return the call of `optimize` on the last model."""
    names = list(dict.fromkeys([*problem.design, *problem.uncertain]))
    outputs = [f"y{k}" for k in range(1 + problem.constraints)]
    goal: dict[str, Any] = {"minimize": "y0", "constraints": dict.fromkeys(outputs[1:], (None, 0))}
    goal |= {"reliability": problem.reliability, "random_state": seed}
    scattered: dict[str, Any] = goal | {"uncertain": problem.uncertain}
    start, batch, budget = RELIABLE_RUNS
    X = suq.suggest(None, problem.design, start, **scattered)
    while True:
        y = pd.DataFrame(problem.simulate(X), columns=outputs)
        model = suq.ExactGP().fit(pd.DataFrame(X, columns=names), y)
        if len(X) >= budget:
            return partial(suq.optimize, model, problem.design, inputs=problem.uncertain, **goal)
        X = np.vstack([X, suq.suggest(model, problem.design, batch, **scattered)])


def _reliable_trial(problem: DesignProblem, seed: int) -> Trial:
    """The design, and its worst failure rate on the true function, from 2²¹ Sobol points."""
    design = _reliable_model(problem, seed)().x
    names = list(dict.fromkeys([*problem.design, *problem.uncertain]))
    X = np.zeros((2**21, len(names)))
    X[:, list(map(names.index, problem.uncertain))] = suq.Inputs(problem.uncertain).sample(len(X))
    X[:, : len(design)] += design
    y = problem.simulate(X)
    return {"design": design, "value": y[:, 0].mean(), "failing": (y[:, 1:] > 0).mean(0).max()}


def reliable(seeds: int = 10, cache: str | None = None) -> None:
    rows = []
    for problem in RELIABLE:
        trials = [
            _cached(cache, f"reliable {problem.name} {k}", partial(_reliable_trial, problem, k))
            for k in range(seeds)
        ]
        excess = np.array([each["value"] for each in trials]) / problem.optimum - 1
        failing = np.array([each["failing"] for each in trials])
        met = (failing <= 1 - (problem.reliability or 0)).sum()
        cells = f"{np.median(excess):.2%}", f"{excess.max():.2%}", f"{np.median(failing):.2e}"
        rows.append([problem.name, f"{problem.optimum:.4f}", *cells, f"{met} of {seeds}"])
        print(rows[-1], flush=True)
    header = ["Problem", "Reference", "Median excess", "Largest", "True failure rate", "Reliable"]
    write_table(PAGE, "reliable", header, rows)


def _mean_campaign(name: str, seed: int, with_levels: bool) -> Trial:
    """A campaign with its default model and start, and two batches."""
    levels, budget = FIDELITIES[name], FINE_ONLY_RUNS[name]
    inputs = {f"x{k}": stats.uniform() for k in range(levels.inputs)}
    options: dict[str, Any] = {"budget": budget, "batch": math.ceil(0.3 * budget)}
    if with_levels:
        budget = budget * FINE_COST // 3
        options = {
            "budget": budget,
            "batch": math.ceil(0.3 * budget),
            "costs": {0: 1, 1: FINE_COST},
        }
    with tempfile.TemporaryDirectory() as folder:
        campaign = suq.Campaign(None, inputs, folder, goal="mean", seed=seed, **options)
        counts = np.zeros(2, dtype=np.intp)
        prices = np.array([1, FINE_COST if with_levels else 1])
        while counts @ prices + prices[1] <= budget:
            batch = campaign.suggest()
            X = batch.codes[:, : levels.inputs]
            fine = batch.codes[:, -1] == 1 if with_levels else np.ones(len(X), dtype=bool)
            campaign.tell(batch.runs, np.where(fine, *(f(X) for f in levels.simulators[::-1])))
            counts += np.bincount(fine, minlength=2)
        outcome = campaign.outcome()
    assert outcome is not None
    return {"mean": outcome.estimate.value, "ends": outcome.estimate.interval(), "counts": counts}


def fidelity(
    seeds: int = 10, cache: str | None = None, names: Sequence[str] = tuple(FINE_ONLY_RUNS)
) -> None:
    rows = []
    for name in names:
        y = FIDELITIES[name].simulators[-1](qmc.Sobol(FIDELITIES[name].inputs, rng=0).random(2**20))
        for label, with_levels in ("fine only", False), ("cost-aware", True):
            work = partial(_mean_campaign, name, with_levels=with_levels)
            trials = [_cached(cache, f"{label} {name} {k}", partial(work, k)) for k in range(seeds)]
            mean, ends, counts = (np.array([t[key] for t in trials]) for key in trials[0])
            held = ((ends[:, 0] <= y.mean()) & (y.mean() <= ends[:, 1])).sum()
            sizes = *np.median(counts, axis=0), np.median(counts @ [1 / FINE_COST, 1])
            error = f"{np.median(np.abs(mean - y.mean())) / y.std():.2g}"
            rows.append([name, label, *(f"{n:.3g}" for n in sizes), error, f"{held} of {seeds}"])
            print(rows[-1], flush=True)
    header = ["Problem", "Campaign", "Coarse runs", "Fine runs", "Cost", "Error of the mean"]
    write_table(PAGE, "fidelity", [*header, "Interval holds it"], rows)


def timing() -> None:
    """The last batch of each problem, after one that warms up; and each reliable design."""
    rows = []
    for problem in DEVELOPMENT + HELD_OUT + SEVERAL_OBJECTIVES:
        noise = start_and_noise(problem, 0)[1]
        unit = qmc.LatinHypercube(len(problem.design), rng=0).random(len(noise) - 2 * BATCH)
        X = problem.from_unit_cube(unit)
        other = peer(
            "optimisation.botorch", name=problem.name, X=X, noise=noise, batch=BATCH, seed=0
        )
        seconds = (each["seconds"][-1] for each in (ours(problem, X, noise, 0), other))
        rows.append([problem.name, *(f"{each:.1f}" for each in seconds)])
    write_table(PAGE, "batch-times", ["Problem", "Our CPU seconds", "BoTorch's"], rows)
    rows = [[each.name, f"{timed(_reliable_model(each, 0))[1]:.1f}"] for each in RELIABLE]
    write_table(PAGE, "reliable-times", ["Problem", "Seconds for `optimize`"], rows)


def main() -> None:
    regrets()
    fronts()
    reliable()
    fidelity()
    timing()
