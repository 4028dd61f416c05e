"""The manual's examples run, and its links lead somewhere."""

import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import surrogate_uq as suq

ROOT = Path(__file__).parents[1]
GUIDE = ROOT / "docs/adding-a-model.md"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def examples(page):
    """A page's `python` blocks, which run in order. Fragments are marked `py` instead."""
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


@pytest.fixture
def run_examples(tmp_path, monkeypatch):
    """Runs a page in an empty folder. A block that starts with `# name.py` is written there."""
    monkeypatch.chdir(tmp_path)

    def run(page):
        namespace = {"__name__": "example"}
        for block in examples(page):
            if file := re.match(r"# (\w+\.py)\n", block):
                Path(file[1]).write_text(block, encoding="utf-8")
                monkeypatch.syspath_prepend(tmp_path)
            else:
                exec(compile(block, str(page), "exec"), namespace)
        return namespace

    return run


@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples(page) and page != GUIDE], ids=lambda page: page.stem
)
def test_examples_run(page, run_examples):
    assert len(run_examples(page)) > 2  # the examples defined something


def test_a_model_from_outside_works_everywhere_and_passes_the_contract(run_examples):
    found = SimpleNamespace(**run_examples(GUIDE))
    a = (np.arange(10_000) + 0.5) / 10_000
    probability = np.mean(1 - np.sqrt(1.8 - np.sin(3 * a)).clip(0, 1))
    assert found.validation.rmse.value < 0.02
    assert found.statistics.mean.value == pytest.approx((2 - np.cos(3)) / 3, abs=0.005)
    np.testing.assert_allclose(found.indices.first.value, [0.48, 0.52], atol=0.02)
    assert found.effects.names == ("a", "b")
    assert found.failure.value == pytest.approx(probability, rel=0.1)
    np.testing.assert_allclose(found.simulator(*found.next_runs.T), 1.8, atol=0.05)
    assert found.calibration.parameters["b"].value == pytest.approx(0.5025, abs=0.01)
    assert list(found.best.comparison_) == ["features", "GP"]
    assert type(found.outcome.model) is found.RandomFeatures and found.outcome.runs == 12
    assert "y.noise_std" in Path("model.html").read_text()
    np.testing.assert_array_equal(found.loaded.predict(found.X), found.model.predict(found.X))

    # In a process of its own, as a user would: without this project's fixtures and markers.
    command = [sys.executable, "-m", "pytest", "-q", "--strict-markers", "test_random_features.py"]
    subprocess.run(command, check=True)


def test_links_lead_to_files_and_the_readme_lists_every_page():
    linked = {
        page: {
            (page.parent / to).resolve()
            for to in re.findall(r"\]\((?!http|#)([^)#]+)", prose(page))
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
