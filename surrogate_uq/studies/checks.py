"""The checks behind a verdict on a table's study. docs/report.md lists the thresholds."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
from scipy import special, stats

from surrogate_uq.analysis.failure_region import FailureRegion
from surrogate_uq.analysis.scores import Validation, by_output
from surrogate_uq.analysis.statistics.local_effects import input_dependence
from surrogate_uq.auto.estimator import AutoSurrogate
from surrogate_uq.core.messages import Level, listing, number, percent, rows_in_words
from surrogate_uq.numerics.tensors import Array
from surrogate_uq.studies.verdict import Finding, Verdict, guessed

if TYPE_CHECKING:
    from surrogate_uq.studies.study import Study

_FAR = 5.0  # standard deviations
_FEW_RUNS = 15


def judge(study: Study) -> Verdict:
    """Check a study's surrogate, its data and its input distributions."""
    model = study.model
    predictions = list(_run_count(model.X_train_))
    predictions += guessed(study.guesses)
    tested = 0 if model.validation_ is None else len(model.validation_.rows)
    if tested < min(_FEW_RUNS, len(study.rows)):
        message = f"Only {tested} runs were held out to test it; raise the time budget for more."
        predictions.append(Finding("caution", message))
    for name, validation in held_out(model).items():
        if np.ptp(validation.observed) == 0:
            message = f"{name!r} is the same in every held-out run, so nothing tests the surrogate."
            predictions.append(Finding("caution", message))
            continue
        predictions += [accuracy(name, validation), calibration(name, validation)]
        predictions += _far_misses(name, validation, study)
        predictions += _ignored_groups(name, validation, study)
    return Verdict(predictions, [*_reach(study), *_failures(study), *_assumptions(study)])


def held_out(model: AutoSurrogate) -> dict[str, Validation]:
    """The chosen model's validation, by output."""
    return {} if model.validation_ is None else by_output(model.validation_, model.output_names_)


def accuracy(name: str, validation: Validation) -> Finding:
    """Judge the held-out error against the output's own spread."""
    r2, at_least = float(validation.r2.value), float(validation.r2.quantile(0.025))
    error = f"a typical error (RMSE) of {number(float(validation.rmse.value), digits=2)}"
    if r2 <= 0:
        return Finding(
            "poor",
            f"On held-out runs, {name!r} is predicted no better than by its average, with {error}. "
            "It needs more runs, or depends on something that is not among the inputs.",
        )
    facts = f"On held-out runs it explains {percent(r2)} of the variance of {name!r}, with {error}."
    if r2 < 0.5:
        return Finding("poor", f"{facts} The rest is noise, or needs more runs or more inputs.")
    if r2 < 0.9:
        return Finding("caution", f"{facts} That shows trends, but single predictions are rough.")
    if at_least < 0.8:
        return Finding(
            "caution", f"{facts} The true share could be as low as {percent(max(at_least, 0))}."
        )
    return Finding("good", facts)


def calibration(name: str, validation: Validation) -> Finding:
    """Judge the 95% bands, allowing for the luck of a finite number of held-out runs."""
    coverage = float(validation.coverage.value)
    facts = (
        f"The 95% bands for {name!r} hold {percent(coverage)} of {len(validation.rows):,} "
        "held-out runs"
    )
    if coverage < 0.91 and validation.coverage.quantile(0.975) < 0.95:
        level: Level = "poor" if coverage < 0.8 else "caution"
        return Finding(level, f"{facts}, so the error bars are too narrow.")
    if coverage < 0.91:
        return Finding("note", f"{facts}. With so few runs, that shortfall could be chance.")
    central = int((np.abs(validation.pit - 0.5) <= 0.25).sum())
    runs = len(validation.rows)
    if central > 0.7 * runs and stats.binom.sf(central - 1, runs, 0.5) < 0.01:
        return Finding("good", f"{facts}. For most runs they are wider than needed.")
    return Finding("good", f"{facts}.")


def _run_count(X: Array) -> Iterator[Finding]:
    runs, inputs = len(np.unique(X[:100_000], axis=0)), X.shape[1]
    if runs < max(_FEW_RUNS, 3 * inputs) and len(X) <= 100_000:
        level: Level = "poor" if runs < max(8, inputs + 2) else "caution"
        yield Finding(
            level,
            f"Only {runs} different runs span {inputs} input{'s' * (inputs > 1)}, so checks "
            f"here are themselves uncertain. Aim for {max(20, 10 * inputs)} or more.",
        )


def _far_misses(name: str, validation: Validation, study: Study) -> Iterator[Finding]:
    """Runs far outside their bands, which the share inside the bands does not show."""
    error = np.abs(validation.observed - validation.mean)
    surprising = np.abs(validation.pit - 0.5) > 0.5 - special.ndtr(-_FAR)
    far = surprising & (error > 0.1 * validation.observed.std())
    if far.any():
        rows = study.rows[validation.rows[far][np.argsort(-error[far])]]
        gross = far & (error > 0.5 * validation.observed.std())
        weighty = far.mean() > 0.01 or gross.mean() > 0.002
        yield Finding(
            "caution" if weighty else "note",
            f"{name!r} lies far outside its band in {rows_in_words(rows)} of the table, with "
            f"errors of up to {number(error[far].max(), digits=2)}. Look there for a faulty "
            "run or a sharp change.",
        )


def _ignored_groups(name: str, validation: Validation, study: Study) -> Iterator[Finding]:
    for column, codes in study.groups.items():
        kinds = codes[validation.rows]
        samples = [validation.pit[kinds == kind] for kind in np.unique(kinds)]
        if len(samples) > 1 and np.ptp(validation.pit) and stats.kruskal(*samples).pvalue < 0.005:
            yield Finding(
                "caution",
                f"The errors in {name!r} depend on the text column {column!r}, which is not an "
                "input. Fit each of its values separately, or code it as numbers.",
            )


def _reach(study: Study) -> Iterator[Finding]:
    """Whether the input distributions ask about places where there are no runs."""
    if not study.statistics:
        yield Finding("caution", "The fit was interrupted before its statistics were computed.")
        return
    X, names = study.model.X_train_, study.model.input_names_
    outside = study.extrapolating
    sample = study.inputs.sample(1024)
    beyond = ((sample < X.min(0)) | (sample > X.max(0))).mean(0)
    wide = [n for n, share in zip(names, beyond, strict=True) if share > max(0.02, 2 / len(X))]
    tied = [n for n, share in zip(names, input_dependence(X), strict=True) if share]
    tied = tied if study.inputs.independent else []

    causes = [f"It reaches past the runs' range of {listing(wide)}."] * bool(wide)
    if tied:
        causes.append(
            f"In the table, {listing(tied, 4)} largely follow{'s' * (len(tied) == 1)} from the "
            "other inputs, but the statistics vary every input on its own, into combinations "
            "that were never run. Give their correlations, or leave out the redundant inputs."
        )
    if outside > 0.1 or (outside > 0.02 and causes):
        share = percent(outside)
        facts = f"{share[0].upper()}{share[1:]} of the input distribution lies outside the runs."
        yield Finding("poor" if outside > 0.3 else "caution", " ".join([facts, *causes]))
    elif tied:
        yield Finding("caution", causes[-1])


def region_in_words(region: FailureRegion, names: Sequence[str], X: Array) -> str:
    """Return the box as conditions on the inputs, such as "a > 0.8 and b ≤ 0.2"."""
    conditions = []
    for name, low, high, x in zip(names, region.lower, region.upper, X.T, strict=True):
        lower, upper = (number(end, float(np.ptp(x)) / 10) for end in (low, high))
        if np.isfinite(low) and np.isfinite(high):
            conditions.append(f"{lower} < {name} ≤ {upper}")
        elif np.isfinite(low) or np.isfinite(high):
            conditions.append(f"{name} > {lower}" if np.isfinite(low) else f"{name} ≤ {upper}")
    return " and ".join(conditions)


def _failures(study: Study) -> Iterator[Finding]:
    failed, region = len(study.failed), study.failure_region
    attempted = failed + len(study.rows)
    facts = f"{failed:,} of {attempted:,} runs failed."
    if region is not None:
        where = region_in_words(region, study.model.input_names_, study.model.X_train_)
        yield Finding(
            "caution",
            f"{facts} They cluster where {where}: {region.failed:,} of the "
            f"{region.failed + region.completed:,} runs there failed. The surrogate fills in that "
            "region from the runs that completed, and the statistics include it.",
        )
    elif failed > max(1, 0.2 * attempted):
        yield Finding(
            "caution",
            f"{facts} They show no cluster, but if runs fail at extreme outputs, the statistics "
            "miss those.",
        )
    elif failed:
        yield Finding("note", facts + " They show no cluster in the inputs." * (failed > 1))


def _assumptions(study: Study) -> Iterator[Finding]:
    if study.assumed:
        everything = len(study.assumed) == len(study.inputs.names)
        which = "the inputs, so each" if everything else f"{listing(study.assumed)}, so each"
        yield Finding(
            "note",
            f"No distribution was given for {which} is taken as uniform over its range in the "
            "table. The statistics depend on that; give the real ones with --inputs.",
        )
