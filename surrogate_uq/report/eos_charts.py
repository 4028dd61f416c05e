"""The figures of an equation-of-state study."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import stats

from surrogate_uq.eos.analysis import Analysis, NextVolume, Refits
from surrogate_uq.eos.forms import FORMS, PROPERTIES
from surrogate_uq.eos.results import Fit
from surrogate_uq.eos.units import GPA
from surrogate_uq.numerics.tensors import Array
from surrogate_uq.report.page import Chart
from surrogate_uq.report.style import BLUE, GREEN, GREY, ORANGE, PALETTE, PURPLE, RED, SKY, panels

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

LABELS = {"V0": "V0 (Å³)", "E0": "E0 (eV)", "B": "B (GPa)", "Bprime": "B′"}
TITLES = {name: form.title for name, form in FORMS.items()} | {"gp": "Gaussian process"}
METHOD_TITLES = {
    "delta": "delta method",
    "svi": "SVI",
    "svi_mean_field": "mean-field SVI",
    "hmc": "HMC",
    "nuts": "NUTS",
}
_METHOD_COLOURS = dict(zip(METHOD_TITLES, (GREY, ORANGE, PURPLE, RED, GREEN), strict=True))
_FORM_COLOURS = dict(zip(FORMS, (*PALETTE[1:], "#8a6d1f"), strict=True)) | {"gp": BLUE}
_VOLUME = "Volume per atom (Å³)"


def _few_ticks(axes: Axes, label: str) -> None:
    axes.locator_params(axis="x", nbins=3)
    axes.set_xlabel(label)
    if max(map(abs, axes.get_xlim())) < 1e3:
        axes.ticklabel_format(axis="x", useOffset=False)


def _legend(figure: Figure, axes: Axes, columns: int = 8) -> None:
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=columns)


def _limits(lower: Array, upper: Array, keep: tuple[float, float]) -> tuple[float, float]:
    """Room for `keep` and for the intervals, except those far wider or further out than most."""
    centre = (keep[0] + keep[1]) / 2
    reach = np.fmax(centre - lower, upper - centre)
    near = reach <= 8 * max(np.nanmedian(reach), keep[1] - centre)
    low, high = lower[near].min(initial=keep[0]), upper[near].max(initial=keep[1])
    return low - 0.08 * (high - low), high + 0.08 * (high - low)


def data_chart(analysis: Analysis) -> Chart:
    gp, everything = analysis.gp, analysis.all_points

    def draw(figure: Figure) -> None:
        left, right = panels(figure, 2)
        volumes = np.linspace(gp.curve.volumes[0], gp.curve.volumes[-1], 200)
        if len(everything.volumes) > len(gp.curve.volumes):
            left.axvspan(volumes[0], volumes[-1], color=SKY, alpha=0.2, lw=0)
        left.plot(volumes, gp.predict(volumes)[0], color=BLUE)
        near = everything[np.abs(everything.volumes - volumes.mean()) < 2.5 * np.ptp(volumes)]
        left.plot(near.volumes, near.energies, "o", color="black", ms=3)
        left.set(xlabel=_VOLUME, ylabel="Energy per atom (eV)")
        fits = [*(methods["delta"] for methods in analysis.fits.values()), gp]
        for fit in fits:
            style: dict[str, Any] = {"color": _FORM_COLOURS[fit.form], "label": TITLES[fit.form]}
            right.plot(gp.curve.volumes, 1e3 * fit.residuals, ".-", lw=1, ms=4, **style)
        sizes = np.array([1e3 * np.nanmax(np.abs(fit.residuals)) for fit in fits])
        right.set(
            xlabel=_VOLUME, ylabel="Residual (meV)", ylim=_limits(-sizes, sizes, (-1e-9, 1e-9))
        )
        _legend(figure, right, 4)

    caption = (
        "Left: the energies and the GP's mean; any shading is the window fitted. Right: what each "
        "form leaves over. Noise scatters; a wrong form leaves a wave."
    )
    return Chart(draw, caption, (9, 3.9))


def comparison_chart(analysis: Analysis) -> Chart:
    fits = [(row, fit) for row, each in enumerate(analysis.fits.values()) for fit in each.values()]
    methods = list(dict.fromkeys(fit.method for _, fit in fits))

    def panel(axes: Axes, name: str) -> None:
        general = analysis.gp.properties[name]
        lower, upper = (
            np.array([fit.properties[name].interval() for _, fit in fits]).reshape(-1, 2).T
        )
        ends = _limits(lower, upper, general.interval())
        axes.axvspan(*general.interval(), color=BLUE, alpha=0.15, lw=0, label="Gaussian process")
        heights, edges = np.histogram(
            general.draws, 24, (general.quantile(0.002), general.quantile(0.998))
        )
        axes.stairs(-0.6 - heights / heights.max(), edges, baseline=-0.6, fill=True, color=BLUE)
        for (row, fit), low, high in zip(fits, lower, upper, strict=True):
            place = row + 0.6 * ((methods.index(fit.method) + 0.5) / len(methods) - 0.5)
            colour, value = _METHOD_COLOURS[fit.method], fit.properties[name].value
            label = METHOD_TITLES[fit.method] if row == 0 else None
            axes.plot([low, high], [place] * 2, color=colour, lw=2, label=label)
            shown = np.clip(value, ends[0] + 0.02 * np.ptp(ends), ends[1] - 0.02 * np.ptp(ends))
            marker = "o" if shown == value else "<>"[int(value > shown)]
            axes.plot(shown, place, marker, color=colour, ms=4)
        axes.set(xlim=ends, ylim=(len(analysis.fits) - 0.5, -1.8))
        axes.set_yticks(range(-1, len(analysis.fits)), [TITLES[f] for f in ("gp", *analysis.fits)])
        _few_ticks(axes, LABELS[name])

    def draw(figure: Figure) -> None:
        axes = panels(figure, 4, columns=2, sharey=True)
        for each, name in zip(axes, PROPERTIES, strict=True):
            panel(each, name)
        _legend(figure, axes[0])

    caption = (
        "95% intervals. A form's interval holds only if that form is right; the GP's (shaded) "
        "assumes only that the curve is smooth. Arrowheads point to values off the axis."
    )
    return Chart(draw, caption, (9, 2.6 + 0.62 * len(analysis.fits)))


def methods_chart(fits: Mapping[str, Fit]) -> Chart:
    def draw(figure: Figure) -> None:
        for axes, name in zip(panels(figure, 4), PROPERTIES, strict=True):
            delta = fits["delta"].properties[name]
            grid = np.linspace(*delta.interval(0.995), 31)
            if not np.diff(grid).all():  # exact data: narrower than a float can show
                axes.set_axis_off()
                continue
            axes.axvspan(*delta.interval(), color=GREY, alpha=0.12, lw=0)
            for method, fit in fits.items():
                colour, label = _METHOD_COLOURS[method], METHOD_TITLES[method]
                if method == "delta":
                    density = stats.t.pdf(grid, delta.dof, delta.value, delta.std)
                    axes.plot(grid, density, color=colour, label=label)
                else:
                    draws = fit.properties[name].draws
                    density = np.histogram(draws, grid)[0] / len(draws) / np.diff(grid)
                    axes.stairs(density, grid, color=colour, label=label)
            axes.set_yticks([])
            _few_ticks(axes, LABELS[name])
            axes.locator_params(axis="x", nbins=2)
        _legend(figure, figure.axes[0])

    caption = (
        f"{TITLES[fits['delta'].form]}: each method's distribution, and the delta method's 95% "
        "interval (shaded). Agreement here says nothing about whether the form is right."
    )
    return Chart(draw, caption, (9, 2.6))


def derivatives_chart(gp: Fit) -> Chart:
    def draw(figure: Figure) -> None:
        assert gp.gp is not None
        volumes = np.linspace(gp.curve.volumes[0], gp.curve.volumes[-1], 80)
        energy, slope, curvature = gp.gp.derivatives(volumes)
        columns = (
            (energy, "E (eV)", 1e3, "meV"),
            (GPA * slope, "dE/dV (GPa)", 1, "GPa"),
            (GPA * volumes * curvature, "V d²E/dV² (GPa)", 1, "GPa"),
        )
        grid = figure.subplots(2, 3, sharex=True)
        for top, bottom, (draws, title, scale, unit) in zip(*grid, columns, strict=True):
            band = np.quantile(draws, [0.025, 0.975], axis=0)
            mean = draws.mean(0)
            top.fill_between(volumes, *band, color=SKY, alpha=0.5, lw=0)
            top.plot(volumes, mean, color=BLUE)
            top.set_title(title)
            bottom.fill_between(volumes, *(scale * (band - mean)), color=SKY, alpha=0.4, lw=0)
            bottom.set_ylim(bottom.get_ylim())
            bottom.plot(volumes, scale * (draws[:5] - mean).T, lw=0.9)
            bottom.set(xlabel=_VOLUME, ylabel=f"Less the mean ({unit})")
        grid[0, 0].plot(gp.curve.volumes, gp.curve.energies, "o", color="black", ms=2.5)
        grid[0, 1].plot(gp.curve.volumes, -gp.curve.pressures, "o", color="black", ms=2.5)

    caption = (
        "The GP's joint posterior of the energy and its derivatives. Below, its 95% band about "
        "the mean and five paths; a colour is the same path in all three."
    )
    return Chart(draw, caption, (9, 4.8))


def _refit_panels(figure: Figure, refits: Refits, x: Array, label: str) -> list[Axes]:
    axes, gp = panels(figure, 3), refits.forms.index("gp")
    for each, k in zip(axes, (0, 2, 3), strict=True):
        values, lower, upper = refits.values[..., k], refits.lower[gp, :, k], refits.upper[gp, :, k]
        each.fill_between(x, lower, upper, color=SKY, alpha=0.4, lw=0)
        for form, line in zip(refits.forms, values, strict=True):
            each.plot(x, line, ".-", color=_FORM_COLOURS[form], lw=1.2, label=TITLES[form])
        if len(refits.forms) > 1 and np.isfinite(refits.values[gp]).any():
            spans = np.fmin.reduce(values, 1), np.fmax.reduce(values, 1)
            each.set_ylim(_limits(*spans, (np.nanmedian(lower), np.nanmedian(upper))))
        each.ticklabel_format(axis="y", useOffset=False)
        each.set(xlabel=label, ylabel=LABELS[PROPERTIES[k]])
    return axes


def window_chart(refits: Refits) -> Chart:
    def draw(figure: Figure) -> None:
        axes = _refit_panels(figure, refits, np.ptp(refits.settings, axis=1), "Window width (Å³)")
        for each in axes if np.ptp(refits.settings[-1]) > 10 * np.ptp(refits.settings[0]) else ():
            each.set_xscale("log")
        _legend(figure, axes[0], 4)

    caption = "Each fit on ever more of the points nearest the minimum. The band is the GP's 95%."
    return Chart(draw, caption, (9, 3.5))


def noise_chart(refits: Refits) -> Chart:
    def draw(figure: Figure) -> None:
        for axes in _refit_panels(figure, refits, 1e3 * refits.settings, "Noise assumed (meV)"):
            axes.set_xscale("log")

    return Chart(draw, "The GP's 95% interval when the noise of each energy is fixed.", (9, 2.8))


def next_volume_chart(advice: NextVolume, computed: Array) -> Chart:
    def draw(figure: Figure) -> None:
        axes = figure.subplots()
        axes.plot(advice.candidates, 100 * advice.gains, label=["V0", "B"])
        axes.plot(
            computed, 0 * computed, "|", color="black", ms=10, clip_on=False, label="computed"
        )
        axes.axvline(advice.volume, color=GREY, ls="--", label="suggested")
        axes.set(xlabel=_VOLUME, ylabel="Variance removed (%)", ylim=(0, None))
        _legend(figure, axes)

    return Chart(draw, "What one more energy at each volume is expected to gain.", (9, 2.7))
