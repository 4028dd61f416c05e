import numpy as np
import openpyxl
import pytest

from surrogate_uq.core.messages import TableError
from surrogate_uq.io.tables import read_table

NAMES = ["T (°C)", "load", "y"]
VALUES = np.array(
    [[-12.5, 1200, 0.001234], [3.25, 25300, 17.5], [0.125, 980, -1250.75], [40, 1500, 2.5]]
)
ROWS = [NAMES, *([f"{value:g}" for value in row] for row in VALUES)]


def joined(rows=ROWS, separator=",", end="\n"):
    return "".join(separator.join(row) + end for row in rows)


def respelled(spell, separator=";"):
    return joined([NAMES, *([spell(value) for value in row] for row in VALUES)], separator)


def german(text):
    return text.translate(str.maketrans(".,", ",."))


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "runs.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, **options)

    return read


@pytest.fixture
def read_book(tmp_path):
    def read(sheets, **options):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "runs.xlsx")
        return read_table(tmp_path / "runs.xlsx", **options)

    return read


def numbers(table, names=NAMES):
    return np.column_stack([table.numbers(name) for name in names])


QUOTED = [['"T (°C)"', "load", "y"], *ROWS[1:]]
SAME = {
    "plain": joined(),
    "tabs": joined(separator="\t"),
    "bars": joined(separator=" | "),
    "spaces": joined(QUOTED, separator="   ", end=" \n  "),
    "aligned with tabs": joined(QUOTED[:2], "\t") + joined(QUOTED[2:], "\t\t"),
    "spaces and decimal commas": german(joined(QUOTED, separator=" ")),
    "commented header": "# made by a script, version 2\n# " + joined(QUOTED, separator=" "),
    "space after commas": joined(separator=", "),
    "crlf": joined(end="\r\n"),
    "cr": joined(end="\r"),
    "bom": joined().encode("utf-8-sig"),
    "utf-16": joined(separator="\t").encode("utf-16"),
    "windows": german(joined(separator=";", end="\r\n")).encode("cp1252"),
    "quoted decimal commas": joined([[f'"{german(cell)}"' for cell in row] for row in ROWS]),
    "thousands commas": respelled(lambda value: f"{value:,}".removesuffix(".0")),
    "thousands points": respelled(lambda value: german(f"{value:,}".removesuffix(".0"))),
    "thousands spaces": respelled(lambda value: german(f"{value:,}").replace(".", "\u202f")),
    "fortran": respelled(lambda value: f"{value:.8E}".replace("E", "D")),
    "minus sign": joined().replace("-", "−"),
    "brackets": respelled(lambda value: f"({-value:g})" if value < 0 else f"{value:g}"),
    "units in cells": respelled(lambda value: f"{value:g} kg/m³"),
    "title": "Study 7, March\n\n" + joined(),
    "metadata": "sep=,\nAuthor,Kim,\nRuns,4,\n,,\n" + joined(),
    "group names": "Inputs,,Result\n" + joined(),
    "units row": joined([NAMES, ["°C", "kN", "-"], *ROWS[1:]]),
    "blank rows": joined(end="\n\n") + ",,\n  \n",
    "trailing separators": joined(end=",\n"),
    "trailing separators in runs only": joined(ROWS[:1]) + joined(ROWS[1:], end=",\n"),
    "commented-out run": joined(ROWS[:3]) + "# 1,2,3, wrong mesh\n" + joined(ROWS[3:]),
    "joined files": joined(ROWS[:3]) + joined([NAMES, *ROWS[3:]]),
    "footer": joined() + "Exported on 3 May 2024\n",
    "labelled total": joined() + "Total,28980,-1230.7\nMean,7245,-307.7\n",
    "bare total": joined() + ",28980,-1230.75\n",
    "bare means": joined() + "\n7.72,7245,-307.7\n",
    "descriptions row": joined([NAMES, ["oven setting", "axial force", "result"], *ROWS[1:]]),
    "spaces in names": "% Version: tool 6.1\n% T (°C)   load   y\n" + joined(ROWS[1:], " "),
    "pandas index": joined([["", *NAMES], *([str(n), *row] for n, row in enumerate(ROWS[1:]))]),
    "r row names": joined([QUOTED[0], *([f'"{n}"', *ROWS[n]] for n in range(1, 5))], " "),
    "line break in text": joined([[*NAMES, "note"], *([*row, '"a, b\nc; d"'] for row in ROWS[1:])]),
}


@pytest.mark.parametrize("variant", SAME)
def test_every_spelling_gives_the_same_numbers(read, variant):
    np.testing.assert_array_equal(numbers(read(SAME[variant])), VALUES)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "x;y\n1,200;3\n2,500;4\n",
            r"row 2, column 'x': '1,200' could mean 1200 or 1.2.*--decimal",
        ),
        ("x;y\n1.200;3\n2.500;4\n", "could mean 1.2 or 1200"),
        ("x\ty\n850\t3\n2.500\t4\n", "could mean 2.5 or 2500"),
        ("x;y\n1.5;3\n2,5;4\n1,234;5\n", "row 4.*one decimal mark"),
        ("x,y\n1,2\nabout 3,4\n5,6\n", "row 3, column 'x': 'about 3' is not a number"),
        ("x,y\n1,2\n1_000,4\n5,6\n", "not a number"),
        ("x,y\n1,2\n10³,4\n5,6\n", "row 3"),
        ("x,y\n1 mm,2\n3 cm,4\n", "row 3.*one unit"),
        ("x,y\n1,2\n3k,4\n", "row 3.*one unit"),
        ("x,y\n1,2\n3,5,4\n6,7\n", "row 3 has more values"),
        ("x,y\n1,5,2,5\n3,5,4,5\n", "row 2 has more values"),
        ("x,y\n" + "1,2\n" * 1500 + "3,5,4\n", "row 1502 has more values"),
        ("x y z\n1 2 3\n4 6\n7 8 9\n", "row 3 has fewer values"),
        ("x,y\n1,2\n3,4\n\ny,x\n5,6\n", "row 5 looks like a second header"),
        ('x,y\n1,2\n3,4\n"5,6\n', "quotation mark"),
        ("x,x,y\n1,2,3\n", r"'x \(column 1\)'"),
        ("x,1,2,3,4\ny,5,6,7,8\n", "transpose"),
        ("x,y\n", "no rows of numbers"),
        (" \n", "empty"),
        (b"PK\x03\x04 cut short", "not a readable xlsx"),
        (b"\xd0\xcf\x11\xe0", "save it as xlsx"),
        (bytes(range(256)) * 9, "not text"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_doubt_is_refused_with_its_place(read, content, message):
    with pytest.raises(TableError, match=message):
        read(content).numbers("x")


def test_options_settle_doubt(read):
    assert read("x;y\n1,200;3\n", decimal=",").numbers("x")[0] == 1.2
    assert read("x;y\n1,200;3\n", decimal=".").numbers("x")[0] == 1200
    assert read("Длина,y\n1,2\n".encode("cp1251"), encoding="cp1251").names == ["Длина", "y"]
    assert read("x²;€\n1;2\n").names == ["x²", "€"]


@pytest.mark.parametrize("gap", ["", "NaN", "-nan(ind)", "inf", "#DIV/0!", "****", "exit 137", "?"])
def test_a_failed_first_run_is_kept_as_a_gap(read, gap):
    table = read(f"x,y\n1,{gap}\n2,0.5\n3,0.25\n")
    np.testing.assert_array_equal(numbers(table, "xy"), [[1, np.nan], [2, 0.5], [3, 0.25]])


def test_rows_and_units_are_those_of_the_file(read):
    table = read("Title\nV,E\n[Å³],[Ry]\n1,2\n\n3,4\n")
    assert table.rows.tolist() == [4, 6]
    assert table.units == {"V": "Å³", "E": "Ry"}


def test_without_a_header_no_run_is_lost(read):
    table = read("# results of 3 runs\n1 2\n3 4\n5 6\n")
    assert numbers(table, ["column1", "column2"]).tolist() == [[1, 2], [3, 4], [5, 6]]


def test_names_may_be_numbers_or_look_like_units(read):
    assert read("x,0.5,1.5\n1,2,3\n4,5,6\n").names == ["x", "0.5", "1.5"]
    assert read("Inputs,,Result\nm,g,h\n1,2,3\n4,5,6\n").names == ["m", "g", "h"]
    assert read("x\n0,5\n0,75\n").numbers("x").tolist() == [0.5, 0.75]


def test_random_tables_survive_every_dialect_exactly(read):
    rng = np.random.default_rng(0)
    for _ in range(40):
        shape = rng.integers(2, 30), rng.integers(2, 7)
        values = rng.normal(size=shape) * 10.0 ** rng.integers(-20, 20, size=shape[1])
        separator = rng.choice([",", ";", "\t", " "])
        names = [f"x{n}" for n in range(shape[1])]
        text = joined([names, *(map(repr, row) for row in values.tolist())], separator)
        table = read(german(text) if separator != "," and rng.random() < 0.5 else text)
        np.testing.assert_array_equal(numbers(table, names), values)


def test_a_word_far_down_a_long_column_changes_no_other_value(read):
    values = np.random.default_rng(0).normal(size=3000)
    table = read("x;y\n" + german("".join(f"1;{v!r}\n" for v in values.tolist())) + "1;kaputt\n")
    np.testing.assert_array_equal(table.numbers("y"), [*values, np.nan])
    assert "'kaputt'" in table.notes[-1]


def test_a_workbook_is_searched_for_its_table(read_book):
    cells = [[], [None, "Title"], [None, *NAMES], *([None, *row] for row in VALUES.tolist())]
    cells[3][1] = "-12,5"
    table = read_book({"Notes": [["Revision", 3]], "Runs": cells})
    np.testing.assert_array_equal(numbers(table), VALUES)


def test_two_sheets_of_runs_need_a_choice(read_book):
    sheets = {"a": [NAMES, *VALUES.tolist()], "b": [NAMES, *(2 * VALUES).tolist()]}
    with pytest.raises(TableError, match="--sheet"):
        read_book(sheets)
    np.testing.assert_array_equal(numbers(read_book(sheets, sheet="b")), 2 * VALUES)
