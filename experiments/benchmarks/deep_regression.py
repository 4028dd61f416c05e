"""The sampled and the minibatch deep GP, and what AutoSurrogate makes of them."""

import numpy as np
from scipy import special, stats

import surrogate_uq as suq
from experiments.benchmarks.harness import peer, write_table
from experiments.benchmarks.scoring import gaussian_scores, medians, our_scores
from experiments.benchmarks.suite_peers import PEERS, peer_scores
from problems.kraichnan_orszag import KRAICHNAN_ORSZAG
from problems.public_data import data_file
from problems.step import STEP
from problems.suite import DEVELOPMENT, HELD_OUT, SMOOTH_CONTROLS
from problems.uci import UCI

PAGE = "deep-regression"
# Salimbeni's two-layer results, on other splits of the same tables.
PUBLISHED = {
    "yacht": -0.458,
    "energy": -0.721,
    "concrete": -3.175,
    "kin8nm": 1.29,
    "protein": -2.846,
}


def _cell(scores: dict[str, float]) -> str:
    return f"{scores['crps']:.2g} ({scores['coverage']:.0%})"


def cases() -> None:
    rows = []
    for problem in (STEP, KRAICHNAN_ORSZAG):
        scores = [our_scores(suq.DeepGP(), problem.split(seed)) for seed in range(3)]
        rows.append([problem.name, *(f"{each['crps']:.4f}" for each in [*scores, medians(scores)])])
    write_table(PAGE, "cases", ["Problem", "Design 0", "Design 1", "Design 2", "Median"], rows)


def speed() -> None:
    split = KRAICHNAN_ORSZAG.split(0)
    ours = our_scores(suq.DeepGP(), split)
    prediction = peer(
        "deep_regression.dgpsi", X=split.X, y=split.y, X_test=split.X_test, kernel="sexp"
    )
    scores = {"DeepGP": ours, "dgpsi RBF": gaussian_scores(prediction, split.y_test)}
    rows = [
        [
            name,
            f"{s['total_seconds']:.1f}",
            f"{s['total_seconds'] / ours['total_seconds']:.1f}",
            _cell(s),
        ]
        for name, s in scores.items()
    ]
    write_table(
        PAGE, "speed", ["System", "Fit and predict, s", "Times ours", "CRPS (coverage)"], rows
    )


def suite() -> None:
    for key, half in (("development", DEVELOPMENT), ("held-out", HELD_OUT)):
        rows, ratios = [], []
        for problem in half:
            split, auto = problem.split(0), suq.AutoSurrogate(time_budget=np.inf)
            deep, exact, chosen = (
                our_scores(m, split) for m in (suq.DeepGP(), suq.ExactGP(), auto)
            )
            peers = [peer_scores(name, problem, 0) for name in PEERS]
            smooth = problem.name in SMOOTH_CONTROLS
            ratio = deep["crps"] / min(each["crps"] for each in peers)
            ratios += [] if smooth else [ratio]
            name = f"{problem.name}{'*' * smooth} ({split.X.shape[1]}, {len(split.X)})"
            ours = [_cell(deep), _cell(exact), f"{_cell(chosen)}, {auto.best_name_}"]
            rows.append([name, *ours, *map(_cell, peers), f"{ratio:.2g}"])
        overall = f"{np.exp(np.log(ratios).mean()):.2f}"
        rows.append(["Geometric mean, without *", *[""] * (3 + len(PEERS)), overall])
        header = ["Function (inputs, runs)", "DeepGP", "ExactGP", "AutoSurrogate", *PEERS]
        write_table(PAGE, key, [*header, "DeepGP / best peer"], rows)


def tables() -> None:
    rows = []
    for name, published in PUBLISHED.items():
        model, splits = suq.DeepGP(), 1 if name == "protein" else 5
        scores = [our_scores(model, UCI[name].split(seed)) for seed in range(splits)]
        each = [s["mixture_log_likelihood"] for s in scores]
        spread = f" ± {np.std(each, ddof=1) / np.sqrt(splits):.3f}" if splits > 1 else ""
        coverage = f"{np.mean([s['coverage'] for s in scores]):.0%}"
        rows.append(
            [name, model.inference_, splits, f"{np.mean(each):.3f}{spread}", published, coverage]
        )
        print(rows[-1], flush=True)
    header = ["Table", "Inference", "Splits", "Log-likelihood", "Published", "Coverage"]
    write_table(PAGE, "tables", header, rows)


def minibatch_speed() -> None:
    split = UCI["kin8nm"].split(0)
    ours = our_scores(suq.DeepGP(), split)
    theirs = peer("deep_regression.gpytorch_deep", X=split.X, y=split.y, X_test=split.X_test)
    densities = stats.norm.logpdf(split.y_test, theirs["means"], theirs["stds"])
    score = np.mean(special.logsumexp(densities, 0)) - np.log(len(densities))
    rows = [
        ["DeepGP", f"{ours['seconds']:.0f}", "1.0", f"{ours['mixture_log_likelihood']:.3f}"],
        [
            "GPyTorch deep",
            f"{theirs['seconds']:.0f}",
            f"{theirs['seconds'] / ours['seconds']:.1f}",
            f"{score:.3f}",
        ],
    ]
    write_table(PAGE, "minibatch-speed", ["System", "Fit, s", "Times ours", "Log-likelihood"], rows)


def motorcycle() -> None:
    path = data_file("mcycle/mcycle.csv", "the mcycle data of R's MASS package")
    time, acceleration = np.loadtxt(path, delimiter=",", skiprows=1, unpack=True)
    rows = []
    for model in (suq.ExactGP(), suq.ExactGP(noise="varying"), suq.DeepGP(noise="varying")):
        found = suq.cross_validate(model, time[:, None], acceleration)
        rows.append([f"`{model}`", f"{found.nlpd.value:.2f}", f"{found.coverage.value:.0%}"])
    write_table(PAGE, "motorcycle", ["Model", "NLPD", "Coverage"], rows)


def main() -> None:
    for benchmark in (cases, speed, suite, tables, minibatch_speed, motorcycle):
        benchmark()
