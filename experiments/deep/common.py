"""What the experiments and their benchmark share."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer
from sklearn.preprocessing import StandardScaler

import surrogate_uq as suq
from problems.problem import Array
from surrogate_uq.report.page import DataTable, Page
from surrogate_uq.report.style import BLUE, SKY

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Outcome = tuple[dict[str, Any], Page]  # what goes into the archive, and the report


def collapsed(hidden_layers: int, **options: Any) -> suq.DeepGP:
    return suq.DeepGP(hidden_layers, inference="collapsed", **options)


def draw_posterior(axes: Axes, x: Array, posterior: suq.Posterior, output: int = 0) -> None:
    parts = (posterior.mean, *posterior.interval(0.95))
    mean, low, high = (part.reshape(len(x), -1)[:, output] for part in parts)
    axes.fill_between(x, low, high, color=SKY, alpha=0.4, lw=0, label="95% band")
    axes.plot(x, mean, color=BLUE, label="mean")


def score_table(tests: Mapping[str, tuple[suq.Surrogate, Array, Array]]) -> DataTable:
    """One row for each fitted model, with its test inputs and outputs."""
    rows = []
    for name, (model, X, y) in tests.items():
        posterior = model.posterior(X)
        rmse, crps = np.sqrt(np.mean((posterior.mean - y) ** 2)), posterior.crps(y).mean()
        inside = np.mean(np.abs(posterior.cdf(y) - 0.5) <= 0.475)
        rows.append([name, f"{rmse / y.std():.4f}", f"{crps / y.std():.4f}", f"{inside:.1%}"])
    caption = "RMSE and CRPS are over the spread of the test outputs; lower is better."
    return DataTable(["Model", "RMSE", "CRPS", "95% band holds"], rows, caption)


def reconstruction_error(model: suq.GPLVM, latent: Array, rows: Array) -> float:
    """The RMSE of the rows lifted from `latent`, in standard deviations of the training columns."""
    errors = (model.inverse_transform(latent) - rows) * model.scaling_.inverse_scale.cpu().numpy()
    return float(np.sqrt(np.mean(errors**2)))


def neighbour_errors(points: Array, labels: Array) -> int:
    """How many points have a nearest neighbour of another class."""
    distances = np.square(points[:, None] - points).sum(-1)
    np.fill_diagonal(distances, np.inf)
    return int(np.sum(labels[distances.argmin(1)] != labels))


def imputation_scores(
    posterior: suq.Posterior, train: Array, hidden: Array, truth: Array
) -> list[list[str]]:
    """Method, standardised RMSE, RMSE and coverage, over the hidden entries of varying columns.

    scikit-learn's imputers get standardised columns, and their defaults otherwise. A pooled one
    also learns from the half-hidden rows; without them the iterative one stops after one round.
    """
    scaler = StandardScaler().fit(train)
    scored = np.isnan(hidden) & (np.ptp(train, axis=0) > 0)
    low, high = posterior.interval(0.95)
    guesses = {
        "GPLVM": (posterior.mean, f"{((low <= truth) & (truth <= high))[scored].mean():.1%}")
    }
    known, new = scaler.transform(train), scaler.transform(hidden)
    for name, imputer, rows in (
        ("KNN", KNNImputer(), known),
        ("KNN, pooled", KNNImputer(), np.r_[known, new]),
        ("Iterative, pooled", IterativeImputer(random_state=0), np.r_[known, new]),
    ):
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            guesses[name] = scaler.inverse_transform(imputer.fit(rows).transform(new)), ""
    return [
        [
            name,
            *(
                f"{np.mean(((guess - truth) / unit)[scored] ** 2) ** 0.5:.3f}"
                for unit in (scaler.scale_, 1)
            ),
            coverage,
        ]
        for name, (guess, coverage) in guesses.items()
    ]
