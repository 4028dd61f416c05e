"""Tables that this library writes, in the format that their suffix names."""

import csv
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

from surrogate_uq.io.ownership import FileKind, suffix_of
from surrogate_uq.io.parsing.cells import read_number

Row = Sequence[Any]
"""Text, numbers and booleans. None is an empty cell."""

_SUFFIXES = (".csv", ".tsv", ".xlsx", ".json", ".txt", ".dat")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_MOST_SHEET_ROWS = 2**20 - 1  # below the header


def inert(text: str) -> str:
    """Return text for a CSV cell, which a spreadsheet will not take for a formula."""
    if not text.startswith(_FORMULA_STARTS):
        return text
    reading = read_number(text)
    return text if reading and not reading.unit else f"'{text}"


def table_kind(name: str, recognises: Callable[[list[str], Iterator[Row]], bool]) -> FileKind:
    """The kind of table that `recognises` knows from its header and rows."""

    def knows(path: Path) -> bool:
        rows = _read_back(path)
        try:
            return recognises(list(map(str, next(rows, []))), rows)
        except csv.Error:
            return False

    return FileKind(name, _SUFFIXES, knows)


def table_format(path: Path | None, as_json: bool = False, rows: int = 0) -> str:
    """The suffix of the format to write. Names such as `out.txt` take CSV, or JSON if asked."""
    suffix = suffix_of(path) if path else ""
    if suffix not in (".csv", ".tsv", ".xlsx", ".json"):
        return ".json" if as_json else ".csv"
    if as_json and suffix != ".json":
        raise ValueError(f"--json would write JSON to {path}; end the name in .json")
    if suffix == ".xlsx" and rows > _MOST_SHEET_ROWS:
        raise ValueError(f"a sheet holds at most {_MOST_SHEET_ROWS:,} rows; write a .csv file")
    return suffix


def write_table(
    kind: FileKind, path: Path, header: Sequence[str], rows: Iterable[Row], as_json: bool = False
) -> None:
    """Write a file in which no text can be taken for a formula."""
    suffix = table_format(path, as_json)
    with kind.replacing(path) as temporary:
        if suffix == ".xlsx":
            _write_workbook(temporary, header, rows)
        else:
            with temporary.open("w", encoding="utf-8", newline="") as file:
                print_table(file, header, rows, suffix)


def print_table(file: TextIO, header: Sequence[str], rows: Iterable[Row], suffix: str) -> None:
    """Write CSV, TSV, or a JSON list with one object for each row."""
    if suffix == ".json":
        file.write("[")
        for count, row in enumerate(rows):
            file.write(",\n" if count else "\n")
            file.write(json.dumps(dict(zip(header, row, strict=True)), allow_nan=False))
        file.write("\n]\n")
        return
    writer = csv.writer(file, delimiter=_separator(suffix), lineterminator="\n")
    writer.writerow(map(inert, header))
    writer.writerows([inert(c) if type(c) is str else c for c in row] for row in rows)


def _separator(suffix: str) -> str:
    return "\t" if suffix == ".tsv" else ","


def _write_workbook(path: Path, header: Sequence[str], rows: Iterable[Row]) -> None:
    import openpyxl
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()

    def text(value: str) -> Any:
        cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("", value))
        cell.data_type = "s"  # openpyxl would make a formula of "=..."
        return cell

    sheet.append(list(map(text, header)))
    for row in rows:
        sheet.append([text(cell) if isinstance(cell, str) else cell for cell in row])
    book.save(path)


def _read_back(path: Path) -> Iterator[Row]:
    """The header and then the rows. A sheet or a record that was added gives a ValueError."""
    if suffix_of(path) == ".xlsx":
        import openpyxl

        with path.open("rb") as stream:
            (sheet,) = openpyxl.load_workbook(stream, read_only=True).worksheets
            yield from sheet.iter_rows(values_only=True)
        return
    with path.open(encoding="utf-8", newline="") as file:
        is_json = file.readline() == "[\n"
        file.seek(0)
        if is_json:
            records = json.load(file)
            yield list(records[0])
            yield from (list(dict(record).values()) for record in records)
        else:
            yield from csv.reader(file, delimiter=_separator(suffix_of(path)))
