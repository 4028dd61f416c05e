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
_STOPPED = r"crash\w*|diverge\w*|abort\w*|time(d)? ?out|killed|cancel\w+|errors?|failed|unconverged"
_FAILED = rf"{_STOPPED}|fail\w*"
_NEGATION = r"no|not|non|never|without|partial(ly)?|partly|nearly|almost"
_HARMLESS = rf"(({_NEGATION}|with) )?warnings?|({_NEGATION}) ({_FAILED})"
_OF_A_RUN = r"((run|job|solve\w*|trial|task|case|sim\w*|eval\w*|calc\w*|analysis|update) )?"
_STATUS_NAME = (
    rf"{_OF_A_RUN}(status|termination|convergence|exit|stop)( (message|flag|reason))?|exitflag"
)
_CODE_NAME = r"(.* )?(exit|return|error|err|ret) ?(code|status|value)|rc|ierr|errno"
# These may as well describe the thing that is simulated, as "state" and "heater status" do.
_VAGUE_NAME = rf"{_OF_A_RUN}(state|flag)|.* status|status .*"
_ANY_NAME = f"{_STATUS_NAME}|{_CODE_NAME}|{_VAGUE_NAME}"
_YES, _NO = r"1|t(rue)?|y(es)?|ja|wahr|oui|vrai|s[ií]", r"0|f(alse|alsch|aux)?|n(o|ein|on)?"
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
        good, sure = _by_words(title, counts), 2 * counts[""] <= len(cells)
        if good is None and re.fullmatch(f"{_STATUS_NAME}|{_VAGUE_NAME}", title):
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
    named = bool(re.fullmatch(_ANY_NAME, title)) or _says(f"{_FINISHED}|{_FAILED}|ok|valid", title)
    if table.is_numeric(name):
        values = set(table.columns[name][:1000].tolist()) if named else {0.5}
        whole = all(not isinstance(v, float) or not v % 1 > 0 for v in values)
        return whole and len({v for v in values if v == v}) <= _MOST_VALUES
    return named or len(set(table.columns[name][:200].tolist())) <= _MOST_VALUES


def meaning(cell: str) -> bool | None:
    """True if a cell says that all went well, False if it says otherwise, None if neither."""
    text = " ".join(name_words(cell))
    rest = re.sub(rf"\b({_HARMLESS})\b", "", text)
    if _says(f"{_FAILED}|{_NEGATION}|false", rest):
        return False
    return _says(_AGREES, rest) or (rest != text and not rest.strip()) or None


def _by_words(title: str, counts: Counter[str]) -> set[str] | None:
    """The cells of finished runs, if the name or the cells tell. An empty cell says nothing."""
    words = {cell: " ".join(name_words(cell)) for cell, _ in counts.most_common() if cell}
    zeros = [cell for cell in words if re.fullmatch("0(:0+)?", cell)]
    if zeros and re.fullmatch(_CODE_NAME, title):
        return {"", *zeros}
    if all(re.fullmatch(f"{_YES}|{_NO}", _plain(cell)) for cell in words):
        if re.fullmatch(rf"(.* )?({_FINISHED}|{_FAILED}|ok|valid)( flag)?", title):
            return {
                "",
                *(c for c in words if re.fullmatch(_YES if meaning(title) else _NO, _plain(c))),
            }
        if not re.fullmatch(_STATUS_NAME, title):
            return None
    # The commonest good cell sets the standard, which "50% done" and "finished early" miss.
    good = [cell for cell in words if meaning(cell)]
    usual = set(words[good[0]].split()) if good else set()
    extra = {
        cell: re.sub(rf"\b({_HARMLESS}|{_AGREES})\b", "", words[cell]).split() for cell in good
    }
    good = [cell for cell in good if set(extra[cell]) <= usual]
    named = re.fullmatch(f"{_ANY_NAME}|{_FINISHED}", title)
    # Under another name, PASS and FAIL may judge a finished run against a limit.
    about_finishing = any(_says(_FINISHED, text) for text in words.values()) or (
        "ok" in usual and any(_says(_STOPPED, text) for text in words.values())
    )
    if good and (
        named or (about_finishing and 2 * sum(map(counts.__getitem__, good)) >= counts.total())
    ):
        return {"", *good}
    if 2 * counts[""] > counts.total():  # remarks on a few runs
        if re.fullmatch(rf"{_STATUS_NAME}|errors?( \w+)?|exception|traceback", title):
            return {""}
        pattern = rf"{_STOPPED}|({_NEGATION}) (finish|converge|complete)\w*"
        stopped = {c for c, text in words.items() if _says(pattern, text) and meaning(c) is False}
        stopped = {cell for cell in stopped if not _says("after|re ?run|fixed", words[cell])}
        return set(counts) - stopped if stopped else None
    return None


def _by_count(
    table: Table, name: str, title: str, cells: NDArray[np.object_], answered: Mask
) -> tuple[set[str] | None, bool]:
    """For unknown words: the usual value of runs with outputs, and whether that is certain."""
    counts = Counter(cell for cell in cells[answered].tolist() if meaning(cell) is not False)
    del counts[""]
    # A "state" may be solid or liquid, unless outputs go missing under its rarer values.
    lost, usual = set(cells[~answered].tolist()), max(counts, key=counts.__getitem__, default="")
    said = not table.is_numeric(name) and any(
        _says(_FAILED, cell.casefold()) for cell in set(cells)
    )
    if not (re.fullmatch(_STATUS_NAME, title) or said or (lost and usual not in lost)):
        return None, False
    if len(counts) < 2:
        return {"", *counts}, True
    if counts[usual] < _USUAL * counts.total():
        raise TableError(
            f"{table.source}: which of {listing(counts)} in {name!r} means that a run finished? "
            f"Give --finished '{name}=VALUE', or name the column in --use or --ignore"
        )
    return {"", usual}, False
