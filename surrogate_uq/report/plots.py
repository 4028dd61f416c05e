"""The chart behind each `plot` method. Most are the first chart of the result's page."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from functools import singledispatch
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from sklearn.utils.validation import check_is_fitted

from surrogate_uq.analysis.scores import Validation, by_output
from surrogate_uq.analysis.slices import held_point, position, strongest_inputs
from surrogate_uq.analysis.statistics.local_effects import LocalEffects
from surrogate_uq.analysis.statistics.propagation import Propagation
from surrogate_uq.core.estimate import Estimate
from surrogate_uq.core.posterior import Posterior
from surrogate_uq.core.surrogate import Surrogate
from surrogate_uq.eos.analysis import Survey
from surrogate_uq.eos.results import Fits
from surrogate_uq.fields.coordinates import Coordinates
from surrogate_uq.report import charts, maps, slices
from surrogate_uq.report.canvas import show
from surrogate_uq.report.describe import describe, has_page
from surrogate_uq.report.frames import scalar_estimates
from surrogate_uq.report.outputs import numbered_outputs, of_output
from surrogate_uq.report.page import Chart
from surrogate_uq.report.style import BLUE, SKY, panels
from surrogate_uq.studies.checks import held_out
from surrogate_uq.studies.study import Study, output_statistics

Output = str | int | None

_MOST_PANELS = 12


def _chosen(names: Sequence[str], output: Output) -> int:
    return position(tuple(names), 0 if output is None else output, "output")


def _draws_chart(estimates: Mapping[str, Estimate]) -> Chart:
    """The plausible values of each of some numbers."""
    shown = dict(list(estimates.items())[:_MOST_PANELS])

    def draw(figure: Figure) -> None:
        for axes, (name, each) in zip(panels(figure, len(shown)), shown.items(), strict=True):
            axes.hist(each.draws[np.isfinite(each.draws)], 24, color=SKY, histtype="stepfilled")
            axes.axvline(each.value, color=BLUE)
            for end in each.interval():
                axes.axvline(end, color=BLUE, lw=0.8, ls="--")
            axes.locator_params(axis="x", nbins=4)
            axes.set(xlabel=charts.short_label(name), yticks=[])

    size = 9 if len(shown) > 1 else 6, 2.6 * math.ceil(len(shown) / 4)
    return Chart(draw, "Plausible values, the estimate and its 95% interval.", size)


def _series_chart(
    series: Mapping[str, tuple[Any, Any, Any]], across: str, labels: Sequence[str] | None = None
) -> Chart:
    """A panel for each (value, lower, upper): dots with bars if they are few, or else a band."""

    def draw(figure: Figure) -> None:
        for axes, (name, (value, low, high)) in zip(
            panels(figure, len(series), 2), series.items(), strict=True
        ):
            x = np.arange(len(value))
            if labels is None and maps.is_field(x.shape):
                axes.fill_between(x, low, high, color=SKY, alpha=0.4, lw=0)
                axes.plot(x, value, color=BLUE)
            else:
                charts.dots_with_bars(axes, x, value, low, high)
                charts.mark_levels(axes, "x", labels or x.tolist())
            axes.set(xlabel=across, ylabel=charts.short_label(name))

    size = 9 if len(series) > 1 else 6, 3.4 * math.ceil(len(series) / 2)
    return Chart(draw, "Estimates with their 95% intervals.", size)


def _field_chart(name: str, parts: Sequence[Any], where: Coordinates | None = None) -> Chart:
    """From the value, its standard error and its interval. Curves get bands, and others maps."""
    value, std, low, high = parts
    if not (where.is_curve if where else np.ndim(value) == 1):
        row = [maps.Map(name, value), maps.Map("Its standard error", std, "size")]
        return maps.map_chart([row], "", where)
    x = where.axes[0] if where else np.arange(len(value))

    def draw(figure: Figure) -> None:
        (axes,) = panels(figure, 1)
        channels = (np.reshape(each, (len(x), -1)).T for each in (value, low, high))
        for middle, lower, upper in zip(*channels, strict=True):
            (line,) = axes.plot(x, middle)
            axes.fill_between(x, lower, upper, color=line.get_color(), alpha=0.25, lw=0)
        axes.set(xlabel=where.names[0] if where else "position", ylabel=name)

    return Chart(draw, "The estimate and its 95% band.", (6, 3.4))


def _prediction_chart(posterior: Posterior, where: Coordinates | None = None) -> Chart:
    """The field at the first point."""
    parts = posterior.mean, posterior.std, *posterior.interval()
    return _field_chart("Mean", [part[0] for part in parts], where)


def _first_chart(result: object) -> Chart | None:
    sections = describe(result).sections if has_page(result) else []
    return next((b for section in sections for b in section.blocks if isinstance(b, Chart)), None)


@singledispatch
def chart_for(result: Any, output: Output) -> Chart:
    """The first chart on the page of one output; failing that, the result's estimates."""
    names = getattr(result, "output_names", ())
    if output is not None and not names:
        raise ValueError(f"a {type(result).__name__} has no outputs to choose from")
    if len(names) > 1 or output is not None:
        k = _chosen(names, output)
        estimates = {n: v for n, v in vars(result).items() if isinstance(v, Estimate)}
        parts = {
            n: v[..., k]
            for n, v in estimates.items()
            if v.value.shape[-1:] == (len(names),) != (1,)
        }
        result = dataclasses.replace(result, output_names=(names[k],), **parts)
    return _first_chart(result) or _draws_chart(scalar_estimates(result))


@chart_for.register
def _estimate(estimate: Estimate, output: Output) -> Chart:
    """A labelled estimate of two axes is taken to have an output in each column."""
    if np.ndim(estimate.value) == 2 and (estimate.labels or output is not None):
        estimate = estimate[..., _chosen(numbered_outputs(estimate.value.shape[1:]), output)]
    value, (low, high) = estimate.value, estimate.interval()
    if np.ndim(value) == 0:
        return _first_chart(estimate) or _draws_chart({"value": estimate})
    if np.ndim(value) == 1:
        return _series_chart({"value": (value, low, high)}, "", estimate.labels)
    return _field_chart("Value", [value, estimate.std, low, high])


@chart_for.register
def _posterior(posterior: Posterior, output: Output) -> Chart:
    """Against the input if only one varies, and else by row. Of fields, the first is drawn."""
    if maps.is_field(posterior.output_shape):
        return _prediction_chart(posterior)
    parts = posterior.mean, *posterior.interval()
    k = _chosen(numbered_outputs(posterior.output_shape), output)
    mean, low, high = (part.reshape(len(part), -1)[:, k] for part in parts)
    points = posterior.x.numpy(force=True)
    if len(varying := np.flatnonzero(np.ptp(points, axis=0))) != 1:
        return _series_chart({"prediction": (mean, low, high)}, "row")
    order = np.argsort(x := points[:, varying[0]])

    def draw(figure: Figure) -> None:
        (axes,) = panels(figure, 1)
        axes.fill_between(x[order], low[order], high[order], color=SKY, alpha=0.4, lw=0)
        axes.plot(x[order], mean[order], color=BLUE)
        axes.set(xlabel=f"input {varying[0]}", ylabel="prediction")

    return Chart(draw, "The mean and its 95% band.", (6, 3.4))


@chart_for.register
def _validation(validation: Validation, output: Output) -> Chart:
    shape = validation.observed.shape[1:]
    if maps.is_field(shape):
        return chart_for.dispatch(object)(validation, output)
    names = numbered_outputs(shape)
    name = names[_chosen(names, output)]
    return charts.validation_chart(name, by_output(validation, names)[name])


@chart_for.register
def _propagation(propagation: Propagation, output: Output) -> Chart:
    if maps.is_field(propagation.values.shape[2:]):
        return maps.statistics_chart(propagation.mean, propagation.std)
    name = propagation.output_names[_chosen(propagation.output_names, output)]
    return charts.distribution_chart(name, output_statistics(propagation)[name], None)


@chart_for.register
def _study(study: Study, output: Output) -> Chart:
    name = study.model.output_names_[_chosen(study.model.output_names_, output)]
    return charts.validation_chart(study.units.label(name), held_out(study.model)[name])


@chart_for.register
def _local_effects(effects: LocalEffects, output: Output) -> Chart:
    k = _chosen(numbered_outputs(next(iter(effects.curves.values())).value.shape[1:]), output)
    curves = {key: (x, of_output(effects.curves[key], k, 1)) for key, x in effects.grids.items()}
    return charts.effects_chart("Change in the output", curves, {}, "")


def _curves_chart(fits: Fits, labels: Sequence[str] | None) -> Chart:
    series = {name: (each.value, *each.interval()) for name, each in fits.properties.items()}
    return _series_chart(series, "curve", labels)


@chart_for.register
def _fits(fits: Fits, output: Output) -> Chart:
    return _curves_chart(fits, None)


@chart_for.register
def _survey(survey: Survey, output: Output) -> Chart:
    """`output` names the form."""
    return _curves_chart(
        list(survey.fits.values())[_chosen(list(survey.fits), output)], survey.labels
    )


def plot(result: object, ax: Any, output: Output) -> Any:
    return show(chart_for(result, output), ax)


def _positions(model: Surrogate, inputs: Any) -> list[int]:
    check_is_fitted(model)
    if model.X_train_.ndim > 2:
        raise ValueError("a model whose inputs are fields has no slices; plot a posterior instead")
    keys = [] if inputs is None else [inputs] if isinstance(inputs, str | int) else inputs
    return [position(model.input_names_, key, "input") for key in keys]


def plot_slices(model: Surrogate, ax: Any, inputs: Any, output: Output, at: Any) -> Any:
    shown = _positions(model, inputs)
    if (where := getattr(model, "coordinates_", None)) or maps.is_field(model.output_shape_):
        posterior = model.posterior(held_point(model, at)[None], noise=False)
        return show(_prediction_chart(posterior, where), ax)
    k = _chosen(model.output_names_, output)
    if len(model.input_names_) == 1:
        return show(charts.fit_chart(model, k), ax)
    return show(slices.slices_chart(model, k, shown, at), ax)


def plot_surface(model: Surrogate, ax: Any, inputs: Any, output: Output, at: Any) -> Any:
    pair = _positions(model, inputs)
    if maps.is_field(model.output_shape_):
        raise ValueError("a surface shows one number, and this is a model of fields")
    k = _chosen(model.output_names_, output)
    pair = pair or strongest_inputs(model, k)[:2]
    if len(pair) != 2 or pair[0] == pair[1] or not np.ptp(model.X_train_[:, pair], axis=0).all():
        given = [model.input_names_[each] for each in pair]
        raise ValueError(f"a surface needs two inputs that vary between the runs, not {given}")
    return show(slices.surface_chart(model, k, pair, at), ax)
