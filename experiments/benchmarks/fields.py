"""FieldSurrogate on the elliptic problem: accuracy, speed, inversion and scaling."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from scipy.interpolate import make_interp_spline
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern
from sklearn.model_selection import GridSearchCV

import surrogate_uq as suq
from experiments.benchmarks.harness import in_new_process, peak_gb, timed, write_table
from experiments.fields import inversion as inverse
from experiments.fields.common import coverage, elliptic_split, field_rmse
from problems import elliptic
from problems.problem import Array

SETS = ("published", "rough")
SETTINGS: dict[str, dict[str, Any]] = {
    "auto": {},
    "auto, two reflections": {"symmetries": elliptic.REFLECTIONS},
    "auto, 9 × 9 solve": {"low_fidelity": elliptic.coarse_solve},
    "two_stage": {"method": "two_stage"},
    "joint": {"method": "joint"},
}
split = cache(elliptic_split)


@cache
def fitted(fields: str, setting: str) -> tuple[suq.FieldSurrogate, float]:
    return timed(lambda: suq.FieldSurrogate(**SETTINGS[setting]).fit(*split(fields)[:2]))


def _baselines(fields: str) -> dict[str, Callable[[], Array]]:
    X, y, new, _ = split(fields)

    def on_pixels() -> Array:
        kernels = [Matern(length, nu=2.5) for length in (50, 100, 200, 400, 800, 1600)]
        model = GaussianProcessRegressor(optimizer=None, normalize_y=True)
        search = GridSearchCV(model, {"kernel": kernels}, scoring="neg_mean_squared_error", cv=3)
        search.fit(X.reshape(len(X), -1), y.reshape(len(y), -1))
        return search.predict(new.reshape(len(new), -1)).reshape(new.shape)

    return {
        "Training mean": lambda: y.mean(0),
        "scikit-learn, Matérn GP on the pixels": on_pixels,
        "9 × 9 solve alone, cubic spline": lambda: _resized(elliptic.coarse_solve(new), 65),
    }


def _resized(fields: Array, size: int) -> Array:
    old = np.linspace(0, 1, fields.shape[1])
    matrix = make_interp_spline(old, np.eye(len(old)))(np.linspace(0, 1, size))
    return matrix @ fields @ matrix.T


def accuracy() -> None:
    for fields in SETS:
        _, _, new, truth = split(fields)
        rows = []
        for setting in SETTINGS:
            model, seconds = fitted(fields, setting)
            posterior = model.posterior(new)
            scores = (
                f"{field_rmse(posterior.mean, truth):.4f}",
                f"{coverage(posterior.interval(), truth):.1%}",
            )
            rows.append([setting, model.design_, *scores, f"{seconds:.1f}"])
        for name, predict in _baselines(fields).items():
            found, seconds = timed(predict)
            rows.append(
                [name, "", f"{field_rmse(found, truth):.4f}", "", f"{seconds:.1f}" * ("GP" in name)]
            )
        write_table(
            "fields", fields, ["Setting", "Design", "RMSE", "95% band holds", "Seconds"], rows
        )


def speed() -> None:
    model, new = fitted("published", "auto")[0], split("published").X_test
    solver = timed(lambda: elliptic.solve(new), 3)[1] / len(new)
    rows, threads = [["The sparse solver", "1", f"{1e3 * solver:.2f}", ""]], torch.get_num_threads()
    for count, std, cores in (
        (100, False, 1),
        (100, False, threads),
        (1000, False, threads),
        (1000, True, threads),
    ):
        batch = np.tile(new, (count // len(new), 1, 1))
        torch.set_num_threads(cores)
        each = timed(partial(model.predict, batch, std), 7)[1] / count
        name = f"{count} fields" + ", with std" * std
        rows.append([name, str(cores), f"{1e3 * each:.3f}", f"{solver / each:.0f}×"])
    write_table("fields", "speed", ["Work", "Threads", "ms per field", "Faster by"], rows)


def inversion() -> None:
    rows = []
    for fields in SETS:
        model = fitted(fields, "auto")[0]
        (_, cells), seconds = timed(partial(inverse.invert, model, split(fields), 100))
        rows.append([fields, *cells, f"{seconds / 100:.2f}"])
    write_table("fields", "inversion", ["Fields", *inverse.HEADER, "Seconds per field"], rows)


def at_size(size: int) -> dict[str, float]:
    X, y, new, _ = split("published")
    model, before = suq.FieldSurrogate(), peak_gb()
    outputs = _resized(y, size)
    fit = timed(lambda: model.fit(X, outputs))[1]
    predict = timed(lambda: model.predict(new, return_std=True), 3)[1]
    moments = timed(lambda: suq.propagate(model, n=512).variance)[1]
    return {"fit": fit, "predict": predict, "moments": moments, "memory": peak_gb() - before}


def scaling() -> None:
    rows = []
    for size in (65, 205):
        found = in_new_process(__name__, "at_size", size=size)
        rows.append(
            [f"{size**2:,}", *(f"{found[k]:.3g}" for k in ("fit", "predict", "moments", "memory"))]
        )
    header = ["Output values", "Fit, s", "Predict 100, s", "Variance field, s", "Peak memory, GB"]
    write_table("fields", "scaling", header, rows)


def main() -> None:
    for benchmark in (accuracy, speed, inversion, scaling):
        benchmark()
