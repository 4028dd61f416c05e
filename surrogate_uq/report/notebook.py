"""A result as a notebook shows it."""

import re

from surrogate_uq.core.result import Result
from surrogate_uq.report.describe import describe, has_page
from surrogate_uq.report.render import to_html

_MOST_ROWS = 40


def display(result: Result) -> str:
    """Its report, styled without touching the rest of the notebook; failing that, its table."""
    if not has_page(result):
        return result.to_frame().to_html(max_rows=_MOST_ROWS, notebook=True)
    head, _, body = to_html(describe(result)).partition("<body>")
    css = re.sub(r"(?m)^(:root|body) ", "& ", head.partition("<style>")[2].partition("</style>")[0])
    scoped = f".surrogate-uq {{ {css} & {{ margin: 0; padding: 1rem; }} nav {{ display: none; }} }}"
    return (
        f'<style>{scoped}</style><div class="surrogate-uq">{body.rpartition("<footer>")[0]}</div>'
    )
