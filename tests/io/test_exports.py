"""Made-up results in the layouts of real programs, each read right or refused with the cause."""

import itertools

import numpy as np
import pytest
from scipy.stats import qmc

from problems.energy_curves import shipped
from surrogate_uq.core.messages import TableError
from surrogate_uq.eos.units import ENERGY_UNITS
from surrogate_uq.io.curves import from_table
from surrogate_uq.io.runs import select_runs
from surrogate_uq.io.tables import read_table

N = 24
A, B = qmc.LatinHypercube(2, rng=3).random(N).T.round(6)
T = np.arange(N)
Y = (2 + np.sin(3 * A) + B**2).round(6)
CURVE = (1 + np.sin(T / 9)).round(4)
LOST = T % 7 == 3
BOX = np.array([*itertools.product([-1, 1], repeat=3), *np.eye(3), *-np.eye(3), *np.zeros((3, 3))])
YIELD = (60 + BOX @ [4, 2, 1] - BOX[:, 0] ** 2 + 0.1 * np.cos(7 * np.arange(17))).round(2)


def rows(form, *columns):
    return "".join(form.format(*row) + "\n" for row in zip(*columns, strict=True))


def stamps(second):
    return [f"2026-03-05 10:{n:02d}:{second}" for n in T]


# By program: the text, the output, the inputs, the output's values, and the units.
EXPORTS = {
    "Optuna": (
        "number,value,datetime_start,datetime_complete,duration,params_a,params_b,state\n"
        + rows(
            "{},{},{},{},0 days 00:00:{:09.6f},{},{},{}",
            *(T, np.where(LOST, 0.3 * Y, Y), stamps("01.25"), stamps("41.5"), 30 + 9 * np.cos(T)),
            *(A, B, np.where(LOST, "PRUNED", "COMPLETE")),
        ),
        "value",
        ("params_a", "params_b"),
        Y[~LOST],
        {},
    ),
    "JMP": (
        "Pattern,Silica,Silane,Sulfur,Abrasion\n"
        + rows(
            "{},{},{},{},{}",
            ["".join("−0+"[int(x) + 1] for x in row) for row in BOX],
            *(BOX * [0.5, 10, 0.5] + [1.2, 50, 2.3]).T,
            YIELD,
        ),
        "Abrasion",
        ("Silica", "Silane", "Sulfur"),
        YIELD,
        {},
    ),
    "NetLogo BehaviorSpace": (
        '"BehaviorSpace results (NetLogo 6.3.0)"\n"fire.nlogo"\n"sweep"\n'
        '"01/15/2026 12:34:56:789 -0500"\n"min-pxcor","max-pxcor","min-pycor","max-pycor"\n'
        '"-17","17","-17","17"\n"[run number]","density","wind","[step]","burned"\n'
        + rows('"{}","{}","{}","500","{}"', (T ^ 1) + 1, A, B, Y),
        "burned",
        ("density", "wind"),
        Y,
        {},
    ),
    "XFOIL": (
        "\n       XFOIL         Version 6.99\n\n Calculated polar for: plate\n\n"
        " 1 1 Reynolds number fixed          Mach number fixed\n\n"
        " xtrf =   1.000 (top)        1.000 (bottom)\n"
        " Mach =   0.000     Re =     1.000 e 6     Ncrit =   9.000\n\n"
        "   alpha    CL        CD       CM\n  ------ -------- --------- --------\n"
        + rows("{:8.3f}{:9.4f}{:10.5f}{:9.4f}", T - 4, CURVE, 0.006 + 1e-4 * T**2, -0.05 + T / 900),
        "CL",
        ("alpha",),
        CURVE,
        {},
    ),
    "LAMMPS fix ave/time": (
        "# Time-averaged data for fix avg\n# TimeStep v_strain c_p[1] c_p[2]\n"
        + rows("{} {:g} {} {:g}", 500 * T, T / 200, CURVE, 0.3 * CURVE**2),
        "c_p[1]",
        ("TimeStep",),
        CURVE,
        {},
    ),
    "LAMMPS log": (
        "LAMMPS (2 Aug 2023)\nunits metal\nlattice fcc 3.89\ncreate_box 1 box\ntimestep 0.001\n"
        "Per MPI rank memory allocation (min/avg/max) = 4.195 | 4.195 | 4.195 Mbytes\n"
        "   Step          Temp          TotEng\n"
        + rows("{:8d} {:14g} {:14g}", 100 * T, 300 + T**1.5, CURVE)
        + "Loop time of 0.123 on 1 procs for 2300 steps with 500 atoms\n\n"
        "Total wall time: 0:00:03\n",
        "TotEng",
        ("Step",),
        CURVE,
        {},
    ),
    "Fluent report file": (
        '"drag-rfile"\n"Time Step" "drag etc.."\n("Time Step" "drag" "flow-time")\n'
        + rows("{} {} {:g}", T + 1, CURVE, 0.002 * (T + 1)),
        "drag",
        ("flow-time",),
        CURVE,
        {},
    ),
    "GROMACS xvg": (
        '# Created by gmx energy\n@    title "GROMACS Energies"\n@    xaxis  label "Time (ps)"\n'
        '@    yaxis  label "(kJ/mol)"\n@TYPE xy\n@ view 0.15, 0.15, 0.75, 0.85\n@ legend on\n'
        '@ s0 legend "Potential"\n@ s1 legend "Kinetic En."\n'
        + rows("{:12.6f} {:12.6f} {:12.6f}", T / 2, CURVE, 9 - CURVE**2),
        "Potential",
        ("Time (ps)",),
        CURVE,
        {"Time (ps)": "ps"},
    ),
    "Campbell TOA5": (
        '"TOA5","rig","CR1000X","4711","CR1000X.Std.05","CPU:rig.CR1X","2290","Minute"\n'
        '"TIMESTAMP","RECORD","Sun_Avg","Air_Avg","Panel_Avg"\n"TS","RN","W/m^2","Deg C","W"\n'
        '"","","Avg","Avg","Avg"\n'
        + rows('"{}",{},{},{},{}', stamps("00"), T + 880, A, B, np.where(LOST, '"NAN"', Y)),
        "Panel_Avg",
        ("Sun_Avg", "Air_Avg"),
        Y[~LOST],
        {"Sun_Avg": "W/m^2", "Air_Avg": "Deg C", "Panel_Avg": "W"},
    ),
    "Abaqus field report": (
        "Field Output Report\n\nSource 1\n---------\n\n   ODB: plate.odb\n   Step: Step-1\n"
        "   Frame: Increment      6: Step Time =    1.000\n\nLoc 1 : Nodal values from source 1\n\n"
        'Output sorted by column "Node Label".\n\n'
        "Field Output reported at nodes for part: PLATE-1\n\n"
        "            Node     COORD.COOR1     COORD.COOR2            U.U3\n"
        f"           Label          @Loc 1          @Loc 1          @Loc 1\n{'-' * 65}\n"
        + rows("{:16d}{:16.6E}{:16.6E}{:16.6E}", T + 601, A, B, Y)
        + f"\n\n  Minimum {A.min():22.6E}{B.min():16.6E}{Y.min():16.6E}\n"
        "         At Node             603             611             607\n\n"
        f"  Maximum {A.max():22.6E}{B.max():16.6E}{Y.max():16.6E}\n"
        "         At Node             620             602             615\n",
        "U.U3",
        ("COORD.COOR1", "COORD.COOR2"),
        Y,
        {},
    ),
}


@pytest.mark.parametrize("program", EXPORTS)
def test_an_export_is_read_right(program, tmp_path):
    text, output, inputs, y, units = EXPORTS[program]
    (tmp_path / "export.txt").write_text(text, "utf-8")
    runs = select_runs(read_table(tmp_path / "export.txt"), [output])
    assert runs.input_names == inputs
    np.testing.assert_array_equal(runs.y[:, 0], y)
    assert units.items() <= {**runs.units.columns, **runs.units.general}.items()


def test_quantum_espresso_ev_x(tmp_path):
    V, E, P = shipped("Pd")
    E = E / ENERGY_UNITS["Ry"]
    rule = "#" * 74
    (tmp_path / "ev.txt").write_text(
        "# equation of state: murnaghan.        chisq =   0.7005D-11\n"
        "# V0 =  103.27 a.u.^3,  k0 = 1682 kbar,  dk0 =  5.50  d2k0 =  0.000  emin =  -0.28540\n"
        f"# V0 =   15.30  Ang^3,  k0 = 168.2 GPa\n\n{rule}\n"
        "# Vol.        E_calc        E_fit       E_diff    Pressure      Enthalpy\n"
        f"# Ang^3         Ry           Ry            Ry        GPa           Ry\n{rule}\n"
        + rows("{:8.2f}{:14.5f}{:14.5f}{:12.5f}{:11.2f}{:15.5f}", V, E, E, 0 * E, P, E)
    )
    table = read_table(tmp_path / "ev.txt")
    with pytest.raises(TableError, match="could each be the energy; give --energy"):
        from_table(table, {}, {})
    data = from_table(table, {"energy": "E_calc"}, {})
    assert data.units == {"volume": "A3", "energy": "Ry", "pressure": "GPa"}
    np.testing.assert_allclose(data.energies, E, atol=1e-5)
