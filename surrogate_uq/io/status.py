"""Columns that say whether each run finished.

There are few ways to say that a run finished, and many to say that it did not. So a status column
is asked which of its values mean the first, and every other value means the second.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from surrogate_uq.core.messages import Guess, TableError, listing, rows_in_words
from surrogate_uq.io.parsing.layout import name_words
from surrogate_uq.io.tables import Table

Mask = NDArray[np.bool_]

_FINISHED = r"complete(d)?|converged|succe\w+|finished|done|solved|normal termination"
_AGREES = rf"{_FINISHED}|ok(ay)?|yes|y|true|good|pass(ed)?|valid|normal(ly)?|optimal|up to date"
_STOPPED = r"crash\w*|diverg\w+|abort\w*|time(d)? ?out|killed|cancel\w+|errors?|unconverged"
_FAILED = rf"{_STOPPED}|fail\w*"
_NEGATION = r"no|not|non|never|without|partial(ly)?|partly|nearly|almost"
_STATUS_NAME = r"(.* )?(status|termination|convergence)( \w+)?|(exit|stop|termination) reason"
_CODE_NAME = r"(.* )?(exit|return|error|err|ret) ?(code|status|value)|rc|ierr|errno|exit"
_STATE_NAME = r"((run|job|solver|trial|task|case|sim\w*) )?state|(exit )?flag|exitflag"
_MOST_VALUES = 12
_USUAL = 0.6  # the share of the runs that makes a value the usual one


class Status(NamedTuple):
    column: str
    unfinished: Mask
    guess: Guess | None


def status_columns(
    table: Table, names: Sequence[str], answered: Mask, finished: Mapping[str, Collection[str]]
) -> Iterator[Status]:
    """The status columns among `names`. `answered` marks the runs that have every output.

    `finished` gives, for any column, the values that the user says mean a finished run.
    """
    given = {table.find(name): values for name, values in finished.items()}
    for name in dict.fromkeys([*names, *given]):
        title = " ".join(name_words(name))
        if name not in given and not _could_be_status(table, name, title):
            continue
        typed = table.text(name)
        spellings = {_plain(cell): cell for cell in sorted(set(typed))}  # one for each value
        same = {cell: spellings[_plain(cell)] for cell in set(typed)}
        cells = np.array(list(map(same.get, typed)), dtype=object)
        counts = Counter(cells.tolist())
        if name in given:
            said = [cell for cell in counts if _plain(cell) in map(_plain, given[name])]
            if not said:
                raise TableError(
                    f"{table.source}: {name!r} never holds {listing(given[name])}; it holds "
                    f"{listing(counts)}"
                )
            yield Status(name, ~np.isin(cells, said), None)
            continue
        good, sure = _by_words(title, counts), True
        if good is None and re.fullmatch(f"{_STATUS_NAME}|{_STATE_NAME}", title):
            good, sure = _by_count(table, name, title, cells, answered)
        if good is None:
            continue
        unfinished = np.array([cell not in good for cell in cells.tolist()])
        guess = None
        if (lost := unfinished & answered).any():
            guess = Guess(
                f"The column {name!r} marks {rows_in_words(table.rows[lost])} as failed, with "
                f"{listing(dict.fromkeys(cells[lost]))}. To use those outputs, --ignore it, or "
                f"name the values of finished runs with --finished '{name}=VALUE'.",
                doubtful=not sure,
            )
        yield Status(name, unfinished, guess)


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _says(pattern: str, text: str) -> bool:
    return re.search(rf"\b({pattern})\b", text) is not None


def _could_be_status(table: Table, name: str, title: str) -> bool:
    named = bool(re.fullmatch(f"{_STATUS_NAME}|{_CODE_NAME}|{_STATE_NAME}", title))
    named = named or _says(f"{_FINISHED}|{_FAILED}|ok|valid", title)
    if table.is_numeric(name):
        values = set(table.columns[name][:1000].tolist()) if named else {0.5}
        whole = all(not isinstance(v, float) or not v % 1 > 0 for v in values)
        return whole and len({v for v in values if v == v}) <= _MOST_VALUES
    return named or len(set(table.columns[name][:200].tolist())) <= _MOST_VALUES


def _meaning(cell: str) -> bool | None:
    """True if a cell says that all went well, False if it says otherwise, None if neither."""
    text = " ".join(name_words(cell))
    if _says(rf"({_NEGATION}) ({_FAILED})", text):
        return True
    if _says(_FAILED, text) or _says(f"{_NEGATION}|false", text):
        return False
    return _says(_AGREES, text) or None


def _by_words(title: str, counts: Counter[str]) -> set[str] | None:
    """The cells of finished runs, if the name or the cells tell. An empty cell says nothing."""
    filled = [cell for cell in counts if cell]
    says = {cell: _meaning(cell) for cell in filled}
    truth = {cell: {"0": False, "1": True}.get(cell, says[cell]) for cell in filled}
    yes_or_no = all(re.fullmatch(r"(?i)[01]|true|false|yes|no", cell) for cell in filled)
    if re.fullmatch(_CODE_NAME, title) and all(re.fullmatch(r"-?\d+", cell) for cell in filled):
        return {"", "0"}
    if yes_or_no and re.fullmatch(rf"(\w+ )?({_FINISHED}|{_FAILED}|ok|valid)( flag)?", title):
        return {"", *(cell for cell in filled if truth[cell] == _meaning(title))}
    good = {cell for cell in filled if says[cell]}
    words = {cell: " ".join(name_words(cell)) for cell in filled}
    named = re.fullmatch(f"{_STATUS_NAME}|{_CODE_NAME}|{_STATE_NAME}|{_FINISHED}", title)
    # Under another name, PASS and FAIL may judge a finished run against a limit.
    about_finishing = any(_says(f"{_FINISHED}|{_STOPPED}", text) for text in words.values())
    if good and (
        named or (about_finishing and 2 * sum(counts[cell] for cell in good) >= counts.total())
    ):
        return {"", *good}
    if 2 * counts[""] > counts.total():  # remarks on a few runs
        if named or re.fullmatch(r"errors?( \w+)?|exception|traceback", title):
            return {""}
        if stopped := {
            c
            for c in filled
            if says[c] is False and _says(f"{_FINISHED}|{_STOPPED}|failed", words[c])
        }:
            return set(counts) - stopped
    return None


def _by_count(
    table: Table, name: str, title: str, cells: NDArray[np.object_], answered: Mask
) -> tuple[set[str] | None, bool]:
    """For unknown words: the usual value of runs with outputs, and whether that is certain."""
    counts = Counter(cell for cell in cells[answered].tolist() if _meaning(cell) is not False)
    del counts[""]
    if len(counts) < 2:
        return {"", *counts}, True
    ((usual, count),) = counts.most_common(1)
    # A "state" may be solid or liquid, unless outputs go missing under its rarer values.
    lost = set(cells[~answered].tolist())
    if not re.fullmatch(_STATUS_NAME, title) and (usual in lost or not lost):
        return None, False
    if count < _USUAL * counts.total():
        raise TableError(
            f"{table.source}: which of {listing(counts)} in {name!r} means that a run finished? "
            f"Give --finished '{name}=VALUE', or --ignore the column"
        )
    return {"", usual}, False
