"""One set of scores for us and the peers, from a predicted mean and standard deviation."""

from typing import Any

import numpy as np
from scipy import stats

from experiments.benchmarks.harness import timed
from problems.problem import Array, Split
from surrogate_uq import Surrogate


def gaussian_scores(prediction: dict[str, Any], y: Array) -> dict[str, float]:
    """CRPS over the outputs' spread, log-likelihood, RMSE, coverage of the 95% band, seconds."""
    mean, std = prediction["mean"], prediction["std"]
    z = (y - mean) / std
    crps = std * (z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - np.pi**-0.5)
    low, high = prediction.get("band", (mean - 1.96 * std, mean + 1.96 * std))
    return {
        "crps": float(crps.mean() / y.std()),
        "log_likelihood": float(stats.norm.logpdf(y, mean, std).mean()),
        "rmse": float(np.sqrt(np.mean((y - mean) ** 2))),
        "coverage": float(np.mean((low <= y) & (y <= high))),
        "seconds": float(prediction["seconds"]),
        "total_seconds": float(prediction["seconds"] + prediction["predict_seconds"]),
    }


def our_scores(model: Surrogate, split: Split, repeats: int = 1) -> dict[str, float]:
    """As `gaussian_scores`, with the plain log-likelihood of the model's own distribution too.

    Coverage is that of the band which the model reports.
    """
    _, seconds = timed(lambda: model.fit(split.X, split.y), repeats)
    posterior = model.posterior(split.X_test)
    mean, predict_seconds = timed(lambda: posterior.mean)
    times = {"seconds": seconds, "predict_seconds": predict_seconds}
    prediction = {"mean": mean, "std": posterior.std, "band": posterior.interval(), **times}
    return gaussian_scores(prediction, split.y_test) | {
        "mixture_log_likelihood": float(posterior.log_prob(split.y_test).mean())
    }


def medians(scores: list[dict[str, float]]) -> dict[str, float]:
    return {name: float(np.median([each[name] for each in scores])) for name in scores[0]}
