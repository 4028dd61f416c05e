"""What one output's held-out predictions say about a surrogate."""

from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray
from scipy import special, stats

from surrogate_uq.analysis.scores import Validation
from surrogate_uq.core.messages import Level, listing, number, percent, rows_in_words
from surrogate_uq.numerics.tensors import Array
from surrogate_uq.studies.verdict import Remark

_FAR = 5.0  # standard deviations
_FEWEST_REPEATS = 5  # degrees of freedom; fewer say too little about the scatter
_VISIBLE_SCATTER = 0.01  # of the output's variance
_RESAMPLES = 256


class _Scatter:
    """Repeated runs split the held-out error into pure scatter and lack of fit."""

    def __init__(self, validation: Validation, repeats: NDArray[np.intp]) -> None:
        y, counts = validation.observed, np.bincount(repeats)
        within = y - (np.bincount(repeats, y) / counts)[repeats]
        terms = within**2, (y - validation.mean) ** 2, (y - y.mean()) ** 2
        sums = np.stack([counts, *(np.bincount(repeats, term) for term in terms)], 1)
        rng, freedom = np.random.default_rng(0), len(y) - len(counts)
        weights = rng.exponential(size=(_RESAMPLES, len(counts)))
        variance = np.sum(within**2) / np.r_[freedom, rng.chisquare(freedom, _RESAMPLES - 1)]
        weights[0] = 1  # the estimate, and then draws from its posterior
        runs, pure, error, spread = (weights @ sums).T
        pure += variance * weights.sum(1)  # the mean of each setting's repeats scatters too
        # The difference is itself noisy, so it is not believed below its own standard error.
        misfit = (error - pure) / runs
        self.misfit: Array = np.maximum(misfit, misfit.std())
        self.std, self.share = float(np.sqrt(variance[0])), float(variance[0] / y.var())
        self.r2: Array = 1 - self.misfit / np.maximum((spread - pure) / runs, self.misfit)


def _against_tolerance(errors: Array, rmse: float, tolerance: float) -> tuple[Level, str]:
    """The level, and the rest of the sentence."""
    if np.mean(errors <= tolerance) >= 0.95:
        return "good", " That meets your tolerance of {tolerance}."
    if rmse <= tolerance:
        return "caution", " Over 5% of the errors pass your tolerance of {tolerance}."
    return "poor", " That is more than your tolerance of {tolerance}."


def _against_spread(r2: float, at_least: float) -> tuple[Level, str]:
    if r2 < 0.5:
        return "poor", " It may depend on something that is not among the inputs."
    if r2 < 0.9:
        return "caution", " That shows trends, but single predictions are rough."
    if at_least < 0.8:
        return "caution", " The true share could be as low as {least}."
    return "good", ""


def accuracy(
    validation: Validation, repeats: NDArray[np.intp] | None = None, tolerance: float | None = None
) -> Remark:
    """Judge the error against the user's tolerance, or else against the output's own spread.

    `repeats` labels the runs at one input. Their scatter is not counted against the surrogate.
    """
    r2, at_least = float(validation.r2.value), float(validation.r2.quantile(0.025))
    rmse, errors = float(validation.rmse.value), np.abs(validation.observed - validation.mean)
    facts, subject, sentence = {}, "{name}", ""
    advice = " More runs would help, unless the output is noisy; a few repeated runs would tell."
    if repeats is not None and len(repeats) - repeats.max() > _FEWEST_REPEATS:
        advice = " More runs, placed by the suggest command, would help."
        if (scatter := _Scatter(validation, repeats)).share > _VISIBLE_SCATTER:
            r2, at_least = float(scatter.r2[0]), float(np.quantile(scatter.r2, 0.025))
            rmse = float(np.sqrt(scatter.misfit[0]))
            errors, subject = np.array([special.ndtri(0.975) * rmse]), "the mean response of {name}"
            sentence = "Repeated runs scatter by {scatter}, which no surrogate can predict. "
            facts["scatter"] = number(scatter.std, digits=2)
    if r2 > 0:
        sentence += f"On held-out runs it explains {{share}} of the variance of {subject}"
    else:
        sentence += f"On held-out runs it predicts {subject} no better than the average does"
    if tolerance is None:
        level, ending = _against_spread(r2, at_least)
    else:
        level, ending = _against_tolerance(errors, rmse, tolerance)
        facts["tolerance"] = f"{tolerance:g}"
    ending += advice * (level != "good")
    facts |= {"share": percent(r2), "least": percent(max(at_least, 0))}
    facts["error"] = number(rmse, digits=2)
    return Remark(level, f"{sentence}, with a typical error (RMSE) of {{error}}.{ending}", facts)


def calibration(validation: Validation) -> Remark:
    """Judge the 95% bands, allowing for the luck of a finite number of held-out runs."""
    coverage, runs = float(validation.coverage.value), len(validation.rows)
    facts = {"share": percent(coverage), "runs": f"{runs:,}"}
    start = "The 95% bands for {name} hold {share} of {runs} held-out runs"
    # Misses come together within a fold, so a mild shortfall needs stronger evidence.
    if coverage < 0.91 and validation.coverage.quantile(0.975 if coverage < 0.8 else 0.995) < 0.95:
        level: Level = "poor" if coverage < 0.8 else "caution"
        return Remark(level, f"{start}, so the error bars are too narrow.", facts)
    if coverage < 0.91:
        return Remark("note", f"{start}. With so few runs, that shortfall could be chance.", facts)
    central = int((np.abs(validation.pit - 0.5) <= 0.25).sum())
    if central > 0.7 * runs and stats.binom.sf(central - 1, runs, 0.5) < 0.01:
        return Remark("good", f"{start}. For most runs they are wider than needed.", facts)
    return Remark("good", f"{start}.", facts)


def far_misses(validation: Validation, rows: NDArray[np.int64]) -> Iterator[Remark]:
    """Runs far outside their bands, which the share inside the bands does not show."""
    error = np.abs(validation.observed - validation.mean)
    surprising = np.abs(validation.pit - 0.5) > 0.5 - special.ndtr(-_FAR)
    far = surprising & (error > 0.1 * validation.observed.std())
    if far.any():
        where = rows_in_words(rows[validation.rows[far][np.argsort(-error[far])]])
        gross = far & (error > 0.5 * validation.observed.std())
        weighty = far.mean() > 0.01 or gross.mean() > 0.002
        yield Remark(
            "caution" if weighty else "note",
            f"{{name}} lies far outside its band in {where} of the table, with errors of up to "
            "{error}. Look there for a faulty run or a sharp change.",
            {"error": number(error[far].max(), digits=2)},
        )


def ignored_columns(
    validation: Validation, columns: Mapping[str, NDArray[np.intp]]
) -> Iterator[Remark]:
    """Text columns that are not inputs, although the errors differ between their values."""
    found = []
    for column, codes in columns.items():
        kinds = codes[validation.rows]
        samples = [validation.pit[kinds == kind] for kind in np.unique(kinds)]
        if len(samples) > 1 and np.ptp(validation.pit) and stats.kruskal(*samples).pvalue < 0.005:
            found.append(column)
    if found:
        yield Remark(
            "caution",
            "The errors in {name} depend on the text column {column}, which is not an input. "
            "Make it one with --categorical.",
            {"column": listing(found)},
        )
