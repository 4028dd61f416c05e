"""Mangled tables and study files give a result or a ValueError, which the command prints."""

import io

import numpy as np
import pandas as pd
import pytest

from surrogate_uq.io.runs import select_runs
from surrogate_uq.io.tables import read_table
from surrogate_uq.runs.study_file import read_study

FRAME = pd.DataFrame(
    {"run": range(8), "a": np.linspace(0, 1, 8), "b": [1.5, -2e3] * 4, "y": np.arange(8) ** 0.5}
)
STUDY = b"""budget = 20
outputs = ["y"]
batch = 2
model = "exact"
seed = 1
[inputs.a]
distribution = "normal"
mean = 1.0
std = 0.5
[inputs.b]
distribution = "uniform"
lower = 0
upper = 2
[simulator]
command = ["true"]
timeout = 5
[goal]
statistic = "mean"
"""
PIECES = [
    b",",
    b";",
    b"\t",
    b"\n",
    b"\r",
    b'"',
    b" ",
    b"#",
    b"\0",
    b"\xff",
    b"=",
    b"[",
    b"]",
    b"-",
    b".",
]
PIECES += [b"nan", b"inf", b"1e999", b"true", b"[]", b"{}", b'"x"', b"0", b"-1", b"9" * 30]


def mangled(content, rng):
    for _ in range(rng.integers(1, 4)):
        start = rng.integers(len(content) + 1)
        piece = PIECES[rng.integers(len(PIECES))] * rng.integers(2)
        content = content[:start] + piece + content[start + rng.choice([0, 1, 3, 30]) :]
    return content


def outcomes(path, contents, read):
    results = []
    for content in contents:
        path.write_bytes(content)
        try:
            results.append(read(path))
        except ValueError as error:
            assert path.name in str(error), f"{error!r} does not name the file, for {content!r}"
        except Exception as error:
            pytest.fail(f"{error!r} for {content!r}")
    return results


@pytest.mark.parametrize("options", [{}, {"sep": ";", "decimal": ","}, {"sep": " "}])
def test_text_tables(options, tmp_path):
    clean, rng = FRAME.to_csv(index=False, **options).encode(), np.random.default_rng(0)
    contents = (mangled(clean, rng) for _ in range(150))
    results = outcomes(tmp_path / "runs.csv", contents, lambda path: select_runs(read_table(path)))
    assert len(results) > 20 and all(np.isfinite(np.c_[runs.X, runs.y]).all() for runs in results)


def test_workbooks(tmp_path):
    buffer, rng = io.BytesIO(), np.random.default_rng(0)
    FRAME.to_excel(buffer, index=False)
    contents = (mangled(buffer.getvalue(), rng) for _ in range(100))
    for table in outcomes(tmp_path / "runs.xlsx", contents, read_table):
        np.testing.assert_allclose(table.numbers("y"), FRAME.y)


def test_study_files(tmp_path):
    rng, lines = np.random.default_rng(0), STUDY.splitlines()
    swapped = [
        b"\n".join([*lines[:k], line.split(b"=")[0] + b"= " + piece, *lines[k + 1 :]])
        for k, line in enumerate(lines)
        for piece in PIECES[15:]
    ]
    assert outcomes(tmp_path / "study.toml", [STUDY], read_study)
    outcomes(
        tmp_path / "study.toml", [*swapped, *(mangled(STUDY, rng) for _ in range(200))], read_study
    )
