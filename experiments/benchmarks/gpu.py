"""This library on one GPU, beside GPyTorch on the same card and beside the host's CPU."""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import torch
from sklearn.base import clone

import surrogate_uq as suq
from experiments.benchmarks.harness import timed, write_table
from experiments.benchmarks.peers import deep_regression, regression
from experiments.benchmarks.scoring import gaussian_scores, our_scores
from problems.manifolds import curved_sheet
from problems.problem import Split
from problems.smooth import SMOOTH
from surrogate_uq.models.deep.collapsed.coordinates import Coordinates
from surrogate_uq.models.deep.collapsed.stack import StackProblem
from surrogate_uq.models.deep.collapsed.start import latent_start
from surrogate_uq.numerics.runtime.capture import captured

PAGE = "gpu"
TIMES_OURS = 3  # the time that GPyTorch is given
PEER_SETTINGS = [(1024, 0.01), (4096, 0.03)]  # batch and rate; the better score counts


def _noisy(rows: int, noise: float = 0.01) -> Split:
    rng = np.random.default_rng(0)
    X = rng.random((rows + 20_000, 7))
    y = SMOOTH["piston"].simulate(X) + rng.normal(0, noise, len(X))
    return Split(X[:rows], y[:rows], X[rows:], y[rows:])


def _cell(scores: dict[str, float]) -> str:
    return f"{scores['seconds']:.3g} s ({scores['log_likelihood']:.4f})"


def _ours(model: suq.Surrogate, split: Split) -> dict[str, float]:
    clone(model).fit(split.X[:3100], split.y[:3100])  # loads the kernels that it needs
    return our_scores(model, split)


def _theirs(rival: Callable[..., Any], split: Split, **options: Any) -> dict[str, float]:
    return gaussian_scores(rival(*split[:3], device="cuda", **options), split.y_test)


def exact() -> None:
    split = _noisy(20_000)
    _theirs(regression.gpytorch_exact, _noisy(1100))
    theirs, rows = _theirs(regression.gpytorch_exact, split), []
    for model in (suq.ExactGP("rbf", hyperparameters="map"), suq.ExactGP()):
        name, ours = f"`{model}`", _ours(model.set_params(device="cuda"), split)
        rows.append(
            [name, _cell(ours), _cell(theirs), f"{theirs['seconds'] / ours['seconds']:.1f}"]
        )
    write_table(PAGE, "exact", ["Model", "surrogate_uq", "GPyTorch", "Ratio"], rows)


def million() -> None:
    rivals: list[tuple[suq.Surrogate, Callable[..., Any]]] = [
        (suq.SparseGP(), partial(regression.gpytorch_svgp, inducing=500)),
        (suq.DeepGP(), deep_regression.gpytorch_deep),
    ]
    rows = []
    for (model, rival), noise in product(rivals, (0.01, 0.002)):
        split = _noisy(10**6, noise)
        ours = _ours(clone(model).set_params(device="cuda"), split)
        _theirs(rival, _noisy(1100), seconds=0.1, batch=1024, rate=0.01)  # loads its kernels
        tries = [
            _theirs(rival, split, seconds=TIMES_OURS * ours["seconds"], batch=batch, rate=rate)
            for batch, rate in PEER_SETTINGS
        ]
        theirs = max(tries, key=lambda scores: scores["log_likelihood"])
        rows.append([f"`{model}`", noise, _cell(ours), _cell(theirs)])
        print(rows[-1], *map(_cell, tries), flush=True)
    write_table(PAGE, "million", ["Model", "Noise", "surrogate_uq", "GPyTorch"], rows)


def _bound_seconds(rows: int, device: str, repeats: int) -> float:
    problem = StackProblem(None, torch.tensor(curved_sheet(rows, 12), device=device))
    stack = latent_start(problem, [10], 100, None, np.random.default_rng(0))
    coordinates, index = Coordinates(problem, stack), torch.arange(1, device=device)
    evaluate = captured(coordinates.evaluate)
    return timed(lambda: float(evaluate(coordinates.start, index).gradient.sum()), repeats)[1]


def bound() -> None:
    on_gpu, on_cpu = _bound_seconds(100_000, "cuda", 25), _bound_seconds(100_000, "cpu", 5)
    row = [f"{1e3 * on_gpu:.3g} ms", f"{1e3 * on_cpu:.0f} ms", f"{on_cpu / on_gpu:.0f}"]
    write_table(PAGE, "bound", ["GPU", f"CPU, {torch.get_num_threads()} threads", "Ratio"], [row])


def main() -> None:
    if not torch.cuda.is_available():
        print("gpu: skipped, because there is no CUDA device")
        return
    print(torch.cuda.get_device_name(), "with torch", torch.__version__)
    for benchmark in (exact, million, bound):
        benchmark()
