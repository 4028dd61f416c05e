"""Adaptive designs, failure probabilities and calibration, against known answers."""

import time
from typing import Any

import numpy as np
from scipy import stats

import surrogate_uq as suq
from experiments.benchmarks.harness import write_table
from problems import Simulated, cooling
from problems.kraichnan_orszag import KRAICHNAN_ORSZAG
from problems.limit_states import CANTILEVER, FOUR_BRANCH
from problems.nonstationary import FRONT, WAVELET

PAGE = "closed-loop"
SEEDS = range(10)
RANK_TRIALS, RANK_BINS = 100, 10


def adaptive(
    problem: Simulated, model: suq.Surrogate, sizes: tuple[int, int, int], seed: int, **goal: Any
) -> suq.Surrogate:
    """A campaign's loop, without its processes. `sizes` are its start, batch and budget."""
    start, batch, budget = sizes
    rng = np.random.default_rng(seed)
    X = suq.suggest(None, problem.inputs, start, random_state=rng, **goal)
    while len(model.fit(X, problem.simulate(X)).X_train_) < budget:
        X = np.vstack([X, suq.suggest(model, problem.inputs, batch, random_state=rng, **goal)])
    return model


def designs() -> None:
    rows = []
    for problem in (KRAICHNAN_ORSZAG, WAVELET, FRONT):
        X = problem.sample(2**12, seed=12345)
        y = problem.simulate(X)
        for kind in (suq.DeepGP, suq.ExactGP):
            errors = []
            for seed in SEEDS:
                fixed = kind().fit(*problem.runs(200, seed))
                chosen = adaptive(problem, kind(), (30, 14, 100), seed)
                errors.append([np.sqrt(np.mean((m.predict(X) - y) ** 2)) for m in (fixed, chosen)])
            wins = sum(ours <= theirs for theirs, ours in errors)
            medians = (f"{error:.2g}" for error in np.median(errors, axis=0))
            rows.append([problem.name, kind.__name__, *medians, f"{wins} of {len(SEEDS)}"])
            print(rows[-1], flush=True)
    header = ["Problem", "Model", "200-run Latin hypercube", "100 adaptive runs", "Adaptive wins"]
    write_table(PAGE, "designs", header, rows)


def reliability() -> None:
    rows = []
    for problem in (FOUR_BRANCH, CANTILEVER):
        reference = float(np.asarray(problem.reference["failure_probability"]))
        found = []
        for seed in SEEDS:
            model = adaptive(problem, suq.ExactGP(), (20, 10, 70), seed, below=0)
            estimate = suq.failure_probability(model, problem.inputs, below=0, random_state=seed)
            found.append([estimate.value, *estimate.interval(0.95)])
        value, low, high = np.transpose(found) / reference
        errors, held = np.abs(value - 1), ((low <= 1) & (high >= 1)).sum()
        shares = np.median(errors), errors.max(), np.median(high - low) / 2
        cells = (f"{share:.1%}" for share in shares)
        rows.append([problem.name, f"{reference:.3e}", *cells, f"{held} of {len(SEEDS)}"])
    header = ["Problem", "Reference", "Median error", "Largest", "Half-width", "Interval holds it"]
    write_table(PAGE, "reliability", header, rows)


def _rank_rows(model: suq.Surrogate, learned: bool) -> list[list[str]]:
    """The simulator of each trial is a path of the surrogate."""
    priors = dict(cooling.PRIORS)
    if learned:
        priors["noise"] = stats.lognorm(2, scale=0.05 * model.y_train_.std())  # calibrate's own
    times, rng, places = np.linspace(1, 9, 5), np.random.default_rng(0), []
    for trial in range(RANK_TRIALS):
        truth = np.array([prior.rvs(random_state=rng) for prior in priors.values()])
        X = np.column_stack([times, np.tile(truth[:2], (len(times), 1))])
        y = rng.normal(model.sample_paths(1, rng)(X)[0], truth[2] if learned else cooling.NOISE)
        noise = None if learned else cooling.NOISE
        found = suq.calibrate(model, (times, y), cooling.PRIORS, noise=noise, random_state=trial)
        draws = [each.draws for each in (found.parameters | found.noise_std).values()]
        places.append((np.transpose(draws) < truth).mean(0))
    rows = []
    for name, place in zip(priors, np.transpose(places), strict=True):
        counts = np.histogram(place, RANK_BINS, (0, 1))[0]
        tests = stats.chisquare(counts), stats.kstest(place, "uniform")
        held = f"{np.mean(np.abs(place - 0.5) <= 0.475):.0%}"
        cells = " ".join(map(str, counts)), *(f"{test.pvalue:.2f}" for test in tests), held
        rows.append(["learned" if learned else "given", name, *cells])
    return rows


def ranks() -> None:
    """Simulation-based calibration."""
    model = suq.ExactGP().fit(*cooling.COOLING.runs(15))
    header = ["Noise", "Unknown", "Ranks by tenth", "p (χ²)", "p (KS)", "95% interval holds it"]
    write_table(PAGE, "ranks", header, _rank_rows(model, False) + _rank_rows(model, True))


def discrepancy() -> None:
    theta, scores = cooling.TRUE, []
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        model = suq.ExactGP().fit(*cooling.COOLING.runs(60, seed))
        times, new_times = np.linspace(0.5, 9.5, 15), rng.uniform(0.5, 9.5, 100)
        y, new_y = (cooling.measure(cooling.with_heater, t, theta, rng) for t in (times, new_times))
        for term in (False, True):
            start = time.process_time()
            found = suq.calibrate(
                model, (times, y), cooling.PRIORS, noise=cooling.NOISE, discrepancy=term
            )
            seconds = time.process_time() - start
            low, high = found.predict(new_times).interval(0.95)
            held = np.mean((low <= new_y) & (new_y <= high))
            left = found.parameters["rate"].value > model.X_train_[:, 1].max()
            scores.append([held, np.mean(high - low), seconds, bool(found.notices), left])
    rows = []
    for label, part in (("without", np.array(scores[::2])), ("with", np.array(scores[1::2]))):
        held, width, seconds = np.median(part[:, :3], axis=0)
        counts = (f"{count:.0f} of {len(part)}" for count in part[:, 3:].sum(0))
        rows.append([label, f"{held:.0%}", f"{width:.1f}", f"{seconds:.1f}", *counts])
    header = ["Discrepancy term", "95% interval holds", "Its width (K)", "CPU seconds"]
    write_table(PAGE, "discrepancy", [*header, "Fits with a notice", "Beyond the runs"], rows)


def main() -> None:
    reliability()
    ranks()
    discrepancy()
    designs()
