"""The manual's examples run, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

import surrogate_uq as suq

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def examples(page):
    """A page's `python` blocks, which run in order. Fragments are marked `py` instead."""
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.stem)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for block in examples(page):
        exec(compile(block, str(page), "exec"), namespace)
    assert len(namespace) > 2  # the examples defined something


def test_links_lead_to_files_and_the_readme_lists_every_page():
    linked = {
        page: {
            (page.parent / to).resolve()
            for to in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text())
        }
        for page in PAGES
    }
    assert [path for paths in linked.values() for path in paths if not path.exists()] == []
    assert set((ROOT / "docs").glob("*.md")) - linked[ROOT / "README.md"] == set()


def test_links_lead_to_headings():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    broken = [
        f"{page.name}: {to}#{anchor}"
        for page in PAGES
        for to, anchor in re.findall(r"\]\((?!http)([^)#]*)#([^)]+)", page.read_text())
        if anchor not in anchors(page.parent / to if to else page)
    ]
    assert broken == []


def test_the_front_page_of_the_figures_lists_every_page():
    front = ROOT / "docs/figures/README.md"
    others = set(front.parent.glob("*.md")) - {front}
    assert [page.name for page in others if f"({page.name}" not in front.read_text()] == []


def test_the_reference_names_everything_public():
    reference = (ROOT / "docs/api.md").read_text()
    assert [name for name in suq.__all__ if f"`{name}" not in reference] == []
