"""Where an experiment's results go."""

from pathlib import Path

import surrogate_uq as suq
from surrogate_uq.report.page import Page
from surrogate_uq.report.render import to_text, write_html


def publish(results: object, page: Page, folder: Path) -> None:
    """Write results.h5 and report.html, and print the page."""
    folder.mkdir(parents=True, exist_ok=True)
    suq.save(results, folder / "results.h5")
    write_html(page, folder / "report.html")
    print(f"{to_text(page)}\n\nWrote {folder / 'results.h5'} and report.html\n", flush=True)
