"""A unit that a file states anywhere is used or refused, and no part of a number is a unit."""

import datetime
import json

import numpy as np
import openpyxl
import pytest

from surrogate_uq.core.messages import TableError
from surrogate_uq.core.units import same_unit
from surrogate_uq.io.parsing.cells import read_number
from surrogate_uq.io.tables import read_table

RUNS = "".join(
    f"{k / 7:.4f},{k * 5 % 12 / 3:.3f},{k / 7 + k * 5 % 12 / 3:.5f}\n" for k in range(12)
)
NAMES = "depth,load,sag\n"
IN_MM = {
    "row": NAMES + "mm,kN,-\n" + RUNS,
    "row above": "[mm],[kN],[-]\n" + NAMES + RUNS,
    "row of three": NAMES + "mm,kN,1\nof the web,at the tip,measured\n" + RUNS,
    "commented row": NAMES + "# mm,kN,-\n" + RUNS,
    "descriptions": NAMES + "web depth (mm),tip load (kN),tip sag\n" + RUNS,
    "header": "depth [mm],load (kN),sag\n" + RUNS,
    "sentence": "# depth is in mm, and load in kN.\n" + NAMES + RUNS,
    "title": "Beam tests: depth (mm) and load (kN)\n\n" + NAMES + RUNS,
    "capitals": "# DEPTH IN mm, LOAD IN kN\n" + NAMES + RUNS,
    "list": "# Units: mm, kN, -\n" + NAMES + RUNS,
    "pairs": "# units: depth=mm, load=kN\n" + NAMES + RUNS,
    "legend": "# depth: of the web [mm]\n# Column 2: the force (kN)\n" + NAMES + RUNS,
    "footer": NAMES + RUNS + "depth in mm; load in kN\n",
    "cells": NAMES + "".join("{} mm,{} kN,{}\n".format(*r.split(",")) for r in RUNS.split()),
}


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "t.csv").write_text(text, "utf-8")
        return read_table(tmp_path / "t.csv")

    return read


@pytest.fixture
def read_book(tmp_path):
    def read(rows, formats=(), merged=()):
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        for column, code in dict(formats).items():
            for cell in book.active[column][1:]:
                cell.number_format = code
        for cells in merged:
            book.active.merge_cells(cells)
        book.save(tmp_path / "t.xlsx")
        return read_table(tmp_path / "t.xlsx")

    return read


@pytest.mark.parametrize("place", IN_MM)
def test_a_unit_is_found_wherever_it_is_stated(place, read):
    table = read(IN_MM[place])
    assert [table.unit(name) for name in ("depth", "load", "sag")] == ["mm", "kN", ""]
    assert (len(table.rows), table.numbers("depth")[7]) == (12, 1)


def test_a_study_shows_its_units_and_refuses_others(tmp_path, command):
    (tmp_path / "t.csv").write_text(IN_MM["row"].replace("-", "µm"), "utf-8")
    out = command("fit", tmp_path / "t.csv", "-o", tmp_path, "--time-budget", 0.1, "--json")[1]
    assert json.loads(out)["units"] == {"depth": "mm", "load": "kN", "sag": "µm"}
    html = (tmp_path / "report.html").read_text("utf-8")
    assert "depth (mm)" in html and "sag (µm): mean" in html

    def predict(text):
        (tmp_path / "new.csv").write_text(text, "utf-8")
        return command("predict", tmp_path / "study.h5", tmp_path / "new.csv")

    expected = predict(NAMES + RUNS)[1]
    for text in [*IN_MM.values(), "# All lengths in mm\n" + NAMES + RUNS]:
        assert predict(text.replace("mm", "millimetres"))[:2] == (0, expected)
        status, out, err = predict(text.replace("mm", "in"))
        assert (status, out, " in in," in err, " in mm;" in err) == (1, "", True, True)

    for remark, status in {
        "Dimensions: inches": 1,
        "Units = in-lbf-s": 1,
        "depth in 1e-3 m": 1,
        "tolerance in um": 0,
        "Business unit: Aerospace": 0,
    }.items():
        assert predict(f"# {remark}\n{NAMES}{RUNS}")[0] == status

    study, todo = tmp_path / "study.h5", tmp_path / "todo.csv"
    command("suggest", study, "-n", 1, "-o", todo)
    header, run = todo.read_text().splitlines()
    todo.write_text(f"{header}\n{run}1.5 mm\n")
    assert "in mm, but the study has 'sag' in µm" in command("suggest", study, "--results", todo)[2]


@pytest.mark.parametrize(
    "text",
    [
        "depth (mm),load,sag\ncm,kN,-\n" + RUNS,
        "# depth in cm\n" + IN_MM["cells"],
        IN_MM["row"] + NAMES + "in,kN,-\n" + RUNS,
        NAMES + RUNS + "# depth in inches from here\n" + RUNS[::-1].strip().replace(".", "") + "\n",
    ],
)
def test_two_units_for_one_column_are_refused(text, read):
    with pytest.raises(TableError, match="one unit to a column"):
        read(text).unit("depth")


@pytest.mark.parametrize(
    "line", ["Revision: C", "Run in parallel on Monday", "cutoff (Ry) = 60", "Step: 5 mm"]
)
def test_other_remarks_state_no_unit(line, read):
    table = read(f"# {line}\n{NAMES}{RUNS}")
    assert (table.units, table.general_units) == ({}, {})


def test_spellings_of_one_unit():
    for pair in [("N/mm²", "N mm^-2"), ("Deg C", "°C"), ("um", "µm"), ("m/s", "metres per second")]:
        assert same_unit(*pair)
    assert same_unit("kNm", "kN·m") and same_unit("MPa", "N/mm2") and same_unit("ml", "mL")
    assert not any(same_unit(*pair) for pair in [("mPa", "MPa"), ("m2", "m3"), ("K", "°C")])


@pytest.mark.parametrize(
    "cell", ["4.1e+01)", "1.5 E+03", "1.2x10^3", "1.5Q+03", "10³", "4.7k", "1.5±0.2", "2e5]"]
)
def test_no_part_of_a_number_is_a_unit(cell, read):
    assert read_number(cell) is None
    table = read("x;y\n" + f"{cell};1\n" * 3)
    assert table.is_numeric("x")
    with pytest.raises(TableError, match="is not a number"):
        table.numbers("x")


def test_vectors_in_brackets_become_columns(read):
    line = "{0} \t((1.5e+01 {0} 3) (4 5 4.166667e+01)) (100 200 300)\n"
    table = read(
        "# Forces\n# Time  force(pressure viscous) centre\n" + "".join(map(line.format, "123"))
    )
    assert table.names[:2] + table.names[-2:] == [
        "Time",
        "force_pressure_x",
        "centre_y",
        "centre_z",
    ]
    assert [table.numbers(n)[1] for n in table.names] == [
        2,
        15,
        2,
        3,
        4,
        5,
        41.66667,
        100,
        200,
        300,
    ]


@pytest.mark.parametrize(
    ("comments", "names"),
    [
        ("% Length unit:   m\n% x    p (dB) @ f=200 p (dB) @ f=800", ["x", "p (dB) @ f=200"]),
        ("# Mach angle lift", ["Mach", "angle"]),
        ("# x, y, z\n# written by the solver on Monday", ["x", "y"]),
        ("# Columns: t x y", ["t", "x"]),
        ("# Column 1: t\n# Column 2: x\n# Column 3: y", ["t", "x"]),
        ("# Length unit: m", ["column1", "column2"]),
        ("# results from Monday", ["column1", "column2"]),
        ("# Wind tunnel results", ["column1", "column2"]),
        ("# beam deflection study\n# made on the second rig", ["column1", "column2"]),
        ("a b c\n# first batch follows", ["a", "b"]),
    ],
)
def test_a_comment_is_the_header_only_on_evidence(comments, names, read):
    table = read(f"{comments}\n{RUNS.replace(',', ' ')}")
    assert (table.names[:2], len(table.rows)) == (names, 12)


def test_a_legend_gives_longer_names_and_a_fresh_start_is_quoted(read):
    head = "# ,P1 - depth [mm],P2 - Sag Maximum [mm]\nName,P1,P2\n"
    runs = [f"DP {k},{k * k}.5,{k + 0.25}\n" for k in range(9)]
    table = read(head + "".join(runs))
    assert table.names[1:] == ["P1 - depth [mm]", "P2 - Sag Maximum [mm]"]
    assert table.find("P2") == table.find("sag maximum") == table.names[2]
    with pytest.raises(TableError, match=r"'The mesh was changed\.', and 'Name' starts again"):
        read(head + "".join([*runs[:4], "# The mesh was changed.\n", *runs]))
    (guess,) = read(head + "".join([*runs[:4], "# New mesh\n", *runs[4:]])).guesses
    assert "'New mesh'" in guess.text


def test_comments_may_head_the_blocks_of_a_factorial_design(read):
    blocks = (
        f"# Mach {m}\n" + "".join(f"{m},{a},{m * a}.5\n" for a in range(4)) for m in (1, 2, 3)
    )
    assert len(read("Mach,alpha,y\n" + "".join(blocks)).rows) == 12


def test_a_workbook_reads_as_its_csv_export(read, read_book):
    rows = [
        [0.27 + k / 100, datetime.timedelta(hours=25 + k, seconds=30), 1.5 * k] for k in range(3)
    ]
    book = read_book([["p", "t", "d"], *rows], {"A": "0%", "C": '0.0 "mm"'})
    text = read("p,t,d\n27%,25:00:30,0.0 mm\n28%,26:00:30,1.5 mm\n29%,27:00:30,3.0 mm\n")
    assert book.units == text.units == {"p": "%", "t": "s", "d": "mm"}
    for name, first in {"p": 27, "t": 90_030, "d": 0}.items():
        np.testing.assert_allclose(book.numbers(name), text.numbers(name), rtol=1e-15)
        assert book.numbers(name)[0] == first


def test_what_a_workbook_does_not_give_is_named(read_book, tmp_path, command):
    rows = [["a", "b", "y"], *([k, k * k % 7, f"=A{k + 2}*2"] for k in range(6))]
    table = read_book(rows, merged=["B3:B5"])
    with pytest.raises(TableError, match="row 3, column 'b' is among the merged cells B3:B5"):
        table.numbers("b")
    assert "never calculated" in command("fit", tmp_path / "t.xlsx", "-o", tmp_path)[2]
    two_rows = [["run", "Inputs", None, "y"], [None, "a", "b", None], [1, 2, 3, 4], [2, 5, 1, 6]]
    assert read_book(two_rows, merged=["A1:A2", "B1:C1", "D1:D2"]).names == ["run", "a", "b", "y"]
