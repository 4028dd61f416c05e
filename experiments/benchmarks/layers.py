"""The collapsed deep GP and the GP-LVM: speed against GPy, and accuracy."""

from functools import partial

import numpy as np
import torch

import surrogate_uq as suq
from experiments.benchmarks.harness import peer, timed, write_table
from experiments.benchmarks.scoring import medians, our_scores
from experiments.deep.common import (
    collapsed,
    imputation_scores,
    neighbour_errors,
    reconstruction_error,
)
from problems.kraichnan_orszag import KRAICHNAN_ORSZAG
from problems.manifolds import curved_sheet, frey_faces, hide_half, motion_capture, oil_flow
from problems.problem import Array, Simulated
from problems.step import STEP
from surrogate_uq.models.deep.collapsed.coordinates import Coordinates
from surrogate_uq.models.deep.collapsed.stack import StackProblem
from surrogate_uq.models.deep.collapsed.start import latent_start

table = partial(write_table, "layers")


def _standard(rows: Array) -> Array:
    return (rows - rows.mean(0)) / rows.std(0)


def bound() -> None:
    rows = []
    for Y, inducing, repeats in (
        (oil_flow()[0], 50, 9),
        (frey_faces(), 100, 5),
        (curved_sheet(10_000, 12), 100, 3),
    ):
        Y, ours = _standard(Y), []
        for shared_noise in (False, True):
            problem = StackProblem(None, torch.from_numpy(Y), shared_noise)
            start = latent_start(problem, [10], inducing, None, np.random.default_rng(0))
            coordinates = Coordinates(problem, start)
            work = partial(coordinates.evaluate, coordinates.start, torch.arange(1))
            ours.append(timed(work, 3 * repeats)[1])
        options = {"components": 10, "inducing": inducing, "repeats": repeats}
        theirs = peer("gplvm.bound_and_gradient", Y=Y, **options)["seconds"]
        cells = [f"{1e3 * each:.1f} ms ({theirs / each:.1f}x)" for each in ours]
        rows.append([f"{len(Y)}, {inducing}, 10, {Y.shape[1]}", f"{1e3 * theirs:.0f} ms", *cells])
    table("bound", ["n, M, Q, D", "GPy", "Ours", "Ours, shared noise"], rows)


def oil() -> None:
    Y, labels = oil_flow()
    suq.GPLVM(2, max_iter=6).fit(Y[:100])  # imports, outside the timing
    fits = {"GPy": peer("gplvm.fit", Y=Y - Y.mean(0), components=10, inducing=50)}
    for seed in range(3):
        model, seconds = timed(partial(suq.GPLVM(10, random_state=seed).fit, Y))
        found = {"embedding": model.embedding_, "relevance": model.relevance_}
        fits[f"GPLVM, seed {seed}"] = {"seconds": seconds, **found}
    rows = []
    for name, fit in fits.items():
        weighted = (fit["embedding"] * fit["relevance"])[:, np.argsort(-fit["relevance"])]
        errors = [neighbour_errors(space, labels) for space in (weighted, weighted[:, :2])]
        ratio = fits["GPy"]["seconds"] / fit["seconds"]
        rows.append([name, f"{fit['seconds']:.1f}", f"{ratio:.1f}x", *errors])
    table("oil", ["Model", "Seconds", "Speed", "Errors, weighted space", "Errors, top two"], rows)


def encoder() -> None:
    walks = [
        motion_capture(t).to_numpy() for t in (["07_01", "07_02"], ["07_09", "07_10", "07_11"])
    ]
    sheet = curved_sheet(1300)
    rows = []
    for name, (train, new) in {
        "Oil flow": [oil_flow()[0], oil_flow("test")[0]],
        "Walking, other trials": walks,
        "Curved sheet": [sheet[:300], sheet[300:]],
    }.items():
        model = suq.GPLVM(10).fit(train)
        exact, slow = timed(partial(model.transform, new), 3)
        rough, fast = timed(partial(model.encode, new), 31)
        ratio = reconstruction_error(model, rough, new) / reconstruction_error(model, exact, new)
        times = f"{1e3 * slow:.0f} ms", f"{1e3 * fast:.1f} ms", f"{slow / fast:.0f}x"
        rows.append([name, len(new), *times, f"{ratio:.2f}"])
    table("encoder", ["Data", "Rows", "`transform`", "`encode`", "Speed", "Error ratio"], rows)


def imputation() -> None:
    rows = []
    for subject, trials, other in (
        ("35", ["35_10"], "35_01"),
        ("7", ["07_01", "07_02", "07_09"], "07_10"),
    ):
        frames = motion_capture(trials).to_numpy()
        held_out = np.random.default_rng(0).random(len(frames)) < 0.2
        model = suq.GPLVM(9).fit(frames[~held_out])
        tests = {
            "random frames": frames[held_out],
            "another trial": motion_capture([other]).to_numpy(),
        }
        for name, test in tests.items():
            hidden = hide_half(test)
            scores = imputation_scores(model.impute(hidden), frames[~held_out], hidden, test)
            cells = [f"{score[1]} ({float(score[2]):.2f}°)" for score in scores]
            rows.append([f"Subject {subject}, {name}", *cells, scores[0][3]])
    table(
        "imputation",
        ["Held out", "GPLVM", "KNN", "KNN, pooled", "Iterative, pooled", "Coverage"],
        rows,
    )


def relevance() -> None:
    rows = []
    for frequency in (0.75, 1.5, 3.0):
        sheets = [
            curved_sheet(300, 50, noise, frequency, k) for k, noise in enumerate((0, 0.02, 0.2))
        ]
        rows.append([frequency, *(suq.GPLVM(8).fit(sheet).n_relevant_ for sheet in sheets)])
    table("relevance", ["Frequency", "No noise", "Noise 0.02", "Noise 0.2"], rows)


def _by_depth(key: str, problem: Simulated, designs: int, cell: str) -> None:
    rows = []
    for layers in range(3):
        scores = [our_scores(collapsed(layers), problem.split(seed)) for seed in range(designs)]
        seconds = medians(scores)["total_seconds"]
        rows.append([f"L = {layers}", *map(cell.format_map, scores), f"{seconds:.1f}"])
    table(key, ["Design", *map(str, range(designs)), "Seconds"], rows)


def step() -> None:
    _by_depth("step", STEP, 10, "{crps:.4f}")


def kraichnan_orszag() -> None:
    _by_depth("kraichnan-orszag", KRAICHNAN_ORSZAG, 3, "{crps:.4f} ({coverage:.0%})")


def optimisers() -> None:
    rows, Y, split = [], oil_flow()[0], KRAICHNAN_ORSZAG.split(0)
    for optimizer in ("lbfgs", "cg"):
        latent, latent_seconds = timed(partial(suq.GPLVM(10, optimizer=optimizer).fit, Y))
        deep, seconds = timed(partial(collapsed(2, optimizer=optimizer).fit, split.X, split.y))
        cells = (
            f"{latent.bound_:.0f} in {latent_seconds:.1f} s",
            f"{deep.bound_:.0f} in {seconds:.1f} s",
        )
        rows.append([optimizer, *cells])
    table("optimisers", ["Optimiser", "Oil flow", "Kraichnan-Orszag, L = 2"], rows)


def main() -> None:
    for part in (bound, oil, encoder, imputation, relevance, step, kraichnan_orszag, optimisers):
        part()
