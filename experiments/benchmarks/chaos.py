"""PolynomialChaos on the emulator suite against OpenTURNS, and its statistics against theory."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.stats import gmean

import surrogate_uq as suq
from experiments.benchmarks.emulators import peer_scores
from experiments.benchmarks.harness import write_table
from experiments.benchmarks.scoring import our_scores
from problems.emulator_suite import recorded_scores, suite_split
from problems.ishigami import ISHIGAMI
from problems.problem import Simulated
from problems.smooth import on_unit_cube

table = partial(write_table, "chaos")
_FLOOR = 1e-4  # of the outputs' spread: smaller scores count as this
_STATISTICS = ("mean", "std", "first", "total")


def suite() -> None:
    recorded, rows = recorded_scores(), []
    names = list(recorded.index)
    for noise in (0.0, 0.1):
        splits = {name: suite_split(name, noise=noise) for name in names}
        theirs = peer_scores("OpenTURNS", splits)
        best = np.array([theirs[name]["crps"] for name in names])
        best = best if noise else np.minimum(best, recorded["openturns_chaos"].to_numpy())
        scores = {"OpenTURNS": [theirs[name] for name in names]}
        for label, residual in (("`PolynomialChaos`", None), ("With a residual", "auto")):
            model = suq.PolynomialChaos(residual=residual)
            scores[label] = [our_scores(model, split) for split in splits.values()]
        for label, found in scores.items():
            crps, coverage = (np.array([s[key] for s in found]) for key in ("crps", "coverage"))
            ratios = crps.clip(_FLOOR) / best.clip(_FLOOR)
            cells = [
                f"{gmean(ratios[::2]):.2f}",
                f"{gmean(ratios[1::2]):.2f}",
                f"{ratios.max():.1f}",
            ]
            cells = [""] * len(cells) if label == "OpenTURNS" else cells
            rows.append(
                [noise, label, *cells, f"{np.median(coverage):.0%}", f"{coverage.min():.0%}"]
            )
    header = ["Noise", "Model", "Tuned on", "Held out", "Worst", "Median coverage", "Least"]
    table("suite", header, rows)


def _g_function() -> Simulated:
    """Sobol's product of kinks, which no polynomial fits closely."""
    a = np.array([0, 1, 4.5, 9])
    problem = on_unit_cube("G", "", len(a), 0, lambda u: ((abs(4 * u - 2) + a) / (1 + a)).prod(1))
    parts = 1 / (3 * (1 + a) ** 2)
    variance = (1 + parts).prod() - 1
    total = parts * (1 + variance) / (1 + parts)
    shares = {"first": parts / variance, "total": total / variance}
    return replace(problem, reference={"mean": 1, "std": variance**0.5, **shares})


def statistics(designs: int = 20) -> None:
    rows = []
    for problem, runs in ((ISHIGAMI, 45), (ISHIGAMI, 100), (_g_function(), 150)):
        held, errors = [], []
        for seed in range(designs):
            model = suq.PolynomialChaos(problem.inputs).fit(*problem.runs(runs, seed))
            found = model.statistics()
            pairs = [(getattr(found, key), np.array(problem.reference[key])) for key in _STATISTICS]
            # An index of zero lies on the edge of its range, where no central interval reaches.
            inside = [
                (e.interval()[0] - _FLOOR <= truth) & (truth <= e.interval()[1] + _FLOOR)
                for e, truth in pairs
            ]
            held.append([np.mean(each) for each in inside])
            errors.append(np.abs(found.total.value - problem.reference["total"]).max())
        shares = [f"{share:.0%}" for share in np.mean(held, 0)]
        rows.append([problem.name, runs, *shares, f"{np.median(errors):.1g}"])
    header = ["Function", "Runs", "Mean", "Std", "First-order", "Total", "Error of total indices"]
    table("statistics", header, rows)


def speed() -> None:
    splits = {name: suite_split(name) for name in recorded_scores().index}
    ours = [our_scores(suq.PolynomialChaos(), split) for split in splits.values()]
    scores = {"`PolynomialChaos`": ours, "OpenTURNS": [*peer_scores("OpenTURNS", splits).values()]}
    seconds = {name: [each["seconds"] for each in found] for name, found in scores.items()}
    rows = [[name, f"{np.median(s):.2f} s", f"{max(s):.2f} s"] for name, s in seconds.items()]
    table("speed", ["Model", "Median", "Longest"], rows)


def main() -> None:
    suite()
    statistics()
    speed()
