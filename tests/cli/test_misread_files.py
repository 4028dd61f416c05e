"""Through the command: files in the layouts of real programs that are easily misread."""

import json

import numpy as np
import pytest
from scipy.stats import qmc

from problems.energy_curves import shipped
from surrogate_uq.eos.units import ENERGY_UNITS, VOLUME_UNITS
from tests.io.test_exports import rows

A, B = qmc.LatinHypercube(2, rng=0).random(30).T
K = np.arange(30)
LOST = K % 6 == 4
Y = 2 + np.sin(3 * A) + B**2
V, E, _ = (each[6:18] for each in shipped("Pd"))
ATOMIC = V / VOLUME_UNITS["bohr3"], E / ENERGY_UNITS["Ry"]


@pytest.mark.parametrize(
    ("text", "inputs", "failed", "said"),
    [
        (
            "%eval_id interface x1 x2 response_fn_1 response_fn_2\n"
            + rows("{} NO_ID {} {} {} {}", K + 1, A, B, *np.where(LOST, -1, [90 * A * B, Y])),
            ["x1", "x2"],
            5,
            "5 runs hold -1",
        ),
        (
            "trial_index,trial_status,a,b,loss\n"
            + rows("{},{},{},{},{}", K, np.where(LOST, "ABANDONED", "COMPLETED"), A, B, Y - LOST),
            ["a", "b"],
            5,
            "'ABANDONED'",
        ),
        (
            "% Length unit:   m\n% x      y      p (dB) @ f=200 p (dB) @ f=800\n"
            + rows("{} {} {} {}", A, B, 60 + A * B, Y),
            ["x", "y"],
            0,
            "'p (dB) @ f=200' was left out",
        ),
        (
            "# ,P1 - depth [mm],P2 - span [mm],P3 - Sag [mm]\nName,P1,P2,P3\n"
            + rows("DP {},{},{},{}", K, A, B, Y),
            ["P1 - depth [mm]", "P2 - span [mm]"],
            0,
            "'P3 - Sag [mm]', is used",
        ),
        (
            "angle_deg,cd,cl\n" + rows("{},{},{}", K, 0.01 + 4e-4 * K**2, np.sin(K / 12)),
            ["angle_deg"],
            0,
            "'cd' was left out",
        ),
        (
            "# Time forces(pressure viscous)\n"
            + rows("{}\t(({:e} 1 0) (0 0 {:e}))", K + 1, 40 + np.cos(K / 9), 41 + np.sqrt(K + 1)),
            ["Time"],
            0,
            "'forces_viscous_z', is used",
        ),
    ],
    ids=["Dakota", "Ax", "COMSOL", "Ansys", "polar", "OpenFOAM"],
)
def test_fit_finds_the_runs_and_states_its_guesses(text, inputs, failed, said, tmp_path, command):
    (tmp_path / "t.dat").write_text(text)
    out = command("fit", tmp_path / "t.dat", "-o", tmp_path, "--time-budget", 0.1, "--json")[1]
    result = json.loads(out)
    assert (result["inputs"], result["failed_runs"]) == (inputs, failed)
    assert said in " ".join(finding["text"] for finding in result["verdict"]["findings"])


def test_a_plateau_is_a_caution_until_it_is_declared(tmp_path, command):
    (tmp_path / "t.csv").write_text("a,b,y\n" + rows("{},{},{}", A, B, np.maximum(Y - 2.7, 0)))

    def fit(*options):
        words = "fit", tmp_path / "t.csv", "-o", tmp_path, "--time-budget", 0.1, "--json"
        result = json.loads(command(*words, *options)[1])
        findings = result["verdict"]["findings"]
        return result["failed_runs"], [f["level"] for f in findings if "hold 0" in f["text"]]

    assert fit() == (0, ["caution"])
    assert fit("--real-value", 0) == (0, [])
    assert fit("--failed-value", 0) == ((Y <= 2.7).sum(), [])


@pytest.mark.parametrize(
    "text",
    [
        "volume,Energy per atom (eV),natoms\n" + rows("{},{},4", 4 * V, E),
        "# V (bohr^3), E (Ry) from pw.x\n" + rows("{} {}", *ATOMIC),
        "V,E\n" + rows("{} bohr3,{} Ry", *ATOMIC),
    ],
    ids=["per atom", "comment", "cells"],
)
def test_eos_uses_the_stated_units(text, tmp_path, command):
    (tmp_path / "t.dat").write_text(text)
    words = "eos", tmp_path / "t.dat", "-o", tmp_path, "--forms", "birch", "--methods", "delta"
    assert json.loads(command(*words, "--json")[1])["gp"]["B"]["value"] == pytest.approx(
        168.2, 1e-3
    )
