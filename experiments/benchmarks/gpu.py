"""This library beside GPyTorch on one GPU. `make gpu` runs it after the parity tests."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import surrogate_uq as suq
from experiments.benchmarks.harness import timed, write_table
from experiments.benchmarks.peers import deep_regression, regression
from experiments.benchmarks.scoring import gaussian_scores, our_scores
from problems.manifolds import curved_sheet
from problems.problem import Split
from problems.smooth import SMOOTH
from surrogate_uq.numerics.deep.coordinates import Coordinates
from surrogate_uq.numerics.deep.stack import Problem
from surrogate_uq.numerics.deep.start import latent_start


def _noisy(rows: int) -> Split:
    rng = np.random.default_rng(0)
    X = rng.random((rows + 5000, 7))
    y = SMOOTH["piston"].simulate(X) + rng.normal(0, 0.01, len(X))
    return Split(X[:rows], y[:rows], X[rows:], y[rows:])


def _gplvm_bound(rows: int, device: str) -> Callable[[], float]:
    problem = Problem(None, torch.tensor(curved_sheet(rows, 12), device=device))
    coordinates = Coordinates(
        problem, latent_start(problem, [10], 100, None, np.random.default_rng(0))
    )
    index = torch.arange(1, device=device)
    return lambda: float(coordinates.evaluate(coordinates.start, index).gradient.sum())


def main(device: str = "cuda", scale: float = 1.0) -> None:
    """`scale` shrinks every size, for a quick trial."""
    if device == "cuda" and not torch.cuda.is_available():
        print("gpu: skipped, because there is no CUDA device")
        return
    suq.ExactGP(device=device).fit(*_noisy(20)[:2])  # starts the device
    jobs: list[tuple[str, int, Any, Any, dict[str, Any]]] = [
        ("Exact", 20_000, suq.ExactGP("rbf", hyperparameters="map"), regression.gpytorch_exact, {}),
        ("Sparse", 10**6, suq.SparseGP(), regression.gpytorch_svgp, {"inducing": 500, "epochs": 3}),
        (
            "Deep",
            10**6,
            suq.DeepGP(inference="minibatch"),
            deep_regression.gpytorch_deep,
            {"steps": int(3000 * scale)},
        ),
    ]
    rows = []
    for name, size, model, rival, options in jobs:
        split = _noisy(max(int(size * scale), 50))
        ours = our_scores(model.set_params(device=device), split)
        theirs = gaussian_scores(rival(*split[:3], device=device, **options), split.y_test)
        cells = [f"{s['seconds']:.3g} s ({s['log_likelihood']:.3f})" for s in (ours, theirs)]
        rows.append(
            [f"{name}, {len(split.X):,} rows", *cells, f"{theirs['seconds'] / ours['seconds']:.1f}"]
        )
    size = int(100_000 * scale)
    here, on_cpu = (timed(_gplvm_bound(size, where), 5)[1] for where in (device, "cpu"))
    rows.append(
        [
            f"GP-LVM bound, {size:,} rows",
            f"{here:.3g} s",
            f"CPU: {on_cpu:.3g} s",
            f"{on_cpu / here:.1f}",
        ]
    )
    header = ["Fit (test log-likelihood)", "surrogate_uq", "GPyTorch", "Ratio"]
    if scale == 1:
        write_table("gpu", "gpu", header, rows)
    else:
        print(*rows, sep="\n")
