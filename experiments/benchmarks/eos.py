"""Equations of state, parametric fits and derivative GPs: accuracy, calibration and speed."""

import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

import surrogate_uq as suq
from experiments.benchmarks.harness import peer, timed, write_table
from experiments.eos import paper
from problems import energy_curves, nist
from problems.borehole import BOREHOLE
from problems.public_data import data_file
from surrogate_uq.eos.units import GPA
from surrogate_uq.numerics.sampling.diagnostics import effective_size, rhat
from surrogate_uq.numerics.tensors import Array
from surrogate_uq.report.formats import plus_minus

table = partial(write_table, "eos")
_NIST = "NIST's Statistical Reference Datasets"


def _palladium() -> tuple[Array, Array]:
    return energy_curves.paper_curve(energy_curves.paper_path())


def answers() -> None:
    V, E = _palladium()
    fits = {
        f"Paper's Pd, Vinet, {m}": suq.eos.fit(V, E, "vinet", m)
        for m in ("delta", "hmc", "nuts", "svi")
    }
    fits["Paper's Pd, default GP"] = suq.eos.fit(V, E, "gp")
    fits["Paper's Pd, GP with 0.5 meV of noise"] = suq.eos.fit(V, E, "gp", noise=5e-4)
    for element in ("Pd", "Au"):
        fits[f"GPAW {element}, default GP"] = suq.eos.fit(*energy_curves.shipped(element)[:2], "gp")
    rows = [[name, *map(plus_minus, (f.V0, f.B, f.Bprime))] for name, f in fits.items()]
    theirs = paper.palladium_gp(V, E)
    rows.insert(
        6,
        [
            "Paper's Pd, the authors' GP",
            *(plus_minus(theirs[k]) for k in ("V0 (Å³)", "B (GPa)")),
            "",
        ],
    )
    table("answers", ["Fit", "V0 (Å³)", "B (GPa)", "B′"], rows)


def certified() -> None:
    folder = data_file("nist_strd", _NIST)
    values, errors = {}, {}
    for name in nist.FUNCTIONS:
        problem = nist.load(name, folder)
        for k, start in enumerate(problem.starts, 1):
            fit = suq.ParametricModel(problem.function, start).fit(problem.x, problem.y)
            found = np.array([(e.value, e.std) for e in fit.parameters_.values()]).T
            digits = -np.log10(np.abs(found / [problem.values, problem.errors] - 1).max(1))
            values[f"{name}, start {k}"] = digits[0]
            if name != "Lanczos1":
                errors[f"{name}, start {k}"] = digits[1]
    rows = [
        [
            what,
            len(d),
            f"{np.median(list(d.values())):.1f}",
            f"{min(d.values()):.1f}",
            min(d, key=d.__getitem__),
        ]
        for what, d in (("Parameters", values), ("Standard errors", errors))
    ]
    table("nist", ["Correct digits of", "Fits", "Median", "Worst", "Worst case"], rows)


def hard_posteriors() -> None:
    folder, seconds, jeffreys = data_file("nist_strd", _NIST), {}, []
    for name in nist.FUNCTIONS:
        problem = nist.load(name, folder)
        model = suq.ParametricModel(problem.function, problem.starts[1], "hmc")
        try:
            with warnings.catch_warnings(action="ignore"):
                seconds[name] = timed(partial(model.fit, problem.x, problem.y))[1]
        except suq.ConvergenceError:
            continue
        jeffreys += [name] * bool(model.diagnostics_ and model.diagnostics_.unbounded)
    slowest = max(seconds, key=seconds.__getitem__)
    row = [
        f"{len(seconds)} of {len(nist.FUNCTIONS)}",
        ", ".join(jeffreys),
        f"{np.median(list(seconds.values())):.2f}",
        f"{seconds[slowest]:.1f} ({slowest})",
    ]
    table("nist-hmc", ["Converged", "With Jeffreys' prior", "Median seconds", "Longest"], [row])


def acwf() -> None:
    V, E, published = energy_curves.acwf()

    def ours() -> tuple[Array, Array]:
        fits = suq.eos.fit(V, E, "birch")
        return fits.V0.value, fits.B.value / GPA

    found, seconds = timed(ours, repeats=5)
    ase = peer("eos.ase_loop", volumes=V, energies=E)
    rows = [
        [
            name,
            f"{time:.3f}",
            f"{time / seconds:.0f}",
            f"{np.abs(V0 / published.V0_A3 - 1).max():.1e}",
            f"{np.abs(B / published.B0_eV_A3 - 1).max():.1e}",
        ]
        for name, time, V0, B in (
            ("surrogate_uq, with errors", seconds, *found),
            ("ASE, without", ase["seconds"], ase["V0"], ase["B"]),
        )
    ]
    table("acwf", ["System", "Seconds", "Ratio", "Worst error in V0", "In B"], rows)


def sampling() -> None:
    V, E = _palladium()
    delta = suq.eos.fit(V, E)
    units = np.array([1, 1, GPA, 1])
    centre = np.array([e.value for e in delta.properties.values()]) / units
    factor = np.linalg.cholesky(
        np.cov([e.draws for e in delta.properties.values()] / units[:, None])
    )
    runs = {}
    for method, repeats in (("hmc", 5), ("nuts", 1)):
        fit, seconds = timed(partial(suq.eos.fit, V, E, "vinet", method), repeats)
        draws = np.stack([e.draws for e in fit.properties.values()], 1) / units
        runs[f"surrogate_uq, {method}"] = draws.reshape(fit.diagnostics.chains, -1, 4), seconds
    for whiten in (False, True):
        result = peer(
            "eos.numpyro_vinet",
            volumes=V,
            energies=E,
            centre=centre,
            factor=factor,
            noise=delta.noise.value,
            whiten=whiten,
        )
        for k, compiling in enumerate(("with compiling", "already compiled")):
            runs[f"NumPyro, {'whitened, ' * whiten}{compiling}"] = (
                result["draws"][k],
                result["seconds"][k],
            )
    rows, ours = [], None
    for name, (draws, seconds) in runs.items():
        chains = torch.tensor(draws)
        size = float(effective_size(chains).min())
        ours = ours or size / seconds
        B = plus_minus(suq.Estimate.from_draws(GPA * draws[..., 2].ravel()))
        rates = f"{size:.0f}", f"{size / seconds:,.0f}", f"{ours * seconds / size:.3g}"
        rows.append([name, f"{seconds:.2f}", *rates, f"{rhat(chains).max():.3f}", B])
    header = [
        "Sampler",
        "Seconds",
        "Effective draws",
        "Per second",
        "HMC's lead",
        "R-hat",
        "B (GPa)",
    ]
    table("sampling", header, rows)


def study() -> None:
    V, E = _palladium()
    _, first = timed(lambda: suq.eos.analyze(V, E))
    rows = [["`suq.eos.analyze`, one curve of 24 points", f"{first:.1f}"]]
    with tempfile.TemporaryDirectory() as folder:
        for name, path in (
            ("the shipped Pd curve, with its pressures", energy_curves.shipped_path("Pd")),
            ("the 1,152 ACWF curves by seven forms", data_file("eos_acwf/unaries_ev.csv", "ACWF")),
        ):
            program = "from surrogate_uq.cli.main import main; raise SystemExit(main())"
            command = [sys.executable, "-c", program, "eos", str(path), "-o", folder]
            _, seconds = timed(partial(subprocess.run, command, check=True, capture_output=True))
            rows.append([f"`surrogate-uq eos` on {name}, from start to report", f"{seconds:.1f}"])
    table("study", ["Work", "Seconds"], rows)


def coverage() -> None:
    few = partial(
        energy_curves.known_curve, points=(5, 7), reach=(0.03, 0.1), noise_share=(1e-5, 3e-3)
    )
    settings: dict[str, tuple[Callable[[int], energy_curves.KnownCurve], int, bool]] = {
        "7 to 25 points": (energy_curves.known_curve, 200, False),
        "with pressures": (energy_curves.known_curve, 200, True),
        "5 to 7 points": (few, 100, False),
    }
    cells: dict[str, list[str]] = {form: [] for form in ("gp", *suq.eos.FORMS)}
    for make, count, with_pressures in settings.values():
        curves = [make(seed) for seed in range(count)]
        data = [c.volumes for c in curves], [c.energies for c in curves]
        pressures: Any = [c.pressures for c in curves] if with_pressures else None
        for form, row in cells.items():
            with warnings.catch_warnings(action="ignore"):
                fits = suq.eos.fit(*data, form, pressures=pressures)
            shares = []
            for name in ("V0", "B"):
                low, high = fits.properties[name].interval(0.95)
                truth = np.array([c.truth[name] for c in curves])
                shares.append(f"{np.mean((low <= truth) & (truth <= high)):.1%}")
            error = np.nanmedian(np.abs(fits.B.value / truth - 1))
            row.append(f"{' / '.join(shares)} ({error:.2%})")
    header = [f"{name} ({count} curves)" for name, (_, count, _) in settings.items()]
    table("coverage", ["Form", *header], [[f"`{form}`", *row] for form, row in cells.items()])


def borehole_gradients(X: Array) -> Array:
    """By complex steps, which are exact to rounding: (n, 8)."""
    steps: Any = 1e-30j * np.eye(8)
    return np.column_stack([BOREHOLE.simulate(X + step).imag / 1e-30 for step in steps])


def _ours(model: suq.Surrogate, X_test: Array, *data: Array) -> dict[str, Any]:
    (mean, std), seconds = timed(lambda: model.fit(*data).predict(X_test, return_std=True))
    return {"mean": mean, "std": std, "seconds": seconds}


def gradients() -> None:
    X_test = BOREHOLE.sample(2048, 100)
    y_test = BOREHOLE.simulate(X_test)
    bounds = np.array([marginal.support() for marginal in BOREHOLE.inputs.values()])
    order = np.repeat(np.vstack([np.zeros(8), np.eye(8)]), 20, 0)
    scores: dict[str, list[tuple[float, float, float]]] = {}
    for seed in range(3):
        X, y = BOREHOLE.runs(20, seed)
        slopes = borehole_gradients(X)
        rows = np.tile(X, (9, 1)), np.concatenate([y, *slopes.T]), order
        results = {
            "DerivativeGP": _ours(suq.DerivativeGP(), X_test, *rows),
            'DerivativeGP("rbf", hyperparameters="map")': _ours(
                suq.DerivativeGP("rbf", hyperparameters="map"), X_test, *rows
            ),
            "DerivativeGP, values alone": _ours(suq.DerivativeGP(), X_test, X, y),
            "ExactGP, values alone": _ours(suq.ExactGP(), X_test, X, y),
        }
        for size in (2, 4, 8):
            results[f"SMT GEKPLS, {size} components and extra points"] = peer(
                "eos.smt_gekpls",
                X=X,
                y=y,
                gradients=slopes,
                X_test=X_test,
                bounds=bounds,
                components=size,
                extra_points=size,
            )
        for name, result in results.items():
            miss = np.abs(result["mean"] - y_test)
            score = (
                np.sqrt(np.mean(miss**2)),
                np.mean(miss < 1.96 * result["std"]),
                result["seconds"],
            )
            scores.setdefault(name, []).append(score)
    medians = {name: np.median(each, 0) for name, each in scores.items()}
    cells = [[name, f"{m[0]:.3g}", f"{m[1]:.0%}", f"{m[2]:.2f}"] for name, m in medians.items()]
    table("gradients", ["Model", "RMSE", "95% band holds", "Seconds"], cells)


def main() -> None:
    for benchmark in (
        study,
        answers,
        certified,
        hard_posteriors,
        acwf,
        sampling,
        coverage,
        gradients,
    ):
        benchmark()
